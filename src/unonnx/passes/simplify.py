"""The order in which a typed, upgraded model is simplified. In a sum, earlier rules are tried first."""

from __future__ import annotations

from unonnx.ir.graph import Model
from unonnx.passes.engine.sweep import apply_rules
from unonnx.passes.fuse import (
    activations,
    angles,
    attention,
    convolution,
    einsum,
    embeddings,
    linear,
    moments,
    norms,
    quantized,
    recurrent,
    rotary,
)
from unonnx.passes.peers import align_peers
from unonnx.passes.rules import (
    broadcasts,
    control,
    fold,
    identities,
    indexing,
    joins,
    layout,
    slices,
    training,
    weights,
)
from unonnx.passes.transposes import cancel_transposes

# What the targets rely on.
TIDY = fold.TIDY + identities.TIDY + training.TIDY
SIMPLIFY = (
    TIDY + weights.SIMPLIFY + fold.SIMPLIFY + identities.SIMPLIFY + broadcasts.SIMPLIFY
    + layout.SIMPLIFY + slices.SIMPLIFY + indexing.SIMPLIFY + control.SIMPLIFY
)  # fmt: skip
# Those that move no axis of size 1, which may yet turn out to be the batch.
KEEPING_AXES = (
    TIDY + weights.SIMPLIFY + fold.SIMPLIFY + identities.SIMPLIFY + broadcasts.SIMPLIFY
    + slices.SIMPLIFY + indexing.SIMPLIFY + control.SIMPLIFY
)  # fmt: skip
FUSE = (
    activations.FUSE + angles.FUSE + attention.FUSE + convolution.FUSE + einsum.FUSE + embeddings.FUSE
    + linear.FUSE + moments.FUSE + norms.FUSE + quantized.FUSE + recurrent.FUSE + rotary.FUSE
)  # fmt: skip
# These run last, since they would hide a pattern from a fusion.
POLISH = slices.POLISH + joins.POLISH + attention.POLISH + quantized.POLISH + recurrent.POLISH
_WITH_FUSIONS = SIMPLIFY + FUSE
_EVERYTHING = _WITH_FUSIONS + POLISH


def tidy(model: Model) -> None:
    """Remove Identity and dead code, fold integers, and turn shape arithmetic into formulas."""
    apply_rules(model, TIDY, merge=False)


def simplify(model: Model) -> None:
    """Fusions wait for the plain rules, which bring the spellings of one thing closer together."""
    align_peers(model)
    apply_rules(model, SIMPLIFY)
    apply_rules(model, _WITH_FUSIONS, untried=FUSE)
    # Only now, or the transposes around a spelled-out layer norm would be taken from it.
    if cancel_transposes(model):
        apply_rules(model, _WITH_FUSIONS)
    apply_rules(model, _EVERYTHING, untried=POLISH)
