"""A decoder's cache is one list in PyTorch, and one struct on Burn. It starts empty."""

import re

import numpy as np
import onnx
import pytest
import torch
from support.burn import Verdict, against_ort, judge
from support.compiler import files_of, source_of
from support.decoders import decoder, feed_for
from support.models import parse
from support.oracle import assert_matches_ort, assert_same, run_ort
from support.paths import ROOT

import unonnx
from unonnx import backend
from unonnx.targets.burn.runner import cargo
from unonnx.targets.burn.signature import call_of

_GENERATING = """
use burn::{prelude::*, tensor::DType};

fn main() {
    let device = Device::flex();
    let model = decoder::Model::from_file("model.safetensors", &device).unwrap();
    let mut tokens = Tensor::<2, Int>::from_data([[5, 17, 42]], (&device, DType::I64));
    let mut new = tokens.clone();
    %s
    println!("{:?}", tokens.into_data().iter::<i64>().collect::<Vec<_>>());
}
"""
FORMS = {
    "plain": {"layers": 6},
    "keys_first": {"layers": 6, "keys_first": True},
    "one_layer": {"layers": 1},
    "positions_last": {"positions_last": True},
    "narrow_values": {"value_width": 2},
    "unnamed_dims": {"batch": "?", "length": "?"},
}


def tensors(feed):
    return {name: torch.from_numpy(array) for name, array in feed.items()}


@pytest.mark.parametrize("options", [{}, {"flat": True, "simplify": False}], ids=["default", "plain"])
@pytest.mark.parametrize("form", FORMS)
def test_it_starts_empty_and_is_passed_on(form, options):
    model = decoder(**FORMS[form])
    module, cache = backend.prepare(model, **options).module, []
    held = [value.name for value in model.graph.input if value.name not in ("ids", "at")]
    for past, seq in ((0, 3), (3, 1)):
        feed = feed_for(model, past, seq) | {n: x.numpy() for n, x in zip(held, cache, strict=False)}
        last = [tensors(feed)["at"]] if "at" in feed else []
        with torch.no_grad():
            scores, *cache = module(tensors(feed)["ids"], *cache, *last)
        assert_same([scores, *cache], run_ort(model, feed))


@pytest.mark.parametrize("form", FORMS)
def test_every_tensor_can_still_be_passed_by_position(form):
    model = decoder(**FORMS[form])
    assert_matches_ort(model, feed_for(model, 0), feed_for(model, 5))


def test_what_follows_it_can_be_passed_by_name():
    model = decoder(positions_last=True)
    feed = feed_for(model, 0)
    with torch.no_grad():
        results = backend.prepare(model).module(ids=tensors(feed)["ids"], at=tensors(feed)["at"])
    assert_same(list(results), run_ort(model, feed))


@pytest.mark.parametrize("target", ["torch", "burn"])
def test_keys_that_come_before_all_values_are_not_taken_one_by_one(target):
    few, many = (files_of(decoder(count, keys_first=True), target=target) for count in (6, 30))
    assert [len(text.splitlines()) for text in few.values()] == [len(t.splitlines()) for t in many.values()]


def test_the_code_names_no_tensor_of_it_and_does_not_grow_with_it():
    few, many = source_of(decoder(6)), source_of(decoder(30))
    assert "def forward(self, ids: Tensor, *cache: Tensor)" in many
    assert not re.search(r"\b[ab][1-9]\d*\b", many)
    assert len(few.splitlines()) == len(many.splitlines())
    rust = files_of(decoder(30), target="burn")
    assert re.search(r"cache: Cache,?\s*\) -> \(Tensor<3>, Cache\)", rust["src/model.rs"])
    assert "pub use model::{Cache, Model};" in rust["src/lib.rs"]


def test_a_wrong_cache_is_named():
    model = decoder()
    module, (ids, *cache) = backend.prepare(model).module, tensors(feed_for(model, 5)).values()
    with pytest.raises(AssertionError, match="cache must be empty or hold 6 tensors"):
        module(ids, *cache[1:])
    with pytest.raises(AssertionError, match=r"cache must have shape \[.*4\]"):
        module(ids, *cache[:-1], cache[-1][..., :3])


