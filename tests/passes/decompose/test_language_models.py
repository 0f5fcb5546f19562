"""ONNX Runtime's operators for recent language models, and for batches without padding."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper
from support.burn import Trial, Verdict, judge
from support.models import floats, integers, parse
from support.nodes import Fed, check, one_node
from support.oracle import assert_same, run_ort

import unonnx
from unonnx import backend
from unonnx.reader import load_proto
from unonnx.verification.corrections import corrected


def node(op, *inputs, **keywords):
    return one_node(f"com.microsoft.{op}", *inputs, **keywords)


def tokens(*shape, seed=0):
    return Fed(floats(2, 3, *shape, seed=seed) / 2, "batch", "length")


def packed(*shape, seed=0):
    return Fed(floats(6, *shape, seed=seed) / 2, "tokens")


def batched(*shape, seed=0):
    return Fed(floats(2, *shape, seed=seed), "batch")


def ints(*values):
    return Fed(np.int32(values))


BOUNDS = Fed(np.int32([0, 1, 4, 6]), "bounds")
TABLES = floats(16, 6), floats(16, 6, seed=1)
PLACES = Fed(integers(0, 16, 3, 2, 3), 3, "batch", "length")
CASES = {
    "silu": node("ScaledSiLU", tokens(4), alpha=0.3),
    "silu by input": node("ScaledSiLU", tokens(4), Fed(np.float32(2)), alpha=0.3),
    "gated add": node("GatedAdd", tokens(4), tokens(4, seed=1), tokens(1)),
    "gated norm": node("GatedRMSNorm", tokens(8), floats(4), tokens(8, seed=1)),
    "sigmoid norm": node("GatedRMSNorm", tokens(4), floats(4), tokens(4, seed=1), activation="sigmoid"),
    "branch norm": node("BranchwiseRMSNorm", tokens(8), floats(8), num_branches=2, epsilon=0.1),
    "shared branch norm": node("BranchwiseRMSNorm", tokens(2, 4), floats(4)),
    "bare branch norm": node("BranchwiseRMSNorm", tokens(2, 4)),
    "gate": node(
        "LinearAttentionGate", tokens(4), floats(4), floats(4, seed=1), tokens(4, seed=2), outputs=2
    ),
    "engram": node(
        "EngramGate",
        *(tokens(2, 4), tokens(2, 4, seed=1), tokens(4)),
        *(floats(2, 4, seed=seed) for seed in range(3)),
        outputs=2,
    ),
    "pre mix": node("HyperConnectionPreMix", tokens(2, 4), tokens(2), reduction_scale=0.5),
    "flat pre mix": node("HyperConnectionPreMix", tokens(8), tokens(8, seed=1), num_branches=2),
    "post mix": node("HyperConnectionPostMix", tokens(2, 4), tokens(4), tokens(2, 1), tokens(2, 2)),
    "flat post mix": node("HyperConnectionPostMix", tokens(8), tokens(4), tokens(2), num_branches=2),
    "router": node("MoEGroupRouter", tokens(12), floats(12) / 4, n_group=4, topk_group=2, top_k=3),
    "router scores": node(
        "MoEGroupRouter", packed(256), floats(4), floats(4, 256) / 8, top_k=2, outputs=[0, 1, 1]
    ),
    "sections": node(
        "MRotaryEmbedding", tokens(24), PLACES, *TABLES, mrope_section=[1, 2, 3], num_heads=2, scale=0.5
    ),
    "woven sections": node(
        "MRotaryEmbedding",
        *(Fed(floats(2, 2, 3, 16), "batch", 2, "length"), PLACES, *TABLES),
        **{"mrope_section": [3, 2, 1], "mrope_layout": 1, "interleaved": 1},
        **{"rotary_embedding_dim": 12, "num_heads": 2},
    ),
    "wide rotary": node(
        "RotaryEmbedding", tokens(24), Fed(PLACES.array[0]), *TABLES, num_heads=2, rotary_embedding_dim=8
    ),
    "conv": node(
        "CausalConvWithState",
        *(Fed(floats(2, 4, 3), "batch", 4, "length"), floats(4, 1, 3), floats(4), batched(4, 4)),
        **{"activation": "silu", "dilation": 2, "outputs": 2},
    ),
    "first conv": node("CausalConvWithState", tokens(2, 3), floats(6, 1, 3), channels_last=1, outputs=2),
    "varlen conv": node(
        "VarlenCausalConvWithState",
        *(packed(4), floats(4, 1, 3), BOUNDS, floats(4), Fed(floats(3, 4, 2))),
        **{"activation": "swish", "outputs": 2},
    ),
    "delta net": node(
        "GatedDeltaNet",
        *(tokens(2, 4), tokens(2, 4, seed=1), tokens(4, 3), None, tokens(4), tokens(4, seed=1)),
        *(batched(4, 3, 4), floats(4), floats(4, seed=1)),
        **{"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1, "outputs": 2},
    ),
    "ragged delta net": node(
        "GatedDeltaNet",
        *(packed(2, 4), packed(2, 4, seed=1), packed(2, 3), BOUNDS, packed(2, 4, seed=2), packed(2)),
        *(None, floats(2), floats(8)),
        **{"gate_activation": "kda", "outputs": 2},
    ),
    "one tensor delta net": node(
        "GatedDeltaNet", packed(14), *[None] * 3, packed(2), packed(2, seed=1), batched(2, 3, 4), outputs=2
    ),
}
for rule, heads, key_heads, decay in (
    ("linear", 2, 2, 0),
    ("gated", 4, 2, 8),
    ("delta", 1, 1, 0),
    ("gated_delta", 2, 1, 2),
):
    CASES[f"{rule} attention"] = node(
        "LinearAttention",
        *(tokens(4 * heads), tokens(4 * key_heads, seed=1), tokens(6), batched(2, 4, 3) if decay else None),
        *(tokens(decay, seed=2) if decay else None, tokens(key_heads, seed=3) if "delta" in rule else None),
        **{"q_num_heads": heads, "kv_num_heads": 2, "update_rule": rule, "outputs": 2},
    )
for queries, keys, past in ((3, 3, 0), (2, 4, 0), (4, 2, 0), (1, 3, 0), (2, 4, 2)):
    cache = [Fed(floats(2, 2, past, 4, seed=seed), "batch", 2, "past") for seed in range(2)]
    CASES[f"causal {queries} {keys} {past}"] = node(
        "MultiHeadAttention",
        Fed(floats(2, queries, 8), "batch", "queries"),
        *(Fed(floats(2, keys, 8, seed=seed), "batch", "keys") for seed in (1, 2)),
        *([None] * 3 + cache if past else []),
        **{"num_heads": 2, "unidirectional": 1, "outputs": 3 if past else 1},
    )
CASES["sliding cache"] = node(  # each row of the cache is in use, so all are specified
    "GroupQueryAttention",
    *(Fed(floats(2, 1, width, seed=seed), "batch") for seed, width in enumerate((32, 16, 16))),
    *(batched(1, 3, 16), batched(1, 3, 16, seed=1), Fed(np.int32([7, 2]), "batch"), Fed(np.int32(8))),
    *(floats(9, 8), floats(9, 8, seed=1), None, Fed(floats(1, 2, 1, 8))),
    **{"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3},
    **{"local_window_size": 3, "sliding_window_cache": 1},
)

IDS = integers(0, 4, 2, 9)
HASHING = {"max_ngram_size": 3, "n_head_per_ngram": 2, "pad_id": 9}
HASH_TABLES = np.array([2**62 + 7, -(2**61) - 3, 1234567]), np.array([101, 103, 107, 109])
CASES["hashes"] = node(
    "NGramHashMapping",
    Fed(np.int32(IDS), "batch", "length"),
    *map(np.int32, HASH_TABLES),
    outputs=2,
    **HASHING,
)
CASES["hashes that reset"] = node(
    "NGramHashMapping",
    *(Fed(IDS, "batch", "length"), *HASH_TABLES, Fed(IDS[:, 2:4], "batch"), np.arange(4) * 200, np.int64(2)),
    Fed(np.int32([[0, 0, 0, 1, 0, 0, 2, 2, 2]] * 2), "batch", "length"),
    **HASHING | {"reset_on_eos": 1, "outputs": 2},
)
CASES["varlen hashes"] = node(
    "VarlenNGramHashMapping",
    *(Fed(IDS[0, :6], "tokens"), *HASH_TABLES, BOUNDS, Fed(integers(4, 8, 3, 2)), None, None),
    *(Fed(np.int32([0, 1, 1, 2, 3, 3]), "tokens"), ints([0, 0], [0, 1], [2, 2])),
    **HASHING | {"outputs": 3},
)
SOURCE = Fed(np.array([1, 5, 3, 4, 5, 3, 7]), "source")
for name, text, predicted in (
    ("unique", [2], [5, 3, 4, 9, 9, 9, 9]),
    ("ambiguous", [9, 5, 3], None),
    ("longer", [4, 5, 3], None),
    ("whole", [1], [5, 3, 4, 5, 3, 7, 8]),
):
    CASES[f"{name} suffix"] = node(
        "BifurcationDetector",
        SOURCE,
        Fed(text, "text"),
        Fed([1]),
        predicted and Fed(predicted, "n"),
        outputs=2,
    )

CASES["cross token"] = node(
    "DecoderMaskedMultiHeadAttention",
    *(batched(1, 8), batched(2, 3, 4), batched(2, 3, 4, seed=1), ints([1, 0, 1], [1, 1, 0])),
    *([None] * 6 + [floats(24)]),
    **{"num_heads": 2, "output_qk": 1, "outputs": [1, 0, 0, 1]},
)
CASES["cross token"][0].graph.output[1].type.tensor_type.elem_type = 1  # which ONNX Runtime cannot infer
BEAMS = Fed(integers(0, 2, 2, 2, 5, dtype=np.int32))
IN_PLACE = {  # their kernels need one buffer for past and present
    f"next token of {width} beams": node(
        "DecoderMaskedMultiHeadAttention",
        *(Fed(floats(4, 1, 8, seed=seed)) for seed in range(3)),
        *(Fed(np.int32([[1, 0, 1, 1]] * 4)), Fed(floats(1, 2, 1, 4))),
        *(Fed(floats(4, 2, 5, 4, seed=seed)) for seed in (3, 4)),
        *(ints(3), ints(width), BEAMS if width > 1 else None, floats(24)),
        **{"num_heads": 2, "past_present_share_buffer": 1, "outputs": 3},
    )
    for width in (1, 2)
}
for length, totals in ((40, [40, 40]), (1, [50, 50]), (4, [34, 34])):
    IN_PLACE[f"sparse {length}"] = node(
        "SparseAttention",
        *(Fed(floats(2, length, 128), "batch", "length"), None, None),
        *(batched(2, 64, 16, seed=seed) for seed in (1, 2)),
        np.int32([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]]),
        np.int32([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]]),
        *(ints(totals[0]), Fed(np.int32(totals), "batch"), floats(64, 8), floats(64, 8, seed=1)),
        **{"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1, "outputs": 3},
    )


def run_in_place(model, feed):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in feed.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("out0")
    caches = [name for name, x in feed.items() if x.ndim == 4][-2:]
    for output, name in zip(("out1", "out2"), caches, strict=True):
        binding.bind_ortvalue_output(output, values[name])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def without_padding(attention):
    """The model before packing is the oracle, on the tokens that are no padding."""
    counts = np.int32([2, 4, 1])
    feed = {"x": floats(3, 4, 8), "counts": counts, "bias": floats(1, 2, 4, 4)}
    weights = {"w": floats(8, 24) / 3, "c": floats(24)}
    head = "g (float[b, s, 8] x, int32[b] counts, float[1, 2, s, s] bias) => (float[b, s, 8] y)"
    before, after = {
        "Attention": ("(x, w, c, counts, , bias)", "(t, w, c, offsets, bounds, bias)"),
        "MultiHeadAttention": ("(x, x, x, c, counts, bias)", "(t, t, t, c, offsets, bounds, bias)"),
    }[attention]
    plain = f"y = com.microsoft.{attention} <num_heads=2> {before}"
    packing = f"""t, offsets, bounds, longest = com.microsoft.RemovePadding(x, counts)
        a = com.microsoft.Packed{attention} <num_heads=2> {after}
        y = com.microsoft.RestorePadding(a, offsets)"""
    oracle, model = (parse(f"{head} {{ {body} }}", **weights) for body in (plain, packing))
    return model, feed, [run_ort(oracle, feed)[0] * (np.arange(4) < counts[:, None])[..., None]]


def removed_padding():
    """The example in PackedAttention's documentation."""
    x, offsets = floats(3, 4, 2), np.int32([0, 4, 5, 8, 9, 10, 11, 1, 2, 3, 6, 7])
    want = [x.reshape(12, 2)[offsets[:7]], offsets.reshape(3, 4), np.int32([0, 1, 3, 7]), np.int32([4])]
    return *node("RemovePadding", Fed(x, "b", "s"), Fed(np.int32([1, 2, 4]), "b"), outputs=4), want


