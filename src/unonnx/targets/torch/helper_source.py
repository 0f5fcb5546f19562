"""Assembling ops.py from the helpers that a model uses."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unonnx.emit.helpers import Definition, Helpers

_FUNCTION = re.compile(r"^(?:@.*\n)*def (\w+).*\n(?:(?:[ )].*)?\n)*", re.MULTILINE)


@dataclass(frozen=True)
class _Mentions:
    """The outer names in a definition. They are looked for only in those that a model uses."""

    source: str

    def __iter__(self) -> Iterator[str]:
        parts = list(ast.walk(ast.parse(self.source)))
        names = [part for part in parts if isinstance(part, ast.Name)]
        local = {part.arg for part in parts if isinstance(part, ast.arg)}
        local |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        return iter(dict.fromkeys(name.id for name in names if name.id not in local))


def definitions_in(text: str) -> dict[str, Definition]:
    """The top-level functions, constants and imports of a file, less imports of other helpers."""
    lines, found = text.splitlines(), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            if module is None or not module.startswith(("unonnx", "__future__")):
                for alias in node.names:
                    source = (
                        f"from {module} import {ast.unparse(alias)}"
                        if module
                        else f"import {ast.unparse(alias)}"
                    )
                    found[alias.asname or alias.name] = Definition(source, ())
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
            first = min([node.lineno, *(d.lineno for d in getattr(node, "decorator_list", ()))])
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
            found[name] = _definition("\n".join(lines[first - 1 : node.end_lineno]))
    return found


def definitions_in_formatted(text: str) -> dict[str, Definition]:
    """The same for our own files. Parsing all their functions takes a tenth of a small conversion."""
    functions = {found[1]: _definition(found[0].rstrip()) for found in _FUNCTION.finditer(text)}
    return definitions_in(_FUNCTION.sub("", text)) | functions


def _definition(source: str) -> Definition:
    return Definition(source, _Mentions(source))


HELPERS = Helpers(Path(__file__).with_name("helpers") / "*.py", definitions_in, definitions_in_formatted)


def ops_source(sources: list[str]) -> str:
    imports = [source for source in sources if source.startswith(("import ", "from "))]
    names: dict[str, list[str]] = defaultdict(list)
    for line in sorted(imports):
        start, keyword, name = line.partition("import ")
        names[start + keyword if start else line] += [name] if start else []
    lines = [start + ", ".join(imported) for start, imported in names.items()]
    groups = [
        sorted(
            (line for line in lines if ("torch" in line) == is_torch),
            key=lambda line: (line[0] == "f", line),
        )
        for is_torch in (False, True)
    ]
    return "\n\n".join([*map("\n".join, groups), *(source for source in sources if source not in imports)])
