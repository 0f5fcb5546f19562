"""Finding repeated blocks, and narrow places, in a sequence of nodes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from unonnx.ir.graph import Node
from unonnx.ir.tensor import Array
from unonnx.structure.key_scopes import weights_of

_LONGEST_BLOCK = 1000  # nodes
_SHORTEST_RUN = 6
_SHORTEST_WEIGHTLESS_RUN = 48
_PART = range(40, 100)


class Run(NamedTuple):
    start: int
    period: int
    repeats: int


def cut_widths(nodes: list[Node]) -> Array:
    """For each place between nodes, how many values are made before it and used after it."""
    position = {node: index for index, node in enumerate(nodes)}
    last_use = {value: index for index, node in enumerate(nodes) for value in node.reads()}
    changes = np.zeros(len(nodes) + 2, np.int64)
    for value, end in last_use.items():
        if value.producer in position:
            changes[position[value.producer] + 1] += 1
            changes[end + 1] -= 1
    return changes.cumsum()[:-1]


def narrow_cuts(widths: Array) -> list[int]:
    """Places that cut a sequence into parts of a readable length, both ends included."""
    cuts, end = [0], len(widths) - 1
    while end - cuts[-1] > _PART.stop:
        window = widths[cuts[-1] + _PART.start : min(cuts[-1] + _PART.stop, end - _PART.start // 2)]
        cuts.append(cuts[-1] + _PART.start + len(window) - 1 - int(window[::-1].argmin()))
    return [*cuts, end]


def find_runs(nodes: list[Node]) -> list[Run]:
    """Runs of blocks with the same operators, that do not overlap. The longest are taken first."""
    kinds: dict[Hashable, int] = {}
    tokens = np.array([kinds.setdefault((node.op, len(weights_of(node))), len(kinds)) for node in nodes])
    weighted = np.array([bool(weights_of(node)) for node in nodes])
    widths, free = cut_widths(nodes), np.ones(len(nodes), np.bool_)
    runs = []
    for start, end, period in sorted(
        _periodic_spans(tokens), key=lambda s: (-((s[1] - s[0]) // s[2] * s[2]), s[2])
    ):
        while start < end and not free[start] and free[end - 1]:
            start += int(free[start:end].argmax())
        if not free[start]:
            continue
        end = start + (int(free[start:end].argmin()) or end - start)
        repeats = (end - start) // period
        has_weights = weighted[start : start + period].any()
        if repeats < 2 or repeats * period < (_SHORTEST_RUN if has_weights else _SHORTEST_WEIGHTLESS_RUN):
            continue
        # The blocks may slide within the span. They should begin at a narrow place, and with a layer.
        start = min(
            range(start, end - repeats * period + 1),
            key=lambda first: (widths[first + period], not weighted[first], -first),
        )
        free[start : start + repeats * period] = False
        runs.append(Run(start, period, repeats))
    return sorted(runs)


def _periodic_spans(tokens: Array) -> list[tuple[int, int, int]]:
    """(start, end, period) of the spans that hold their period twice or more, each at its shortest period."""
    spans: dict[tuple[int, int], int] = {}
    for period in range(2, min(_LONGEST_BLOCK, len(tokens) // 2) + 1):
        same = np.concatenate([[False], tokens[period:] == tokens[:-period], [False]])
        edges = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2)
        for start, end in edges[edges[:, 1] - edges[:, 0] >= max(period, _SHORTEST_RUN - period)].tolist():
            spans.setdefault((start, end + period), period)
    return [(start, end, period) for (start, end), period in spans.items()]
