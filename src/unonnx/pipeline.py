"""The stages of a conversion, in order."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from unonnx.cutting.part import Part
from unonnx.emit.classes.sharing import write_program
from unonnx.emit.comparison import Sketch, sketch, twin_types
from unonnx.emit.functions.guards import add_guards
from unonnx.emit.program import Program
from unonnx.emit.select.probe import Findings, Prober
from unonnx.errors import Refused, UnonnxError
from unonnx.files.folder import metadata_files
from unonnx.ir.dims import Dim
from unonnx.ir.dump import dump
from unonnx.ir.graph import Model
from unonnx.ir.origin import Place
from unonnx.ir.tensor import Data
from unonnx.ir.types import Shape, Type
from unonnx.ir.validate import validate
from unonnx.options import Options, Progress, quiet
from unonnx.passes.batch.freeing import free_batch
from unonnx.passes.dequantize import dequantize
from unonnx.passes.engine.match import Rules
from unonnx.passes.learned import settle_weights
from unonnx.passes.learned.quantized_note import note_quantized
from unonnx.passes.legalize import DECOMPOSITIONS, legalize
from unonnx.passes.optional_inputs import open_defaults
from unonnx.passes.redeclare.following import follow_shapes
from unonnx.passes.redeclare.request import request_for
from unonnx.passes.simplify import simplify, tidy
from unonnx.passes.unfuse import unfuse
from unonnx.passes.upgrade import upgrade
from unonnx.plugins.routing import route_to_plugins
from unonnx.reader import Source, read_proto
from unonnx.reader.defaults import listed_initializers, meant_to_be_replaced
from unonnx.reader.descriptions import read_descriptions
from unonnx.shapes.inference import infer
from unonnx.shapes.reliance import Axis, Trial, assumptions, redeclare, shapes_of_inputs, with_fewest_sizes
from unonnx.structure.recover import recover
from unonnx.structure.tree import Member, Tree
from unonnx.targets.base import Target


class TreeRow(NamedTuple):
    path: str
    class_name: str
    parameters: int


@dataclass
class Result:
    files: dict[str, str] = field(default_factory=dict)
    weights: dict[str, Data] = field(default_factory=dict)
    structure: Tree = field(default_factory=Tree)
    program: Program | None = None
    rows: dict[Member, TreeRow] = field(default_factory=dict)  # of its modules and layers

    @property
    def tree(self) -> list[TreeRow]:
        return list(self.rows.values())


class Draft(NamedTuple):
    model: Model
    target: Target
    result: Result
    tensors: dict[Place, Data]  # of the file, which a trial need not look at again
    probed: Findings
    declared: dict[str, Shape]  # the inputs' shapes before any pass
    needs_batch: bool  # the user asked for one


Stage = tuple[str, str, Callable[[Model], object] | None]  # its name, what the user is told, and the work


class BatchRefused(UnonnxError):
    """The target refuses the model with a batch that nobody asked for, and may take it without."""


def run_stages(
    source: Source,
    options: Options,
    progress: Progress,
    until: str,
    on_weights: Callable[[Model], object] = quiet,
) -> Draft:
    """`until` names the last stage to run. `on_weights` is called as soon as it is known what trains."""
    first = _to_final_graph(source, options, progress, until, on_weights=on_weights)
    if until not in ("structure", "write"):
        return first
    if (general := _with_fewest_sizes(first, source, options, progress)) is not None:
        first.probed.clear()
        with suppress(UnonnxError):
            general.result.files = first.result.files.copy()
            return _to_code(general, source, options, progress, until, twin_types(general.model, first.model))
    return _to_code(first, source, options, progress, until, {})


def _to_final_graph(
    source: Source,
    options: Options,
    progress: Progress,
    until: str = "legalize",
    *,
    sizes: Mapping[Axis, Dim] | None = None,
    earlier: Draft | None = None,
    on_weights: Callable[[Model], object] = quiet,
) -> Draft:
    """`sizes` replace some that the inputs declare."""
    tensors = earlier.tensors if earlier else {}
    target, model = options.new_target(), _read(source, options, tensors)
    plugin_steps = route_to_plugins(model, options.target, target, options.plugins)
    request = request_for(model, source, options.shapes)
    follow_shapes(model, request)
    redeclare(model, sizes or {})
    draft = Draft(model, target, Result(), tensors, {}, shapes_of_inputs(model), bool(request.batch))
    batch = partial(free_batch, request=request, simplify=options.simplify)

    def weights(model: Model) -> None:
        (source.adopt_weights if isinstance(source, Part) else settle_weights)(model)
        on_weights(model)

    stages: list[Stage] = [
        ("read", "Reading", quiet),
        ("shapes", "Inferring shapes", infer),
        ("weights", "Finding what trains", weights),
        ("upgrade", "Upgrading operators", upgrade),
        ("unfuse", "Taking fused operators apart", lambda m: unfuse(m, plugin_steps)),
        ("dequantize", "Dequantizing", dequantize if options.dequantize else None),
        ("batch", "Freeing the batch", batch if options.free_batch else None),
        ("simplify", "Simplifying", simplify if options.simplify else tidy),
        ("legalize", "Choosing calls", lambda _: _legalize(draft, plugin_steps, options)),
    ]
    return _run(stages, draft, options, progress, until)


def _to_code(
    draft: Draft, source: Source, options: Options, progress: Progress, until: str, shown: Mapping[Type, Type]
) -> Draft:
    """`shown` maps types with freed sizes to the declared ones, which documentation and tests use."""
    stages: list[Stage] = [
        ("structure", "Recovering modules", lambda _: _recover(draft, source, options)),
        ("write", "Generating code", lambda _: _write(draft, source, options, shown)),
    ]
    return _run(stages, draft, options, progress, until)


def _run(stages: list[Stage], draft: Draft, options: Options, progress: Progress, until: str) -> Draft:
    model = draft.model
    for name, activity, run in stages:
        if run is not None:
            progress(activity)
            try:
                run(model)
            except Refused as error:
                if model.batch and not draft.needs_batch:
                    raise BatchRefused(error.reasons[0]) from None
                raise
            if os.environ.get("UNONNX_DEBUG") and name != "write":
                validate(model)
            if options.dump_ir and name != "write":
                text = f"# After {name}, written by unonnx.\n{dump(model)}"
                draft.result.files[f"ir/{len(draft.result.files) + 1:02}-{name}.txt"] = text
        if name == until:
            break
    return draft


def _read(source: Source, options: Options, tensors: dict[Place, Data]) -> Model:
    reading = read_proto(source, options.dims, known=tensors)
    model = reading.model
    if not model.graph.outputs:
        raise UnonnxError(f"{model.source_name}: the graph has no outputs")
    if options.open_defaults:
        listed = listed_initializers(source.skeleton, reading)
        open_defaults(model, meant_to_be_replaced(source.skeleton, listed))
    if not options.dequantize:
        note_quantized(model)
    return model


def _legalize(draft: Draft, plugin_steps: Rules, options: Options) -> None:
    model, target = draft.model, draft.target

    def lower() -> tuple[bool, list[str]]:
        check = Prober(target.new_state(model, Tree()), draft.probed).check
        return legalize(model, check, plugin_steps + target.lowerings + DECOMPOSITIONS)

    changed, reasons = lower()
    if changed and options.simplify and not reasons:
        simplify(model)
        _, reasons = lower()
    if reasons := reasons or target.refusals(model):
        raise Refused(f"{model.source_name} cannot be converted to {target.title}", reasons)
    if options.simplify:
        target.polish(model)
    target.finish(model)
    target.guard_weights(model)


def _recover(draft: Draft, source: Source, options: Options) -> None:
    model, target, result, *_ = draft
    if isinstance(source, Part):
        source.name_weights(model)
    probe = Prober(target.new_state(model, result.structure), draft.probed).storage
    recover(model, result.structure, probe, flat=options.flat, calls_lists=not target.language.is_static)
    draft.probed.clear()


def _write(draft: Draft, source: Source, options: Options, shown: Mapping[Type, Type]) -> None:
    model, target, result, *_ = draft
    shared = target.new_state(model, result.structure)
    with target.printing():
        result.program = program = write_program(shared)
        model.assumed = assumptions(model)
        add_guards(target.language, program.classes[-1].methods[0], model.assumed)
        if shown:
            for value in model.graph.values():
                value.type = shown.get(value.type, value.type)
        result.files = target.files(model, program, options.name) | result.files
    result.files |= metadata_files(read_descriptions(source.skeleton))
    result.weights = {key: target.stored(data) for key, data in program.weights.items()}
    for member, path in program.paths.items():
        if member.weight is None:
            layer = member.layer
            name = target.layer_name(layer.constructor) if layer else shared.paths.classes[member].name
            result.rows[member] = TreeRow(path, name, member.parameter_count)


def _with_fewest_sizes(first: Draft, source: Source, options: Options, progress: Progress) -> Draft | None:
    """The graph made anew with symbols for declared sizes, if every node is spelled as it was."""

    def sketch_of(draft: Draft) -> Sketch:
        return sketch(draft.target.new_state(draft.model, Tree()), draft.probed)

    own = cache(lambda: sketch_of(first))

    def trial(sizes: Mapping[Axis, Dim]) -> Trial[Draft]:
        progress("Trying other input sizes")
        try:
            draft = _to_final_graph(
                source, replace(options, dump_ir=False), quiet, sizes=sizes, earlier=first
            )
        except UnonnxError:
            return Trial(None)
        code, read = sketch_of(draft)
        return Trial(draft if code == own().code and draft.model.batch == first.model.batch else None, read)

    return with_fewest_sizes(first.model, first.declared, lambda: own().read, trial)
