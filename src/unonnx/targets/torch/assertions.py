"""Input checks that torch.fx can trace, which rules out `assert`, `if` and `and`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import groupby

from unonnx.emit.syntax.code import Block, Expr, binary, name, stmt
from unonnx.targets.torch.syntax import unless


def require(holds: Expr, message: str) -> Block:
    return [stmt("do", (), [name("_assert")(holds, message)])]


def has_sizes(shape: Expr, sizes: Sequence[int | Expr | None]) -> Expr | None:
    """None if all sizes are free. A slice whose end counts from the back checks the rank too."""
    tests, start = [], 0
    for is_free, group in groupby(sizes, lambda size: size is None):
        run = tuple(group)
        after = len(sizes) - start - len(run)
        if not is_free:
            part = shape[unless(0, start) : unless(0, -after)] if start or after else shape
            tests.append(binary("==", part, run))
        start += len(run)
    return reduce(partial(binary, "&"), tests) if tests else None
