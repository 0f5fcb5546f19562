"""Copying weights into their file on a second core, while the code that will hold them is worked out.

The file has no name until it is handed over, so a conversion that fails or is killed leaves nothing.
Only Linux has such files. Elsewhere, and after any fault, the same bytes are written at the end.
"""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from unonnx.files.scratch import nearest_folder
from unonnx.ir.tensor import Extent

_WORTHWHILE = 8 << 20  # bytes in all
# The thread waits some milliseconds for Python's lock after each system call, so it makes few.
_BATCH_BYTES = 64 << 20
_BATCH_EXTENTS = 512


class HeadStart(ExitStack):
    """`extents` are planned to follow one another in the file, from `offset` on."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.offset = 0
        self.extents: Sequence[Extent] = ()
        self._copier = ThreadPoolExecutor(1)
        self._copies: list[tuple[Future[None], int]] = []  # each with its count of extents
        self._file = -1

    def begin(self, extents: Sequence[Extent], offset: int) -> None:
        """Only the first plan counts."""
        if self.extents or sum(extent.length for extent in extents) < _WORTHWHILE:
            return
        self.extents, self.offset = extents, offset
        if sys.platform != "linux":
            return
        with suppress(OSError):
            self._file = os.open(nearest_folder(self.folder), os.O_TMPFILE | os.O_WRONLY, 0o666)
            self.callback(os.close, self._file)
            self.callback(self._copier.shutdown, cancel_futures=True)
            for batch in _batches(extents):
                self._copies.append((self._copier.submit(_copy, batch, self._file, offset), len(batch)))
                offset += sum(extent.length for extent in batch)

    def hand_over(self, path: Path) -> int:
        """Stop, and say how many extents are in place. If any are, the file now has this name."""
        self._copier.shutdown(cancel_futures=True)
        copied = 0
        for copy, count in self._copies:
            if copy.cancelled() or copy.exception():
                break
            copied += count
        if copied:
            try:
                # Python calls `linkat`, which can follow the link in /proc, only if it gets a descriptor.
                os.link(f"/proc/self/fd/{self._file}", path, src_dir_fd=self._file)
            except OSError:
                return 0
        return copied


def _batches(extents: Sequence[Extent]) -> Iterator[list[Extent]]:
    """Each is from one file."""
    batch: list[Extent] = []
    length = 0
    for extent in extents:
        if batch and (length >= _BATCH_BYTES or len(batch) == _BATCH_EXTENTS or extent.path != batch[0].path):
            yield batch
            batch, length = [], 0
        batch.append(extent)
        length += extent.length
    yield batch


def _copy(batch: Sequence[Extent], file: int, offset: int) -> None:
    with batch[0].path.open("rb", buffering=0) as source:
        content = memoryview(mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ))
    written = os.pwritev(file, [content[start : start + length] for _, start, length in batch], offset)
    if written != sum(extent.length for extent in batch):
        raise OSError("the disk is full, the source was cut short, or one call cannot write so much")
