"""Finding a model's files, and parsing the main one."""

from __future__ import annotations

import copy
import json
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import BinaryIO, TypeVar

import onnx
import onnx.parser
from onnx import ModelProto, NodeProto, TensorProto

from unonnx import limits
from unonnx.errors import UnonnxError, brief
from unonnx.reader.foreign_files import foreign_kind
from unonnx.reader.hub import HubPath, is_address
from unonnx.reader.hub_cache import is_cached_with
from unonnx.reader.lazy_weights import Extents, split_off_weights

TOO_DEEP = f"its graphs or types are nested past the limit of {limits.GRAPH_NESTING}"

_Place = TypeVar("_Place", Path, HubPath)
_LISTED = 20
_LFS_HEADER = b"version https://git-lfs"
_TOO_DEEP = re.compile("MaxDepth|recursion depth")  # as the parsers put it
_TEXT_FORM = re.compile(rb'[<{\s"]*ir_?version', re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """A parsed model, whose large weights and external data have not been touched."""

    skeleton: ModelProto
    path: Path | None = None
    extents: Extents = field(default_factory=dict)  # of the weights that the skeleton leaves in the file
    hub: HubPath | None = None  # where the model is from, if its external data has been left there

    @cached_property
    def proto(self) -> ModelProto:
        """The model as the file has it."""
        if self.path is None or not self.extents:
            return self.skeleton
        whole = copy.deepcopy(self.skeleton)
        with self.path.open("rb") as file:
            for tensor in stored_tensors(whole):
                if extent := self.extents.get(tensor.raw_data):
                    file.seek(extent[0])
                    tensor.raw_data = file.read(extent[1])
        return whole

    @property
    def name(self) -> str:
        return self.path.name if self.path else "model.onnx"

    def remote_file(self, location: str) -> HubPath | None:
        """Where to read a tensor's location, if that has not been downloaded."""
        _check_location(location)
        is_local = self.hub is None or self.path is None or (self.path.parent / location).exists()
        return None if is_local else self.hub and self.hub.beside(location)

    def data_file(self, location: str) -> Path:
        """The real file behind a tensor's location, which must be in the model's own folder."""
        _check_location(location)
        if self.path is None:
            raise UnonnxError(
                f"external data {location!r} cannot be found from a model in memory: pass its path"
            )
        file = Path(os.path.realpath(self.path.parent / location))
        inside = file.is_relative_to(os.path.realpath(self.path.parent))
        # In a download cache, the model and its data are both links into one folder.
        beside = self.path.is_symlink() and file.parent == self.path.resolve().parent
        if not (inside or beside or is_cached_with(self.path, self.path.parent / location)):
            raise UnonnxError(f"external data {location!r} is a link that leads outside the model's folder")
        if not os.path.isfile(file):
            raise UnonnxError(f"external data file {location!r} is missing from {self.path.parent}")
        return file


ModelSource = str | os.PathLike[str] | ModelProto | Source


def load_proto(source: ModelSource, *, all_weights: bool = True) -> Source:
    """Without `all_weights`, external data stays on the hub, and a tensor is fetched only if it is read."""
    if isinstance(source, Source):
        return source
    if isinstance(source, ModelProto):
        return Source(source)
    if not isinstance(source, str | os.PathLike):
        raise UnonnxError(f"a model is a path or an onnx.ModelProto, not {type(source).__name__}")
    if is_address(source):
        return _from_hub(HubPath.parse(str(source)), all_weights)
    path = Path(source).absolute()
    if path.is_dir():
        shown = (
            file for file in sorted(path.rglob("*")) if "/." not in f"/{file.relative_to(path).as_posix()}"
        )
        path = _only_model(path, [file for file in shown if _is_model(file.name) and not file.is_dir()])
    return _parse(path)


def _is_model(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _only_model(folder: _Place, models: list[_Place]) -> _Place:
    if not models:
        raise UnonnxError(f"{folder}: there is no .onnx file in it")
    if len(models) > 1:
        lines: list[str] = [str(model) for model in models[:_LISTED]] + ["..."] * (len(models) > _LISTED)
        raise UnonnxError("\n  ".join([f"{folder} holds {len(models)} models. Pass one of them:", *lines]))
    return models[0]


def stored_tensors(proto: ModelProto) -> Iterator[TensorProto]:
    """Every tensor in the file, wherever it is nested."""
    yield from _graph_tensors(proto.graph)
    for function in proto.functions:
        yield from _node_tensors([*function.node, NodeProto(attribute=function.attribute_proto)])


def external_fields(tensor: TensorProto) -> dict[str, str] | None:
    """Location, offset and length. None for a tensor that holds its own data."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


def form_of(path: Path) -> str:
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def data_locations(proto: ModelProto) -> list[str]:
    external = filter(None, map(external_fields, stored_tensors(proto)))
    return list(dict.fromkeys(fields["location"] for fields in external))


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        for attribute in node.attribute[:]:
            yield from attribute.tensors[:]
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            elif attribute.HasField("g"):
                yield from _graph_tensors(attribute.g)


def _check_location(location: str) -> None:
    if not isinstance(location, str) or not location or "\0" in location:
        raise UnonnxError(f"external data has no usable location: {location!r}")
    path = PureWindowsPath(location)  # it knows both separators. "W:0" has a drive only on Windows
    if Path(location).anchor or path.root or ".." in path.parts:
        raise UnonnxError(f"external data {location!r} is outside the model's folder")


def is_lfs_pointer(file: BinaryIO) -> bool:
    return file.read(len(_LFS_HEADER)) == _LFS_HEADER


def _parse(path: Path) -> Source:
    try:
        if not path.is_file():
            raise UnonnxError(f"{path}: {'not a file' if path.exists() else 'no such file'}")
        if not path.stat().st_size:
            raise UnonnxError(f"{path}: the file is empty")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            if kind := foreign_kind(mapped[:200]):
                raise UnonnxError(f"{path}: not an ONNX model, but {kind}")
            return _decode(mapped, form_of(path), path)
    except OSError as error:
        raise UnonnxError(f"{path}: {error.strerror}") from error


def _decode(content: mmap.mmap, form: str, path: Path) -> Source:
    try:
        if form == "protobuf":
            message, extents = split_off_weights(content)
            return Source(onnx.load_model_from_string(message), path, extents)
        text = str(content, json.detect_encoding(content[:4]))  # Windows' tools write a BOM, or UTF-16
        if form == "onnxtxt":
            return Source(onnx.parser.parse_model(text), path)
        return Source(onnx.load_model_from_string(text, form), path)
    except MemoryError:
        raise
    except Exception as error:  # each of the parsers has error types of its own
        if _TOO_DEEP.search(str(error)):
            raise UnonnxError(f"{path}: {TOO_DEEP}") from error
        problem = f"{path}: not an ONNX model, or a truncated one ({brief(error)})"
        if form == "protobuf" and _TEXT_FORM.match(content[:200]):
            problem += ". If it is a model as text, end its name with .onnxtxt, .textproto or .json"
        raise UnonnxError(problem) from error


def _from_hub(file: HubPath, all_weights: bool) -> Source:
    if not _is_model(file.path):  # a name that is, needs no listing, and so works offline from the cache
        found = file.files()
        file = file if found == [file] else _only_model(file, [f for f in found if _is_model(f.path)])
    source = _parse(file.download())
    if not all_weights:
        return replace(source, hub=file)
    for location in data_locations(source.skeleton):
        _check_location(location)
        file.beside(location).download()
    return source
