"""Matrix products."""

from __future__ import annotations

import re
from collections import Counter

from unonnx.ir.dims import Dim
from unonnx.ir.types import Shape
from unonnx.shapes.registry import rule
from unonnx.shapes.rule_context import Context
from unonnx.shapes.rules.expectations import expect_any

_EINSUM_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def matrix_product(ctx: Context, a: Shape, b: Shape, b_position: int = 1) -> Shape:
    ctx.same(b_position, b[-2] if len(b) > 1 else b[0], a[-1], "an inner dim of")
    return (*ctx.broadcast(a[:-2], b[:-2], b_position), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@rule("MatMul")
def matmul(ctx: Context) -> None:
    ctx.known_shape(1, min_rank=1)
    ctx.set(matrix_product(ctx, ctx.shape(0, min_rank=1), ctx.shape(1)))


@rule("MatMulInteger", "QLinearMatMul")
def quantized_matmul(ctx: Context) -> None:
    """Scales and zero points are for the whole tensor, for each row of A or for each column of B."""
    second = 3 if ctx.node.op == "QLinearMatMul" else 1
    ctx.known_shape(second, min_rank=1)
    a, b = ctx.shape(0, min_rank=1), ctx.shape(second)
    shape = matrix_product(ctx, a, b, second)
    for position, value in enumerate(ctx.node.inputs):
        if position not in (0, second) and value is not None and value.shape:
            side = ctx.node.signature.inputs[position][0]
            whole = a if side == "a" else b if side == "b" else shape
            if side == "b" or len(value.shape) > 1:
                ctx.expect_broadcast(position, whole)
            else:
                expect_any(ctx, position, [1], whole[-2:-1], whole[-1:] if side == "y" else [1])
    ctx.set(shape)


def gemm_shape(ctx: Context, second: int, bias: int, rank: int | None = 2) -> Shape:
    a, b = ctx.shape(0, rank, min_rank=1), ctx.shape(second, 2)
    a, b = (
        (*a[:-2], *a[-2:][::-1]) if ctx.attribute("transA") else a,
        b[::-1] if ctx.attribute("transB") else b,
    )
    shape = matrix_product(ctx, a, b, second)
    ctx.expect_broadcast(bias, shape)
    return shape


@rule("Gemm")
def gemm(ctx: Context) -> None:
    ctx.set(gemm_shape(ctx, 1, 2))


@rule("Gemm", since=29)
def gemm_of_any_rank(ctx: Context) -> None:
    ctx.set(gemm_shape(ctx, 1, 2, rank=None))


@rule("GroupedMatMul")
def grouped_matmul(ctx: Context) -> None:
    (rows, features), (groups, inner, columns) = ctx.shape(0, 2), ctx.shape(1, 3)
    if ctx.attribute("transB"):
        inner, columns = columns, inner
    ctx.same(1, inner, features, "an inner dim of")
    ctx.expect(2, [rows, None])
    ctx.expect(3, [groups, columns])
    ctx.set([rows, ctx.shape(2, 2)[1], columns])


@rule("Linear", domain="unonnx")
def linear(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0) or ctx.dtype(1))
    ctx.set(matrix_product(ctx, ctx.shape(0, min_rank=1), ctx.shape(1, 2)[::-1]))


@rule("ScaledDotProductAttention", domain="unonnx")
def scaled_dot_product_attention(ctx: Context) -> None:
    ctx.set_dtype(ctx.dtype(0))
    query = ctx.shape(0, min_rank=3)
    key, value = ctx.shape(1, len(query)), ctx.shape(2, len(query))
    shared = -3 if ctx.attribute("grouped") else -2
    batch = ctx.broadcast(ctx.broadcast(query[:shared], key[:shared]), value[:shared], 2)
    ctx.set((*batch, *query[shared:-1], value[-1]))
    if (mask := ctx.known_shape(3)) and mask[-1] not in (1, key[-2]):
        ctx.inference.matches(mask[-1], key[-2])


@rule("Det")
def determinant(ctx: Context) -> None:
    shape = ctx.shape(0, min_rank=2)
    ctx.same(0, shape[-1], shape[-2], "square matrices, with a last dim of")
    ctx.set(shape[:-2])


@rule("Einsum")
def einsum(ctx: Context) -> None:
    equation = ctx.attribute("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    if not arrow:
        once = sorted(label for label, uses in Counter(left).items() if uses == 1 and label.isalpha())
        right = ("..." if "..." in left else "") + "".join(once)
    terms = [_einsum_term(ctx, term) for term in left.split(",")]
    if len(terms) != len(ctx.node.inputs):
        ctx.fail("equation", f"terms for {len(ctx.node.inputs)} inputs", repr(equation))
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for position, (before, ellipsis, after) in enumerate(terms):
        labelled = len(before + after)
        shape = ctx.shape(position, None if ellipsis else labelled, min_rank=labelled)
        middle = slice(len(before), len(shape) - len(after))
        batch = ctx.broadcast(batch, shape[middle], position)
        own: dict[str, Dim] = {}  # a diagonal does not broadcast
        for label, dim in zip(before + after, shape[: middle.start] + shape[middle.stop :], strict=True):
            ctx.same(position, dim, own.setdefault(label, dim), f"each axis {label!r} to have size")
            (sizes[label],) = ctx.broadcast((sizes.get(label, 1),), (dim,), position)
    before, ellipsis, after = _einsum_term(ctx, right)
    if not sizes.keys() >= set(before + after) or len(set(before + after)) < len(before + after):
        ctx.fail("equation", "output labels that occur in an input, each once", repr(equation))
    ctx.set(
        [
            *(sizes[label] for label in before),
            *(batch if ellipsis else ()),
            *(sizes[label] for label in after),
        ]
    )


def _einsum_term(ctx: Context, term: str) -> tuple[str, bool, str]:
    match = _EINSUM_TERM.fullmatch(term)
    if match is None:
        ctx.fail("equation", "letters and at most one ellipsis in each term", repr(term))
    return match[1], bool(match[2]), match[3]
