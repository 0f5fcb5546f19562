"""What a few elements of a tensor show. For most weights that is enough, and the rest is never read."""

from __future__ import annotations

from collections.abc import Callable
from math import dist, hypot
from operator import add, mul
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from unonnx.ir.tensor import Array, Data

_STRETCH = 12  # elements in the middle of a line, where a window is largest and a mirror has its axis
_SHORTEST_WAVE = 6
_CLEAR_MISS = 0.04  # of the elements' size: four times what `regularity.py` puts down to rounding


class Glance(NamedTuple):
    first: bytes
    last: bytes
    is_noise: bool  # the middle of the tensor is far from every formula


_seen: WeakKeyDictionary[Callable[[], Array], Glance] = WeakKeyDictionary()


def glance(data: Data) -> Glance:
    """Of floats, one or more."""
    if (found := _seen.get(data.load)) is None:
        array = data.load()
        flat = array.reshape(-1)
        found = _seen[data.load] = Glance(flat[:1].tobytes(), flat[-1:].tobytes(), _is_noise(array))
    return found


def _is_noise(array: Array) -> bool:
    width = next((size for size in reversed(array.shape) if size > 1), 1)
    matrix = array.reshape(-1, width)
    block = matrix[_middle(len(matrix)), _middle(width)].astype(np.float64)
    rows: list[list[float]] = block[_middle(len(block), 2)][:2].tolist()
    columns: list[list[float]] = block.T[_middle(len(block.T), 2)][:2].tolist()
    along_axes = [lines for lines in (rows, columns) if len(lines[0]) > 2]
    size = max((hypot(*line) for lines in along_axes for line in lines), default=0.0)
    return size > 0 and all(_are_noise(lines, _CLEAR_MISS * size) for lines in along_axes)


def _middle(count: int, wanted: int = _STRETCH) -> slice:
    margin = max(count - wanted, 0) // 2
    return slice(margin, count - margin)


def _are_noise(lines: list[list[float]], miss: float) -> bool:
    """Two neighbours, since a table may have sines and cosines in turn."""
    return all(_is_uneven(line, miss) for line in lines) and any(_is_lopsided(line, miss) for line in lines)


def _is_uneven(line: list[float], miss: float) -> bool:
    """No mask, filter bank, ramp or round numbers, and no sinusoid: x[n-1] + x[n+1] = factor * x[n]."""
    if len({0.0, *line}) <= len(line) or line[0] * 4 % 1 == line[1] * 4 % 1 == 0:
        return False
    if len(line) < _SHORTEST_WAVE:
        return len(line) == 3 or sorted(line) not in (line, line[::-1])
    middle, around = line[1:-1], list(map(add, line, line[2:]))
    explained = sum(map(mul, middle, around)) / hypot(*middle)
    whole = hypot(*around)
    return whole * whole - explained * explained > miss * miss and sorted(line) not in (line, line[::-1])


def _is_lopsided(line: list[float], miss: float) -> bool:
    """Whatever the signs. A periodic window is symmetric without its first element."""
    sizes = list(map(abs, line))
    return dist(sizes, sizes[::-1]) > miss and dist(sizes[1:], sizes[:0:-1]) > miss
