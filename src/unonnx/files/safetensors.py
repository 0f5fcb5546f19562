"""The safetensors format: the length of a JSON header, the header, and the tensors with no gaps."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from unonnx.errors import UnsupportedError
from unonnx.files.blocks import raw_blocks, stored_at, write_behind
from unonnx.files.head_start import HeadStart
from unonnx.ir.tensor import Data, Extent
from unonnx.ir.types import DType
from unonnx.progress import tracked

_CODES = {
    DType.BOOL: "BOOL",
    DType.UINT8: "U8",
    DType.INT8: "I8",
    DType.UINT16: "U16",
    DType.INT16: "I16",
    DType.UINT32: "U32",
    DType.INT32: "I32",
    DType.UINT64: "U64",
    DType.INT64: "I64",
    DType.FLOAT16: "F16",
    DType.BFLOAT16: "BF16",
    DType.FLOAT32: "F32",
    DType.FLOAT64: "F64",
    DType.COMPLEX64: "C64",
    DType.FLOAT8E4M3FN: "F8_E4M3",
    DType.FLOAT8E4M3FNUZ: "F8_E4M3FNUZ",
    DType.FLOAT8E5M2: "F8_E5M2",
    DType.FLOAT8E5M2FNUZ: "F8_E5M2FNUZ",
    DType.FLOAT8E8M0: "F8_E8M0",
}
# Types narrower than a byte are stored, and computed with, as a type that holds them exactly.
CARRIERS = {
    DType.INT2: DType.INT8,
    DType.INT4: DType.INT8,
    DType.UINT2: DType.UINT8,
    DType.UINT4: DType.UINT8,
    DType.FLOAT4E2M1: DType.FLOAT32,
    DType.FLOAT6E2M3: DType.FLOAT32,
    DType.FLOAT6E3M2: DType.FLOAT32,
}
_ALIGNMENT = 64  # what vectorized kernels want of a tensor that is mapped rather than copied
_ROOM_FOR_METADATA, _ROOM_FOR_AN_ENTRY = 64 * _ALIGNMENT, 3 * _ALIGNMENT  # in a header that is not yet known
_MAX_HEADER = 100_000_000  # the format's own limit


def begin(head_start: HeadStart, likely: Iterable[Data], count: int) -> None:
    """Start to copy the tensors that will likely be stored as they are, in a file of about `count`."""
    extents = (data.extent for data in likely if data.extent and data.extent.length % _ALIGNMENT == 0)
    head_start.begin(list(dict.fromkeys(extents)), _ROOM_FOR_METADATA + _ROOM_FOR_AN_ENTRY * count)


def write(
    path: Path, weights: Mapping[str, Data], metadata: Mapping[str, str], head_start: HeadStart | None = None
) -> None:
    stored = {key: CARRIERS.get(data.dtype, data.dtype) for key, data in weights.items()}
    for key, dtype in stored.items():
        if dtype not in _CODES:
            raise UnsupportedError(f"weight {key!r} is of type {dtype}, which safetensors cannot hold")
    lengths = {key: data.size * stored[key].numpy.itemsize for key, data in weights.items()}
    foreseen = _foreseen(weights, head_start.extents) if head_start else []
    # The format allows no gaps, so the tensors whose lengths keep the alignment go first.
    aligned = sorted(weights, key=lambda key: -math.gcd(lengths[key], _ALIGNMENT))
    keys = list(dict.fromkeys([*foreseen, *aligned]))
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    offset = 0
    for key in keys:
        extent = [offset, offset := offset + lengths[key]]
        header[key] = {"dtype": _CODES[stored[key]], "shape": weights[key].shape, "data_offsets": extent}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    copied = 0
    if head_start and foreseen and 8 + len(text) <= head_start.offset:
        text = text.ljust(head_start.offset - 8)
        copied = min(head_start.hand_over(path), len(foreseen))
    if head_start:
        head_start.close()  # a copy that is of no use must not take the room on the disk
    with path.open("r+b" if copied else "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(sum(lengths[key] for key in keys[:copied]), os.SEEK_CUR)
        waiting = tracked(keys[copied:], "tensors", fewest=2)
        write_behind(file, (b for key in waiting for b in raw_blocks(key, weights[key], stored[key])))
        file.truncate()


def _foreseen(weights: Mapping[str, Data], planned: Iterable[Extent]) -> list[str]:
    """The keys of the planned extents, up to the first that is not stored after all."""
    keys = {data.extent: key for key, data in weights.items()}
    return [keys[extent] for extent in takewhile(keys.__contains__, planned)]


def read(path: Path) -> dict[str, Data]:
    """In the header's order."""
    dtypes, size = {code: dtype for dtype, code in _CODES.items()}, path.stat().st_size
    header, start = _header(path)
    header.pop("__metadata__", None)
    return {key: stored_at(path, start, dtypes[entry["dtype"]], entry, size) for key, entry in header.items()}


def read_metadata(path: Path) -> dict[str, Any]:
    return dict(_header(path)[0]["__metadata__"])


def _header(path: Path) -> tuple[dict[str, Any], int]:
    """The header, and where the data begins."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return dict(json.loads(file.read(min(length, _MAX_HEADER)))), 8 + length
