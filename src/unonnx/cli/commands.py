"""The command line. Commands import what they need when they run, so that `--help` is quick."""

from __future__ import annotations

import atexit
import gc
import json
import os
import re
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click

import unonnx
from unonnx import targets
from unonnx.cli.folder_names import default_folder, import_problem

DIFFERENT, AT_FAULT, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141

_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                _flush()
        except unonnx.UnonnxError as error:
            _fail(str(error))
        except BrokenPipeError:
            ctx.exit(PIPE_CLOSED)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error))
        except MemoryError as error:
            _fail(f"out of memory. {error}".strip())
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)


def _flush() -> None:
    """What cannot be printed is dropped, or Python would try again at exit and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _interrupt(*_: object) -> NoReturn:
    """Only once, so that a second Ctrl-C does not stop half-written output from being removed."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _fail(message: str) -> NoReturn:
    from unonnx.ir.dump import printable

    click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
    sys.exit(AT_FAULT)


def _parse_dims(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for value in values:
        found = re.fullmatch(r"(.+)=([0-9]{1,18})", value)
        if found is None:
            raise click.BadParameter(f"{value!r} is not NAME=SIZE, with a whole number for SIZE")
        if dims.setdefault(found[1], int(found[2])) != int(found[2]):
            raise click.BadParameter(f"{found[1]!r} is given two sizes")
    return dims


def _parse_shapes(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[int | str]]:
    shapes: dict[str, list[int | str]] = {}
    for value in values:
        name, _, text = value.rpartition("=")
        if not name or not re.fullmatch(r"(\w+(, ?\w+)*)?", text, re.ASCII):
            raise click.BadParameter(
                f"{value!r} is not INPUT=DIM,DIM,..., with a name or a size for each DIM"
            )
        shape = [int(dim) if dim.isdecimal() else dim for dim in re.findall(r"\w+", text)]
        if shapes.setdefault(name, shape) != shape:
            raise click.BadParameter(f"{name!r} is given two shapes")
    return shapes


_PATH = click.Path(path_type=Path, readable=False)
_FILE = click.Path(path_type=Path, readable=False, dir_okay=False)
_model = click.argument("model")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_dims = click.option(
    "--dim", "dims", multiple=True, metavar="NAME=SIZE", callback=_parse_dims, help="Fix a dim of the inputs."
)
_shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=DIM,...",
    callback=_parse_shapes,
    help="Declare an input's dims anew, as names or sizes.",
)
_plugins = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=_PATH,
    metavar="FILE",
    help="Load a Python file that adds operators.",
)


def _target_options(command: Callable[..., None]) -> Callable[..., None]:
    for target in targets.NAMES:
        for name, (text, choices) in reversed(targets.options(target).items()):
            option = partial(click.option, f"--{name.replace('_', '-')}", help=f"{target.title()}: {text}")
            if choices:
                command = option(type=click.Choice(choices), default=choices[0], show_default=True)(command)
            else:
                command = option(is_flag=True)(command)
    return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(unonnx.__version__, prog_name="unonnx", message="%(prog)s %(version)s")
def cli() -> None:
    """Turn an ONNX model back into readable, trainable PyTorch or Burn source code.

    MODEL is a file, a folder, or hf://OWNER/REPO[@REVISION][/PATH] on the Hugging Face Hub.

    Exit status: 0 done, 1 a difference was found, 2 the input or the call is at fault.
    """


@cli.command()
@_model
@click.option("-o", "--output", "out_dir", type=_PATH, metavar="DIR", help="[default: named after the model]")
@click.option("--target", type=click.Choice(targets.NAMES), default=targets.NAMES[0], show_default=True)
@click.option("--verify", is_flag=True, help="Then compare the result with ONNX Runtime.")
@click.option("--force", is_flag=True, help="Replace an earlier result in DIR.")
@_dims
@_shapes
@click.option("--from", "start", multiple=True, metavar="NAME", help="Start at this value or module.")
@click.option("--to", "end", multiple=True, metavar="NAME", help="End at this value or module.")
@click.option("--no-simplify", "simplify", flag_value=False, default=True, help="Neither simplify nor fuse.")
@click.option("--flat", is_flag=True, help="Write one class, without recovering modules.")
@click.option("--dequantize", is_flag=True, help="Turn a quantized model into a trainable float one.")
@click.option("--weights", type=_PATH, metavar="FILE", help="Write these tuned weights, of either target.")
@_target_options
@click.option("--dump-ir", is_flag=True, help="Write the graph after each stage to DIR/ir/.")
@_plugins
def convert(model: str, out_dir: Path | None, **options: Any) -> None:
    """Write MODEL as a PyTorch package or a Burn crate."""
    from unonnx.cli import console, reports

    with console.progress() as progress:
        report = unonnx.convert(model, out_dir or default_folder(model), progress=progress, **options)
    if "__init__.py" in report.files and (problem := import_problem(report.out_dir)):
        report.notes.append(problem)
    reports.show_conversion(report)
    if report.verification is not None:
        reports.show_verification(report.verification)
        sys.exit(0 if report.verification.ok else DIFFERENT)


