"""Quantizing, dequantizing, products of integers, and packed formats."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from unonnx.emit.code import Expr, attribute, setting
from unonnx.emit.context import Context
from unonnx.emit.spelling import Scalar, Tensor
from unonnx.errors import UnsupportedError
from unonnx.ir.contrib import DYNAMIC_MATMUL, FAKE_QUANTIZE, MATMUL_N_BITS
from unonnx.ir.graph import Node, Value
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.passes.builder import Builder, Replacement
from unonnx.passes.facts import is_filled_with
from unonnx.passes.packed import n_bit_layout
from unonnx.structure.tree import Stored
from unonnx.targets.torch.dtypes import FLOAT8, WIDE_UNSIGNED
from unonnx.targets.torch.ops.casts import converted
from unonnx.targets.torch.syntax import construct, dtype_of, fixed_dtype, lower, ops, spell

# The bytes of a block in each format that needs no codebook.
_GGUF = {
    "q1_0": 18, "q2_0": 18, "q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36,
    "q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "iq4_nl": 18, "iq4_xs": 136,
    "tq1_0": 54, "tq2_0": 66, "mxfp4": 17, "nvfp4": 36,
}  # fmt: skip


def _parameter(c: Context, hint: str, value: Value, x: Tensor) -> Any:
    """A scale or a zero point, ready to broadcast against x."""
    if value.data is not None and value.data.size == 1 and (value.dtype.is_float or value.dtype.is_integer):
        if hint == "scale" and x.value.data is not None:  # it belongs with its weight
            return c.store("weight_scale", value.data.reshaped(()))
        (number,) = c.scalars(value)
        return setting(hint, number)
    tensor: Expr = c.tensor(value)
    if value.dtype in FLOAT8 | WIDE_UNSIGNED:
        tensor = tensor.float()
    if value.shape in ((), (1,)):
        return tensor if not value.shape or x.type.shape else tensor.squeeze()
    axis, block = c.node.attribute("axis"), c.node.attribute("block_size")
    if block:
        return ops.repeat_blocks(tensor, block, x, axis)
    if value.tensor.rank != 1:
        raise UnsupportedError(f"a {hint} of rank {value.tensor.rank} needs a block_size")
    trailing = -1 - axis if axis < 0 else x.type.rank - 1 - axis
    return tensor[(slice(None), *[None] * trailing)] if trailing > 0 else tensor


def _zero_point(c: Context, value: Value | None, x: Tensor) -> Any:
    return None if value is None or is_filled_with(value, 0) else _parameter(c, "zero_point", value, x)


@spell("QuantizeLinear", ignores="axis block_size output_dtype")
def quantize(
    c: Context, x: Tensor, scale: Value, zero_point: Value | None, *, precision: int, saturate: int
) -> Expr:
    dtype, exact = c.node.output.dtype, DType(precision) or scale.dtype
    exact = exact if exact.is_float else DType.FLOAT32
    step, zero = _parameter(c, "scale", scale, x), _zero_point(c, zero_point, x)
    real = x if x.type.dtype == exact else x.to(fixed_dtype(exact))
    if scale.dtype != exact:
        is_literal = step.form == "setting"
        step = (c.tensor(scale).squeeze() if is_literal else step).to(fixed_dtype(exact))
    if not dtype.is_integer:
        return converted(c, real / step if zero is None else real / step + zero, dtype, saturate)
    limits = ml_dtypes.iinfo(dtype.numpy)
    if limits.bits > 16:
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    return ops.quantize(real, step, zero or 0, int(limits.min), int(limits.max)).to(fixed_dtype(dtype))


@spell("DequantizeLinear", ignores="axis block_size output_dtype")
def dequantize(c: Context, x: Tensor, scale: Value, zero_point: Value | None) -> Expr:
    dtype = c.node.output.dtype
    step, zero = _parameter(c, "scale", scale, x), _zero_point(c, zero_point, x)
    is_direct = dtype == scale.dtype == DType.FLOAT32
    codes = x.to(dtype_of(c, dtype)) if is_direct else x.float()
    y = (codes if zero is None else codes - zero) * step
    return y if is_direct else y.to(dtype_of(c, dtype))


@spell("DynamicQuantizeLinear")
def dynamic_quantize(c: Context, x: Tensor) -> list[Any]:
    return c.unpack(ops.dynamic_quantize(x), ["codes", "scale", "zero_point"])


@spell(FAKE_QUANTIZE)
def fake_quantize(c: Context, x: Tensor, scale: Data, zero_point: Data) -> Expr:
    zero = Data.of(zero_point.load().reshape(()), DType.INT32)
    layer = ops.FakeQuantize(fixed_dtype(zero_point.dtype))
    return c.layer("quantize", layer, scale=Stored(scale.reshaped(())), zero_point=Stored(zero))(x)


@spell("MatMulInteger")
def matmul_integer(c: Context, a: Tensor, b: Tensor, a_zero: Value | None, b_zero: Value | None) -> Expr:
    first, second = (
        None
        if zero is None or is_filled_with(zero, 0)
        else c.scalar(zero)
        if c.is_scalar(zero)
        else c.tensor(zero)
        for zero in (a_zero, b_zero)
    )
    if isinstance(first, Tensor) and first.type.rank == 1 and first.type.dims != (1,):
        first = first[:, None]  # one for each row
    return ops.integer_matmul(a, b, a_zero=first, b_zero=second)


@lower("ConvInteger")
def conv_integer(b: Builder, node: Node) -> Replacement:
    """The sums are exact in float64."""
    centred = []
    for position in (0, 1):
        x = b.Cast(node.operands[position], to=int(DType.FLOAT64))
        if (zero := node.input(position + 2)) is not None:
            shape = [-1, *[1] * (x.tensor.rank - 1)] if position and zero.shape not in ((), (1,)) else []
            x = b.Sub(x, b.Reshape(b.Cast(zero, to=int(DType.FLOAT64)), shape))
        centred.append(x)
    return b.Cast(b.Conv(*centred, **node.attributes), to=int(DType.INT32))


def _stored(value: Value | None, *shape: int) -> Stored | None:
    if value is None:
        return None
    if value.data is None or value.data.size != np.prod(shape):
        raise UnsupportedError("its weights do not fit a layer")
    return Stored(value.data if value.shape == shape else value.data.reshaped(shape), value)


@spell(DYNAMIC_MATMUL)
def dynamic_linear(
    c: Context, x: Tensor, weight: Value, scale: Data, zero_point: Data | None, bias: Value | None
) -> Expr:
    zeros = np.zeros((), weight.dtype.numpy) if zero_point is None else zero_point.load()
    count = max(scale.size, zeros.size)
    if weight.data is None or len(weight.data.shape) != 2 or count not in (1, weight.data.shape[1]):
        raise UnsupportedError("its weights do not fit a layer")
    layer = construct(
        ops.DynamicQuantizedLinear,
        dict(zip(("in_features", "out_features"), weight.data.shape, strict=True)),
        bias=(bias is not None, True),
        signed=(weight.dtype == DType.INT8, True),
        scales=(count, 1),
    )
    steps, offsets = (Stored(Data.of(np.resize(array, count))) for array in (scale.load(), zeros))
    codes = Stored(weight.data.transposed(), weight)
    return c.layer("linear", layer, weight=codes, scale=steps, zero_point=offsets, bias=bias)(x)


@spell(MATMUL_N_BITS, ignores="accuracy_level")
def block_linear(
    c: Context,
    x: Tensor,
    weight: Value,
    scales: Value,
    zero_points: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    k: int,
    n: int,
    bits: int,
    block_size: int,
) -> Expr:
    _, blocks, zero_point_bytes = n_bit_layout(c.node)
    if 8 % bits or len(weight.uses) > 1 or (zero_points is not None and zero_points.dtype != DType.UINT8):
        raise UnsupportedError("its weights do not fit a layer")
    layer = construct(
        ops.BlockQuantizedLinear,
        {"in_features": k, "out_features": n},
        bias=(bias is not None, False),
        bits=(bits, 4),
        block_size=(block_size, 32),
        symmetric=(zero_points is None, True),
    )
    return c.layer(
        "linear",
        layer,
        weight=_stored(weight, n, blocks, block_size * bits // 8),
        scale=_stored(scales, n, blocks),
        zero_point=_stored(zero_points, n, zero_point_bytes),
        bias=bias,
    )(x)


def _along_last(x: Tensor, axis: int, call: Expr, *arguments: Any) -> Expr:
    if axis == -1 or (x.type.shape is not None and axis == x.type.rank - 1):
        return call(x, *arguments)
    return call(x.movedim(axis, -1), *arguments).movedim(-1, axis)


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int]:
    if bits is not None and 1 <= bits <= 8 and radix is None:
        return 1 << bits, 1
    if bits is None and radix and group_size and 2 <= radix <= 256 and radix**group_size < 2**63:
        return radix, group_size
    raise UnsupportedError("it needs either bits from 1 to 8, or a radix and a group_size that fit 63 bits")


@spell("Pack")
def pack(
    c: Context,
    x: Tensor,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    output_type: int,
) -> Expr:
    return _along_last(
        x, axis, ops.pack, *_grouping(bits, radix, group_size), fixed_dtype(DType(output_type))
    )


@spell("Unpack")
def unpack(
    c: Context,
    x: Tensor,
    count: Scalar,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
) -> Expr:
    grouping, count = (
        _grouping(bits, radix, group_size),
        setting("count", count) if isinstance(count, int) else count,
    )
    if bits in (1, 2, 4, 8) and x.type.dtype == DType.UINT8:
        return _along_last(x, axis, ops.unpack_bits, bits, count)
    return _along_last(x, axis, ops.unpack, *grouping, count)


@spell("DequantizePacked")
def dequantize_packed(
    c: Context, x: Tensor, *, format: str, shape: tuple[int, ...], output_dtype: int
) -> Expr:
    family, _, layout = format.partition(":")
    if family != "gguf" or layout not in _GGUF:
        raise UnsupportedError(f"format {format!r:.60} is not supported")
    y = attribute(ops, f"decode_{layout}")(x.reshape(-1, _GGUF[layout])).reshape(*shape)
    return y if output_dtype == DType.FLOAT32 else y.to(dtype_of(c, DType(output_dtype)))
