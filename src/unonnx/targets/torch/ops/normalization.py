"""Normalizations and dropout."""

from __future__ import annotations

from typing import Any

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import Scalar, Tensor
from unonnx.emit.syntax.code import Expr, attribute, varying
from unonnx.errors import UnsupportedError
from unonnx.ir.dims import Dim, product, provably_le
from unonnx.ir.graph import Value
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.passes.engine.queries import is_filled_with, static
from unonnx.structure.tree import Stored
from unonnx.targets.torch.syntax import F, construct, nn, ops, sizes, spell, torch, unless

_EPS = 1e-5  # torch's default


def _is_placeholder(value: Value | None, fill: int) -> bool:
    """Whether a scale or a bias only stands in for one that the author did not have."""
    if value is None:
        return True
    is_weight = value.trainable and "/Constant" not in value.name
    return not is_weight and is_filled_with(value, fill)


def _affine(scale: Value, bias: Value | None) -> dict[str, Value | None]:
    """A layer's weights: none if neither changes anything."""
    return {} if _is_placeholder(scale, 1) and _is_placeholder(bias, 0) else {"weight": scale, "bias": bias}


def _tensors(c: Context, weights: dict[str, Value | None]) -> list[Tensor]:
    return [c.tensor(value) for value in weights.values() if value is not None]


def _require_one_dtype(c: Context) -> None:
    if len({value.dtype for value in c.node.operands}) > 1:
        raise UnsupportedError("its operands differ in type")


def _normalized_shape(c: Context, x: Tensor, axis: int, *weights: Value | None) -> tuple[Any, ...]:
    """The trailing dims, which the weights must have as they are."""
    _require_one_dtype(c)
    shape = weights[0].tensor.dims if weights[0] else ()
    is_last = x.type.shape is None and axis == -len(shape) and 1 not in shape
    trailing = shape if is_last else x.type.dims[axis:]
    fits = len(shape) == len(trailing) and all(
        size == full or (size != 1 and not isinstance(full, int))
        for size, full in zip(shape, trailing, strict=True)
    )
    if not fits or any(weight is not None and weight.shape != shape for weight in weights):
        raise UnsupportedError("its weights are broadcast")
    return shape


def _size_argument(shape: tuple[Any, ...]) -> dict[str, Any]:
    if static(shape) is None:
        raise UnsupportedError("its size is not known before the model runs")
    return {"normalized_shape": shape[0] if len(shape) == 1 else shape}


@spell("LayerNormalization", ignores="stash_type")
def layer_norm_layer(
    c: Context, x: Tensor, scale: Value, bias: Value | None, *, axis: int, epsilon: float
) -> Expr:
    size, weights = _size_argument(_normalized_shape(c, x, axis, scale, bias)), _affine(scale, bias)
    options = {"elementwise_affine": (bool(weights), True), "bias": (bias is not None or not weights, True)}
    return c.layer("norm", construct(nn.LayerNorm, size, eps=(epsilon, _EPS), **options), **weights)(x)


@spell("LayerNormalization", ignores="stash_type")
def layer_norm(c: Context, x: Tensor, scale: Value, bias: Value | None, *, axis: int, epsilon: float) -> Expr:
    shape = tuple(sizes([c.dim(size) for size in _normalized_shape(c, x, axis, scale, bias)]))
    return F.layer_norm(x, shape, *_tensors(c, _affine(scale, bias)), eps=unless(_EPS, epsilon))


@spell("RMSNormalization", ignores="stash_type")
def rms_norm_layer(c: Context, x: Tensor, scale: Value, *, axis: int, epsilon: float) -> Expr:
    size, weights = _size_argument(_normalized_shape(c, x, axis, scale)), _affine(scale, None)
    layer = construct(nn.RMSNorm, size, eps=(epsilon, None), elementwise_affine=(bool(weights), True))
    return c.layer("norm", layer, **weights)(x)


@spell("RMSNormalization", ignores="stash_type")
def rms_norm(c: Context, x: Tensor, scale: Value, *, axis: int, epsilon: float) -> Expr:
    shape = tuple(sizes([c.dim(size) for size in _normalized_shape(c, x, axis, scale)]))
    return F.rms_norm(x, shape, *_tensors(c, _affine(scale, None)), eps=epsilon)


def _is_too_few_for_torch(c: Context, x: Tensor, channels: Dim) -> bool:
    """Whether a group of so many channels may have one element or none, on which torch's layers raise.

    Where the author's own layer did so too, that layer is kept.
    """
    count = channels * product(x.type.dims[2:])
    may_be_fused = channels == 1 and c.node.op == "GroupNormalization"
    was_layer = c.shared.model.is_from_torch and not may_be_fused and not isinstance(count, int)
    return not was_layer and not provably_le(2, count)


