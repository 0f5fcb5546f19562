"""`convert` and `to_torch`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from unonnx.conversion import compile_model, with_cut
from unonnx.errors import UnonnxError
from unonnx.export.stamp import IN_MEMORY, fingerprint, stamped
from unonnx.files import safetensors
from unonnx.files.folder import OPTIONS_FILE, WEIGHTS_FILE, is_users, write_folder
from unonnx.files.head_start import HeadStart
from unonnx.ir.graph import Model
from unonnx.options import Options, Progress, quiet
from unonnx.passes.learned.uses import likely_stored_as_they_are
from unonnx.passes.redeclare.request import Shapes
from unonnx.pipeline import TreeRow
from unonnx.plugins.operators import defined_in
from unonnx.reader import ModelSource, load_proto
from unonnx.targets.base import Destination, Recording

if TYPE_CHECKING:
    import torch

    from unonnx.verification import Verification

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    out_dir: Path
    target: str
    files: list[str]  # relative to `out_dir`; the last has the weights
    lines: dict[str, int]  # of each text file
    tensors: int  # in the weights file
    elements: int  # of those tensors
    tree: list[TreeRow]
    notes: list[str]  # what the exporter destroyed, or the conversion changed
    verification: Verification | None = None


def convert(
    model: ModelSource,
    out_dir: StrPath,
    *,
    target: str = Options.target,
    simplify: bool = True,
    flat: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Shapes | None = None,
    start: str | Iterable[str] = (),
    end: str | Iterable[str] = (),
    force: bool = False,
    verify: bool = False,
    dump_ir: bool = False,
    plugins: Iterable[StrPath] = (),
    dequantize: bool = False,
    weights: StrPath | None = None,
    progress: Progress = quiet,
    **target_options: bool | str,
) -> Report:
    """Write `model`, a path, an `hf://` address or an `onnx.ModelProto`, as source code in `out_dir`.

    `start` and `end` cut the model, at values of the file or at modules.
    `weights` is a file of tuned weights, in either target's keys, to write instead.
    With `verify`, a difference from ONNX Runtime is not raised: look at `report.verification.ok`.
    """
    folder = Path(out_dir)
    options = Options(
        target=target,
        dims=dims or {},
        shapes=shapes or {},
        simplify=simplify,
        flat=flat,
        dequantize=dequantize,
        target_options=target_options,
        dump_ir=dump_ir,
        plugins=defined_in(plugins),
        name=Path(os.path.realpath(folder)).name,
    )
    progress("Loading")
    source = load_proto(model)
    options = with_cut(source, options, start, end)
    writer = options.new_target()
    with ExitStack() as stack:
        head_start = stack.enter_context(HeadStart(folder))

        def begin_copying(settled: Model) -> None:
            if weights is None and writer.weights_file == WEIGHTS_FILE:
                count = sum(value.is_weight for value in settled.verdicts)
                safetensors.begin(head_start, likely_stored_as_they_are(settled), count)

        compiled, result = compile_model(source, options, progress, on_weights=begin_copying)
        progress("Writing")
        stored = result.weights
        if weights is not None:
            from unonnx.export.tuned_weights import replacement

            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="unonnx-")))
            stored = replacement(source, options, stored, Path(weights), scratch)

        def record() -> Recording | None:
            from unonnx.export.own_test import recording_for

            progress("Recording a run of ONNX Runtime")
            tuned = None if weights is None else stored
            recording = recording_for(source, options, compiled, result.weights, tuned)
            progress("Writing")
            return recording

        assert result.program is not None
        destination = Destination(options.name, lambda name: is_users(folder / name), record)
        texts, fixtures = writer.companions(compiled, result.program, result.files, destination)
        result.files = stamped(result.files | texts, source, target)
        files = write_folder(
            folder,
            result.files,
            stored,
            options.recorded(compiled.batch),
            force=force,
            layout=target,
            weights_file=writer.weights_file,
            fixtures=fixtures,
            head_start=head_start,
        )
    verification = None
    if verify:
        from unonnx.export.routes import verify_tuned
        from unonnx.verification import verify_folder

        try:
            verification = (verify_folder if weights is None else verify_tuned)(
                source, folder, options, progress
            )
        except UnonnxError as error:
            raise UnonnxError(f"{folder} is written, but not verified: {error}") from error
    lines = {name: text.count("\n") for name, text in result.files.items()}
    if OPTIONS_FILE in files:
        lines[OPTIONS_FILE] = (folder / OPTIONS_FILE).read_bytes().count(b"\n")
    elements = sum(data.size for data in result.weights.values())
    notes = list(dict.fromkeys(compiled.notes))
    return Report(
        folder, target, files, lines, len(result.weights), elements, result.tree, notes, verification
    )


def to_torch(
    model: ModelSource,
    *,
    simplify: bool = True,
    flat: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Shapes | None = None,
    plugins: Iterable[StrPath] = (),
    dequantize: bool = False,
    start: str | Iterable[str] = (),
    end: str | Iterable[str] = (),
) -> torch.nn.Module:
    """The module that `convert` and then `load()` would give, in eval mode, with no files left."""
    from unonnx.targets.torch.runner import load_source

    options = Options(
        dims=dims or {},
        shapes=shapes or {},
        simplify=simplify,
        flat=flat,
        dequantize=dequantize,
        plugins=defined_in(plugins),
    )
    source = load_proto(model)
    options = with_cut(source, options, start, end)
    _, result = compile_model(source, options)
    module = load_source(result.files, result.weights)
    IN_MEMORY[type(module)] = options, fingerprint(source)
    return module
