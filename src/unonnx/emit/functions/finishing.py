"""The last steps for the methods of finished classes: inlining, and names."""

from __future__ import annotations

from collections.abc import Iterator

from unonnx.emit.functions.naming import name_variables
from unonnx.emit.functions.polish import polish
from unonnx.emit.program import Argument, ClassDef, Method
from unonnx.emit.state import SharedState
from unonnx.ir.graph import Value

_VAGUE = ("y", "residual", "bias")  # a parameter's own names, which a caller may better


def finish_methods(shared: SharedState, classes: list[ClassDef], reserved: frozenset[str]) -> None:
    is_static = shared.language.is_static
    for definition in classes:
        is_entry = definition is classes[-1]
        # Optional fields are unpacked under their names.
        optional = {field.name for field in definition.fields if field.value.form == "optional"}
        taken = reserved | optional if is_static and optional else reserved
        for method in () if is_entry else definition.methods:
            _name_by_callers(shared, definition, method)
        for method in (*definition.functions, *definition.methods):
            polish(method.body, is_static=is_static)
            is_own = method in definition.methods
            name_variables(method, taken, is_static=is_static, is_entry=is_entry and is_own)


def _name_by_callers(shared: SharedState, definition: ClassDef, method: Method) -> None:
    """A parameter takes the name that its argument has in every call."""
    namer = shared.namer(shared.tree.root)
    for position, parameter in enumerate(method.parameters):
        if parameter.hints[0] not in _VAGUE:
            continue
        names: set[str] = set()
        for value in dict.fromkeys(_arguments(shared, definition, method, position)):
            names.add((value and (namer.origins.meaning(value) or namer.origins.noun(value))) or "")
            if len(names) > 1 or "" in names:
                break
        else:
            parameter.hints = (*names, *parameter.hints)


def _arguments(
    shared: SharedState, definition: ClassDef, method: Method, position: int
) -> Iterator[Value | None]:
    for call in (shared.methods[f] for module in definition.instances for f in module.functions):
        if call.name == method.name:
            passed: list[Argument] = list(call.parameters.values())
            is_alike = len(passed) == len(method.parameters)
            yield value if is_alike and isinstance(value := passed[position], Value) else None
