"""Input checks that torch.fx can trace, which rules out `assert`, `if` and `and`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from unonnx.emit.syntax.code import Block, Expr, binary, name, stmt
from unonnx.targets.torch.syntax import unless


def require(holds: Expr, message: str) -> Block:
    return [stmt("do", (), [name("_assert")(holds, message)])]


def has_sizes(shape: Expr, sizes: Sequence[int | Expr | None]) -> Expr | None:
    """None if all sizes are free. The last slice ends counting from the back, which checks the rank too."""
    fixed = [axis for axis, size in enumerate(sizes) if size is not None]
    if not fixed:
        return None
    starts = [axis for axis in fixed if axis - 1 not in fixed]
    ends = [axis + 1 for axis in fixed if axis + 1 not in fixed]
    ends[-1] -= len(sizes)
    parts = [shape[unless(0, start) : unless(0, end)] for start, end in zip(starts, ends, strict=True)]
    found = shape if len(fixed) == len(sizes) else reduce(partial(binary, "+"), parts)
    return binary("==", found, tuple(sizes[axis] for axis in fixed))
