"""The device and dtype of a new tensor, which follow those of a tensor at hand."""

from __future__ import annotations

from unonnx.emit.select.body import Body
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Expr, Var, assign
from unonnx.ir.graph import Value
from unonnx.ir.ops.traits import COMPARING
from unonnx.ir.types import DType, PinnedType, TensorType
from unonnx.passes.engine.queries import made_by
from unonnx.structure.tree import Member


class Examples(Body):
    def __init__(self, shared: SharedState, module: Member) -> None:
        super().__init__(shared, module)
        self.prelude: Block = []
        self._examples: dict[DType, list[Value]] = {}  # the first tensor, and the latest ones

    def _add_example(self, value: Value) -> None:
        earlier = self._examples.get(value.dtype, [])
        # An Unsqueeze may vanish into a stack, and would then be written only for its dtype.
        if _is_pinned(value) or (earlier and made_by(value, "Unsqueeze") and value.producer is self.node):
            return
        self._examples[value.dtype] = [*earlier[:1], *earlier[1:][-6:], value]

    @property
    def device(self) -> Expr:
        """Where new tensors are made."""
        if "device" not in self._requests:
            tensors = (v for v in self.parameters if v.kind == "value" and _is_numeric(v.type))
            first, device = next(tensors, None), Var("device", kind="device")
            if first is None and not self.is_root:
                return self.request("device", device)
            self.prelude.append(assign(device, self.language.device_of(self, first)))
            self._requests["device"] = device
        return self._requests["device"]

    def example_of(self, dtype: DType) -> Expr | None:
        """A tensor at hand that has this dtype: if possible, one that needs a variable anyway."""
        if self._is_pinned_step or (DType, dtype) in self._requests:
            return None
        if dtype not in self._examples:
            return self.first_weight(dtype)
        first, *latest = self._examples[dtype]
        wanted = (v for v in [first, *latest] if len(v.uses) > 1 or self._is_passed_on(v))
        named = (v for v in wanted if not self._is_spent(v))
        chosen = first if self._values[first] in self.parameters else next(named, [first, *latest][-1])
        shared = (v for v in self.node.operands if v.dtype == dtype and len(v.uses) > 1 and not _is_pinned(v))
        own = next((v for v in shared if v in self._values), None)
        return self._values[chosen if own is None or self.is_host(own) else own]

    @property
    def _is_pinned_step(self) -> bool:
        return any(map(_is_pinned, self.node.operands if self.node.op in COMPARING else self.node.outputs))

    def _is_passed_on(self, value: Value) -> bool:
        return any(user.scope != self.node.scope for user, _ in value.uses)

    def _is_spent(self, value: Value) -> bool:
        """Whether its variable would live on only for its dtype, and so keep its name from the next."""
        return all(user.outputs and user.outputs[0] in self._values for user, _ in value.uses)

    def first_weight(self, dtype: DType | None = None) -> Expr | None:
        weights = (m for m in self.module.walk() if m.weight and dtype in (None, m.weight.data.dtype))
        usable = (m for m in weights if dtype is None or not (m.weight and _is_pinned(m.weight.source)))
        return next((self.shared.paths.reference(self.module, weight) for weight in usable), None)

    def passed_dtype(self, dtype: DType) -> Expr | None:
        is_fixed = self.is_root or self._is_pinned_step
        return None if is_fixed else self.request(dtype, Var("dtype", kind="dtype"))


def _is_pinned(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, PinnedType)


def _is_numeric(type_: object) -> bool:
    return isinstance(type_, TensorType) and type_.dtype != DType.STRING
