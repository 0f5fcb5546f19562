"""A conversion as a whole: the part of the file to take, and what to give up when a target refuses."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from unonnx import targets
from unonnx.cutting.cut_points import Names
from unonnx.cutting.part import Converted, Part, keys_of
from unonnx.cutting.subgraph import cut
from unonnx.errors import UnonnxError, UnsupportedError
from unonnx.ir.garbage import without_collection
from unonnx.ir.graph import Model
from unonnx.options import Options, Progress, quiet
from unonnx.pipeline import BatchRefused, Result, run_stages
from unonnx.reader import ModelSource, Source, load_proto
from unonnx.reader.defaults import lists_initializers


@without_collection()
def compile_model(
    source: ModelSource,
    options: Options,
    progress: Progress = quiet,
    *,
    until: str = "write",
    on_weights: Callable[[Model], object] = quiet,
) -> tuple[Model, Result]:
    """From a file to source text and weights, in memory. `until` names the last stage to run."""
    progress("Reading")
    file = _part(load_proto(source), options) if options.start or options.end else load_proto(source)
    notes: list[str] = []
    while True:
        try:
            model, _, result, *_ = run_stages(file, options, progress, until, on_weights=on_weights)
        except BatchRefused as refusal:
            options = replace(options, free_batch=False)
            notes.append(f"The batch stays 1, since a larger one cannot be written: {refusal}")
        except UnsupportedError:
            if not options.open_defaults or not lists_initializers(file.skeleton):
                raise
            options = replace(options, open_defaults=False)
            notes.append("The initializers that the file lists as inputs had to stay constants.")
        else:
            model.notes += notes
            return model, result


@without_collection()
def with_cut(
    source: Source, options: Options, start: str | Iterable[str], end: str | Iterable[str]
) -> Options:
    """The options for a cut at values of the file, or at modules that `inspect` shows."""
    first, last = ([given] if isinstance(given, str) else list(given) for given in (start, end))
    if not first and not last:
        return options
    names = Names(source, lambda: _converted(source, Options(plugins=options.plugins)))
    return replace(options, start=names.values(first, entering=True), end=names.values(last, entering=False))


def _part(source: Source, options: Options) -> Part:
    skeleton = cut(source, options.start, options.end).skeleton
    # Sizes that the user gives are those of the part's inputs.
    whole = replace(options, start=(), end=(), dims={}, shapes={}, dump_ir=False)
    settled = run_stages(source, whole, quiet, "weights").model
    converted = None if settled.is_from_torch else _converted(source, whole)
    given: dict[str, Any] = {f.name: getattr(source, f.name) for f in fields(Source)} | {"skeleton": skeleton}
    return Part(**given, settled=settled, keys=keys_of(converted) if converted else {})


def _converted(source: Source, options: Options) -> Converted | None:
    """By the first target that can. Often none can, and that is the reason for the cut."""
    others = (
        replace(options, target=name, target_options={}) for name in targets.NAMES if name != options.target
    )
    for tried in (options, *others):
        with suppress(UnonnxError):
            model, target, result, *_ = run_stages(source, tried, quiet, "structure")
            tree = result.structure
            paths = target.new_state(model, tree).paths
            return Converted(model, tree, {m: paths.key(m) for m in tree.root.walk() if not m.is_empty})
    return None