def position_bias(is_bidirectional):
    """With 4 buckets to a side and a max_distance of 9, the last bucket starts at 2 * sqrt(4.5) = 4.2."""
    table, ahead = floats(8 if is_bidirectional else 4, 3), np.arange(12) - np.arange(12)[:, None]
    buckets = np.digitize(abs(ahead) if is_bidirectional else -ahead, [1, 2, 5]) + 4 * is_bidirectional * (
        ahead > 0
    )
    stored = table.T.reshape(table.shape)  # as the optimizer writes it
    case = node(
        "RelativePositionBias", stored, Fed(12), Fed(12), max_distance=9, is_bidirectional=is_bidirectional
    )
    return *case, [table[buckets].transpose(2, 0, 1)[None]]


def state_window(name, axis):
    """Each slot is the state after a prefix. It has one slot more than there are tokens."""
    model, feed = CASES[name]
    states = []
    for length in (1, 2, 3):
        prefix = {key: x if key == "in3" else x.take(range(length), axis) for key, x in feed.items()}
        y, state = run_ort(model, prefix)
        states.append(state)
    windowed = type(model).FromString(model.SerializeToString())
    windowed.graph.node[0].attribute.append(helper.make_attribute("state_window", 4))
    past = np.stack([feed["in3"] * factor for factor in (4, 3, 2, 1)])
    declared = next(value for value in windowed.graph.input if value.name == "in3")
    declared.CopyFrom(helper.make_tensor_value_info("in3", 1, [4, "batch", *past.shape[2:]]))
    return windowed, feed | {"in3": past}, [y, np.stack([0 * state, *states])]


