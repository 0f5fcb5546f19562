"""Classes and statements as Python text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import ClassVar

from unonnx.emit.classes.slots import Listed, kind_of
from unonnx.emit.functions.polish import count_reads
from unonnx.emit.language import CacheVar
from unonnx.emit.program import ClassDef, ConstructorArgument, Method
from unonnx.emit.syntax.code import Block, Expr, Stmt, Var, expr
from unonnx.emit.syntax.printer import ATOM, Printed, Printer
from unonnx.ir.types import DType, MapType, OptionalType, SequenceType, Type
from unonnx.targets.torch.returns import with_early_returns

_LEVELS = [
    "or",
    "and",
    "not",
    "== != < <= > >= is in",
    "|",
    "^",
    "&",
    "<< >>",
    "+ -",
    "* / // % @",
    "~",
    "**",
]
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS, 2) for symbol in row.split()}
_FEWEST_TURNS = 6  # items
_INDENT = "    "
_LONGEST_COMPREHENSION = 88  # characters between its brackets


class PythonPrinter(Printer):
    precedence: ClassVar = _PRECEDENCE | {"is not": _PRECEDENCE["is"]}
    unary_precedence: ClassVar = {
        "not": _PRECEDENCE["not"],
        "-": _PRECEDENCE["~"],
        "~": _PRECEDENCE["~"],
        "*": 1,
    }
    right_associative = frozenset({"**"})
    comparisons = Printer.comparisons | {"is", "is not", "in"}

    def __init__(self) -> None:
        super().__init__()
        self.modules_used: set[str] = set()
        self.helpers_used: dict[str, None] = {}
        self._in_constructor = False

    def class_lines(self, definition: ClassDef, docstring: list[str]) -> list[str]:
        lines: list[str] = []
        self._in_constructor = True
        inherited = next((self.text(f.value) for f in definition.fields if not f.name), "nn.Module()")
        base, _, items = inherited.partition("(")
        if definition.fields or definition.arguments:
            arguments = "".join(f", {n}: {self._declaration(a)}" for n, a in definition.arguments.items())
            derived = [f"{name} = {self.text(value)}" for name, value in definition.derived.items()]
            body = [f"super().__init__({items}"]
            body[:] = [*body, *derived] if base == "nn.Module" else [*derived, *body]
            body += [f"self.{name} = {self.text(value)}" for name, (value, _) in definition.kept.items()]
            body += [f"self.{f.name} = {self.text(f.value)}" for f in definition.fields if f.name]
            lines += [f"def __init__(self{arguments}) -> None:", *_indented(body)]
        self._in_constructor = False
        for method in definition.methods:
            lines += self._method_lines(method, docstring)
        functions = (line for f in definition.functions for line in self._method_lines(f, [], is_free=True))
        return [*functions, f"class {definition.name}({base}):", *_indented(lines)]

    def _declaration(self, argument: ConstructorArgument) -> str:
        types = argument.annotation or _union(argument.values)
        self.modules_used |= {"Callable"} if "Callable" in types else set()
        return types if argument.default is ... else f"{types} = {self.text(expr(argument.default))}"

    def _method_lines(self, method: Method, docstring: list[str], *, is_free: bool = False) -> list[str]:
        self.names = method.names
        parameters, opening = self._parameters(list(method.parameters), is_entry=bool(docstring))
        results = [self._annotation(variable) for variable in method.results]
        if len(results) > 4 and len(set(results)) == 1:
            results[1:] = ["..."]
        returned = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
        parameters = parameters.removeprefix(", ") if is_free else f"self{parameters}"
        header = f"def {method.name}({parameters}) -> {returned}:"
        return [header, *_indented([*docstring, *opening, *self._block(with_early_returns(method.body))])]

    def _parameters(self, given: list[Var], *, is_entry: bool) -> tuple[str, list[str]]:
        """The list of parameters, and the lines that take those after a cache from the end of it."""
        texts: list[str] = []
        opening: list[str] = []
        cache = ""
        for position, variable in enumerate(given):
            name, annotation = self.names[variable], self._annotation(variable)
            if isinstance(variable, CacheVar):
                cache = name
                texts.append(f"*{name}: Tensor")
            elif cache:
                texts.append(f"{name}: {annotation} | None = None")
                opening[:0] = [f"if {name} is None:", f"{_INDENT}{cache}, {name} = {cache}[:-1], {cache}[-1]"]
            else:
                is_left_out = is_entry and all(isinstance(v.type, OptionalType) for v in given[position:])
                texts.append(f"{name}: {annotation}{' = None' if is_left_out else ''}")
        return "".join(f", {text}" for text in texts), opening

    def _annotation(self, variable: Var) -> str:
        if variable.kind == "value":
            return self._type(variable.type)
        return {"host": "int", "device": "torch.device", "dtype": "torch.dtype"}[variable.kind]

    def _type(self, held: Type | None) -> str:
        if isinstance(held, SequenceType):
            return f"list[{self._type(held.element)}]"
        if isinstance(held, OptionalType):
            return f"{self._type(held.element)} | None"
        if isinstance(held, MapType):
            self.modules_used.add("Any")
            return f"dict[{'str' if held.key == DType.STRING else 'int'}, Any]"
        if held is not None and held.dtype == DType.STRING:
            self.modules_used.add("Any")
            return "Any"
        return "Tensor"

    def _block(self, block: Block) -> list[str]:
        lines: list[str] = []
        for at, statement in enumerate(block):
            if at and (short := self._comprehension(block[at - 1], statement)):
                lines[-1] = short
            else:
                lines += self._statement(statement)
        return lines or ["pass"]

    def _comprehension(self, start: Stmt, loop: Stmt) -> str:
        """One line for an empty list and a loop that only appends to it, if that line is short."""
        if loop.form != "for" or start.form != "assign" or [s.form for s in loop.blocks[0]] != ["do"]:
            return ""
        held, call = start.targets[0], loop.blocks[0][0].values[0]
        is_empty = [(value.form, value.parts) for value in start.values] == [("list", ())]
        is_appended = call.form == "call" and (call.parts[0].text, call.parts[0].parts) == ("append", (held,))
        if not is_empty or not is_appended or count_reads([loop])[held] > 1:
            return ""
        targets = ", ".join(self.names[target] for target in loop.targets)
        inside = f"{self.text(call.parts[1])} for {targets} in {self.text(loop.values[0], 2)}"
        return f"{self.names[held]} = [{inside}]" if len(inside) <= _LONGEST_COMPREHENSION else ""

    def _statement(self, statement: Stmt) -> list[str]:
        if statement.form == "declare":
            return []
        targets = [self.names[target] for target in statement.targets]
        values = [self.text(value) for value in statement.values]
        inner = [_indented(self._block(block)) for block in statement.blocks]
        match statement.form:
            case "assign":
                pairs = [(t, v) for t, v in zip(targets, values, strict=True) if t != v and t != "_"]
                return [" = ".join(map(", ".join, zip(*pairs, strict=True)))] if pairs else []
            case "unpack":
                return [f"{', '.join(targets)}{',' if len(targets) == 1 else ''} = {values[0]}"]
            case "if":
                otherwise = ["else:", *inner[1]] if inner[1:] and inner[1] != [f"{_INDENT}pass"] else []
                return [f"if {values[0]}:", *inner[0], *otherwise]
            case "for":
                return [f"for {', '.join(targets)} in {values[0]}:", *inner[0]]
            case "while":
                return [f"while {values[0]}:", *inner[0]]
            case "return":
                is_spread = len(values) == 1 and values[0].startswith("*")
                return [f"return tuple({values[0][1:]})" if is_spread else f"return {', '.join(values)}"]
        return values if statement.form == "do" else [statement.form]

    def _name(self, tree: Expr) -> Printed:
        self.modules_used.add(tree.text)
        return super()._name(tree)

    def _attribute(self, tree: Expr) -> Printed:
        if tree.parts[0].form == "name" and tree.parts[0].text == "ops":
            self.helpers_used[tree.text] = None
        return super()._attribute(tree)

    def _literal(self, tree: Expr) -> Printed:
        value = tree.text
        if isinstance(value, float) and not math.isfinite(value):
            text = "torch.nan" if math.isnan(value) else "-torch.inf" if value < 0 else "torch.inf"
        else:
            text = "..." if value is ... else ascii(value)
        return text, _PRECEDENCE["~"] if text.startswith("-") else ATOM - isinstance(value, int | float)

    def _binary(self, tree: Expr) -> Printed:
        base, exponent = tree.parts
        if tree.text == "**" and exponent.form == "literal":  # which needs no brackets for its sign
            return f"{self.text(base, _PRECEDENCE['**'] + 1)} ** {self.text(exponent)}", _PRECEDENCE["**"]
        return super()._binary(tree)

    def _keyword(self, tree: Expr) -> Printed:
        return f"{tree.text}={self.text(tree.parts[0])}", 0

    def _slice(self, tree: Expr) -> Printed:
        bounds = [
            "" if part.form == "literal" and part.text is None else self.text(part, 2) for part in tree.parts
        ]
        return ":".join(bounds if bounds[2] else bounds[:2]), 0

    def _choice(self, tree: Expr) -> Printed:
        condition, yes, no = tree.parts
        return f"{self.text(yes, 2)} if {self.text(condition, 2)} else {self.text(no, 1)}", 1

    def _repeated(self, tree: Expr) -> Printed:
        return f"[{self.text(tree.parts[0])} for _ in range({tree.text})]", ATOM

    def _argument(self, tree: Expr) -> Printed:
        return tree.text if self._in_constructor else f"self.{tree.text}", ATOM

    def _has(self, tree: Expr) -> Printed:
        return f"self.{tree.text[0]} is not None", _PRECEDENCE["is"]

    def _optional(self, tree: Expr) -> Printed:
        return self._choice(tree)

    def _new(self, tree: Expr) -> Printed:
        texts: list[str] = []
        is_in_order = True
        for (name, argument), part in zip(tree.text.arguments.items(), tree.parts, strict=True):
            text = self.text(part)
            # Widths and a kernel's size speak for themselves in first place, as in torch's own layers.
            is_obvious = argument.default is ... and (kind_of(name) == "width" or name == "kernel_size")
            is_in_order &= (is_obvious or text == name) and not argument.is_default(part)
            if not argument.is_default(part):
                texts.append(text if is_in_order else f"{name}={text}")
        return f"{tree.text.name}({', '.join(texts)})", ATOM

    def _members(self, tree: Expr) -> Printed:
        items = _in_turns(list(map(self._entry, tree.parts)))
        listed = ", ".join(items)
        if isinstance(tree.text, tuple):
            return f"nn.ModuleDict({self._numbered(tree, listed)})", ATOM
        if tree.text == "sequential":
            return f"nn.Sequential({listed})", ATOM
        container = "nn.ParameterList" if tree.text == "weights" else "nn.ModuleList"
        is_generated = len(items) == 1 and listed.startswith("*")
        return f"{container}{listed[1:]}" if is_generated else f"{container}([{listed}])", ATOM

    def _numbered(self, tree: Expr, listed: str) -> str:
        """Items under the author's names. The stem has only letters and underscores."""
        (stem, first), (entry, *others) = tree.text, tree.parts
        if others or entry.form != "run" or entry.parts[0].form == "literal":
            return f"{{f'{stem}{{number}}': item for number, item in enumerate([{listed}], {first})}}"
        index = entry.text or "number"
        number = f"{index} + {first}" if first else index
        key = f"f'{stem}{{{number}}}'"
        return f"{{{key}: {self.text(entry.parts[1])} for {index} in range({self.text(entry.parts[0])})}}"

    def _entry(self, entry: Expr) -> str:
        if entry.form == "table":
            loops = ""
            while entry.form == "table":
                rows = [row if len(entry.text) > 1 else row.parts[0] for row in entry.parts[1:]]
                source = self.text(rows[0]) if entry.parts[1].form == "rows" else f"[{self.listed(rows)}]"
                loops += f" for {', '.join(entry.text)} in {source}"
                entry = entry.parts[0]
            return f"*({self.text(entry)}{loops})"
        count, item = entry.parts
        text = "nn.Identity()" if item.form == "literal" else self.text(item)
        if entry.form == "when":
            return f"*([{text}] if {self.text(count, 2)} else [])"
        if count.form == "literal" and count.text == 1:
            return text
        return f"*({text} for {entry.text or '_'} in range({self.text(count)}))"


def _in_turns(items: list[str]) -> list[str]:
    """Two items that take turns are written once each, unless they read an index that this would hide."""
    if len(items) < _FEWEST_TURNS or items[2:] != items[:-2]:
        return items
    even, odd = items[:2]
    if any(re.search(r"^\*|\b(i|if)\b", item) for item in (even, odd)):
        return items
    return [f"*({even} if i % 2 == 0 else {odd} for i in range({len(items)}))"]


def _union(values: Iterable[object]) -> str:
    return " | ".join(sorted(dict.fromkeys(map(_literal_type, values)), key=len))


def _literal_type(value: object) -> str:
    if isinstance(value, Listed):
        return f"tuple[{_union(value)}, ...]"
    if isinstance(value, tuple):
        return f"tuple[{', '.join(map(_literal_type, value)) or '()'}]"
    return "None" if value is None else type(value).__name__


def _indented(lines: list[str]) -> list[str]:
    return [f"{_INDENT}{line}" if line else "" for line in lines]
