"""Stored tensors, checked now and decoded when they are needed."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from unonnx import limits
from unonnx.errors import UnonnxError, brief
from unonnx.ir.tensor import Array, Data, Extent
from unonnx.ir.types import DType
from unonnx.reader.declared import read_dtype
from unonnx.reader.sources import Source, external_fields, is_lfs_pointer

_PACKED_BITS = {
    DType.UINT2: 2,
    DType.INT2: 2,
    DType.UINT4: 4,
    DType.INT4: 4,
    DType.FLOAT4E2M1: 4,
    DType.FLOAT6E2M3: 6,
    DType.FLOAT6E3M2: 6,
}
_SMALL = 1024  # elements; such tensors are decoded once, because passes look at them often


class TensorReader:
    def __init__(self, source: Source, *, check_weights: bool = True) -> None:
        self.source = source
        self.check_weights = check_weights
        self._files: dict[str, tuple[Path, int]] = {}

    def dense(self, tensor: TensorProto, name: str) -> Data:
        dtype, shape = read_dtype(tensor.data_type, name), tuple(tensor.dims[:])
        _check_shape(shape, name)
        if not dtype or tensor.HasField("segment"):
            raise UnonnxError(f"tensor {name!r} {'is stored in segments' if dtype else 'has no dtype'}")
        size, fields = math.prod(shape), external_fields(tensor)
        if fields is not None and size and (remote := self.source.remote_file(fields["location"])):
            extent = _numbers(fields, name, byte_size(dtype, size))[0], byte_size(dtype, size)
            fetch = cache(lambda: _decoded(np.frombuffer(remote.read(*extent), np.uint8), dtype, shape))
            return Data(dtype, shape, fetch, is_remote=True)
        if size > _SMALL and not self.check_weights:
            return Data(dtype, shape, lambda: self._loader(tensor, name, dtype, shape)[0]())
        load, where = self._loader(tensor, name, dtype, shape)
        if size > _SMALL and dtype is not DType.STRING:
            return Data(dtype, shape, load, extent=None if dtype in _PACKED_BITS else where)
        array = np.array(load())
        array.setflags(write=False)
        return Data(dtype, shape, lambda: array)

    def sparse(self, tensor: SparseTensorProto, name: str) -> Data:
        shape = tuple(tensor.dims)
        _check_shape(shape, name)
        size = math.prod(shape)
        if size > limits.SPARSE_ELEMENTS:
            raise UnonnxError(
                f"sparse tensor {name!r} has {size:,} elements, past the limit of {limits.SPARSE_ELEMENTS:,}"
            )
        values = self.dense(tensor.values, name)
        indices = self.dense(tensor.indices, name).load() if values.size else np.zeros(0, np.int64)
        if indices.shape not in ((values.size,), (values.size, len(shape))) or indices.dtype.kind != "i":
            raise UnonnxError(f"sparse tensor {name!r} has indices that do not fit its values")
        if ((indices < 0) | (indices >= (size if indices.ndim == 1 else shape))).any():
            raise UnonnxError(f"sparse tensor {name!r} has an index outside its shape {list(shape)}")

        def load() -> Array:
            numpy_dtype = values.dtype.numpy
            dense = np.full(shape, "", object) if numpy_dtype.kind == "O" else np.zeros(shape, numpy_dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
            dense.reshape(-1)[flat] = values.load().reshape(-1)
            return dense

        return Data(values.dtype, shape, load)

    def _loader(
        self, tensor: TensorProto, name: str, dtype: DType, shape: tuple[int, ...]
    ) -> tuple[Callable[[], Array], Extent | None]:
        size = math.prod(shape)
        needed = byte_size(dtype, size)

        def require(found: int, wanted: int, unit: str) -> None:
            if found != wanted:
                raise UnonnxError(
                    f"tensor {name!r} holds {found:,} {unit}, "
                    f"but its shape {list(shape)} of {dtype} needs {wanted:,}"
                )

        fields = external_fields(tensor)
        if fields is not None and dtype is not DType.STRING:
            extent = self._extent(fields, name, needed)
            require(extent.length, needed, "bytes")
            return partial(_mapped, extent, dtype, shape), extent
        if tensor.HasField("raw_data") and dtype is not DType.STRING:
            raw = tensor.raw_data
            if (path := self.source.path) and (inside := self.source.extents.get(raw)):
                extent = Extent(path, *inside)
                require(extent.length, needed, "bytes")
                return partial(_mapped, extent, dtype, shape), extent
            require(len(raw), needed, "bytes")
            if size <= _SMALL and dtype not in _PACKED_BITS:
                return lambda: np.frombuffer(raw, dtype.numpy).reshape(shape), None
        else:
            entries = (
                needed if _PACKED_BITS.get(dtype) in (2, 4) else size * (2 if dtype.numpy.kind == "c" else 1)
            )
            require(len(getattr(tensor, helper.tensor_dtype_to_field(dtype))), entries, "values")
        if dtype is DType.STRING:
            return partial(_texts, tensor, name, shape), None
        return lambda: numpy_helper.to_array(tensor), None

    def _extent(self, fields: dict[str, str], name: str, needed: int) -> Extent:
        location = fields["location"]
        if location not in self._files:
            try:
                self._files[location] = self._data_file(location)
            except UnonnxError as error:
                raise UnonnxError(f"tensor {name!r}: {error}") from None
        file, available = self._files[location]
        offset, length = _numbers(fields, name, needed)
        if offset + length > available:
            raise UnonnxError(
                f"external data file {location!r} is too short: it has {available:,} bytes, "
                f"and tensor {name!r} ends at {offset + length:,}"
            )
        return Extent(file, offset, length)

    def _data_file(self, location: str) -> tuple[Path, int]:
        """The file and its size, now that it is known to be readable."""
        path = self.source.data_file(location)
        try:
            with path.open("rb") as file:
                if is_lfs_pointer(file):
                    raise UnonnxError(
                        f"external data file {location!r} is a Git LFS pointer: run `git lfs pull`"
                    )
            return path, path.stat().st_size
        except OSError as error:
            raise UnonnxError(f"cannot read external data file {location!r}: {error.strerror}") from error


def _numbers(fields: dict[str, str], name: str, needed: int) -> tuple[int, int]:
    """The offset and the length. As in ONNX Runtime, a length of 0 is none."""
    numbers = fields.get("offset") or "0", fields.get("length") or "0"
    if not all(n.isascii() and n.isdigit() and len(n) < 40 for n in numbers):
        raise UnonnxError(
            f"tensor {name!r} has a bad offset or length in external data {fields['location']!r}"
        )
    return int(numbers[0]), int(numbers[1]) or needed


def bit_width(dtype: DType) -> int:
    return _PACKED_BITS.get(dtype, dtype.numpy.itemsize * 8)


def byte_size(dtype: DType, count: int) -> int:
    return (count * bit_width(dtype) + 7) // 8


def read_text(text: bytes, owner: str) -> str:
    try:
        return text.decode()
    except UnicodeDecodeError:
        raise UnonnxError(f"{owner!r} holds a string that is not UTF-8") from None


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    addressable = len(shape) <= limits.RANK and math.prod(filter(None, shape)) < 1 << 58
    if not addressable or (shape and min(shape) < 0):
        raise UnonnxError(f"tensor {name!r} has the impossible shape {list(shape[: limits.RANK + 1])}")


def _texts(tensor: TensorProto, name: str, shape: tuple[int, ...]) -> Array:
    return np.array([read_text(text, name) for text in tensor.string_data], object).reshape(shape)


def _mapped(extent: Extent, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Each load has a mapping of its own, so neither pages nor file handles pile up."""
    file, offset, length = extent
    if not length:
        return np.zeros(shape, dtype.numpy)
    try:
        with open(file, "rb", buffering=0) as opened:
            lead = offset % mmap.ALLOCATIONGRANULARITY
            mapping = mmap.mmap(opened.fileno(), lead + length, access=mmap.ACCESS_READ, offset=offset - lead)
        raw: Array = np.ndarray(length, np.uint8, mapping, lead)
    except (OSError, ValueError) as error:  # it was removed or cut short since it was checked
        raise UnonnxError(f"cannot read the weights in {file}: {brief(error)}") from error
    return _decoded(raw, dtype, shape)


def _decoded(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    if dtype in _PACKED_BITS:
        return numpy_helper.to_array(TensorProto(data_type=dtype, dims=shape, raw_data=raw.tobytes()))
    return raw.view(dtype.numpy).reshape(shape)