TABLE = (
    {name: lambda case=case: (*case, run_ort(*case)) for name, case in CASES.items()}
    | {name: lambda case=case: (*case, run_in_place(*case)) for name, case in IN_PLACE.items()}
    | {
        "packed": lambda: without_padding("Attention"),
        "packed heads": lambda: without_padding("MultiHeadAttention"),
        "removed padding": removed_padding,
        "encoder buckets": lambda: position_bias(1),
        "decoder buckets": lambda: position_bias(0),
        "conv window": lambda: state_window("conv", 2),
        "attention window": lambda: state_window("gated_delta attention", 1),
    }
)


@pytest.mark.parametrize("name", TABLE)
def test_it_matches(name):
    check(*TABLE[name]())


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_sliding_cache_serves_steps_of_any_length(capacity):
    cache = Fed(np.zeros((1, 1, capacity, 8), np.float32))
    model, feed = node(
        "GroupQueryAttention",
        *(Fed(floats(1, 1, 32), 1, "length"), None, None, cache, cache, ints(0), Fed(np.int32(1))),
        **{
            "num_heads": 2,
            "kv_num_heads": 1,
            "local_window_size": 3,
            "sliding_window_cache": 1,
            "outputs": 3,
        },
    )
    prepared, seen = backend.prepare(model), 0
    got = want = [None, cache.array, cache.array]
    for length in (2, 1, 1, 1, 1, 7, 1, 2, 1, 3):
        seen += length
        feed |= {
            "in0": floats(1, length, 32, seed=seen),
            "in5": np.int32([seen - 1]),
            "in6": np.array(seen, np.int32),
        }
        got = prepared.run(feed | {"in3": got[1], "in4": got[2]})
        want = run_ort(model, feed | {"in3": want[1], "in4": want[2]})
        held = seen if seen <= capacity else 3 + (seen - 3) % (capacity - 2)  # other rows are unspecified
        assert_same(*([y[0], y[1][:, :, :held], y[2][:, :, :held]] for y in (got, want)))


