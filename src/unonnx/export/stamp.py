"""Which model a result was made from, and whether its code has been edited since.

Saving tuned weights loses the manifest, so this record is one comment in the source.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from unonnx.errors import UnonnxError
from unonnx.export.function_calls import nodes_in
from unonnx.ir.tensor import Data
from unonnx.ir.types import DType
from unonnx.options import Options
from unonnx.reader import Source
from unonnx.reader.sources import stored_tensors
from unonnx.reader.tensors import TensorReader
from unonnx.targets import dialect

_STAMP = re.compile(r"\n.* For `unonnx export`: model (\w+), code (\w+)\n")
_SAMPLED = 16  # elements of each tensor

# The classes that `to_torch` made, which have no folder: their options, and their model's fingerprint.
IN_MEMORY: WeakKeyDictionary[type, tuple[Options, str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Stamp:
    model: str
    code: str


def stamped(files: Mapping[str, str], source: Source, target: str) -> dict[str, str]:
    name = next(name for name in dialect(target).CODE_FILES if name in files)
    line = f"For `unonnx export`: model {fingerprint(source)}, code {digest(files, target)}"
    return {**files, name: f"{files[name]}\n{dialect(target).LINE_COMMENT} {line}\n"}


def read_stamp(files: Mapping[str, str]) -> Stamp | None:
    found = next(filter(None, map(_STAMP.search, files.values())), None)
    return Stamp(*found.groups()) if found else None


def fingerprint(source: Source) -> str:
    """Of the operators, and of samples of the floats. Renaming or moving them changes nothing."""
    reader, samples = TensorReader(source), set()
    for tensor in stored_tensors(source.skeleton):
        if tensor.data_type in (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64):
            # A tensor that cannot be read is used nowhere, or the conversion would have failed.
            with suppress(UnonnxError, OSError):
                data = reader.dense(tensor, tensor.name)
                samples.add(str(data.shape).encode() + _sample(data))
    steps = [
        f"{node.op_type}{[given.floats[:_SAMPLED] for given in node.attribute[:] if given.floats]}".encode()
        for node in nodes_in(source.skeleton.graph, *source.skeleton.functions)
        if node.op_type not in ("Constant", "Identity")
    ]
    return _short([*sorted(samples), *sorted(steps)])


def _sample(data: Data) -> bytes:
    step = max(data.size // _SAMPLED, 1)
    if data.extent is None or sys.platform == "win32":
        return data.load().ravel()[::step].tobytes()
    # Reading an element takes a fraction of the time that mapping its page does.
    (path, start, length), width = data.extent, data.dtype.numpy.itemsize
    with path.open("rb", buffering=0) as file:
        offsets = range(start, start + length, step * width)
        return b"".join(os.pread(file.fileno(), width, offset) for offset in offsets)


def digest(files: Mapping[str, str], target: str) -> str:
    """Of the exact text, but for the stamp and each first line, which names the model's file."""
    _, *names = dialect(target).CODE_FILES  # the first only exports names, and may link a README
    texts = (_STAMP.sub("", files[name]).partition("\n")[2] for name in names if name in files)
    return _short([text.encode() for text in texts])


def first_difference(files: Mapping[str, str], fresh: Mapping[str, str], target: str) -> str | None:
    """The name of something that `fresh` defines and `files` defines otherwise, or lacks."""
    for name in dialect(target).CODE_FILES:
        if name in fresh and files.get(name) != fresh[name]:
            try:
                theirs = dialect(target).definitions(files.get(name, ""))
            except (SyntaxError, ValueError) as error:
                raise UnonnxError(f"cannot read {name}: {error}") from error
            for what, code in dialect(target).definitions(fresh[name]).items():
                if theirs.get(what) != code:
                    return f"{what} in {name}"
    return None


def _short(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
