"""What a value is, told from what is done with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from unonnx.emit import roles
from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import RECURRENT
from unonnx.ir.ops.traits import named
from unonnx.ir.paths import is_within
from unonnx.passes.engine.queries import made_by, number
from unonnx.structure.tree import Member

_BY_POSITION = {
    **roles.BY_USE, (RECURRENT, 1): "lengths", (RECURRENT, 2): "hidden", (RECURRENT, 3): "cell",
    ("GridSample", 1): "grid", ("NonMaxSuppression", 0): "boxes", ("NonMaxSuppression", 1): "scores",
    ("RoiAlign", 1): "boxes", ("Range", 1): "length",
}  # fmt: skip
_GATING = named("Gelu HardSigmoid Sigmoid Swish")
_ON_SCORES = roles.SAME_ROLE | named("Add Div Dropout Mul Tanh Where")  # between a product and its softmax
_JOINED = (*roles.HEADS, "mask", "angles", "cos", "sin")  # names that the parts of a concatenation share
_FARTHEST = 8


class Uses:
    """It looks only at the module's own nodes, so the names hold wherever the module is called."""

    def __init__(self, module: Member) -> None:
        self.scope = module.path
        self.steps = {step for function in module.functions for step in function.steps}  # some were adopted
        self._rules: list[Callable[[Value, Node, int], str]] = [
            self._in_attention, self._in_gate, self._in_modulation, self._in_sampling, self._in_polar_form,
            self._in_lookup, self._in_rotation, self._in_padding,
        ]  # fmt: skip

    def of(self, value: Value) -> Iterator[tuple[Node, int]]:
        return (
            use
            for use in roles.some_uses(value)
            if use[0] in self.steps or is_within(use[0].scope, self.scope)
        )

    def meaning(self, value: Value, distance: int = 0) -> str:
        for user, position in self.of(value):
            if name := _BY_POSITION.get((user.op, position)):
                return "bias" if name == "mask" and _has_learned_term(value) else name
            if user.op in _RULED and (name := _first(rule(value, user, position) for rule in self._rules)):
                return name
        for user, position in self.of(value) if distance < _FARTHEST else ():
            if not user.outputs:
                continue
            if position == 0 and (user.op in roles.SAME_ROLE or user.op == "RotaryEmbedding"):
                name = self.meaning(user.output, distance + 1)
                name = "logits" if name == "scores" and _is_part(value) else name
            elif position == 0 and user.op == "MatMul" and not roles.is_stored(user.operands[1]):
                name = self.meaning(user.output, _FARTHEST)  # it is spread along an alignment
                name = name if name in ("mean", "log_std") else ""
            elif _is_part(value) and (raw := self._before_activation(user, distance)):
                name = raw
            elif result := self._changed_head(value, user):
                name = self.meaning(result, distance + 2)
                name = name if name in (_JOINED if user.op == "Concat" else roles.HEADS) else ""
            else:
                continue
            if name:
                return name
        return ""

    def _before_activation(self, user: Node, distance: int) -> str:
        """A part of a layer's result is called after what a function then makes of it."""
        if user.op in ("Exp", "Sin", "Softplus", "Tanh"):
            name = self.meaning(user.output, distance + 2)
            return f"{'log' if user.op == 'Exp' else 'raw'}_{name}" if name in ("magnitude", "phase") else ""
        picks = self._users(user.output, "GatherND") if roles.scaled(user) else []
        return "logits" if any(self._users(pick.output, "Softmax") for pick in picks) else ""

    def _changed_head(self, value: Value, user: Node) -> Value | None:
        """The value after a step that leaves a query a query: scaled, rotated, or joined to a cache."""
        if user.op == "Concat" or roles.scaled(user) is value:
            return user.output
        if user.op == "Mul" and any(roles.origin(v, ("cos",)) for v in user.operands if v is not value):
            return next((node.output for node in self._users(user.output, "Add")), None)
        joins = self._users(user.output, "Concat") if user.op == "Slice" else ()
        return next((join.output for join in joins if join.output.shape == value.shape), None)

    def _users(self, value: Value, *ops: str) -> list[Node]:
        """Also those behind views."""
        found: list[Node] = []
        for user, position in self.of(value):
            if user.op in ops:
                found.append(user)
            elif user.op in roles.SAME_ROLE and position == 0 and len(user.output.uses) == 1:
                found += [node for node, _ in self.of(user.output) if node.op in ops]
        return found

    def _in_attention(self, value: Value, user: Node, position: int) -> str:
        if user.op == "MatMul" and not any(map(roles.is_stored, user.operands)):
            if self._reaches_softmax(user.output):
                return ("query", "key")[position]
            return "value" if position and made_by(roles.source(user.operands[0]), "Softmax") else ""
        if user.op not in ("Add", "Where") or not value.dtype.is_float:
            return ""
        is_biased = self._reaches_softmax(user.output) and any(map(_is_product, user.operands))
        if is_biased and _is_product(value):
            return "scores"
        if is_biased or roles.later_role(user.output) == "mask":
            return "mask" if roles.is_additive_mask(value) or _is_fixed(value) else "bias"
        return ""

    def _reaches_softmax(self, value: Value) -> bool:
        for _ in range(_FARTHEST):
            user = next((user for user, _ in self.of(value)), None)
            if user is None or user.op not in _ON_SCORES:
                return user is not None and user.op == "Softmax" and len(value.shape or ()) > 2
            value = user.output
        return False

    def _in_gate(self, value: Value, user: Node, position: int) -> str:
        """One part of a split opens or closes another."""
        is_gated = user.op in _GATING and _is_part(value) and self._users(user.output, "Mul")
        return "gate" if is_gated else "logits" if user.op == "Sigmoid" and _is_part(value) else ""

    def _in_modulation(self, value: Value, user: Node, position: int) -> str:
        """Two parts of one split in `x * scale + shift`, or in `x * (scale + 1) + shift`."""
        if user.op not in ("Add", "Mul") or not _is_part(value):
            return ""
        products = self._users(user.output, "Mul") if _adds_one(user) else [user] * (user.op == "Mul")
        sums = [total for product in products for total in self._users(product.output, "Add")]
        if any(_are_siblings(value, term) for total in sums for term in total.operands):
            return "scale"
        product = made_by(user.operands[1 - position], "Mul") if user.op == "Add" else None
        factors = [_without_one(factor) for factor in product.operands] if product else []
        return "shift" if any(_are_siblings(value, factor) for factor in factors) else ""

    def _in_sampling(self, value: Value, user: Node, position: int) -> str:
        """`mean + noise * exp(log_std)`."""
        if user.op == "Exp":
            return (
                "log_std" if any(_has_noise(node.output) for node in self._users(user.output, "Mul")) else ""
            )
        spread = user.operands[1 - position] if user.op == "Add" else None
        return "mean" if spread is not None and _has_noise(spread, "Exp") else ""

    def _in_polar_form(self, value: Value, user: Node, position: int) -> str:
        if user.op in ("Cos", "Sin"):
            both = {node.op for node, _ in self.of(value)} >= {"Cos", "Sin"}
            return ("phase" if self._magnitude_of(value) else "angles") if both else ""
        if user.op == "Mul" and (turn := made_by(user.operands[1 - position], "Cos", "Sin")):
            return "magnitude" if self._magnitude_of(turn.operands[0]) is value else ""
        totals = self._users(user.output, "Add") if user.op in ("Pow", "Mul") else []
        parts = next(filter(None, (complex_parts(total.output) for total in totals)), [])
        return ("real", "imag")[parts.index(value)] if value in parts else ""

    def _magnitude_of(self, angle: Value) -> Value | None:
        """The tensor by which both its cosine and its sine are multiplied."""
        cos, sin = (
            {v for turn in self._users(angle, op) for n in self._users(turn.output, "Mul") for v in n.inputs}
            for op in ("Cos", "Sin")
        )
        return next((v for v in cos & sin if v and v.shape == angle.shape), None)

    def _in_rotation(self, value: Value, user: Node, position: int) -> str:
        """`x * cos + turned(x) * sin`."""
        if user.op != "Mul":
            return ""
        factor = user.operands[1 - position]
        if _turned_from(factor):
            return "sin"
        products = (made_by(v, "Mul") for total in self._users(user.output, "Add") for v in total.operands)
        is_turned = any(_turned_from(v) is factor for node in products if node for v in node.operands)
        return "cos" if is_turned else ""

    def _in_padding(self, value: Value, user: Node, position: int) -> str:
        """`arange(longest) < lengths`, where those were summed."""
        is_bound = user.op == "Less" and position == 1 and made_by(roles.source(user.operands[0]), "Range")
        total = roles.source(value)
        total = clip.operands[0] if (clip := made_by(total, "Clip")) else total
        return "lengths" if is_bound and made_by(total, "ReduceSum") else ""

    def _in_lookup(self, value: Value, user: Node, position: int) -> str:
        """`position_embeddings` looks up `position_ids`."""
        if user.op != "Gather" or position != 1 or user.operands[0].data is None:
            return ""
        table = next((name for name in user.operands[0].name.split(".") if "_embedding" in name), "")
        stem = table.partition("_embedding")[0]
        return f"{stem}_ids" if stem in ("position", "token_type") else ""


