"""Generated text, kept so that a change to it is seen. UPDATE_SNAPSHOTS=1 rewrites the files."""

import os
from pathlib import Path

import pytest

import unonnx

TESTS = Path(__file__).parent
MODELS = [
    TESTS.parent / "examples" / "tiny_transformer.onnx",
    TESTS / "cases" / "if_nested_outer_scope.onnxtxt",
    TESTS / "cases" / "loop_swaps_its_carried_values.onnxtxt",
    TESTS / "cases" / "scan_two_states_outer_scope_mixed_directions.onnxtxt",
    TESTS / "cases" / "conv_asymmetric_pads.onnxtxt",
]


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_generated_text(model, tmp_path):
    unonnx.convert(model, tmp_path / "out")
    text = (tmp_path / "out" / "model.py").read_text()
    snapshot = TESTS / "snapshots" / f"{model.stem}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()
