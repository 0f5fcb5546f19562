"""A file of named tensors, in either format. Its name chooses one to write, and its contents one to read."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unonnx.errors import UnonnxError
from unonnx.files import burnpack, safetensors
from unonnx.files.head_start import HeadStart
from unonnx.ir.tensor import Data

SUFFIXES = {"safetensors": ".safetensors", "burnpack": ".bpk"}
_DAMAGE = (ValueError, LookupError, TypeError, RecursionError)


def write(
    path: Path, tensors: Mapping[str, Data], metadata: Mapping[str, str], head_start: HeadStart | None = None
) -> None:
    if path.suffix == SUFFIXES["burnpack"]:
        burnpack.write(path, tensors, metadata)
    else:
        safetensors.write(path, tensors, metadata, head_start)


def read(path: Path) -> dict[str, Data]:
    """Only the header is read. A tensor is mapped when it is needed."""
    try:
        return burnpack.read(path) if is_burnpack(path) else safetensors.read(path)
    except OSError as error:
        raise UnonnxError(f"cannot read {path}: {error.strerror}") from error
    except _DAMAGE as error:
        if is_burnpack(path):
            raise UnonnxError(f"{path} is a burnpack file that is truncated, damaged or quantized") from error
        raise UnonnxError(
            f"{path} is not a safetensors file, or a truncated one: save weights with "
            "safetensors.torch.save_file(model.state_dict(), FILE)"
        ) from error


def read_metadata(path: Path) -> dict[str, Any]:
    """Empty for anything but a file of tensors that has some."""
    try:
        return burnpack.read_metadata(path) if is_burnpack(path) else safetensors.read_metadata(path)
    except (OSError, UnonnxError, *_DAMAGE):
        return {}


def is_burnpack(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(burnpack.MAGIC)) == burnpack.MAGIC