_RULED = _GATING | named("Add Cos Exp Gather Less MatMul Mul Pow Sin Where")


def complex_parts(total: Value) -> list[Value]:
    """The two halves of a transform's result, if `total` is the sum of their squares."""
    add = made_by(total, "Add")
    parts = [part for term in add.operands if (part := _squared(term))] if add else []
    if len(parts) != 2 or not _are_siblings(*parts):
        return []
    split = roles.source(parts[0]).producer
    assert split is not None
    is_transform = made_by(roles.source(split.operands[0]), "STFT", "DFT", "Conv", "MatMul")
    if len(split.outputs) != 2 or not is_transform or any(v.trainable for v in is_transform.operands):
        return []
    return sorted(parts, key=lambda part: split.outputs.index(roles.source(part)))


def _squared(value: Value) -> Value | None:
    if (node := made_by(value, "Pow", "Mul")) is None:
        return None
    base, other = node.operands
    return base if (number(other) == 2 if node.op == "Pow" else other is base) else None


def _turned_from(value: Value) -> Value | None:
    """The tensor of which this joins two parts, one of them negated."""
    join = made_by(roles.source(value), "Concat")
    if (
        join is None
        or len(join.operands) != 2
        or not (flip := made_by(roles.source(join.operands[0]), "Neg"))
    ):
        return None
    first, second = (made_by(roles.source(v), "Slice", "Split") for v in (flip.operands[0], join.operands[1]))
    return first.operands[0] if first and second and first.operands[0] is second.operands[0] else None


