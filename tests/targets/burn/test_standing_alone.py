"""What lets a crate do without Python: its README, and its test with a recorded run."""

import importlib.util

import numpy as np
import onnx
import pytest
from support.burn import cleanly
from support.paths import DECODER, DEMO

import unonnx
from unonnx import limits
from unonnx.files import tensor_files
from unonnx.ir.tensor import Data
from unonnx.targets.burn.runner import cargo


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {text}')


EVERY_KIND = parsed("""
    g (float[n, 3] x, bool[n, 3] keep, int64 count, seq(float[3]) rows, float16[n] half, float[3] shift)
        => (float[n, 3] kept, bool[n, 3] positive, int64 next, seq(float[3]) more, float16[n] grown)
        <float[3] shift = {1, 2, 3}, int64 one = {1}> {
        kept = Where(keep, x, shift)
        positive = Greater(x, shift)
        next = Add(count, one)
        more = SequenceInsert(rows, shift)
        grown = Exp(half)
    }""")


def shifted(folder, path):
    weights = tensor_files.read(folder / "model.safetensors")
    weights["head.bias"] = Data.of(weights["head.bias"].load() + np.float32(0.01))
    tensor_files.write(path, weights, {"layout": "burn"})
    return path


@pytest.mark.rust
@pytest.mark.parametrize(
    ("model", "options"),
    [(DECODER, {"weights_format": "burnpack"}), (EVERY_KIND, {})],
    ids=["decoder", "every kind of value"],
)
def test_the_readme_runs_and_the_recorded_run_is_repeated(tmp_path, model, options):
    unonnx.convert(model, tmp_path / "model", target="burn", **options)
    readme = tmp_path / "model/README.md"
    readme.write_text(readme.read_text().replace("no_run", ""))
    assert cleanly(tmp_path / "model", "test", "--release").count("1 passed") == 2


@pytest.mark.rust
def test_the_recording_is_of_the_weights_that_the_crate_was_given(tmp_path):
    folder = tmp_path / "tiny"
    unonnx.convert(DEMO, folder, target="burn")
    tuned = shifted(folder, tmp_path / "tuned.safetensors")
    (folder / "model.safetensors").write_bytes(tuned.read_bytes())
    assert "of logits is" in cargo(folder, "test", "--release", "--test", "recorded").stdout
    unonnx.convert(DEMO, folder, target="burn", weights=tuned, force=True)
    assert "1 passed" in cleanly(folder, "test", "--release", "--test", "recorded")


def test_the_users_own_readme_stays(tmp_path):
    (tmp_path / "README.md").write_text("Mine\n")
    for force in (False, True):
        unonnx.convert(DEMO, tmp_path, target="burn", force=force)
    assert (tmp_path / "README.md").read_text() == "Mine\n"
    assert "input_ids, attention_mask: int64[batch, seq]" in (tmp_path / "MODEL.md").read_text()
    assert "../MODEL.md" in (tmp_path / "src/lib.rs").read_text()


def missing_test(model, folder):
    report = unonnx.convert(model, folder, target="burn")
    assert not (folder / "tests").exists() and "cargo test" not in (folder / "README.md").read_text()
    return next(note for note in report.notes if "no test" in note)


def test_a_model_that_draws_noise_gets_no_recording(tmp_path):
    model = parsed("g (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }")
    assert "random numbers" in missing_test(model, tmp_path)


def test_converting_outlasts_a_model_that_never_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECORDING_SECONDS", 2)
    model = parsed("""g (float[2] x) => (float[2] y) <bool always = {1}> {
        y = Loop("", always, x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] b) {
            on = Identity(go)  b = Sin(a) }> }""")
    assert "more than 2 seconds" in missing_test(model, tmp_path)


def test_converting_needs_no_onnx_runtime(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "needs onnxruntime" in missing_test(DEMO, tmp_path)