@pytest.mark.parametrize(
    ("name", "count"),
    [("gated norm", 1), ("gate", 2), ("engram", 3), ("conv", 2), ("delta net", 2), ("encoder buckets", 1)],
)
def test_its_weights_train(name, count):
    model, feed, _ = TABLE[name]()
    module = unonnx.to_torch(model)
    outputs = module(*map(torch.tensor, feed.values()))
    sum(y.square().sum() for y in outputs).backward()
    assert [bool(weight.grad.any()) for weight in module.parameters()] == [True] * count


def test_verify_compares_a_sliding_cache_and_finds_its_head_size(tmp_path):
    cache = Fed(floats(1, 1, 5, 24), 1, 1, 5, "head_size")
    model, feed = node(
        "GroupQueryAttention",
        *(Fed(floats(1, 1, 96)), None, None, cache, cache, np.int32([5]), np.int32(6)),
        **{"num_heads": 2, "kv_num_heads": 1, "outputs": 3},
        **{"local_window_size": 3, "sliding_window_cache": 1},
    )
    assert_same(run_ort(corrected(load_proto(model)).skeleton, feed), list(backend.prepare(model).run(feed)))
    assert unonnx.convert(model, tmp_path / "out", verify=True).verification.ok


def decoder(*cache_dims, **attributes):
    cache = Fed(floats(1, 1, 5, 8), 1, 1, *cache_dims)
    inputs = Fed(floats(1, 2, 32), 1, "length"), ints(1), Fed(np.int32(2))
    model, _ = node(
        "GroupQueryAttention",
        *(inputs[0], None, None, cache, cache, *inputs[1:]),
        **{"num_heads": 2, "kv_num_heads": 1, "outputs": 3} | attributes,
    )
    return unonnx.to_torch(model), [torch.tensor(x.array) for x in inputs]


def test_a_cache_whose_head_size_only_has_a_name_starts_empty():
    module, (x, last, total) = decoder("past", "head_size")
    _, key, _ = module(x, in5=last, in6=total)
    assert torch.equal(key, x[:, None, :, 16:24])


def test_a_sliding_cache_must_hold_its_window():
    module, (x, *lengths) = decoder("capacity", local_window_size=3, sliding_window_cache=1)
    with pytest.raises(TypeError, match="in3"):
        module(x, in5=lengths[0], in6=lengths[1])
    with pytest.raises(AssertionError, match="in3"):
        module(x, *[torch.zeros(1, 1, 2, 8)] * 2, *lengths)


@pytest.mark.rust
def test_they_match_on_burn(tmp_path):
    made = {name.replace(" ", "_"): make() for name, make in TABLE.items()}
    trials = [Trial(name, model, [list(feed.values())], [want]) for name, (model, feed, want) in made.items()]
    assert {
        name: found for name, found in judge(trials, tmp_path).items() if found != Verdict("passed")
    } == {}