@spell("GroupNormalization", ignores="stash_type")
def group_norm_layer(
    c: Context, x: Tensor, scale: Value, bias: Value, *, num_groups: int, epsilon: float
) -> Expr:
    (channels,), weights = scale.tensor.dims, _affine(scale, bias)
    is_few = _is_too_few_for_torch(c, x, channels // num_groups)
    if is_few and num_groups == channels:
        options = {"eps": (epsilon, _EPS), "affine": (bool(weights), False)}
        return c.layer("norm", construct(ops.InstanceNorm, {"num_features": channels}, **options), **weights)(
            x
        )
    sizes = {"num_groups": num_groups, "num_channels": _size_argument((channels,))["normalized_shape"]}
    layer = construct(
        (ops if is_few else nn).GroupNorm, sizes, eps=(epsilon, _EPS), affine=(bool(weights), True)
    )
    return c.layer("norm", layer, **weights)(x)


@spell("GroupNormalization", ignores="stash_type")
def group_norm(c: Context, x: Tensor, scale: Value, bias: Value, *, num_groups: int, epsilon: float) -> Expr:
    owner = torch if x.type.shape and provably_le(1, product(x.type.dims[2:])) else ops
    return owner.group_norm(x, num_groups, *_tensors(c, _affine(scale, bias)), eps=unless(_EPS, epsilon))


def _features(x: Tensor, scale: Value, lowest_rank: int) -> tuple[str, dict[str, Any]]:
    """The end of the name of torch's layer for this rank, and the layer's size."""
    if not lowest_rank <= x.type.rank <= 5 or static(scale.shape) is None:
        raise UnsupportedError("torch has no layer for it")
    return f"{max(x.type.rank - 2, 1)}d", {"num_features": scale.tensor.dims[0]}


@spell("InstanceNormalization")
def instance_norm_layer(c: Context, x: Tensor, scale: Value, bias: Value, *, epsilon: float) -> Expr:
    (suffix, size), weights = _features(x, scale, 3), _affine(scale, bias)
    if _is_too_few_for_torch(c, x, 1):
        return group_norm_layer(c, x, scale, bias, num_groups=size["num_features"], epsilon=epsilon)
    kind = attribute(nn, f"InstanceNorm{suffix}")
    return c.layer(
        "norm", construct(kind, size, eps=(epsilon, _EPS), affine=(bool(weights), False)), **weights
    )(x)


@spell("InstanceNormalization")
def instance_norm(c: Context, x: Tensor, scale: Value, bias: Value, *, epsilon: float) -> Expr:
    return group_norm(c, x, scale, bias, num_groups=c.size(x, 1), epsilon=epsilon)


@spell("BatchNormalization")
def batch_norm_layer(
    c: Context,
    x: Tensor,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
) -> Expr:
    _require_one_dtype(c)
    (suffix, size), weights = _features(x, scale, 2), _affine(scale, bias)
    # ONNX's momentum is the share of the old statistics, and torch's that of the new.
    options = {
        "eps": (epsilon, _EPS),
        "momentum": (round(1 - momentum, 7), 0.1),
        "affine": (bool(weights), True),
    }
    layer = construct(attribute(nn, f"BatchNorm{suffix}"), size, **options)
    statistics = {"running_mean": _buffer(mean), "running_var": _buffer(variance)}
    count = Stored(Data.of(0, DType.INT64))
    return c.layer("norm", layer, **weights, **statistics, num_batches_tracked=count)(x)


def _buffer(value: Value) -> Stored:
    if value.data is None:
        raise UnsupportedError("its statistics are not constants")
    return Stored(value.data, value, trainable=False)


@spell("BatchNormalization", ignores="momentum")
def batch_norm(
    c: Context, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float
) -> Expr:
    _require_one_dtype(c)
    if x.type.rank < 2 or any(part.value.producer for part in (mean, variance)):
        raise UnsupportedError("torch cannot differentiate it")
    return F.batch_norm(x, mean, variance, scale, bias, eps=unless(_EPS, epsilon))


@spell("LRN")
def local_response_norm(c: Context, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Expr:
    """With an even size, torch's window reaches further back, and ONNX's further ahead."""
    source = x if size % 2 else x.flip(1)
    y = F.local_response_norm(
        source, size, alpha=unless(1e-4, alpha), beta=unless(0.75, beta), k=unless(1, bias)
    )
    return y if size % 2 else y.flip(1)


@spell("LpNormalization")
def lp_normalization(c: Context, x: Tensor, *, axis: int, p: int) -> Expr:
    """Zeros stay zeros, and unlike with torch's default, a tiny vector still gets length 1."""
    return F.normalize(x, p=unless(2, p), dim=axis, eps=torch.finfo(x.dtype).tiny)


@spell("Dropout", ignores="seed")
def dropout_layer(c: Context, x: Tensor, ratio: float | None, training: bool | None) -> Any:
    if training or not x.type.dtype.is_float:
        raise UnsupportedError("it does not follow the module's mode")
    return c.layer("dropout", nn.Dropout(varying("dropout", 0.5 if ratio is None else ratio)))(x)


@spell("Dropout", ignores="seed")
def dropout(c: Context, x: Tensor, ratio: Scalar | None, training: Scalar | None) -> Any:
    p = 0.5 if ratio is None else ratio
    needs_mask = any(mask.uses for mask in c.node.outputs[1:])
    if training is None or training is False:
        return [x, torch.ones_like(x, dtype=torch.bool) if needs_mask else None]
    if needs_mask:
        return c.unpack(ops.dropout_with_mask(x, p, training))
    return F.dropout(x, p, training=training)
