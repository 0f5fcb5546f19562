"""Linear layers, embeddings, matrix products and attention."""

from __future__ import annotations

from unonnx.emit.code import Expr
from unonnx.emit.context import Context
from unonnx.emit.spelling import Tensor
from unonnx.errors import UnsupportedError
from unonnx.ir.dims import provably_le
from unonnx.ir.graph import Value
from unonnx.ir.signatures import ATTENTION, LINEAR
from unonnx.passes.facts import sizes
from unonnx.targets.torch.syntax import F, construct, nn, ops, spell, unless


@spell(LINEAR)
def linear_layer(c: Context, x: Tensor, weight: Value, bias: Value | None) -> Expr:
    if not weight.trainable or (bias is not None and bias.shape != weight.tensor.dims[:1]):
        raise UnsupportedError("its weights do not fit nn.Linear")
    out_features, in_features = weight.tensor.dims
    features = {"in_features": in_features, "out_features": out_features}
    layer = construct(nn.Linear, features, bias=(bias is not None, True))
    return c.layer("linear", layer, weight=weight, bias=bias)(x)


@spell(LINEAR)
def linear(c: Context, x: Tensor, weight: Tensor, bias: Tensor | None) -> Expr:
    return F.linear(x, weight) if bias is None else F.linear(x, weight, bias)


@spell("Gather", first=True)
def embedding(c: Context, table: Value, indices: Tensor, *, axis: int) -> Expr:
    is_lookup = indices.value.data is None or indices.value.data.size > 1
    if not table.trainable or table.tensor.rank != 2 or axis not in (0, -2) or not is_lookup:
        raise UnsupportedError("it is no lookup in a table of weights")
    rows, width = table.tensor.dims
    layer = c.layer(
        "embedding", construct(nn.Embedding, {"num_embeddings": rows, "embedding_dim": width}), weight=table
    )
    # ONNX counts negative indices from the end. What was an nn.Embedding has never seen one.
    was_embedding = (
        table.name.endswith(".weight") and bool(c.node.scope or c.module.path) and indices.value.data is None
    )
    return layer(indices if was_embedding or is_non_negative(indices.value) else ops.from_end(indices, rows))


@spell(ATTENTION)
def attention(
    c: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    scale: float | None,
    is_causal: int,
    grouped: int,
) -> Expr:
    return F.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask=mask,
        is_causal=unless(False, bool(is_causal)),
        scale=scale,
        enable_gqa=unless(False, bool(grouped)),
    )


def is_non_negative(indices: Value) -> bool:
    while indices.producer is not None and indices.producer.op in (
        "Slice",
        "Unsqueeze",
        "Reshape",
        "Expand",
        "Squeeze",
    ):
        indices = indices.producer.operands[0]
    if indices.data is not None:
        return bool((indices.data.load() >= 0).all())
    if indices.producer is not None and indices.producer.op == "Range":
        start, _, step = (sizes(value) for value in indices.producer.operands)
        return start is not None and step is not None and provably_le(0, start[0]) and provably_le(0, step[0])
    return indices.producer is not None and indices.producer.op in ("ArgMax", "ArgMin", "NonZero")
