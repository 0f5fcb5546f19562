"""Scaled dot-product attention."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import Tensor
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, name
from unonnx.ir.graph import Node
from unonnx.ir.ops.signatures import ATTENTION
from unonnx.ir.types import DType, Type
from unonnx.passes.engine.queries import fits_into
from unonnx.targets.burn.empties import may_be_empty
from unonnx.targets.burn.layers import require_float
from unonnx.targets.burn.ops.layers import dropped
from unonnx.targets.burn.ops.operands import lifted
from unonnx.targets.burn.syntax import generic, module, negate, ops, option, ref, spell, struct

_peers: WeakKeyDictionary[SharedState, set[tuple[Type, Type]]] = WeakKeyDictionary()


def _has_one_row(node: Node) -> bool:
    mask = node.input("mask")
    return mask is not None and mask.shape is not None and mask.shape[-2:-1] in ((), (1,))


def _with_one_row(shared: SharedState) -> set[tuple[Type, Type]]:
    """The queries and keys that meet such a mask somewhere, so that layers with other masks stay alike."""
    if shared not in _peers:
        nodes = (node for node in shared.model.graph.walk() if node.op == ATTENTION and _has_one_row(node))
        _peers[shared] = {(node.operands[0].type, node.operands[1].type) for node in nodes}
    return _peers[shared]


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
    dropout: float | None,
) -> Expr:
    """Burn's kernel takes four axes, broadcasts only the mask, aligns a causal one right, and never drops."""
    require_float(query)
    outer, length = query.type.dims[:-2], query.type.dims[-2]
    compared = -3 if grouped else -2
    is_native = len(outer) <= 2 and all(
        x.type.dims[:compared] == query.type.dims[:compared] for x in (key, value)
    )
    is_native = is_native and (mask is None or len(outer) == 2 or fits_into(mask.type.dims[:-2], outer))
    is_native = is_native and not dropout
    rank = 4 if is_native else query.type.rank
    q, k, v = (lifted(c, x, rank) for x in (query, key, value))
    if grouped and not is_native:
        k, v = (ops.repeat_heads(x, c.dim(outer[-1])) for x in (k, v))

    is_bool = mask is not None and mask.type.dtype == DType.BOOL
    given = None if mask is None else negate(lifted(c, mask, rank)) if is_bool else lifted(c, mask, rank)
    is_one_row = length != 1 and (_has_one_row(c.node) or (query.type, key.type) in _with_one_row(c.shared))
    if (
        mask is not None
        and given is not None
        and is_native
        and is_one_row
        and not may_be_empty(c, (*mask.type.dims, length))
    ):
        given = given.expand([-1, -1, c.dim(length), -1])  # or the CPU kernel copies it for every head
    hidden, bias = (given, None) if is_bool else (None, given)
    if is_causal and not (is_native and length == key.type.dims[-2]):
        q, k = c.let(q, "query"), c.let(k, "key")
        hidden, is_causal = ops.future_keys(ref(q), ref(k)), 0
    if not is_native:
        weights = ops.attention_weights(q, k, option(hidden), option(bias), option(scale))
        return ops.matmul(dropped(c, weights, dropout) if dropout else weights, v)
    options = name("Default").default()
    if scale is not None or is_causal:
        options = struct(
            "AttentionModuleOptions", scale=option(scale), softcap=option(None), is_causal=bool(is_causal)
        )
    attend = ops.grouped_attention if grouped else module.attention
    y = attend(q, k, v, option(hidden), option(bias), options)
    return y if len(outer) == 2 else generic(y.squeeze_dim, 3)(0)
