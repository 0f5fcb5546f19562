"""Formatting Python source with ruff."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from subprocess import PIPE, CalledProcessError, Popen

from ruff import find_ruff_bin

# Found on import, since the search is not safe in threads.
_COMMAND = [find_ruff_bin(), "format", "--isolated", "--line-length", "100", "--stdin-filename", "model.py"]

Format = Callable[[str], str]


@contextmanager
def formatter() -> Iterator[Format]:
    """For one text. Ruff takes longer to start than to format, so it starts before the text is ready."""
    with Popen(_COMMAND, stdin=PIPE, stdout=PIPE, stderr=PIPE, encoding="utf-8") as process:

        def formatted(source: str) -> str:
            text, errors = process.communicate(source)
            if process.returncode:
                raise CalledProcessError(process.returncode, _COMMAND, text, errors)
            return text

        yield formatted
