"""A new graph for a changed module, from torch's exporters, with the original's interface and metadata."""

from __future__ import annotations

import ast
import copy
import linecache
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from onnx import ModelProto, ValueInfoProto, helper

from unonnx.errors import UnonnxError, brief
from unonnx.export import spelled_out
from unonnx.export.spelled_out import SpelledOut, traced_builtins
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Model
from unonnx.reader import Source, load_proto
from unonnx.reader.order import subgraphs
from unonnx.reader.sources import data_locations
from unonnx.targets import held_noise
from unonnx.targets.torch import runner
from unonnx.verification.compare import distance
from unonnx.verification.oracle import Oracle, Rejected, Trial

_TRACED_OPSETS = range(7, 21)  # what the TorchScript exporter writes
_FIRST_CAPTURED_OPSET = 18  # and the one on torch.export
_LARGEST_PROBE = 1 << 14
_GROSS = 1e-2  # a relative error that rounding does not explain
# Where a helper makes up for torch on an empty tensor, which ONNX does not need.
_EMPTY_CASES = ("if x.numel():", "if not x.numel():")


class ExporterFailure(Exception):
    """One of torch's exporters cannot write the module, or not rightly."""


@dataclass
class Retracing:
    source: Source
    model: Model  # the original, with the dims that the conversion has
    module: torch.nn.Module
    trials: Sequence[Trial]  # of the original
    scratch: Path

    def __post_init__(self) -> None:
        self.examples = tuple(runner.to_torch(value) for value in self.trials[0].feed.values())
        if not all(isinstance(example, torch.Tensor) for example in self.examples):
            raise UnonnxError("torch's exporters take only tensors as inputs")
        self.results = [self._results(trial.feed) for trial in self.trials]
        self.inputs = [value.name for value in self.model.graph.inputs]
        extra = [f"output_{position}" for position in range(len(self.results[0]))]
        known = self.model.output_names
        self.outputs = [*known, *extra[len(known) :]][: len(extra)]

    def attempts(self) -> Iterator[tuple[int, Callable[[], Source]]]:
        """Each way to write it, with its opset, nearest to the original's first."""
        opset = self.model.opsets.get("", _FIRST_CAPTURED_OPSET)
        captured = max(opset, _FIRST_CAPTURED_OPSET)
        ways = [(captured, self._capture), (min(max(opset, 17), _TRACED_OPSETS[-1]), self._trace)]
        if opset < 17:
            ways.append((max(opset, _TRACED_OPSETS[0]), self._trace))
        for version, write in sorted(ways, key=lambda way: abs(way[0] - opset)):
            yield version, partial(self._written, write, version)

    def run(self, model: Model, feeds: Sequence[Sequence[Any]]) -> list[list[Any]]:
        return runner.run_module(self.module, model, feeds)

    def _results(self, feed: Mapping[str, Any]) -> list[Any]:
        try:
            with torch.no_grad():
                result = self.module(*map(runner.to_torch, feed.values()))
        except Exception as error:
            raise UnonnxError(
                f"the module does not run on the model's inputs: {type(error).__name__}: {brief(error)}"
            ) from error
        results = list(result) if isinstance(result, tuple | list) else [result]
        if not all(isinstance(item, torch.Tensor) for item in results):
            raise UnonnxError("the module must return a tensor, or a tuple of tensors")
        return [runner.to_numpy(item) for item in results]

    def _written(self, write: Callable[[Path, int], None], opset: int) -> Source:
        path = self.scratch / f"{write.__name__}{opset}" / self.source.name
        path = path.with_suffix(".onnx")
        path.parent.mkdir()
        try:
            with _silenced():
                write(path, opset)
        except ExporterFailure:
            raise
        except Exception as error:  # they share no base, and torch's own message is a page of advice
            cause = error
            while isinstance(cause.__cause__, Exception):
                cause = cause.__cause__
            raise ExporterFailure(f"{type(cause).__name__}: {brief(cause)}") from error
        written = load_proto(path)
        self._restore(written.skeleton, opset)
        return written

    def _free_axes(self) -> list[list[int]]:
        shapes = (value.shape or () for value in self.model.graph.inputs)
        return [[axis for axis, dim in enumerate(shape) if not isinstance(dim, int)] for shape in shapes]

    def _capture(self, path: Path, opset: int) -> None:
        shapes: Any = torch.export.ShapesCollection()
        for example, axes in zip(self.examples, self._free_axes(), strict=True):
            shapes[example] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        with SpelledOut(opset, is_traced=False):
            program = torch.onnx.export(
                self.module,
                self.examples,
                input_names=self.inputs,
                output_names=self.outputs,
                opset_version=opset,
                dynamic_shapes=shapes.dynamic_shapes(self.module, self.examples),
                verbose=False,
            )
        assert program is not None
        program.save(path, external_data=bool(data_locations(self.source.skeleton)))
        if program.exported_program is not None:
            self._look_past_bounds(program.exported_program, path)

    def _look_past_bounds(self, program: torch.export.ExportedProgram, path: Path) -> None:
        """torch.export takes one side of a branch on a size, and notes only a bound, which ONNX loses."""
        given = set(program.graph_signature.user_inputs)
        examples = [node.meta["val"] for node in program.graph.nodes if node.name in given]
        bounds = {str(symbol): limits for symbol, limits in program.range_constraints.items()}
        beyond: dict[tuple[Dim, int], None] = {}
        for value, example in zip(self.model.graph.inputs, examples, strict=True):
            for dim, size in zip(value.shape or (), example.shape, strict=False):
                if limits := bounds.get(str(size)):
                    sizes = (limits.lower - 1, limits.upper + 1)
                    beyond |= {(dim, int(size)): None for size in sizes if 0 < size < _LARGEST_PROBE}
        for dim, size in beyond:
            feed = dict(self.trials[0].feed)
            for value in self.model.graph.inputs:
                for axis in (axis for axis, other in enumerate(value.shape or ()) if other == dim):
                    feed[value.name] = feed[value.name].take(range(size), axis, mode="wrap")
            try:
                wanted = self._results(feed)
            except UnonnxError:  # the module has that bound too
                continue
            with suppress(Rejected):  # an error is no wrong answer
                gap = distance(Oracle(load_proto(path)).run(feed), wanted)
                if gap.relative > _GROSS and not held_noise.is_needed(self.model):
                    raise ExporterFailure(
                        f"the code branches on a size, and would be wrong where {dim} is {size}"
                    )

    def _trace(self, path: Path, opset: int) -> None:
        axes = {
            name: {axis: f"input_{position}_{axis}" for axis in free}
            for position, (name, free) in enumerate(zip(self.inputs, self._free_axes(), strict=True))
        }
        frozen: dict[tuple[str, int], None] = {}

        def notice(message: object, category: type[Warning], *_: object, **__: object) -> None:
            if category.__name__ == "TracerWarning" and "Converting a" in str(message):
                frozen[_caller()] = None

        with warnings.catch_warnings(), SpelledOut(opset, is_traced=True), traced_builtins(self.module):
            warnings.simplefilter("always")
            warnings.showwarning = notice
            torch.onnx.export(
                self.module,
                self.examples,
                path,
                input_names=self.inputs,
                output_names=self.outputs,
                opset_version=opset,
                dynamic_axes=axes,
                dynamo=False,
            )
        for file, line in frozen:
            if _decides(file, line):
                raise ExporterFailure(f"tracing would freeze a value in {Path(file).name}, line {line}")

    def _restore(self, proto: ModelProto, opset: int) -> None:
        original, graph = self.source.skeleton, proto.graph
        if [entry.version for entry in proto.opset_import if not entry.domain] != [opset]:
            raise ExporterFailure(f"it did not write opset {opset}")
        if [info.name for info in graph.output] != self.outputs:
            raise ExporterFailure("it did not keep the names of the outputs")
        declared = {info.name: info for info in (*original.graph.output, *original.graph.input)}
        del graph.input[:], graph.output[:], graph.value_info[:]
        for value in self.model.graph.inputs:
            info = graph.input.add()
            info.CopyFrom(declared[value.name])
            for dim, size in zip(info.type.tensor_type.shape.dim, value.shape or (), strict=False):
                if isinstance(size, int):
                    dim.dim_value = size
        for position, name in enumerate(self.outputs):
            graph.output.append(self._output(position, declared.get(name, ValueInfoProto(name=name))))
        for target, given in ((proto, original), (graph, original.graph)):
            del target.metadata_props[:]
            target.metadata_props.extend(given.metadata_props)
            target.doc_string = given.doc_string
        graph.name, proto.domain, proto.model_version = (
            original.graph.name,
            original.domain,
            original.model_version,
        )
        needed = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
        proto.ir_version = max(original.ir_version, needed, 8 if proto.functions else 4)
        _forget_paths([*graph.node, *(node for function in proto.functions for node in function.node)])

    def _output(self, position: int, declared: ValueInfoProto) -> ValueInfoProto:
        """As the original declares it, but for the dims that are no longer true."""
        info, arrays = copy.deepcopy(declared), [results[position] for results in self.results]
        tensor = info.type.tensor_type
        tensor.elem_type = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        before = [np.shape(t.expected[position]) for t in self.trials if position < len(t.expected)]
        if before == [array.shape for array in arrays]:
            return info
        if len(tensor.shape.dim) != arrays[0].ndim or {len(shape) for shape in before} != {arrays[0].ndim}:
            before = []
            tensor.shape.Clear()
            tensor.shape.SetInParent()
            tensor.shape.dim.extend([type(tensor.shape).Dimension()] * arrays[0].ndim)
        for axis, dim in enumerate(tensor.shape.dim):
            sizes = [array.shape[axis] for array in arrays]
            if sizes != [shape[axis] for shape in before]:
                dim.Clear()
                if len(set(sizes)) == 1:
                    dim.dim_value = sizes[0]
                elif name := self._input_dim(sizes):
                    dim.dim_param = name
        return info

    def _input_dim(self, sizes: list[int]) -> str:
        for info in self.source.skeleton.graph.input:
            for axis, dim in enumerate(info.type.tensor_type.shape.dim if info.name in self.inputs else ()):
                if dim.dim_param and [trial.feed[info.name].shape[axis] for trial in self.trials] == sizes:
                    return dim.dim_param
        return ""


