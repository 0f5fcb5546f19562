"""Terminal output. It is plain when piped, and text from a model is never read as markup.

Rich is imported only when it is needed, which spares a script a twentieth of a small conversion.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

import click

from unonnx.ir.dump import printable
from unonnx.progress import metered

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_FORCING_A_TERMINAL = ("FORCE_COLOR", "TTY_COMPATIBLE")  # for Rich
_BAR_WIDTH = 24
_PIPED_WIDTH = 10_000  # so that nothing is wrapped or cut


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    class Raising(Console):
        def on_broken_pipe(self) -> None:
            """Rich would exit with 1, which reads as "found a difference"."""
            raise BrokenPipeError

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Raising(stderr=stderr, width=width, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _is_plain(stream: TextIO) -> bool:
    return not stream.isatty() and not any(map(os.environ.get, _FORCING_A_TERMINAL))


def text(content: object, style: str = "") -> Text:
    from rich.text import Text

    return Text(printable(str(content)), style)


def say(content: object = "", style: str = "") -> None:
    if _is_plain(sys.stdout):
        click.echo(printable(str(content)))
    else:
        console().print(text(content, style))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """Print a table. The columns named in `right` hold numbers."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        grid.add_column(header, justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    out = console()
    with out.capture() as captured:
        out.print(grid, soft_wrap=False)
    for line in captured.get().splitlines():
        out.print(Text.from_ansi(line.rstrip()))


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """The current step, and a bar for a long one. On a terminal only."""
    if _is_plain(sys.stderr) or not (errors := console(stderr=True)).is_terminal:
        yield lambda activity: None
        return
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table

    step = Spinner("dots", style="status.spinner")
    with Live(step, console=errors, transient=True, refresh_per_second=10) as live:

        def begin(activity: str) -> None:
            step.update(text=text(activity))
            live.update(step)

        def count(done: int, total: int, unit: str) -> None:
            row = Table.grid(padding=(0, 1))
            row.add_row(step, ProgressBar(total, done, _BAR_WIDTH), text(f"{done:,}/{total:,} {unit}"))
            live.update(row if done < total else step)

        with metered(count):
            yield begin
