"""Writing the modules, where one that equals an earlier one takes that one's code."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from unonnx.emit.classes.equals import Describer
from unonnx.emit.classes.widths import Scenarios, SizedLiterals
from unonnx.emit.classes.written import Written, write_module
from unonnx.emit.program import Argument, Method
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, copied, fingerprint, substitute, transform
from unonnx.ir.graph import Value
from unonnx.progress import tracked
from unonnx.structure.tree import Layer, Member

Counterparts = dict[Any, Any]  # a copy's own value or member for each of its original's


class Modules:
    """In `written`, a copy has the very object that its original has."""

    def __init__(self, shared: SharedState, sizes: SizedLiterals) -> None:
        self.shared, self.sizes = shared, sizes
        self.written: dict[Member, Written] = {}
        self._originals: dict[Any, Any] = {}
        self._counterparts: dict[Member, Counterparts] = {}
        self._describer = Describer(shared, self._originals)
        self._is_checked = bool(os.environ.get("UNONNX_DEBUG"))

    def write(self, modules: list[Member]) -> None:
        """Their children must have classes."""
        peers = Counter(map(_outline, modules))
        known: dict[Hashable, list[Any]] = {}
        for module in tracked(modules, "modules", fewest=50):
            if peers[_outline(module)] == 1:
                self._write(module)
                continue
            key, parts = self._describer.describe(module)
            if (earlier := known.get(key)) is not None:
                self._copy(earlier[0], module, dict(zip(earlier, parts, strict=True)))
                continue
            members = len(module.children)
            self._write(module)
            if len(module.children) == members:  # or else a spelling has stored a tensor of its own making
                known[key] = parts

    def _write(self, module: Member) -> None:
        self.written[module] = written = write_module(self.shared, module)
        self.sizes.trace(written)

    def _copy(self, original: Member, module: Member, own: Counterparts) -> None:
        if self._is_checked:
            fresh, expected = write_module(self.shared, module), self.written[original]
            assert _whole_key(fresh) == _whole_key(expected), f"{module.path} is no copy of {original.path}"
        self.written[module], self._originals[module] = self.written[original], original
        self._counterparts[module] = own
        self.sizes.trace_like(original, own)
        members = {old: new for old, new in own.items() if isinstance(old, Member)}
        for old, new in members.items():  # what writing does to them
            new.is_sequential = old.is_sequential
            if old.layer is not None and new.layer is None:
                new.set_layer(Layer(old.layer.name, old.layer.constructor, new, {}))
        self.shared.paths.lay_out_alike(original, members)
        for first, function in zip(original.functions, module.functions, strict=True):
            self._originals[function] = first
            self.shared.methods[function] = _called_with(self.shared.methods[first], own)

    def told_apart(self, scenarios: Scenarios) -> dict[Member, Written]:
        """As `written`, but a copy has code of its own if its widths change otherwise than its original's."""
        written = dict(self.written)
        for module, own in self._counterparts.items():  # each comes after its children
            code = written[module]
            axes = [self.sizes.axis_of[tree] for tree in code.literals if tree in self.sizes.axis_of]
            axes += [(value, axis[2]) for axis, value in code.sizes.items()]
            is_alike = all(scenarios.changed_in(a) == scenarios.changed_in((own[a[0]], a[1])) for a in axes)
            if not is_alike or any(written[child] is not written[own[child]] for child in code.children):
                written[module] = self._separate(code, own)
        return written

    def _separate(self, code: Written, own: Counterparts) -> Written:
        literals = {tree: self.sizes.literal_like(tree, own) for tree in code.literals}

        def change(tree: Expr) -> Expr | None:
            return Expr("new", own[tree.text]) if tree.form == "new" else literals.get(tree)

        methods = [replace(method, body=copied(method.body)) for method in code.methods]
        for method in methods:
            substitute(method.body, change)
        return replace(
            code,
            module=own[code.module],
            fields=[replace(f, value=transform(f.value, change), member=own[f.member]) for f in code.fields],
            methods=methods,
            literals=[literals[tree] for tree in code.literals],
            children=[own[child] for child in code.children],
            sizes={axis: own[value] for axis, value in code.sizes.items()},
        )


def _outline(module: Member) -> Hashable:
    """It is quick to find, and most modules that have no equal differ in it."""
    return len(module.children), *[len(function.steps) for function in module.functions]


def _whole_key(written: Written) -> Hashable:
    return written.key, written.lengths, *map(fingerprint, written.literals)


def _called_with(method: Method, own: Counterparts) -> Method:
    def moved(passed: Argument) -> Any:
        if isinstance(passed, list):
            return [own[value] for value in passed]
        return own[passed] if isinstance(passed, Value) else passed

    parameters = {variable: moved(passed) for variable, passed in method.parameters.items()}
    results = {variable: moved(passed) for variable, passed in method.results.items()}
    return Method(parameters, method.body, results, method.name)
