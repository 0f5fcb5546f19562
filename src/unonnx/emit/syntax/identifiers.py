"""The one way by which text from a model becomes a name or a comment."""

from __future__ import annotations

import re
from collections.abc import Container
from functools import lru_cache

_LONGEST = 60
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


@lru_cache(4096)
def identifier(text: str, fallback: str = "value") -> str:
    """ASCII letters, digits and single underscores, starting with a letter."""
    cleaned = re.sub(r"[^A-Za-z0-9]+", "_", text)[-_LONGEST:].strip("_")
    if not cleaned:
        return fallback
    return cleaned if cleaned[0].isalpha() else f"{fallback}_{cleaned}"


@lru_cache(4096)
def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


def singular(name: str) -> str:
    word = name.rpartition("_")[2]
    if word.endswith(("ches", "shes", "sses", "xes")) and word != "caches":
        return name[:-2]
    if word.endswith("ies") and word != "series":
        return f"{name[:-3]}y"
    is_plural = word.endswith("s") and not word.endswith(("ss", "is", "ias", "us", "ices"))
    return name[:-1] if is_plural and (len(word) > 3 or word in ("ups", "fcs", "bns")) else name


def comment(text: str) -> str:
    """Text that cannot end a comment or a doc string, in any target."""
    return re.sub(r"[^A-Za-z0-9 _.,:/()\[\]*+%=-]", "?", text)[:200].replace("*/", "* /").replace("/*", "/ *")


class Namespace:
    """Hands out names that differ from each other and from the reserved ones."""

    def __init__(self, reserved: Container[str]) -> None:
        self.reserved = reserved
        self.taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def is_free(self, name: str) -> bool:
        return name not in self.taken and name not in self.reserved

    def unique(self, name: str, separator: str = "_") -> str:
        claimed = f"{name}{separator}" if name in self.reserved else name
        while not self.is_free(claimed):
            self._counts[name] = self._counts.get(name, 1) + 1
            claimed = f"{name}{separator}{self._counts[name]}"
        self.taken.add(claimed)
        return claimed
