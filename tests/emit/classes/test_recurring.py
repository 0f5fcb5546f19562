"""Weightless code that recurs is one function. `Generated` holds each result against ONNX Runtime."""

import ast

import numpy as np
import pytest
from support.nets import Generated, Net
from support.structures import interleaved_rotations, rotations, windows


def functions_in(generated):
    defined = {node.name for node in ast.parse(generated.source).body if isinstance(node, ast.FunctionDef)}
    return defined - {"load"}


@pytest.mark.parametrize(("model", "name"), [(rotations, "rotate"), (windows, "partition_windows")])
def test_code_that_recurs_is_one_function(model, name, tmp_path):
    generated = Generated(model(2), tmp_path)
    assert functions_in(generated) == {name}
    assert generated.source.count(f"{name}(") == 3


def test_an_interleaved_rotation_is_a_function_and_names_its_tables(tmp_path):
    source = Generated(interleaved_rotations(), tmp_path).source
    assert source.count("rotate(") == 3
    assert "cos = torch.tanh(a)" in source


def test_code_that_occurs_once_stays_in_place(tmp_path):
    assert functions_in(Generated(rotations(1), tmp_path)) == set()


def test_code_that_differs_in_a_detail_is_no_function(tmp_path):
    assert functions_in(Generated(rotations(2, joins=("Add", "Sub")), tmp_path)) == set()


@pytest.mark.parametrize(
    ("perm", "names"), [([0, 2, 1, 3, 4], {"shuffle_channels"}), ([0, 2, 1, 4, 3], set())]
)
def test_shuffles_of_any_size_are_one_function(perm, names, tmp_path):
    net, results = Net(), []
    for channels, side in [(6, 3), (10, 2)]:
        x = net.op(None, "Tanh", net.input(f"x{side}", "batch", channels, side, side))
        x = net.op(None, "Reshape", x, net.constant([-1, 2, channels // 2, side, side], np.int64))
        x = net.op(None, "Transpose", x, perm=perm)
        results.append(net.op(None, "Reshape", x, net.constant([-1, channels, side, side], np.int64)))
    assert functions_in(Generated(net.model(*results), tmp_path)) == names
