"""The inputs and outputs of a model, as its documentation lists them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

from unonnx.emit.program import Program
from unonnx.emit.roles import OPERATOR_NAMES
from unonnx.emit.size_labels import size_labels
from unonnx.emit.syntax.identifiers import comment
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Model, Value

_LONGEST_SIZE = 40  # characters; a longer formula says nothing to a reader
_LONGEST_LINE = 80


def describe(model: Model, program: Program) -> tuple[list[str], list[str]]:
    """Lines that are safe in a comment. Neighbours of one type share a line, as do numbered values."""
    forward = program.classes[-1].methods[0]
    labels = size_labels(model)
    inputs: list[str] = []
    for is_cache, group in groupby(forward.parameters.items(), lambda pair: isinstance(pair[1], list)):
        named = [(forward.names[variable], given) for variable, given in group]
        if is_cache:
            inputs += [_cache_line(name, given, labels) for name, given in named if isinstance(given, list)]
        else:
            inputs += _lines(((name, given) for name, given in named if isinstance(given, Value)), labels)
    names = model.output_names
    if len(names) == 1 and (names[0][-1:].isdigit() or names[0] in OPERATOR_NAMES):  # not the author's
        names = ["output"]
    return inputs, _lines(zip(names, model.graph.outputs, strict=True), labels)


def _cache_line(name: str, values: list[Value], labels: Mapping[str, Dim]) -> str:
    types = " or ".join(dict.fromkeys(_type(value, labels) for value in values[:2]))
    return comment(f"{name}: nothing at first, then the {len(values)} tensors that come back: {types}")


def _lines(entries: Iterable[tuple[str, Value]], labels: Mapping[str, Dim]) -> list[str]:
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, value in entries:
        families[re.sub(r"\d+", "0", name), _type(value, labels)].append(name)
    lines: list[tuple[str, str]] = []
    for (_, held), names in families.items():
        text = ", ".join(names) if len(names) < 3 else f"{names[0]} ... {names[-1]}"
        if lines and lines[-1][1] == held and len(lines[-1][0] + text + held) <= _LONGEST_LINE:
            text = f"{lines.pop()[0]}, {text}"
        lines.append((text, held))
    return [f"{comment(text)}: {comment(held)}" for text, held in lines]


def _type(value: Value, labels: Mapping[str, Dim]) -> str:
    if value.shape is None:
        return str(value.type)
    texts = (str(dims.substitute(size, labels)) for size in value.shape)
    sizes = [text if len(text) <= _LONGEST_SIZE else "?" for text in texts]
    return f"{value.dtype}[{', '.join(sizes)}]"
