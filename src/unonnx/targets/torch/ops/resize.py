"""Resize: `F.interpolate` where that provably gives the same, and a helper otherwise."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import Scalars, Tensor, shortest
from unonnx.emit.syntax.code import Expr, varying
from unonnx.errors import UnsupportedError
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Node, Value
from unonnx.ir.types import DType
from unonnx.passes.engine.queries import made_by
from unonnx.targets.torch.syntax import F, nn, one_or_all, ops, spell, star, unless

_SETTINGS = """antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value
    keep_aspect_ratio_policy mode nearest_mode"""
_CENTERED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")
_COORDINATES = (*_CENTERED, "asymmetric", "align_corners", "tf_crop_and_resize", "tf_half_pixel_for_nn")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_LONGEST_AXIS = 1 << 18  # up to which sizes from a scale are compared
_AT_ONCE = 1 << 13  # of those sizes, which then stay in the cache


@dataclass(frozen=True, slots=True)
class _Axis:
    position: int
    old: Dim
    new: Dim
    size: Any  # the code of the size or of the scale, whichever is given
    scale: Any

    @property
    def is_kept(self) -> bool:
        return self.old == self.new if self.scale is None else self.factor == 1

    @property
    def factor(self) -> int | None:
        """The whole number by which the axis grows."""
        if self.scale is not None:
            return int(self.scale) if isinstance(self.scale, float) and self.scale.is_integer() else None
        ratio = None if self.old == 0 else dims.exact_div(self.new, self.old)
        return ratio if isinstance(ratio, int) and ratio > 0 else None


def _axes(c: Context, x: Tensor, scales: Value | None, sizes: Value | None) -> list[_Axis]:
    """Those that the node lists."""
    by_sizes = sizes is not None and sizes.shape != (0,)
    given = sizes if by_sizes else scales
    assert given is not None
    positions = [axis % x.type.rank for axis in c.node.attribute("axes") or range(x.type.rank)]
    items = c.host_list(given)
    if not isinstance(items, list):
        held, known = c.let(items, "sizes" if by_sizes else "scales", kind="host"), given.elements or ()
        items = [known[i] if known and isinstance(known[i], int) else held[i] for i in range(len(positions))]
    new = c.node.output.tensor.dims
    return [
        _Axis(axis, x.type.dims[axis], new[axis], *((item, None) if by_sizes else (None, item)))
        for axis, item in zip(positions, items, strict=True)
    ]


def _keeps_aspect(c: Context, axes: list[_Axis]) -> bool:
    return axes[0].scale is None and c.node.attribute("keep_aspect_ratio_policy") != "stretch"


def _scales_alike(axis: _Axis) -> bool:
    """Whether torch, which scales in float64, gets the same size, and does not take it for unchanged."""
    if axis.scale is None or axis.factor:
        return True
    if not isinstance(axis.scale, float):
        return False
    if isinstance(axis.old, int):
        return _sizes_agree(axis.old, axis.old + 1, axis.scale)
    return all(
        _sizes_agree(max(start, 2), start + _AT_ONCE, axis.scale)
        for start in range(0, _LONGEST_AXIS, _AT_ONCE)
    )


@lru_cache(1024)
def _sizes_agree(start: int, stop: int, scale: float) -> bool:
    old = np.arange(start, stop)
    new = (old.astype(np.float32) * np.float32(scale)).astype(np.int64)
    return bool(((new == np.floor(old * scale)) & (new != old)).all())


def _nearest_mode(c: Context, axes: list[_Axis], coordinates: str) -> str | None:
    rounding = c.node.attribute("nearest_mode")
    floors = coordinates == "asymmetric" and rounding == "floor"
    if all(axis.factor for axis in axes) and (floors or (coordinates in _CENTERED and "round" in rounding)):
        # torch multiplies by the factor's reciprocal, which can fall short of a whole number.
        is_exact = all(np.float32(1 / a.factor) * np.float32(a.factor) == 1 for a in axes if a.factor)
        return "nearest" if is_exact else "nearest-exact"
    if floors and all(_picks_alike(axis) for axis in axes):
        return "nearest"
    return None


def _picks_alike(axis: _Axis) -> bool:
    """Whether multiplying by the reciprocal of the scale picks the same elements as dividing by it."""
    if axis.scale in (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0):
        return True
    if not isinstance(axis.old, int) or not isinstance(axis.new, int) or not axis.old * axis.new:
        return False
    old, new, at = np.float32(axis.old), np.float32(axis.new), np.arange(axis.new, dtype=np.float32)
    scale, step = (
        (new / old, old / new) if axis.scale is None else np.array([axis.scale, 1 / axis.scale], "f")
    )
    is_doubled = axis.scale is not None and axis.new == 2 * axis.old  # torch then ignores the scale
    return not is_doubled and bool((np.floor(at / scale) == np.floor(at * step)).all())


def _filter_options(c: Context, axes: list[_Axis], coordinates: str, rank: int) -> dict[str, Any] | None:
    is_cubic, antialias = c.node.attribute("mode") == "cubic", bool(c.node.attribute("antialias"))
    if coordinates == "pytorch_half_pixel" and all(a.factor or dims.provably_le(2, a.new) for a in axes):
        coordinates = "half_pixel"
    if coordinates not in ("half_pixel", "align_corners") or ((is_cubic or antialias) and rank != 2):
        return None
    excludes = bool(c.node.attribute("exclude_outside"))
    if antialias and (not excludes or coordinates != "half_pixel"):
        return None
    if is_cubic and (c.node.attribute("cubic_coeff_a"), excludes) != (
        -0.5 if antialias else -0.75,
        antialias,
    ):
        return None
    return {
        "mode": "bicubic" if is_cubic else ("linear", "bilinear", "trilinear")[rank - 1],
        "align_corners": unless(False, coordinates == "align_corners"),
        "antialias": unless(False, antialias),
    }


def _is_one_of_several(node: Node) -> bool:
    """Whether maps are brought to one size and joined. One that has the size stays a round of that loop."""
    joins = [user for user in node.output.users if user.op == "Concat" and len(user.operands) > 2]
    are_resized = any(all(made_by(part, "Resize") for part in join.operands) for join in joins)
    settings = [node.attribute(name) for name in ("mode", "coordinate_transformation_mode", "antialias")]
    is_bilinear = settings == ["linear", "half_pixel", 0] and node.output.tensor.rank == 4
    return are_resized and is_bilinear and node.output.dtype.is_float


@spell("Resize", ignores=_SETTINGS)
def interpolate(c: Context, x: Tensor, roi: Value | None, scales: Value | None, sizes: Value | None) -> Expr:
    listed, shape = _axes(c, x, scales, sizes), x.type.dims
    changed = [axis for axis in listed if not axis.is_kept]
    coordinates, options = c.node.attribute("coordinate_transformation_mode"), None
    is_plain = coordinates != "tf_crop_and_resize" and not _keeps_aspect(c, listed)
    if not changed and _is_one_of_several(c.node) and listed[0].scale is None:
        changed = [axis for axis in listed if axis.position > 1]
    if is_plain and not changed:
        return x
    # Images with their channels last are resized with them first.
    moves = 3 <= len(shape) <= 5 and any(axis.position == 1 for axis in changed)
    spatial = range(1, len(shape) - 1) if moves else range(2, len(shape))
    is_native = is_plain and 1 <= len(spatial) <= 3 and x.type.dtype.is_float
    if is_native and all(a.position in spatial and a.new != 0 and _scales_alike(a) for a in changed):
        if c.node.attribute("mode") != "nearest":
            options = _filter_options(c, changed, coordinates, len(spatial))
        elif mode := _nearest_mode(c, changed, coordinates):
            options = {"mode": mode}
    if options is None or (options.get("antialias") and x.type.dtype not in (DType.FLOAT32, DType.FLOAT64)):
        raise UnsupportedError("torch resizes differently")
    by_position = {axis.position: axis for axis in changed}
    if changed[0].scale is None:
        size = [by_position[i].size if i in by_position else c.dim(shape[i]) for i in spatial]
        target: dict[str, Any] = {
            "size": tuple(varying("size", n) if isinstance(n, int) else n for n in size)
        }
    else:
        factors = [
            (by_position[i].factor or by_position[i].scale) if i in by_position else 1 for i in spatial
        ]
        target = {"scale_factor": varying("scale_factor", one_or_all(factors))}
    if "scale_factor" in target and not moves and not options.get("antialias"):
        with suppress(UnsupportedError):
            return c.list_item(nn.Upsample(**target, **options))(x)
    y = F.interpolate(x.movedim(-1, 1) if moves else x, **target, **options)
    return y.movedim(1, -1) if moves else y


@spell("Resize", ignores=_SETTINGS)
def resize(c: Context, x: Tensor, roi: Value | None, scales: Value | None, sizes: Value | None) -> Expr:
    option = c.node.attribute
    coordinates = option("coordinate_transformation_mode")
    mode = option("nearest_mode") if option("mode") == "nearest" else option("mode")
    if coordinates not in _COORDINATES or mode not in ("linear", "cubic", *_ROUNDINGS):
        raise UnsupportedError(f"mode {mode!r} with coordinates {coordinates!r} is not supported")
    axes = _axes(c, x, scales, sizes)
    crops = coordinates == "tf_crop_and_resize" and roi is not None
    if not crops and not _keeps_aspect(c, axes):
        axes = [axis for axis in axes if not axis.is_kept]
    positions, source = [axis.position for axis in axes], c.let(x, "x")
    target: list[Any] = [[axis.size for axis in axes]]
    if _keeps_aspect(c, axes):
        cover = option("keep_aspect_ratio_policy") == "not_smaller"
        target = [star(ops.fit_aspect(source, positions, target[0], cover=cover))]
    elif axes[0].scale is not None:
        factors: Scalars = [axis.scale for axis in axes]
        is_known = all(c.knows(axis.new) and isinstance(axis.scale, float) for axis in axes)
        new = [c.dim(axis.new) for axis in axes] if is_known else ops.scaled_sizes(source, positions, factors)
        target = [new, factors]
    is_filter = mode in ("linear", "cubic")
    return ops.resize(
        source,
        positions,
        *target,
        mode=mode,
        coordinates=unless("half_pixel", coordinates),
        cubic=unless(-0.75, shortest(option("cubic_coeff_a"))) if mode == "cubic" else None,
        antialias=unless(False, is_filter and bool(option("antialias"))),
        exclude_outside=unless(False, is_filter and bool(option("exclude_outside"))),
        roi=c.host_list(roi) if crops and roi else None,
        outside=unless(0, shortest(option("extrapolation_value"))) if crops else None,
    )
