"""Telling values that a formula made from values that training made.

Training leaves noise in every element, so any exact regularity shows that none took place.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from weakref import WeakKeyDictionary

import numpy as np

from unonnx.ir.tensor import Array, Data
from unonnx.passes.learned.glance import glance

_LINES = 12  # looked at along each axis
_LONGEST_LINE = 8192
_ROUNDING = 0.01  # of a line's spread. Noise misses a formula by about its whole spread
_SORTED = 12  # so many values are not in order by chance


class Pattern(Enum):
    FILL = "one number"
    MASK = "a mask"
    SINUSOIDS = "sinusoids"
    MIRRORED = "a symmetric window or filter"
    BANDS = "a filter bank"
    RAMP = "a ramp"
    GRID = "a grid"
    ROUND = "round numbers"


_found: WeakKeyDictionary[Callable[[], Array], Pattern | None] = WeakKeyDictionary()


def pattern_of(data: Data) -> Pattern | None:
    """None for what looks like noise. Only a few lines of a large tensor are read, and only once."""
    if not data.is_at_hand:
        return None
    if data.size == 1:
        return Pattern.FILL
    if data.load not in _found:
        with np.errstate(all="ignore"):
            _found[data.load] = _pattern(data.load(), is_noise=glance(data).is_noise)
    return _found[data.load]


def pattern_in_a_layer(data: Data) -> Pattern | None:
    """A glance is enough here: unlike a bias under a mask, a layer's weight is all noise or all formula."""
    return None if data.is_at_hand and glance(data).is_noise else pattern_of(data)


def is_fill(data: Data) -> bool:
    return pattern_in_a_layer(data) is Pattern.FILL


def _pattern(array: Array, *, is_noise: bool) -> Pattern | None:
    sizes = [size for size in array.shape if size > 1]
    if not sizes:
        return Pattern.FILL
    matrix = array.reshape(-1, sizes[-1])
    rows = matrix[_spread(len(matrix)), :_LONGEST_LINE].astype(np.float64)
    if not is_noise and _has_at_most(2, rows):
        # Now it pays to read everything, or a sparse tensor would pass.
        low, high = float(matrix.min()), float(matrix.max())
        if low == high:
            return Pattern.FILL
        if 0 in (low, high) and array.size >= 9 and ((matrix == low) | (matrix == high)).all():
            return Pattern.MASK
    if (rows < -1e30).any():
        return Pattern.MASK
    if is_noise or not np.isfinite(rows).all():
        return None
    if len(sizes) == 1:
        found = Pattern.RAMP if _is_ramp(rows[0]) else _along(rows)
    else:
        found = (
            _along(rows)
            or _along(matrix[:_LONGEST_LINE, _spread(sizes[-1])].T.astype(np.float64, order="C"))
            or (Pattern.SINUSOIDS if _pairs_sines_with_cosines(rows) else None)
        )
    is_round = array.size >= 8 and (rows * 4 % 1 == 0).all() and rows.min() < rows.max()
    return found or (Pattern.ROUND if is_round else None)


def _has_at_most(count: int, values: Array) -> bool:
    """Of distinct values. Unlike `np.unique`, it neither sorts nor imports NumPy's masked arrays."""
    rest = values.ravel()
    for _ in range(count):
        rest = rest[rest != rest[0]] if rest.size else rest
    return not rest.size


def _spread(count: int) -> slice:
    """Evenly spread positions, with an odd step so that alternating lines are both met."""
    return slice(0, count, count // _LINES | 1)


def _is_ramp(line: Array) -> bool:
    steps = np.diff(line)
    if len(line) < 4 or not ((steps > 0).all() or (steps < 0).all()):
        return False
    return len(line) >= _SORTED or any(
        np.ptp(changes) <= 1e-3 * np.abs(changes).max() for changes in (steps, np.diff(np.log(np.abs(line))))
        if np.isfinite(changes).all()
    )  # fmt: skip


def _along(lines: Array) -> Pattern | None:
    # A constant line fits any formula, and one that should be zero holds only rounding errors.
    lines = lines[np.ptp(lines, axis=1) > 1e-3 * np.abs(lines).max()]
    if lines.shape[1] < 3 or not len(lines):
        return None
    if wave := _wave(lines):
        return wave
    # A periodic window is symmetric without its first element.
    if _is_mirrored(lines) or _is_mirrored(lines[:, 1:]):
        return Pattern.MIRRORED
    return Pattern.BANDS if _is_banded(lines) else None


def _is_small(errors: Array, lines: Array) -> Array:
    return np.asarray(np.sqrt((errors**2).mean(axis=1)) <= _ROUNDING * lines.std(axis=1))


def _wave(lines: Array) -> Pattern | None:
    """A sinusoid obeys x[n-1] + x[n+1] = 2 cos(frequency) x[n], and a straight line has frequency 0."""
    middle, around = lines[:, 1:-1], lines[:, :-2] + lines[:, 2:]
    if np.count_nonzero(lines[0]) < lines.shape[1]:
        # A table of positions may have a row cleared for padding, which spoils three equations.
        whole = np.convolve(~lines.any(axis=0), np.ones(3), "valid") <= (len(lines) < 3)
        middle, around = middle[:, whole], around[:, whole]
    if middle.shape[1] < 4:
        return None
    factor = np.vecdot(middle, around) / np.vecdot(middle, middle)
    fits = _is_small(around - factor[:, None] * middle, middle)
    if fits.mean() < 0.7:  # in half precision, the slowest waves are mostly rounding
        return None
    factor = factor[fits]
    if (np.abs(factor - 2) < 1e-2).all():
        return Pattern.GRID
    return Pattern.SINUSOIDS if np.ptp(factor) > 1e-2 else None


def _is_mirrored(lines: Array) -> bool:
    half = lines.shape[1] // 2
    left, right = lines[:, :half], lines[:, ::-1][:, :half]
    both = np.hstack([left, right])
    fits = _is_small(left - right, both) | _is_small(left + right, both)
    return bool(np.count_nonzero(left) >= 3 and fits.all())


def _is_banded(lines: Array) -> bool:
    """Each filter of a bank is positive on one short stretch, and zero elsewhere."""
    on = lines > 0
    if len(lines) < 3 or lines.min() < 0 or on.mean() > 0.4 or _has_at_most(4, lines):
        return False
    stretches = on[:, 0] + (on[:, 1:] & ~on[:, :-1]).sum(axis=1)
    return bool((stretches == 1).all() and on.sum(axis=1).max() > 1)


def _pairs_sines_with_cosines(rows: Array) -> bool:
    """Then the squares in a row average one half, on a grid of positions as on a line."""
    rows = rows[rows.any(axis=1)]
    if len(rows) < 3 or rows.shape[1] < 4 or np.abs(rows).max() > 1:
        return False
    return bool((np.abs((rows**2).mean(axis=1) - 0.5) < 1e-3).all())