@cli.command()
@_model
@click.argument("out_dir", metavar="DIR", type=_PATH)
@click.option("--inputs", multiple=True, type=_PATH, metavar="FILE.npz", help="Use these, by input name.")
@_dims
@click.option("--weights", type=_FILE, metavar="FILE", help="Run the code with these weights.")
@click.option("--tolerance", type=float, help="Bound the relative error.  [default: what rounding explains]")
def verify(model: str, out_dir: Path, **options: Any) -> None:
    """Run the code in DIR and compare it with ONNX Runtime."""
    from unonnx.cli import console, reports

    with console.progress() as progress:
        result = unonnx.verify(model, out_dir, progress=progress, **options)
    reports.show_verification(result)
    sys.exit(0 if result.ok else DIFFERENT)


@cli.command()
@_model
@click.argument("tuned", metavar="DIR", type=_PATH)
@click.option(
    "-o", "--output", "out_path", type=_FILE, metavar="OUT.onnx", required=True, help="The new file."
)
@click.option("--weights", type=_PATH, metavar="FILE", help="Tuned weights.  [default: those in DIR]")
@click.option(
    "--inputs", multiple=True, type=_PATH, metavar="FILE.npz", help="Check on these, by input name."
)
@_shapes
@_plugins
def export(model: str, tuned: Path, out_path: Path, **options: Any) -> None:
    """Write MODEL anew, with the tuned weights of the code in DIR."""
    from unonnx.cli import console, reports

    with console.progress() as progress:
        result = unonnx.export(model, tuned, out_path, progress=progress, **options)
    reports.show_export(result)


@cli.command()
@_model
@click.option("-o", "--output", "out", type=_FILE, metavar="OUT.onnx", help="Write the annotated model.")
@click.option(
    "--policy",
    type=click.Choice(["permissive", "strict"]),
    default="permissive",
    show_default=True,
    help="Report conflicts with declared shapes, or fail on them.",
)
@_dims
@_shapes
@_json
def shapes(model: str, **options: Any) -> None:
    """Infer every value's shape as a formula over the inputs."""
    from unonnx.cli.shape_report import run

    run(model, **options)


@cli.command()
@_model
@_plugins
@click.option("--weights", is_flag=True, help="List each tensor, with whether it trains and why.")
@click.option("--depth", type=click.IntRange(min=0), metavar="N", help="Show modules down to this level.")
@click.option(
    "--html", "page_file", type=_FILE, metavar="FILE", help="Write a page with a diagram of the modules."
)
@_json
def inspect(model: str, plugins: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Show inputs, outputs, metadata, modules, operators and obstacles."""
    from unonnx.cli import console, summary_report
    from unonnx.inspection.summary import inspect_model
    from unonnx.plugins import load

    for path in plugins:
        load(path)
    with console.progress() as progress:
        summary = inspect_model(model, progress, **options)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    elif options["page_file"]:
        console.say(f"Wrote {options['page_file']}")
    else:
        summary_report.show_summary(summary)


@cli.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--inputs", type=_PATH, metavar="FILE.npz", help="Run both on these, by A's input names.")
@_json
def diff(first: str, second: str, inputs: Path | None, as_json: bool) -> None:
    """Say what changed from model A to model B. The exit status is 1 if anything did."""
    from unonnx.cli import console, diff_report
    from unonnx.diffing.difference import difference

    with console.progress() as progress:
        found = difference(first, second, [inputs] if inputs else [], progress)
    if as_json:  # which has no number for infinity
        click.echo(json.dumps(json.loads(json.dumps(found), parse_constant=str), indent=2))
    else:
        diff_report.show_difference(found)
    sys.exit(0 if found["equal"] else DIFFERENT)


def main() -> None:
    # What the imports and a conversion make lives to the end, so collecting it is wasted time.
    gc.set_threshold(5_000_000)
    atexit.register(gc.freeze)
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        cli(prog_name="unonnx")
    except Exception as error:  # Python's own exit status, 1, would read as "found a difference"
        if os.environ.get("UNONNX_DEBUG"):
            raise
        _fail(
            f"unexpected {type(error).__name__}: {error}\n"
            "Either the model is invalid in a way that is not checked, or this is a bug in unonnx. "
            "Set UNONNX_DEBUG=1 to see where."
        )
