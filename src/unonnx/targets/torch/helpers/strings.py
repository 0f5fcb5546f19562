"""Tensors of strings, which torch lacks. They are nested lists, or anything else with `tolist`."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class Strings(list[Any]):
    """Nested lists of strings that remember their shape, also when they are empty."""

    shape: tuple[int, ...]


def strings(items: Sequence[str], shape: Sequence[int]) -> Any:
    """Strings in row-major order as a tensor. One of rank 0 is a plain string."""
    if not shape:
        return items[0]
    step = math.prod(shape[1:])
    rows = Strings(strings(items[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0]))
    rows.shape = tuple(shape)
    return rows


def string_shape(x: Any) -> tuple[int, ...]:
    if hasattr(x, "shape"):
        return tuple(x.shape)
    return () if isinstance(x, str) else (len(x), *(string_shape(x[0]) if x else ()))


def string_items(x: Any) -> list[str]:
    x = x.tolist() if hasattr(x, "tolist") else x
    return [item for row in x for item in string_items(row)] if isinstance(x, list | tuple) else [x]


def map_strings(function: Callable[[str], Any], x: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    numbers = [function(item) for item in string_items(x)]
    return torch.tensor(numbers, dtype=dtype, device=device).reshape(string_shape(x))


def vocabulary(*tensors: Any) -> Any:
    """The distinct strings in order, after the empty one."""
    words = sorted({"", *(item for x in tensors for item in string_items(x))})
    return strings(words, [len(words)])


def find_strings(x: Any, words: Any, device: torch.device) -> Tensor:
    """The position of each string among `words`, or their number for a stranger."""
    positions = {word: position for position, word in enumerate(words)}
    return map_strings(lambda item: positions.get(item, len(words)), x, torch.int64, device)


def take_strings(words: Any, positions: Tensor) -> Any:
    return strings([words[position] for position in positions.flatten().tolist()], positions.shape)


def format_numbers(x: Tensor) -> Any:
    def text(number: float) -> str:
        if isinstance(number, int):
            return str(int(number))
        return "NaN" if math.isnan(number) else f"{number:.8g}".replace("inf", "INF")

    return strings([text(number) for number in x.flatten().tolist()], x.shape)


def parse_integer(text: str) -> int:
    """The low 64 bits. A fraction is dropped."""
    number = int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))
    return (number + 2**63) % 2**64 - 2**63


def concat_strings(a: Any, b: Any) -> Any:
    firsts, seconds = string_items(a), string_items(b)
    rows, columns = torch.broadcast_tensors(
        torch.arange(len(firsts)).reshape(string_shape(a)),
        torch.arange(len(seconds)).reshape(string_shape(b)),
    )
    pairs = zip(rows.flatten().tolist(), columns.flatten().tolist(), strict=True)
    return strings([firsts[row] + seconds[column] for row, column in pairs], rows.shape)


def padded_rows(rows: list[list[str]], shape: Sequence[int], padding: str = "") -> Any:
    width = max(map(len, rows), default=0)
    return strings([item for row in rows for item in row + [padding] * (width - len(row))], (*shape, width))


def split_strings(x: Any, delimiter: str | None, maxsplit: int, device: torch.device) -> tuple[Any, Tensor]:
    """The parts of each string along a new last axis, and their numbers."""
    if delimiter is None:
        rows = [re.split(" +", item.strip(" "), maxsplit=max(maxsplit, 0)) for item in string_items(x)]
        rows = rows if maxsplit else [[item.strip(" ")] for item in string_items(x)]
    else:
        rows = [item.split(delimiter, maxsplit) for item in string_items(x)]
    rows = [[] if row == [""] else row for row in rows]
    counts = torch.tensor([len(row) for row in rows], dtype=torch.int64, device=device)
    return padded_rows(rows, string_shape(x)), counts.reshape(string_shape(x))


def change_case(text: str, change: Callable[[str], str]) -> str:
    """Letter by letter, so that one never becomes two."""
    return "".join(new if len(new := change(letter)) == 1 else letter for letter in text)


def normalize_strings(
    x: Any, stopwords: Sequence[str], ignore_case: bool, change: Callable[[str], str] = str
) -> Any:
    """Drop the stop words, and change the case of the rest. If nothing is left, one empty string is."""
    fold: Callable[[str], str] = str.lower if ignore_case else str
    dropped = {fold(word) for word in stopwords}
    kept = [change_case(item, change) for item in string_items(x) if fold(item) not in dropped] or [""]
    return strings(kept, (*string_shape(x)[:-1], len(kept)))


def match_strings(x: Any, pattern: str, device: torch.device) -> Tensor:
    return map_strings(lambda item: bool(re.fullmatch(pattern, item, re.ASCII)), x, torch.bool, device)


def tokenize(x: Any, pattern: str, shortest: int, padding: str, mark: bool) -> Any:
    """The matches of a pattern in each string, along a new last axis."""
    found = ([match[0] for match in re.finditer(pattern, item, re.ASCII)] for item in string_items(x))
    rows = [[token for token in row if len(token) >= shortest] for row in found]
    return padded_rows([["\x02", *row, "\x03"] for row in rows] if mark else rows, string_shape(x), padding)


def tokenize_between(x: Any, separators: Sequence[str], shortest: int, padding: str, mark: bool) -> Any:
    """What lies between the matches of each pattern in turn, along a new last axis."""
    rows = [[item] for item in string_items(x)]
    for separator in separators:
        pattern = re.compile(separator, re.ASCII)
        pieces = (
            [piece for token in row for piece in pattern.split(token)[:: pattern.groups + 1]] for row in rows
        )
        rows = [[piece for piece in row if len(piece) >= shortest] for row in pieces]
    return padded_rows([["\x02", *row, "\x03"] for row in rows] if mark else rows, string_shape(x), padding)
