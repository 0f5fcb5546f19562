"""Shape inference on ONNX models, for use without the compiler."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TypeProto, defs, helper, numpy_helper

from unonnx.errors import ShapeError, UnonnxError
from unonnx.ir.dims import symbol
from unonnx.ir.graph import Value
from unonnx.ir.types import Type
from unonnx.reader import ModelSource, Source, load_proto, read_proto
from unonnx.shapes import annotate
from unonnx.shapes.lattice import ANY, dims_of, map_dims
from unonnx.shapes.merge import MergingInference, contradicts, defined_values
from unonnx.shapes.report import Conflict, Report, find_losses, is_ranked


class ConflictWarning(UserWarning):
    """A declared shape contradicts the inferred one, and was replaced."""


@dataclass(frozen=True)
class Analysis:
    _source: Source
    report: Report

    @property
    def model(self) -> ModelProto:
        """A copy of the model, with a type for each value."""
        return self._source.proto

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. Weights that are external, or too large for one file, go to `PATH.data`."""
        annotate.save(self._source, Path(path))


def infer_shapes(
    model: ModelSource, *, policy: str = "permissive", dims: Mapping[str, int] | None = None
) -> ModelProto:
    """A copy of the model in which each value has its shape, as formulas over the inputs' dims.

    `dims` binds some of those to numbers. Where a declared shape contradicts the inferred one,
    "permissive" warns and keeps the inferred one, and "strict" raises ShapeError.
    """
    analysis = analyze(model, policy=policy, dims=dims)
    if conflicts := analysis.report.conflicts:
        warnings.warn(_summary(conflicts), ConflictWarning, stacklevel=2)
    return analysis.model


def infer_node(
    node: NodeProto, inputs: Mapping[str, TypeProto | ArrayLike], *, opset: int | None = None
) -> dict[str, TypeProto]:
    """The types of one node's outputs, by name. An input is given by its type, or by its value.

    `opset` is the version of the node's domain, by default the newest. An unknown type is empty.
    """
    newest = {"": defs.onnx_opset_version(), "ai.onnx.ml": defs.onnx_ml_opset_version()}
    domain = "" if node.domain == "ai.onnx" else node.domain
    opsets = newest | {domain: opset or newest.get(domain, 1)}
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_value_info(name, given)
            for name, given in inputs.items()
            if isinstance(given, TypeProto)
        ],
        [helper.make_value_info(name, TypeProto()) for name in node.output if name],
        [
            numpy_helper.from_array(np.asarray(v), name)
            for name, v in inputs.items()
            if not isinstance(v, TypeProto)
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])
    return {info.name: info.type for info in analyze(model).model.graph.output}


def analyze(
    model: ModelSource,
    *,
    policy: str = "permissive",
    dims: Mapping[str, int] | None = None,
    check_weights: bool = False,
) -> Analysis:
    """Like `infer_shapes`, with a report. `check_weights` also checks that each weight has all its bytes."""
    if policy not in ("permissive", "strict"):
        raise UnonnxError(f"policy must be 'permissive' or 'strict', not {policy!r}")
    source = load_proto(model)
    if isinstance(model, ModelProto | Source):
        copy = ModelProto()
        copy.CopyFrom(source.proto)
        source = Source(copy, source.path)
    reading = read_proto(source, check_weights=check_weights)
    inference = MergingInference(reading.model, dims or {})
    inference.run()
    inference.name_fresh_symbols()
    settled = _Settled(inference)
    for graph, values in reading.definitions:
        annotate.write_types(graph, values, settled.type)
    report = settled.report()
    if policy == "strict" and report.conflicts:
        raise ShapeError(_summary(report.conflicts))
    if policy == "strict" and report.failed_branches:
        raise ShapeError(report.failed_branches[0])
    return Analysis(source, report)


def _summary(conflicts: list[Conflict]) -> str:
    return str(conflicts[0]) + (f" (and {len(conflicts) - 1} more conflicts)" if len(conflicts) > 1 else "")


class _Settled:
    """Each value's last word: what was inferred, merged with what was declared."""

    def __init__(self, inference: MergingInference) -> None:
        self.inference = inference
        self.conflicts: list[Conflict] = []
        self.narrowed: list[Conflict] = []
        self._types: dict[Value, Type] = {}
        self.values = list(defined_values(inference.model.graph))
        for value in self.values:
            self.type(value)

    def type(self, value: Value) -> Type:
        if value not in self._types:
            inferred = self.inference.inferred(value)
            self._types[value] = inferred if value.declared is None else self._merged(value, inferred)
        return self._types[value]

    def _merged(self, value: Value, inferred: Type) -> Type:
        declared = self.inference.declared(value)
        conflicts = contradicts(inferred, declared)
        if conflicts or self.inference.narrows(inferred, declared):
            entry = Conflict(value.name, str(value.producer or ""), _text(declared), _text(inferred))
            (self.conflicts if conflicts else self.narrowed).append(entry)
        return inferred if conflicts else self.inference.merged(inferred, declared)

    def report(self) -> Report:
        model, exact = self.inference.model, self.inference.is_exact
        kinds = set(self._types.values())
        ranked = {type_ for type_ in kinds if is_ranked(type_)}
        resolved = {type_ for type_ in ranked if all(map(exact, dims_of(type_)))}
        unresolved = [value for value in self.values if self._types[value] not in resolved]
        unknown = sum(self._types[value] not in ranked for value in unresolved)
        outputs = zip(model.output_names, model.graph.outputs, strict=True)
        return Report(
            values=len(self.values),
            resolved=len(self.values) - len(unresolved),
            partial=len(unresolved) - unknown,
            unknown=unknown,
            inputs={value.name: _text(value.type) for value in model.graph.inputs},
            outputs={name: _text(self.type(value)) for name, value in outputs},
            losses=find_losses(self.inference, unresolved) if unresolved else [],
            conflicts=self.conflicts,
            narrowed=self.narrowed,
            failed_branches=[str(error) for error in self.inference.failed_branches.values()],
        )


def _text(type_: Type) -> str:
    return str(map_dims(type_, lambda dim: symbol("?") if dim == ANY else dim))
