"""Finding what repeats among regions and layers, at every level.

As in Re-Pair, two neighbours become one symbol, again and again. Here they do only if one of them never
occurs without the other, so that every new class replaces an old one and the code gets shorter.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import islice, pairwise, takewhile
from typing import Literal

from unonnx.ir.ops.traits import VIEWS
from unonnx.structure.discover.inner import name_branches, name_cores
from unonnx.structure.discover.units import POSITION, Level, Unit

_ROUNDS = 24  # each merges one pair of every family, so this bounds the parts of a block
_MOST_CLINGING = 16  # nodes
_FEWEST_LAYERS = 3  # in a list of single layers


def find_repeats(top: Level) -> list[Unit]:
    regions = [region for unit in top.units() for region in _blocks(unit)]
    bodies = {r.path for r in regions if r.kind == "residual" and r.family == r.path and len(r.path) > 1}
    for region in regions:
        if region.kind == "residual":
            name_cores(region)
        else:
            name_branches(region, bodies)
    # Blocks that hold others are searched like the model itself.
    inner = {r: Level(r.parts) for r in regions if r.kind == "branches" or _holds_blocks(r)}
    levels = [top, *inner.values()]
    for level in levels:
        _match_bodies(level, bodies)
    _attach_ends(levels, "block")
    # Whole blocks go first: what is left between them is then plain to see.
    _merge_pairs(levels, are_listed=False, only_blocks=True)
    _make_lists(levels, only_blocks=True)
    _attach_ends(levels, "list")
    for level in levels:
        _attach_to_layers(level)
    _merge_pairs(levels, are_listed=False)
    while _make_lists(levels) | _merge_pairs(levels, are_listed=True):
        pass
    for region, level in inner.items():
        region.parts = level.units()
        heavy = [part for part in region.parts if part.layers]
        if len(heavy) == 1 and heavy[0].kind == "group":
            heavy[0].kind = "loose"  # it is all that the region does
    return top.units()


def _holds_blocks(region: Unit) -> bool:
    return region.height > 1 and any(part.is_block for part in region.parts)


def _blocks(unit: Unit) -> Iterator[Unit]:
    for part in unit.parts if unit.height > 1 else ():
        yield from _blocks(part)
    if unit.kind in ("residual", "branches"):
        yield unit


def _chain(level: Level, first: Unit) -> Iterator[Unit]:
    unit: Unit | None = first
    while unit is not None:
        yield unit
        unit = level.after(unit)


def _match_bodies(level: Level, bodies: set[tuple[Hashable, ...]]) -> None:
    """Layers that elsewhere have a residual around them are the same block without one."""
    beginnings = {body[:length] for body in bodies for length in range(1, len(body) + 1)}
    for first in level.units():
        if first not in level.sources or first.kind != "layer":
            continue
        parts: list[Unit] = []
        longest: list[Unit] = []
        path: tuple[Hashable, ...] = ()
        for unit in _chain(level, first):
            parts.append(unit)
            path += unit.path
            is_joined = unit is not first and len(level.sources[unit]) > 1
            strides = sum("down" in part.traits for part in parts)
            if path not in beginnings or unit.is_block or is_joined or strides > 1 or unit.kind == "pool":
                break
            if unit.kind == "layer" and path in bodies:
                longest = list(parts)
        if longest:
            level.merge(longest, "chain")


def _attach_ends(levels: list[Level], what: Literal["block", "list"]) -> None:
    """Steps without layers join a block if they follow most of its family, and a list if they follow all."""
    found = ((level, unit) for level in levels for unit in level.units() if unit.is_block)
    units = [(level, unit) for level, unit in found if what == "block" or unit.kind == "list"]
    sizes = Counter(unit.family for _, unit in units)
    while units:
        ends = [(level, unit, end) for level, unit in units if (end := _end_of(level, unit))]
        ends = [found for found in ends if found[0] is levels[0] or found[2] not in found[0].escaping]
        counts = Counter((unit.family, end.family) for _, unit, end in ends)
        # A change of layout belongs to the block only if the next one needs it.
        views = (found for found in ends if found[2].last.op in VIEWS)
        needed = {(unit.family, end.family) for level, unit, end in views if _leads_to_block(level, end)}
        units = []
        for level, unit, end in ends:
            count, size = counts[unit.family, end.family], sizes[unit.family]
            is_idle = what == "block" and end.last.op in VIEWS and (unit.family, end.family) not in needed
            if is_idle or end not in level.sources:
                continue
            if what == "block" and 2 * count > size and (count > 1 or end.kind == "activation"):
                units.append((level, level.attach(unit, end)))
            elif what == "list" and count == size > 1:
                units.append((level, level.merge([unit, end], "stage", unit.family)))
                unit.kind = "loose" if unit.kind == "stage" else unit.kind


def _leads_to_block(level: Level, end: Unit) -> bool:
    steps = islice(_chain(level, end), _MOST_CLINGING)
    return any(user.is_block for step in takewhile(lambda u: u.is_light, steps) for user in level.users[step])


def _end_of(level: Level, block: Unit) -> Unit | None:
    end = level.after(block)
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


def _attach_to_layers(level: Level) -> None:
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


def _following(level: Level, unit: Unit) -> tuple[Unit, list[Unit]] | None:
    """The next unit of the same family, and the steps without layers that lead to it."""
    pending: list[tuple[Unit, list[Unit]]] = [(unit, [])]
    while pending:
        current, between = pending.pop()
        for user in sorted(level.users[current], key=POSITION)[:2]:
            # What arrives after the unit, by a longer way, makes this edge a skip connection.
            others = (source for source in level.sources[user] if source is not current)
            if any(s.position > unit.position and (s.layers or "up" in s.traits) for s in others):
                continue
            if user.family == unit.family and user.kind not in ("list", "stage"):
                return user, between
            if user.is_light and unit.is_block and len(between) < 2 and not user.traits & {"up", "down"}:
                pending.append((user, [*between, user]))
    return None


def _merge_pairs(levels: list[Level], *, are_listed: bool, only_blocks: bool = False) -> bool:
    rounds = (_merge_round(levels, are_listed, only_blocks) for _ in range(_ROUNDS))
    return sum(takewhile(bool, rounds)) > 0


def _merge_round(levels: list[Level], are_listed: bool, only_blocks: bool) -> bool:
    counts: Counter[Hashable] = Counter()
    pairs: dict[tuple[Hashable, Hashable], list[tuple[Level, Unit, Unit]]] = defaultdict(list)
    in_runs: set[Hashable] = set()  # families that are still to become lists
    for level in levels:
        for unit in level.units():
            counts[unit.family] += 1
            if not are_listed and unit.is_block and _following(level, unit):
                in_runs.add(unit.family)
            after = level.after(unit)
            if after and _can_pair(level, unit, after, only_blocks):
                pairs[unit.family, after.family].append((level, unit, after))

    def rank(key: tuple[Hashable, Hashable]) -> tuple[int, ...]:
        """Attention then MLP occurs once more than MLP then attention."""
        _, first, second = (found := pairs[key])[0]
        return first.is_block and second.is_block, len(found), len(found) == counts[key[0]]

    busy: set[Hashable] = set()
    for key in sorted(pairs, key=rank, reverse=True):
        found, (first, second) = pairs[key], key
        closes = len(found) == counts[second] and found[0][2].is_block
        is_ready = second not in in_runs and (first not in in_runs or closes)
        used_up = {unit.family for unit in found[0][1:] if counts[unit.family] == len(found) and unit.layers}
        if len(found) < 2 or not used_up or not is_ready:
            continue
        if busy.isdisjoint(key):
            for level, one, other in found:
                _pair(level, one, other, used_up)
        busy.update(key)
    return bool(busy)


def _can_pair(level: Level, first: Unit, second: Unit, only_blocks: bool) -> bool:
    if only_blocks and not (first.is_block and second.is_block):
        return False
    if first.family == second.family or (first.is_light and second.is_light):
        return False
    if "summary" in second.traits and not second.is_block:
        return False  # the head of a classifier
    if first.is_light or second.is_light:
        return len(level.sources[first if first.is_light else second]) == 1
    return True


def _pair(level: Level, first: Unit, second: Unit, used_up: set[Hashable]) -> None:
    if first not in level.sources or second not in level.sources:
        return  # two units of one family lead to the same one
    group = level.merge([first, second], "group", (first.family, second.family))
    group.parts = [first, second]
    for unit, other in ((first, second), (second, first)):
        # Attention and MLP make a layer, which stays one. So does a block that a stage is made of.
        is_layer = sum(part.kind == "residual" for part in unit.members()) > 1 and other.kind != "residual"
        is_whole = is_layer or other.kind == "list" or bool(other.traits & {"up", "down"})
        is_piece = unit.kind in ("group", "branches") and unit.family in used_up and not is_whole
        if is_piece or unit.kind == "stage":
            unit.kind = "loose"


def _make_lists(levels: list[Level], *, only_blocks: bool = False) -> bool:
    runs = [(level, run) for level in levels for run in _runs(level) if run[0].is_block or not only_blocks]
    listed = {run[0].family for _, run in runs if len(run) > 1 and run[0].is_block}
    changed = False
    for level, run in runs:
        items = [unit for unit in run if not unit.is_light or unit.family == run[0].family]
        if not (run[0].family in listed or (not run[0].is_block and len(items) >= _FEWEST_LAYERS)):
            continue
        for stage in _stages(run, items) if run[0].is_block else [run]:
            level.merge(stage, "list", run[0].family)
        changed = True
    return changed


def _runs(level: Level) -> Iterator[list[Unit]]:
    """Units of one family that feed each other, with the steps between them."""
    seen: set[Unit] = set()
    for unit in level.units():
        if unit in seen or unit.is_light or unit.kind in ("list", "stage"):
            continue
        run = [unit]
        while (found := _following(level, run[-1])) and seen.isdisjoint([found[0], *found[1]]):
            run += [*found[1], found[0]]
        seen.update(run)
        yield run


def _stages(run: list[Unit], items: list[Unit]) -> list[list[Unit]]:
    """A stage begins with a block that is built differently, to change the shape."""
    widened = {unit for step, unit in pairwise(run) if step.is_light and step.last.op == "Concat"}
    openers = {
        item
        for before, item in pairwise(items)
        if item.last.output.shape != before.last.output.shape or (item in widened and before not in widened)
        if item.form() != before.form() or "down" in item.traits - before.traits
    }
    if len(openers) == len(items) - 1:
        return [run]
    stages: list[list[Unit]] = [[]]
    for unit in run:
        if unit in openers:
            while stages[-1][-1].is_light:
                stages[-1].pop()
            stages.append([])
        stages[-1].append(unit)
    return stages
