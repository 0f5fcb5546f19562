"""What is left of a rotary embedding once its tables are made."""

from __future__ import annotations

from unonnx.emit.code import Expr, setting
from unonnx.emit.context import Context
from unonnx.emit.spelling import Tensor
from unonnx.ir.signatures import SWAP_HALVES
from unonnx.targets.torch.syntax import spell


@spell(SWAP_HALVES)
def swap_halves(c: Context, x: Tensor) -> Expr:
    half = c.size(x, -1) // 2
    return x.roll(setting("shift", half) if isinstance(half, int) else half, dims=-1)
