import numpy as np
import pytest
from support.models import floats

from unonnx.ir.tensor import Data
from unonnx.passes.learned.glance import glance
from unonnx.passes.learned.regularity import Pattern, pattern_of

STEPS = np.arange(64)
HANN = 0.5 - 0.5 * np.cos(2 * np.pi * STEPS / 64)
FOURIER = np.fft.fft(np.eye(64))[:33]
ANGLES = STEPS[:, None] * 10000 ** (-np.arange(8) / 8)
POSITIONS = np.concatenate([np.sin(ANGLES), np.cos(ANGLES)], 1)
MEL = np.maximum(0, 1 - np.abs(np.log1p(STEPS)[None] - np.linspace(1, 4, 10)[:, None]) * 3)
TALL = np.arange(600)[:, None] * 10000 ** (-np.arange(40) / 40)

FORMULAS = {
    "long columns with padding": (
        np.sin(TALL + STEPS[:40] ** 2) * (np.arange(600) != 1)[:, None],
        Pattern.SINUSOIDS,
    ),
    "long mirrored columns": ((noise := floats(600, 40)) + noise[::-1], Pattern.MIRRORED),
    "zeros": (np.zeros((3, 4)), Pattern.FILL),
    "shift mask": (np.where(floats(4, 7, 7) > 0, -100, 0), Pattern.MASK),
    "causal mask": (np.tri(5), Pattern.MASK),
    "harmonics": (np.arange(1, 10).reshape(1, 1, 9), Pattern.RAMP),
    "slopes": (0.5 ** np.arange(1, 5), Pattern.RAMP),
    "window": (HANN**2, Pattern.MIRRORED),
    "windowed basis": (np.vstack([FOURIER.real, FOURIER.imag])[:, None] * HANN, Pattern.MIRRORED),
    "basis for a product": (FOURIER.real.T * HANN[:, None], Pattern.SINUSOIDS),
    "blur": (np.tile(np.outer([1, 2, 1], [1, 2, 1]) / 16, (6, 1, 1, 1)), Pattern.MIRRORED),
    "positions": (POSITIONS, Pattern.SINUSOIDS),
    "positions with padding": (POSITIONS * (STEPS != 1)[:, None] * 3, Pattern.SINUSOIDS),
    "positions on a grid": (np.hstack([POSITIONS[STEPS // 8], POSITIONS[STEPS % 8]]), Pattern.SINUSOIDS),
    "mel": (MEL, Pattern.BANDS),
    "mel for a product": (MEL.T, Pattern.BANDS),
    "coordinates": (np.stack(np.meshgrid(*[np.linspace(0.1, 1, 7)] * 2)), Pattern.GRID),
    "anchors": (np.array([10, 13, 16, 30, 33, 23, 30, 61]).reshape(4, 2), Pattern.ROUND),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_found(name, dtype):
    values, pattern = FORMULAS[name]
    assert pattern_of(Data.of(values.astype(dtype))) is pattern
    assert not glance(Data.of(values.astype(dtype))).is_noise


@pytest.mark.parametrize("name", sorted(FORMULAS.keys() - {"zeros", "anchors"}))
def test_a_glance_takes_no_rounded_formula_for_noise(name):
    values = FORMULAS[name][0]
    step = np.abs(values).max() / 127
    assert not glance(Data.of(np.round(values / step) * step)).is_noise


@pytest.mark.parametrize("shape", [(300,), (8, 3, 3, 3), (64, 64), (2, 40)])
def test_a_glance_settles_most_noise(shape):
    assert sum(glance(Data.of(floats(*shape, seed=seed))).is_noise for seed in range(100)) > 85


@pytest.mark.parametrize("shape", [(4,), (7,), (300,), (3, 3), (4, 1, 3), (8, 3, 3, 3), (2, 40), (50, 6)])
def test_noise_has_no_pattern(shape):
    for seed in range(100):
        noise = floats(*shape, seed=seed)
        near_one, with_an_outlier = 1 + noise / 1000, noise.copy()
        with_an_outlier.flat[0] = 100
        assert [pattern_of(Data.of(a)) for a in (noise, near_one, with_an_outlier)] == [None] * 3


def test_a_formula_that_was_trained_a_little_has_none():
    assert pattern_of(Data.of(POSITIONS + floats(64, 16) / 50)) is None


def test_noise_under_a_mask_is_a_mask():
    assert pattern_of(Data.of(np.where(STEPS < 60, floats(64, 64), -np.inf))) is Pattern.MASK


def test_a_pruned_weight_is_no_fill():
    weight = np.zeros((100, 8), np.float32)
    weight[1] = floats(8)
    assert pattern_of(Data.of(weight)) is None
