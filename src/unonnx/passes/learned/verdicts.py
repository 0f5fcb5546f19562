"""Whether a tensor trains, from its place in the graph, the exporter's record, its name and its values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property

from unonnx.ir.exporter_record import Verdict
from unonnx.ir.graph import Model, Value
from unonnx.ir.ops.traits import CONVOLUTIONS, RECURRENT_CELLS
from unonnx.ir.paths import named_path
from unonnx.passes.learned.quantized_note import holds_codes
from unonnx.passes.learned.regularity import Pattern, pattern_in_a_layer, pattern_of
from unonnx.passes.learned.uses import (
    NORMS,
    SETTING,
    Use,
    final_uses,
    layer_slot,
    never_learned,
    standardizes_an_input,
    stored_values,
)

_WRITTEN_IN_CODE = re.compile(r"(^|/)Constant(OfShape)?(_\d+)?_output_0$")  # as TorchScript names those
_LITERAL = re.compile(r"^/|^val_\d|^scalar_tensor|const", re.IGNORECASE)
_LAYER_KEY = re.compile(r"\.(weight|bias|[wb]_\d+)$")  # as PyTorch and Paddle end them
_PARAMETER_NAME = re.compile(r"(^|[._/])(weights?|bias|kernel|scale|gamma|beta|[wb]\d*)$", re.IGNORECASE)
_BUFFER_NAME = re.compile(r"(^|[._/])(?<!log_)(mean|i?std|stddev|var|variance|inv_freq|buffer)$")
# No initializer that authors use makes these, so they outweigh a name or a record.
_DESIGNED = (Pattern.SINUSOIDS, Pattern.MIRRORED, Pattern.BANDS)

_IN_CODE = Verdict(False, "it is a constant in the author's code")


class Judge:
    """`authors` gives the key in the exporter's record that a tensor came from, or "" for none."""

    def __init__(self, model: Model, authors: Mapping[Value, str] | None = None) -> None:
        self.model, self.record, self.authors = model, model.record, authors or {}

    def decide(self, value: Value) -> None:
        assert value.data is not None
        verdict = self.model.verdicts[value] = self._verdict(value)
        value.trainable = verdict.trains
        is_state = value.dtype.is_float and value.data.size > 1 and verdict.reason != SETTING
        value.kept = is_state and not verdict.trains and self._has_key(value)

    def _has_key(self, value: Value) -> bool:
        if self.record.is_parameter:
            return value.name in self.record.is_parameter and self.authors.get(value) != ""
        return bool(named_path(value.name))

    def _verdict(self, value: Value) -> Verdict:
        assert value.data is not None
        if holds_codes(value):
            return Verdict(False, "it is quantized: see --dequantize")
        if not value.dtype.is_float or value.dtype.numpy.itemsize == 1 or not value.data.size:
            return Verdict(False, f"it holds {value.dtype}" if value.data.size else "it is empty")
        uses = final_uses(value)
        reasons = list(map(never_learned, uses))
        if uses and all(reasons):
            return Verdict(False, next(filter(SETTING.__ne__, reasons), None) or SETTING)
        uses = [use for use, reason in zip(uses, reasons, strict=True) if not reason]
        author = self.authors.get(value)
        is_parameter = self.record.is_parameter.get(author or "")
        if author is not None and not is_parameter:
            return Verdict(False, f"the exporter lists {author} as a buffer") if author else _IN_CODE
        if self._is_written_in_code(value):
            return _IN_CODE
        layer = next((use for use in uses if layer_slot(use)), None)
        pattern = pattern_in_a_layer(value.data) if layer else pattern_of(value.data)
        # A ramp as a kernel takes an expectation. Elsewhere it may be where training starts.
        is_kernel = layer is not None and layer[0].op in CONVOLUTIONS and layer[1] == 1
        if pattern in _DESIGNED or (pattern is Pattern.RAMP and is_kernel and value.data.size >= 8):
            return Verdict(False, f"its values are {pattern.value}")
        if is_parameter:
            return Verdict(True, f"the exporter lists {author} as a parameter")
        if layer is not None:
            return self._in_a_layer(value, layer, pattern)
        if value.data.size == 1:
            return self._number(value, uses)
        return self._outside_layers(value, uses, pattern)

    def _is_written_in_code(self, value: Value) -> bool:
        return self._looks_written_in_code(value) and self._keeps_parameters_apart

    def _looks_written_in_code(self, value: Value) -> bool:
        in_a_node = self.record.by_torch and self._is_in_a_node(value) and not named_path(value.name)
        return in_a_node or bool(_WRITTEN_IN_CODE.search(value.name))

    @cached_property
    def _keeps_parameters_apart(self) -> bool:
        """A module that was frozen before its export has nothing but constants."""
        return any(
            value.dtype.is_float and value.shape and not self._looks_written_in_code(value)
            for value in stored_values(self.model)
        )

    def _is_in_a_node(self, value: Value) -> bool:
        assert value.data is not None
        return any(root.place in self.record.in_nodes for root in value.data.roots())

    def _in_a_layer(self, value: Value, use: Use, pattern: Pattern | None) -> Verdict:
        node, slot, is_named = use[0], layer_slot(use), bool(named_path(value.name))
        if pattern is Pattern.FILL and node.op in NORMS and self.model.is_from_torch and not is_named:
            return Verdict(False, f"it stands in for a {slot} that the norm did not have")
        if value.shape == () and node.op != "PRelu":
            return self._number(value, [use])
        if pattern is Pattern.MASK and slot == "weight" and not _PARAMETER_NAME.search(value.name):
            return Verdict(False, "its values only select")
        return Verdict(True, f"it is the {slot} of a layer ({node.op.rpartition('.')[2]})")

    def _number(self, value: Value, uses: list[Use]) -> Verdict:
        name, path = value.name, named_path(value.name)
        is_literal = bool(self._is_in_a_node(value) or _LITERAL.search(name) or self.record.is_parameter)
        # Older exporters keep the numbers that scale things under such a name.
        is_literal = is_literal or (name.startswith("onnx::") and all(n.op != "Add" for n, _ in uses))
        is_key = len(path) > (0 if self.record.by_torch else 1) and path[-1].isidentifier()
        is_key = is_key and not path[-1].startswith(("eps", "tmp"))
        is_named = _LAYER_KEY.search(name) or not (is_literal or _BUFFER_NAME.search(name))
        if is_named and (value.shape or is_key):
            return Verdict(True, "it is a number with a name of its own")
        return Verdict(False, "it is a number in a formula")

    def _outside_layers(self, value: Value, uses: list[Use], pattern: Pattern | None) -> Verdict:
        is_named = bool(named_path(value.name))
        if _BUFFER_NAME.search(value.name):
            return Verdict(False, "it is named as a buffer")
        if not is_named and uses and all(standardizes_an_input(use, self.model) for use in uses):
            return Verdict(False, "it standardizes an input")
        if pattern is None:
            return Verdict(True, "its values follow no formula")
        if pattern is not Pattern.MASK and _PARAMETER_NAME.search(value.name):
            return Verdict(True, "it is named as a parameter")
        if pattern is not Pattern.FILL:
            return Verdict(False, f"its values are {pattern.value}")
        if is_named and not _LITERAL.search(value.name):
            return Verdict(True, "it is named, and filled as a fresh parameter is")
        # TorchScript gives such a name to what it computed from a parameter.
        is_folded = value.name.startswith("onnx::") and not self._is_in_a_node(value)
        is_vector = sum(size != 1 for size in value.shape or ()) == 1 and not self.model.is_from_torch
        if any(node.op in RECURRENT_CELLS for node, _ in uses) or not (is_folded or is_vector):
            return Verdict(False, "it has no name, and is filled with one number")
        return Verdict(True, "it is filled as a fresh parameter is")
