"""Where a weights file's keys and shapes cannot tell which target it is for.

PyTorch keeps a Linear's weight as [out, in], and Burn as [in, out].
"""

from __future__ import annotations

from unonnx.emit.program import Program
from unonnx.ir.ops.signatures import LINEAR


def is_layout_ambiguous(program: Program) -> bool:
    """Whether some weight would fit transposed, and none is sure not to."""
    layers = (member.layer for member in program.paths if member.layer)
    weights = (layer.weights["weight"] for layer in layers if "weight" in layer.weights)
    has_square = False
    for weight in weights:
        operators = {user.op for user in weight.source.users} if weight.source else set()
        if LINEAR in operators:
            rows, columns = weight.data.shape
            # One that is tied to an embedding may be stored alike in both.
            if rows != columns and len(operators) == 1:
                return False
            has_square |= rows == columns > 1
    return has_square