def _is_product(value: Value, distance: int = 0) -> bool:
    """Whether it is a product of two activations, perhaps scaled or with something added."""
    node = value.producer
    if node is None or node.op not in _ON_SCORES or distance == _FARTHEST:
        return node is not None and node.op == "MatMul" and not any(map(roles.is_stored, node.operands))
    return any(_is_product(operand, distance + 1) for operand in node.operands if operand.dtype.is_float)


def _has_noise(product: Value, *also: str) -> bool:
    """Whether normal noise is one of its factors, and these operators make others."""
    factors = [product]
    for _ in range(2):
        products = [(factor, made_by(factor, "Mul")) for factor in factors]
        factors = [part for factor, node in products for part in (node.operands if node else [factor])]
    makers = {factor.producer.op for factor in factors if factor.producer}
    return makers >= set(also) and not makers.isdisjoint(("RandomNormal", "RandomNormalLike"))


def _has_learned_term(value: Value) -> bool:
    terms = total.operands if (total := made_by(value, "Add")) else [value]
    return any(roles.source(term).trainable for term in terms)


def _is_fixed(value: Value) -> bool:
    """Whether it is a stored tensor that does not train, perhaps repeated."""
    value = roles.source(value)
    value = roles.source(node.operands[0]) if (node := made_by(value, "Expand", "Tile")) else value
    return value.data is not None and not value.trainable


def _is_part(value: Value) -> bool:
    node = roles.source(value).producer
    return node is not None and node.op in roles.SPLITTING


def _are_siblings(one: Value, other: Value) -> bool:
    one, other = roles.source(one), roles.source(other)
    return one is not other and _is_part(one) and one.producer is other.producer


def _adds_one(node: Node) -> bool:
    return node.op == "Add" and 1 in map(number, node.operands)


def _without_one(value: Value) -> Value:
    node = roles.source(value).producer
    return next((v for v in node.operands if v.data is None), value) if node and _adds_one(node) else value


def _first(names: Iterator[str]) -> str:
    return next(filter(None, names), "")
