"""Weights load rightly or not at all, in both targets."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from support.compiler import load_package
from support.models import floats, parse

import unonnx
from unonnx.targets.burn.runner import cargo

X = torch.ones(1, 3)
USER = """
use burn::prelude::*;
use burn::store::{ModuleSnapshot, SafetensorsStore};
use square::Model;

fn main() {
    let device = Device::flex().autodiff();
    let model = Model::from_file("model.safetensors", &device).unwrap();
    assert!(model.head.weight.val().is_require_grad() && !model.std.val().is_require_grad());
    model.save_into(&mut SafetensorsStore::from_file("saved.safetensors")).unwrap();
    for name in ["saved", "torch", "tuned", "extra", "half"] {
        match Model::from_file(format!("{name}.safetensors"), &device) {
            Ok(_) => println!("loads"),
            Err(error) => println!("{error}"),
        }
    }
}
"""


def square():
    body = 'h = Gemm<transB=1>(x, "head.weight", "head.bias") s = Cast<to=1>(std) y = Mul(h, s)'
    weights = {"head.weight": floats(3, 3), "head.bias": floats(3), "std": floats(3).astype(np.float16)}
    return parse(f"g (float[n,3] x) => (float[n,3] y) {{ {body} }}", **weights)


@pytest.fixture
def package(tmp_path):
    unonnx.convert(square(), tmp_path / "package")
    return tmp_path / "package"


def resave(package, change):
    save_file(change(load_file(package / "model.safetensors")), package / "other.safetensors")
    (package / "other.safetensors").replace(package / "model.safetensors")


def test_the_model_owns_its_weights(package):
    module, file = load_package(package), package / "model.safetensors"
    before = module(X)
    with file.open("r+b") as opened:  # as `cp` writes a checkpoint over it
        opened.write(bytes(file.stat().st_size))
    assert torch.equal(module(X), before) and before.any()


def test_half_precision_weights_give_the_models_own_dtype(package):
    before = load_package(package)(X)
    resave(package, lambda weights: {key: array.astype(np.float16) for key, array in weights.items()})
    torch.testing.assert_close(load_package(package)(X), before, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("side", [2, 3])
def test_a_model_of_one_dtype_owns_and_casts_its_weights_too(tmp_path, side):
    text = 'g (float[n,3] x) => (y) { y = Gemm<transB=1>(x, "head.weight") }'
    package = unonnx.convert(parse(text, **{"head.weight": floats(side, 3)}), tmp_path / "package").out_dir
    module, file = load_package(package), package / "model.safetensors"
    before, saved = module(X), file.read_bytes()
    with file.open("r+b") as opened:
        opened.write(bytes(len(saved)))
    assert torch.equal(module(X), before) and before.any()
    file.write_bytes(saved)
    resave(package, lambda weights: {key: array.astype(np.float16) for key, array in weights.items()})
    torch.testing.assert_close(load_package(package)(X), before, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("added", [{"head.bias": floats(2)}, {"extra.weight": floats(2)}])
def test_a_changed_layer_gets_advice(package, added):
    resave(package, lambda weights: weights | added)
    with pytest.raises(RuntimeError, match=rf"(?s){next(iter(added))}.*replaced a layer.*model\.py"):
        load_package(package)


def test_a_package_refuses_a_crates_weights(package, tmp_path):
    unonnx.convert(square(), tmp_path / "crate", target="burn")
    shutil.copy(tmp_path / "crate/model.safetensors", package)
    with pytest.raises(ValueError, match="Burn's layout"):
        load_package(package)


@pytest.mark.parametrize(("target", "file"), [("torch", "model.py"), ("burn", "src/weights.rs")])
@pytest.mark.parametrize(("head", "is_checked"), [("emb.weight", True), ("head.weight", False)])
def test_a_tied_table_does_not_tell_the_layouts_apart(tmp_path, target, file, head, is_checked):
    body = f'e = Gather("emb.weight", x) h = Gemm<transB=1>(e, "fc.weight") y = Gemm<transB=1>(h, "{head}")'
    weights = {"emb.weight": floats(5, 3), "fc.weight": floats(3, 3), head: floats(5, 3, seed=1)}
    unonnx.convert(parse(f"g (int64[n] x) => (y) {{ {body} }}", **weights), tmp_path / "out", target=target)
    assert ("Burn's layout" in (tmp_path / "out" / file).read_text()) == is_checked


@pytest.mark.rust
def test_a_crate_checks_layout_keys_and_dtype(package, tmp_path):
    crate = unonnx.convert(square(), tmp_path / "square", target="burn").out_dir
    weights, marks = load_file(crate / "model.safetensors"), {"layout": "burn"}
    shutil.copy(package / "model.safetensors", crate / "torch.safetensors")
    save_file(load_file(package / "model.safetensors"), crate / "tuned.safetensors")
    save_file(weights | {"extra.weight": floats(2)}, crate / "extra.safetensors", marks)
    save_file({key: a.astype(np.float16) for key, a in weights.items()}, crate / "half.safetensors", marks)
    (crate / "src/main.rs").write_text(USER)
    done = cargo(crate, "run", "--release")
    assert not done.returncode and "warning" not in done.stderr, done.stderr
    saved, marked, tuned, extra, half = done.stdout.splitlines()
    assert saved == "loads" and "layout" in marked and "layout" in tuned
    assert "extra.weight" in extra and "F16" in half
    shutil.copy(crate / "saved.safetensors", package / "model.safetensors")
    with pytest.raises(ValueError, match="Burn's layout"):
        load_package(package)
