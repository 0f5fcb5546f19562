"""Long literals as the formulas that an author wrote, where float32 gives the same bits."""

from __future__ import annotations

import math as exact

import numpy as np

from unonnx.emit.syntax.code import Expr, binary, varying
from unonnx.targets.torch.syntax import math

_LARGEST_SIZE = 1 << 14
_BASES = (2, 4, 8, 16, 32, 64, 10, 100, 1000, 10000, 100000)


def formula_for(number: float) -> Expr | None:
    if not 1e-3 < abs(number) < 200 or float(f"{number:.5g}") == number:
        return None
    if number < 0:
        return None if (positive := formula_for(-number)) is None else -positive
    square, inverse_square = round(number**2), round(number**-2)
    formulas: list[tuple[float, Expr]] = [
        (exact.pi, math.pi),
        *((times * exact.pi, times * math.pi) for times in (2, 4)),
        *((exact.pi / parts, binary("/", math.pi, parts)) for parts in (2, 4, 180)),
        *((exact.log(base), math.log(base)) for base in _BASES),
    ]
    if 1 < square <= _LARGEST_SIZE:
        formulas.append((exact.sqrt(square), math.sqrt(varying("size", square))))
    if 1 < inverse_square <= _LARGEST_SIZE and exact.isqrt(inverse_square) ** 2 != inverse_square:
        formulas.append((inverse_square**-0.5, binary("**", varying("size", inverse_square), -0.5)))
    return next((code for value, code in formulas if np.float32(value) == np.float32(number)), None)
