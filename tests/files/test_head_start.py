import os
import sys
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file
from support.models import floats, parse

import unonnx
from unonnx.files import head_start, safetensors
from unonnx.files.head_start import HeadStart
from unonnx.ir.tensor import Data, Extent
from unonnx.ir.types import DType

ARRAYS = {name: floats(8, 16, seed=seed) for seed, name in enumerate("abc")}


@pytest.fixture
def tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(head_start, "_WORTHWHILE", 0)
    monkeypatch.setattr(head_start, "_BATCH_EXTENTS", 2)
    source = tmp_path / "source.bin"
    source.write_bytes(b"".join(b"gap" + array.tobytes() for array in ARRAYS.values()))
    return {
        name: Data(plain.dtype, plain.shape, plain.load, extent=Extent(source, 3 + 515 * at, 512))
        for at, (name, plain) in enumerate(zip(ARRAYS, map(Data.of, ARRAYS.values()), strict=True))
    }


def written(path, planned, weights, metadata=None):
    with HeadStart(path.parent) as start:
        safetensors.begin(start, planned, 3)
        wait(copy for copy, _ in start._copies)
        safetensors.write(path, weights, metadata or {"about": "a test"}, start)
    found = load_file(path)
    assert found.keys() == weights.keys()
    return found


@pytest.mark.parametrize("stored", ["abc", "ab", "ac", "bc", "a", ""])
@pytest.mark.parametrize("note", ["short", "long" * 2000])
def test_the_file_is_right_whatever_was_planned(tmp_path, tensors, stored, note):
    weights = {"odd": Data.of(floats(3))} | {name: tensors[name] for name in stored}
    weights["turned"] = tensors["b"].transposed()
    found = written(tmp_path / "out", tensors.values(), weights, {"note": note})
    assert all(np.array_equal(found[key], data.load()) for key, data in weights.items())


@pytest.mark.skipif(sys.platform != "linux", reason="it needs files without a name")
def test_what_was_copied_is_not_loaded(tmp_path, tensors):
    unloadable = {key: Data(d.dtype, d.shape, pytest.fail, extent=d.extent) for key, d in tensors.items()}
    found = written(tmp_path / "out", tensors.values(), unloadable)
    assert all(np.array_equal(found[key], array) for key, array in ARRAYS.items())


@pytest.mark.parametrize("call", ["pwritev", "link"])
def test_a_fault_in_the_background_changes_no_byte(tmp_path, tensors, monkeypatch, call):
    def refuse(*_, **__):
        raise OSError

    written(tmp_path / "first", tensors.values(), tensors)
    monkeypatch.setattr(os, call, refuse, raising=False)
    written(tmp_path / "second", tensors.values(), tensors)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("external", [False, True])
def test_a_conversion_puts_its_kernels_first_and_keeps_every_weight(tmp_path, monkeypatch, external):
    monkeypatch.setattr(head_start, "_WORTHWHILE", 0)
    matrix, kernel = floats(128, 256), floats(64, 128, 3, seed=1)
    model = parse("g (float[n,128,128] x) => (y) { h = MatMul(x, m) y = Conv(h, k) }", m=matrix, k=kernel)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
    unonnx.convert(tmp_path / "m.onnx", tmp_path / "out")
    path = tmp_path / "out" / "model.safetensors"
    assert path.read_bytes().endswith(kernel.tobytes() + matrix.T.tobytes())
    assert sorted(array.shape for array in load_file(path).values()) == [(64, 128, 3), (256, 128)]


def test_nothing_shows_until_it_is_handed_over(tmp_path, tensors):
    with HeadStart(tmp_path / "result") as start:
        safetensors.begin(start, tensors.values(), 3)
        assert os.listdir(tmp_path) == ["source.bin"]
    assert os.listdir(tmp_path) == ["source.bin"]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs files without a name")
def test_a_useless_copy_is_dropped_before_its_room_is_needed(tmp_path, tensors):
    def unnamed_files():
        held = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        return [path for path in held if path.startswith(str(tmp_path)) and path.endswith("(deleted)")]

    def load():
        assert not unnamed_files()
        return ARRAYS["a"]

    with HeadStart(tmp_path) as start:
        safetensors.begin(start, tensors.values(), 3)
        assert unnamed_files()
        safetensors.write(tmp_path / "out", {"a": Data(DType.FLOAT32, (8, 16), load)}, {}, start)
    assert np.array_equal(load_file(tmp_path / "out")["a"], ARRAYS["a"])
