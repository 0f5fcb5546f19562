"""The names that a variable wishes for, from the best to the worst.

What a value is comes first. Then come `x`, the author's word for it, `y`, and words for how it was made.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from unonnx.emit import roles
from unonnx.emit.naming.origins import TELLING, Origins, description, is_window
from unonnx.emit.naming.uses import Uses
from unonnx.emit.syntax.identifiers import identifier, singular, snake_case
from unonnx.ir.graph import Node, Value
from unonnx.ir.paths import named_path
from unonnx.ir.types import DType, SequenceType
from unonnx.passes.engine.queries import made_by
from unonnx.structure.tree import Member

Hints = tuple[str, ...]
_CLOSING = re.compile("norm|ln|bn|act|lu|drop", re.IGNORECASE)  # modules that may follow a residual sum


class Namer:
    """For the variables of one module."""

    def __init__(self, layers: Mapping[Node, Member], module: Member) -> None:
        self.uses, self.origins = Uses(module), Origins(layers, module.path)

    def meaning(self, value: Value) -> str:
        if roles.is_additive_mask(value):
            return "mask"
        return self.uses.meaning(value) or self.origins.meaning(value)

    def local(self, value: Value) -> Hints:
        if isinstance(value.type, SequenceType):
            return ("items",)
        if (value.dtype == DType.BOOL or roles.is_additive_mask(value)) and is_window(value):
            return ("window_mask", "mask")
        if value.dtype == DType.BOOL:
            return _hints([description(value), "mask", "condition"])
        meaning = self.meaning(value)
        if value.dtype.is_integer:
            made = description(value)
            is_telling = made in TELLING or made == "mask"
            is_index = any(user.op.startswith("Gather") and at for user, at in self.uses.of(value))
            return _hints([meaning, made * is_telling, "indices" if is_index else made, "indices"])
        if meaning or roles.is_mask(value):
            return (meaning or "mask",)  # a second one is `other_cos`, which says more than `y`
        noun, output = self.origins.noun(value), self.origins.output_name(value)
        if (made := description(value)) == "edges":
            return _hints([made, *([f"padded_{made}"] if made_by(value, "Pad") else [])])
        return _hints(["x", noun, "y", made, output])

    def parameter(self, value: Value) -> Hints:
        if value.data is not None:
            return (snake_case(identifier("".join(named_path(value.name)[-1:]), "weight")),)
        if value.producer is None and (name := roles.given_name(value)):
            return (name, "x")
        if roles.is_mask(value) and not (value.dtype.is_float and self.uses.meaning(value) == "bias"):
            return ("mask", "other_mask")
        source = value
        while source.producer is not None and source.producer.op in (
            *roles.SAME_ROLE,
            "Slice",
            *roles.SPLITTING,
        ):
            source = source.producer.operands[0]
        if source.producer is None and source.data is None and len(name := roles.given_name(source)) > 2:
            return (singular(name) if value.shape == () != source.shape else name, "y")
        users = [user for user, _ in self.uses.of(value)]
        if set(map(roles.layer_name, users)) == {"key", "value"}:
            return ("context", "other_context")
        if value.dtype.is_float and not self.meaning(value):
            if len(users) == 1 and _joins_skip(users[0], value):
                return ("skip", "y")
            sums = [user for user in users if user.op == "Add"]
            if sums and sums == users:
                return (self._term(value, sums), "y")
        # Another caller may pass another kind of mask.
        return tuple(name for name in self.local(value) if name not in ("x", "window_mask"))

    def _term(self, value: Value, sums: list[Node]) -> str:
        """A residual closes a block. What is added to the input of one may be anything."""
        if not any(_is_as_large(value, total.output) for total in sums):
            return "bias"
        depth = len(sums[0].scope)
        inner = [user.scope[depth] for user, _ in self.uses.of(sums[0].output) if len(user.scope) > depth]
        return "addend" if any(not _CLOSING.search(name) for name in inner) else "residual"


def _is_as_large(term: Value, total: Value) -> bool:
    """Whether it is not broadcast, though its sizes may have other formulas."""
    if term.shape is None or total.shape is None or len(term.shape) != len(total.shape):
        return term.shape == total.shape
    return all(size != 1 or whole == 1 for size, whole in zip(term.shape, total.shape, strict=True))


def _joins_skip(node: Node, value: Value) -> bool:
    """Whether it puts the value's channels beside those of one other feature map."""
    is_pair = node.op == "Concat" and len(node.operands) == 2
    return is_pair and len(value.shape or ()) > 3 and node.attribute("axis") == 1


def _hints(names: Iterable[str]) -> Hints:
    return tuple(dict.fromkeys(filter(None, names)))
