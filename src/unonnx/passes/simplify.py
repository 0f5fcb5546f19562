"""The order in which a typed, upgraded model is simplified."""

from __future__ import annotations

from unonnx.ir.graph import Model
from unonnx.passes import fuse as _fuse  # noqa: F401
from unonnx.passes import rules as _rules  # noqa: F401
from unonnx.passes.match import FUSE, POLISH, SIMPLIFY, TIDY
from unonnx.passes.sweep import apply_rules


def tidy(model: Model) -> None:
    """Remove Identity and dead code, fold integers, and turn shape arithmetic into formulas."""
    apply_rules(model, TIDY, merge=False)


def simplify(model: Model, *, fuse: bool = True) -> None:
    tidy(model)
    apply_rules(model, TIDY, SIMPLIFY)
    if fuse:
        apply_rules(model, TIDY, SIMPLIFY, FUSE)
        apply_rules(model, TIDY, SIMPLIFY, FUSE, POLISH)
