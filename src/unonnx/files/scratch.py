"""A place to write files before they are renamed into view."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def nearest_folder(folder: Path) -> Path:
    """The folder, or its closest parent that exists. Renaming is atomic only within one file system."""
    real = Path(os.path.realpath(folder))
    return next(path for path in (real, *real.parents) if path.exists())


@contextmanager
def scratch_folder(parent: Path) -> Iterator[str]:
    scratch = tempfile.mkdtemp(prefix=".unonnx-", dir=parent)
    try:
        yield scratch
    finally:
        try:
            shutil.rmtree(scratch, ignore_errors=True)
        except KeyboardInterrupt:  # removing large weights takes long enough to be interrupted
            shutil.rmtree(scratch, ignore_errors=True)
            raise
