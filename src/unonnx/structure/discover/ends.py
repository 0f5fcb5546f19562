"""Giving a block or a layer the steps just before and after it, where an author would have them inside."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import islice, takewhile
from typing import Literal

from unonnx.ir.ops.traits import VIEWS
from unonnx.structure.discover.units import Level, Unit

_MOST_CLINGING = 16  # nodes


def attach_gates(level: Level) -> None:
    """A gate goes with the layer that it scales, which stays of its family."""
    for gate in level.units():
        if gate.kind == "gate" and (layer := level.before(gate)) and layer.kind == "layer":
            level.merge_as([layer, gate], "layer", layer.family, layer.path)


def attach_projections(levels: list[Level]) -> None:
    """Branches take in the pointwise layers that feed them and that mix their results, if all alike do."""
    families: dict[Hashable, list[tuple[Level, Unit]]] = defaultdict(list)
    for level in levels:
        for unit in level.units():
            if unit.height and unit.last.op == "Concat" and _is_between_projections(level, unit):
                unit.kind = "branches"
            if unit.kind == "branches":
                families[unit.family].append((level, unit))
    for found in families.values():
        # What comes before a region that occurs once may be anything, unless it is there to be split.
        if len(found) > 1 or not found[0][1].layers or found[0][1].parts[0].last.op == "Split":
            _attach_projection(found, Level.before)
    for found in families.values():
        while _attach_projection(found, Level.after) and len(found) > 1:
            pass


def _is_between_projections(level: Level, unit: Unit) -> bool:
    return not unit.layers and _is_projection(level.before(unit)) and _is_projection(level.after(unit))


def _is_projection(unit: Unit | None) -> bool:
    return unit is not None and unit.kind == "layer" and unit.path[0][0] == "pointwise"  # type: ignore[index]


def _attach_projection(
    found: list[tuple[Level, Unit]], neighbour_of: Callable[[Level, Unit], Unit | None]
) -> bool:
    neighbours = [
        other for level, unit in found if (other := neighbour_of(level, unit)) and _is_projection(other)
    ]
    if len(neighbours) < len(found):
        return False
    found[:] = [
        (level, level.attach(unit, other)) for (level, unit), other in zip(found, neighbours, strict=True)
    ]
    return True


def attach_ends(levels: list[Level], what: Literal["block", "list"]) -> None:
    """Steps without layers join a block if they follow most of its family, and a list if they follow all."""
    found = ((level, unit) for level in levels for unit in level.units() if unit.is_block)
    units = [(level, unit) for level, unit in found if what == "block" or unit.kind == "list"]
    # The blocks of one stage may have a step that the rest of their family lacks.
    peers = {unit: (unit.family, (unit.family, unit.kind, unit.last.output.shape)) for _, unit in units}
    sizes = Counter(group for groups in peers.values() for group in groups)
    while units:
        ends = [(level, unit, end) for level, unit in units if (end := _end_of(level, unit))]
        ends = [
            (level, unit, end) for level, unit, end in ends if level is levels[0] or _is_inner_end(level, end)
        ]
        counts = Counter((group, end.family) for _, unit, end in ends for group in peers[unit])
        # A change of layout belongs to the block only if the next one needs it.
        views = (found for found in ends if found[2].last.op in VIEWS)
        needed = {(unit.family, _layout(end)) for level, unit, end in views if _leads_to_block(level, end)}
        units = []
        for level, unit, end in ends:
            family, stage = peers[unit]
            count, size = counts[family, end.family], sizes[family]
            is_idle = what == "block" and end.last.op in VIEWS and (unit.family, _layout(end)) not in needed
            if is_idle or end not in level.sources:
                continue
            is_usual = 2 * count > size and (count > 1 or end.kind == "activation")
            if what == "block" and (is_usual or counts[stage, end.family] == sizes[stage] > 1):
                longer = level.attach(unit, end)
            elif what == "list" and count == size > 1:
                longer = level.merge([unit, end], "stage", unit.family)
                unit.kind = "loose" if unit.kind == "stage" else unit.kind
            else:
                continue
            peers[longer] = peers[unit]
            units.append((level, longer))


def _is_inner_end(level: Level, end: Unit) -> bool:
    """Inside a region, its own last step and its gates stay with it."""
    return end not in level.escaping and end.kind != "gate"


def _layout(view: Unit) -> Hashable:
    return view.family, view.last.output.tensor.rank


def _leads_to_block(level: Level, end: Unit) -> bool:
    steps = islice(level.chain(end), _MOST_CLINGING)
    return any(user.is_block for step in takewhile(lambda u: u.is_light, steps) for user in level.users[step])


def _end_of(level: Level, block: Unit) -> Unit | None:
    end = level.after(block)
    if end is not None and end.kind == "gate" and block.kind == "branches" and len(level.sources[end]) == 1:
        return end
    if end is None or not end.is_light or end.traits & {"pool", "resize", "summary"}:
        return None
    is_postnorm = block.kind == "residual" and "prenorm" not in block.traits
    if end.kind == "norm" and not (is_postnorm or block.kind in ("list", "stage")):
        return None
    if len(level.sources[end]) == 1:
        return end
    # It may take a mask, but not the result of other layers.
    others = (source for source in level.sources[end] if source is not block)
    is_masked = all(source.is_light and len(level.users[source]) > 1 for source in others)
    return end if is_masked and end.last.op != "Concat" else None


def attach_to_layers(level: Level) -> None:
    """Other steps go with the layer before them, else with the one after them, else with each other."""
    for unit in level.units():
        before = level.before(unit) if unit.is_light and unit.kind != "summary" else None
        if before is None or before.is_block or len(before.leaves) > _MOST_CLINGING:
            continue
        if before.layers or len(level.sources[before]) == 1:
            level.merge([before, unit], "loose", before.family)
    for unit in level.units():
        before = level.before(unit) if unit.layers and not unit.is_block else None
        if before and len(level.sources[before]) == 1 and all(map(_prepares, before.leaves)):
            level.merge([unit, before], "loose", unit.family)


def _prepares(leaf: Unit) -> bool:
    return leaf.kind in ("norm", "resize", "summary") or leaf.last.op in VIEWS or leaf.last.op == "Pad"