def _forget_paths(nodes: Sequence[Any]) -> None:
    """The exporter's stack traces would ship the user's file names and source lines."""
    for node in nodes:
        node.ClearField("doc_string")
        for entry in [entry for entry in node.metadata_props if entry.key.endswith("stack_trace")]:
            node.metadata_props.remove(entry)
        for graph in subgraphs(node):
            _forget_paths(graph.node)


def _caller() -> tuple[str, int]:
    """The line that a warning is about, past the code that only passes calls on."""
    passing = (
        __file__,
        warnings.formatwarning.__code__.co_filename,
        torch.overrides.__file__,
        torch._tensor.__file__,
    )
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename not in passing and frame.f_code.co_name != "__torch_function__":
            return frame.f_code.co_filename, line
    return __file__, 0


def _decides(file: str, line: int) -> bool:
    """Whether a line is the user's, and does more than raise an error. torch's layers only check sizes."""
    if file == spelled_out.__file__ or Path(file).is_relative_to(Path(torch.__file__).parent):
        return False
    if Path(file).name == "ops.py" and linecache.getline(file, line).strip() in _EMPTY_CASES:
        return False
    checks = filter(_is_check, ast.walk(ast.parse("".join(linecache.getlines(file)))))
    return not any(check.lineno <= line <= (check.end_lineno or 0) for check in checks)


def _is_check(node: ast.AST) -> TypeGuard[ast.stmt | ast.expr]:
    if isinstance(node, ast.If):
        return not node.orelse and isinstance(node.body[-1], ast.Raise)
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("_assert", "torch._assert")
    return isinstance(node, ast.Assert)


@contextmanager
def _silenced() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    sys.stdout.flush()
    stdout = os.dup(1)  # on a failure, the TorchScript exporter prints its whole graph from C++
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        os.dup2(stdout, 1)
        os.close(stdout)
