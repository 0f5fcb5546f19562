"""Writing a result so that it appears whole or not at all.

The weights file lists the files that were written with it. That is how a later run tells its own
files from the user's. It also records the options of the conversion, which later commands need.
Saving tuned weights over it loses both, so options that are not the defaults get a file of their own too.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from types import MappingProxyType
from typing import Any

from unonnx.errors import UnonnxError
from unonnx.files import tensor_files
from unonnx.files.head_start import HeadStart
from unonnx.files.scratch import nearest_folder, scratch_folder
from unonnx.ir.tensor import Data

WEIGHTS_FILE = "model.safetensors"
OPTIONS_FILE = "unonnx.json"
METADATA_FILE = "onnx_metadata.json"
_METADATA_TITLE = "What the ONNX file says about itself, copied by unonnx."
_OPTIONS_TITLE = "The options of this conversion, written by unonnx for verify and export."
_FIXTURE_TITLE = "Data for a test, written by unonnx."


@dataclass(frozen=True)
class Manifest:
    files: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # as `pipeline.Options.recorded` gives them


def read_manifest(folder: Path) -> Manifest:
    """Empty when the folder holds no result."""
    listed, path = _manifest_in_weights(folder), folder / OPTIONS_FILE
    if not path.is_file() or not _is_signed(path):
        return listed
    try:
        return Manifest(listed.files, dict(json.loads(path.read_bytes())["options"]))
    except (ValueError, LookupError, TypeError) as error:
        raise UnonnxError(f"{path} is damaged: {error}") from error


def _manifest_in_weights(folder: Path) -> Manifest:
    for path in sorted(
        path for suffix in tensor_files.SUFFIXES.values() for path in folder.glob(f"*{suffix}")
    ):
        try:
            record = json.loads(tensor_files.read_metadata(path)["unonnx"])
            files = [name for name in record["files"] if _stays_inside(name)]
            if path.name in files:
                # Version 0.1 recorded only the dims.
                return Manifest(
                    files, dict(record["options"] if "options" in record else {"dims": record["dims"]})
                )
        except (ValueError, LookupError, TypeError):
            continue
    return Manifest()


def metadata_files(descriptions: Mapping[str, Any]) -> dict[str, str]:
    """No file if there is nothing to keep. The first line is signed, as that of every file is."""
    text = json.dumps({"about": _METADATA_TITLE, **descriptions}, indent=1, ensure_ascii=False)
    text = "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
    return {METADATA_FILE: text.replace("\n ", "", 1) + "\n"} if descriptions else {}


def write_folder(
    folder: Path,
    texts: Mapping[str, str],
    weights: Mapping[str, Data],
    options: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
    layout: str = "",
    weights_file: str = WEIGHTS_FILE,
    fixtures: Mapping[str, Mapping[str, Data]] = MappingProxyType({}),
    head_start: HeadStart | None = None,
) -> list[str]:
    """Return the names of the files, relative to `folder`.

    `layout` names the weights' target. `fixtures` are further files of tensors.
    """
    options = dict(options or {})
    if options:
        texts = {**texts, OPTIONS_FILE: json.dumps({"about": _OPTIONS_TITLE, "options": options}) + "\n"}
    names = [*texts, *fixtures, weights_file]
    assert all(map(_stays_inside, names))
    try:
        folder = Path(os.path.realpath(folder))
        replaced = _files_to_replace(names, texts, folder, force)
        with scratch_folder(nearest_folder(folder)) as scratch:
            new = Path(scratch, "new")
            for name in names:
                (new / name).parent.mkdir(parents=True, exist_ok=True)
            for name, text in texts.items():
                (new / name).write_bytes(text.encode())
            manifest = json.dumps({"files": names, "options": options})
            marks = {"format": "pt", "unonnx": manifest} | ({"layout": layout} if layout else {})
            tensor_files.write(new / weights_file, weights, marks, head_start)
            for name, tensors in fixtures.items():
                tensor_files.write(new / name, tensors, {"about": _FIXTURE_TITLE})
            if folder.exists():
                retire = [(folder / name, Path(scratch, "old", name)) for name in replaced]
                _move_all(retire + [(new / name, folder / name) for name in names])
            else:
                _move_all([(new, folder)])
        _remove_if_empty(folder / parent for name in replaced for parent in Path(name).parents[:-1])
    except OSError as error:
        raise UnonnxError(f"cannot write {folder}: {error.strerror or error}") from error
    return names


def is_users(path: Path) -> bool:
    """Whether something is there that unonnx did not write."""
    return os.path.lexists(path) and not (path.is_file() and _is_signed(path))


def _files_to_replace(names: list[str], texts: Mapping[str, str], folder: Path, force: bool) -> list[str]:
    """The last of `names` is that of the weights."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UnonnxError(f"cannot write {folder}: it is a file, not a folder")
    clashes = [name for name in names if os.path.lexists(folder / name)]
    ours = _earlier_result(texts, folder, names[-1])
    if ours:  # an earlier result whose list was lost may have left a file behind
        ours += [name for name in clashes if name not in ours and not is_users(folder / name)]
    if foreign := [name for name in clashes if name not in ours]:
        raise UnonnxError(
            f"{folder / foreign[0]} is in the way, and unonnx did not write it, so not even --force "
            "replaces it: move it, or choose another folder"
        )
    if ours and not force:
        raise UnonnxError(f"{folder} already holds a result: pass --force to replace it")
    return ours


def _earlier_result(texts: Mapping[str, str], folder: Path, weights_file: str) -> list[str]:
    """Weights and source are each copied into projects of the user's, so neither vouches alone."""
    listed = [name for name in _manifest_in_weights(folder).files if (folder / name).is_file()]
    weights = [weights_file] if (folder / weights_file).is_file() else []
    if listed:
        is_whole = any(_is_signed(folder / name) for name in listed if name not in weights)
        return listed if is_whole else weights
    # Saving new weights loses the list, but the source still says where it came from.
    present = {name: text for name, text in texts.items() if (folder / name).is_file()}
    records = (OPTIONS_FILE, METADATA_FILE)
    signed = [name for name in present if name not in records and _is_signed(folder / name)]
    if signed:  # left behind, they would describe the wrong code
        signed += [name for name in records if (folder / name).is_file() and _is_signed(folder / name)]
    same = [name for name, text in present.items() if (folder / name).read_bytes() == text.encode()]
    return list(dict.fromkeys([*signed, *same, *weights])) if signed else []


def _is_signed(path: Path) -> bool:
    if path.suffix in tensor_files.SUFFIXES.values():
        return tensor_files.read_metadata(path).get("about") == _FIXTURE_TITLE
    with path.open("rb") as file:
        return b"by unonnx" in file.readline(500)


def _stays_inside(name: str) -> bool:
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All of them, or, after an error or Ctrl-C, none."""
    begun = []
    made = {parent for _, destination in moves for parent in destination.parents if not parent.exists()}
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, destination))
            os.replace(source, destination)
    except BaseException:
        for source, destination in reversed(begun):
            if not os.path.lexists(source):
                os.replace(destination, source)
        _remove_if_empty(made)
        raise


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):  # each before its parent
        with suppress(OSError):
            folder.rmdir()
