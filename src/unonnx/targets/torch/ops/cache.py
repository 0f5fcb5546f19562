"""The cache of ONNX Runtime's grouped attention."""

from __future__ import annotations

from unonnx.emit.code import Expr
from unonnx.emit.context import Context
from unonnx.emit.spelling import Scalar, Tensor
from unonnx.ir.contrib import EXTEND_CACHE
from unonnx.targets.torch.syntax import ops, spell


@spell(EXTEND_CACHE)
def extend_cache(c: Context, past: Tensor, new: Tensor, cached: Tensor, total: Scalar) -> Expr:
    return ops.extend_cache(past, new, cached, total)