@pytest.mark.filterwarnings("ignore")
def test_it_follows_the_models_dtype_and_compiles():
    module, ids = backend.prepare(decoder()).module.double(), torch.tensor([[1, 2]])
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    _, *cache = compiled(ids)
    assert cache[0].dtype == torch.float64
    torch.testing.assert_close(compiled(ids, *cache), module(ids, *cache))


@pytest.mark.parametrize(
    ("length", "outputs", "op"),
    [("p", "y, z", "Add"), ("3", "y, z", "Concat<axis=0>"), ("p", "z, y", "Concat<axis=0>")],
    ids=["a state that does not grow", "a fixed length", "another order"],
)
def test_other_inputs_are_no_cache(length, outputs, op):
    inputs = f"float[n,4] x, float[{length},4] past_key, float[{length},4] past_value"
    body = f"y = {op}(past_key, x) z = {op}(past_value, x)"
    assert "*cache" not in source_of(parse(f"g ({inputs}) => ({outputs}) {{ {body} }}"))


@pytest.mark.parametrize("target", ["torch", "burn"])
@pytest.mark.parametrize(
    "text",
    [
        """float[b,2,s,8] q, float[b,1,s,8] k, float[b,1,s,8] v, float[b,1,p,8] a, float[b,1,p,8] c)
        => (y, d, e) { y, d, e = Attention(q, k, v, "", a, c) }""",
        """float[b,s,16] q, float[b,s,8] k, float[b,s,8] v, float[b,1,p,8] a, float[b,1,p,8] c,
        int32[b] ends, int32 total) => (y, d, e) { y, d, e =
        com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, a, c, ends, total) }""",
    ],
    ids=["Attention", "GroupQueryAttention"],
)
def test_the_cache_of_a_fused_operator_is_one_too(text, target):
    source = "".join(files_of(parse(f"g ({text}", opset=23), target=target).values())
    assert re.search(r"v: Tensor(<\d>)?,\s+(\*cache|cache: Cache)", source)


def test_a_crate_that_takes_each_tensor_is_called_that_way():
    source = "impl Model {\n pub fn forward(\n &self,\n x: Tensor<2, Int>,\n a: Tensor<4>,\n b: Tensor<4>,\n)"
    assert call_of(source, "case", 3, 3) == (["Value::read(wire)"] * 3, 3, "")


@pytest.mark.rust
def test_on_burn(tmp_path):
    models = {form: decoder(**settings) for form, settings in FORMS.items()}
    trials = [against_ort(form, m, feed_for(m, 0), feed_for(m, 5)) for form, m in models.items()]
    assert judge(trials, tmp_path) == dict.fromkeys(FORMS, Verdict("passed"))


@pytest.mark.rust
def test_the_manuals_loop_on_burn_gives_the_tokens_of_onnx_runtime(tmp_path):
    path = ROOT / "examples" / "tiny_decoder.onnx"
    model, tokens = onnx.load(path), [5, 17, 42]
    empty = {value.name: np.zeros((1, 2, 0, 8), np.float32) for value in model.graph.input[2:]}
    for _ in range(10):
        ids = np.array([tokens])
        logits = run_ort(model, {"input_ids": ids, "attention_mask": np.ones_like(ids), **empty})[0]
        tokens.append(int(logits[0, -1].argmax()))
    loop = re.search(r"```rust\n(.*?)```", (ROOT / "docs" / "decoders.md").read_text(), re.DOTALL)[1]
    crate = unonnx.convert(path, tmp_path / "decoder", target="burn").out_dir
    (crate / "examples").mkdir()
    (crate / "examples" / "generate.rs").write_text(_GENERATING % loop)
    done = cargo(crate, "run", "--release", "--example", "generate")
    assert done.stdout.strip() == str(tokens), done.stderr
