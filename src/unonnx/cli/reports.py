"""What the commands print."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from unonnx.cli.console import say, table, text
from unonnx.errors import counted

if TYPE_CHECKING:
    from rich.text import Text

    from unonnx.api import Report
    from unonnx.export.routes import Exported
    from unonnx.verification import Comparison, Verification


def show_conversion(report: Report) -> None:
    say(f"Wrote {report.out_dir}", "bold")
    width = max(map(len, report.files))
    weights = f"{counted(report.tensors, 'tensor')}, {counted(report.elements, 'value')}"
    for name in report.files:
        held = weights if name == report.files[-1] else "inputs and outputs"
        say(f"  {name:<{width}}  {counted(report.lines[name], 'line') if name in report.lines else held}")
    _show_notes(report.notes)


def show_export(result: Exported) -> None:
    what = f"the original graph, with {counted(len(result.changed), 'changed weight')}"
    say(f"Wrote {result.path}: {what if result.is_original_graph else 'a new graph'}", "bold")
    _show_notes(result.notes)
    if (check := result.verification) is not None:
        _show_notes(check.notes)
        runs = counted(len({row.inputs for row in check.comparisons}), "run")
        scope = "" if all(row.compared for row in check.comparisons) else ", where it could be compared"
        say(f"In ONNX Runtime it matches the tuned model in {runs}{scope}.", "bold green")


def show_verification(result: Verification) -> None:
    rows = [
        (
            c.inputs,
            c.output,
            "" if c.shape is None else list(c.shape),
            f"{c.absolute_error:.1e}" if math.isfinite(c.error) else "-",
            f"{c.error:.1e}" if math.isfinite(c.error) else "-",
            _verdict(c),
        )
        for c in result.comparisons
    ]
    if rows:
        table(("inputs", "output", "shape", "max error", "relative", ""), rows)
    _show_notes(result.notes)
    if result.ok:
        is_whole = not result.untaken and all(c.compared for c in result.comparisons)
        scope = "" if is_whole else " where it could be compared"
        say(f"Matches ONNX Runtime{scope} (tolerance {result.tolerance:g}).", "bold green")
        return
    say(f"Differs from ONNX Runtime (tolerance {result.tolerance:g}).", "bold red")
    for line in result.failure.splitlines():
        say(line)
    if result.first_departure:
        say(f"First to depart: {result.first_departure}")


def _verdict(row: Comparison) -> Text:
    word, style = ("ok", "green") if row.ok else ("DIFFERS", "red")
    if not row.compared:
        word, style = "not compared", "yellow"
    return text(f"{word} ({row.remark})" if row.remark else word, style)


def _show_notes(notes: list[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")
