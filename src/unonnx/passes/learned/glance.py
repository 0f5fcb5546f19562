"""What a few elements of a tensor show. For most weights that is enough, and the rest is never read."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import dist, hypot, prod
from operator import add, mul
from typing import NamedTuple
from weakref import WeakKeyDictionary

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
    matrix_shape, blocks = _plan(array.shape)
    matrix = array.reshape(matrix_shape)
    along_axes: list[list[list[float]]] = [(matrix.T if down else matrix)[at].tolist() for down, at in blocks]
    miss = _CLEAR_MISS * max((hypot(*line) for lines in along_axes for line in lines), default=0.0)
    for lines in along_axes:
        first, last = lines[0], lines[-1]
        if not (_is_erratic(first, miss) and (last is first or _is_erratic(last, miss))):
            return False
        if not (_is_lopsided(first, miss) or _is_lopsided(last, miss)):
            return False
    return miss > 0


@lru_cache(1024)
def _plan(shape: tuple[int, ...]) -> tuple[tuple[int, int], list[tuple[bool, tuple[slice, slice]]]]:
    """The shape as a matrix. Then two neighbours among its rows and among its columns, if they are long.

    It takes two, since a table may have sines and cosines in turn.
    """
    width = next((size for size in reversed(shape) if size > 1), 1)
    height = prod(shape) // width
    blocks = []
    for down, count, length in ((False, height, width), (True, width, height)):
        first, margin = max(count // 2 - 1, 0), max(length - _STRETCH, 0) // 2
        if length > 2:
            blocks.append((down, (slice(first, first + 2), slice(margin, length - margin))))
    return (height, width), blocks


def _is_erratic(line: list[float], miss: float) -> bool:
    """No mask, filter bank, ramp or round numbers, and no sinusoid: x[n-1] + x[n+1] = factor * x[n]."""
    if len({0.0, *line}) <= len(line) or line[0] * 4 % 1 == line[1] * 4 % 1 == 0:
        return False
    if len(line) > 3 and sorted(line, reverse=line[0] > line[1]) == line:
        return False
    if len(line) < _SHORTEST_WAVE:
        return True
    middle, around = line[1:-1], list(map(add, line, line[2:]))
    whole, explained = hypot(*around), sum(map(mul, middle, around)) / hypot(*middle)
    return whole * whole - explained * explained > miss * miss


def _is_lopsided(line: list[float], miss: float) -> bool:
    """Whatever the signs. A periodic window is symmetric without its first element."""
    sizes = list(map(abs, line))
    return dist(sizes, sizes[::-1]) > miss and dist(sizes[1:], sizes[:0:-1]) > miss
