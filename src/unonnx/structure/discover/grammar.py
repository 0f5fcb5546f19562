"""Finding what repeats among regions and layers, at every level.

As in Re-Pair, two neighbours become one symbol, again and again. Here they do only if one of them never
occurs without the other, so that every new class replaces an old one and the code gets shorter.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import takewhile

from unonnx.structure.discover.ends import attach_ends, attach_gates, attach_projections, attach_to_layers
from unonnx.structure.discover.inner import name_branches, name_cores, name_head, name_inputs
from unonnx.structure.discover.stages import cut_into_stages, join_stages
from unonnx.structure.discover.units import POSITION, Level, Unit

_ROUNDS = 24  # each merges one pair of every family, so this bounds the parts of a block
_FEWEST_LAYERS = 3  # in a list of single layers
_FEWEST_DOUBLES = 3


def find_repeats(top: Level) -> list[Unit]:
    regions = [region for unit in top.units() for region in _blocks(unit)]
    residuals = [r for r in regions if r.kind == "residual" and r.family == r.path and len(r.path) > 1]
    bodies = {residual.path for residual in residuals}
    _ignore_added_strides(residuals)
    for region in regions:
        if region.kind == "residual":
            name_cores(region)
        else:
            name_branches(region, bodies)
    # Blocks that hold others are searched like the model itself.
    inner = {r: Level(r.parts) for r in regions if r.kind == "branches" or _holds_blocks(r)}
    levels = [top, *inner.values()]
    # The layers of a residual are its own, whichever of them happen to stand beside a block.
    open_levels = [top, *(level for region, level in inner.items() if region.kind == "branches")]
    attach_gates(top)
    # Two layers may match a block by chance, so branches have the first claim on them.
    for level in levels:
        _match_bodies(level, {body for body in bodies if len(body) > 2})
    attach_projections(levels)
    for level in levels:
        _match_bodies(level, bodies | _doubled_layers(top) if level is top else bodies)
    attach_ends(levels, "block")
    # Whole blocks go first: what is left between them is then plain to see.
    _merge_pairs(levels, are_listed=False, only_blocks=True)
    _make_lists(levels, only_blocks=True)
    attach_ends(levels, "list")
    join_stages(top)
    for level in levels:
        attach_to_layers(level)
    _merge_pairs(open_levels, are_listed=False)
    while _make_lists(levels) | _merge_pairs(open_levels, are_listed=True):
        pass
    name_inputs(top)
    name_head(top)
    for region, level in inner.items():
        region.parts = level.units()
        heavy = [part for part in region.parts if part.layers and part.name != "shortcut"]
        if len(heavy) == 1 and heavy[0].kind in ("group", "branches"):
            heavy[0].kind = "loose"  # it is all that the region does
    return top.units()


def _ignore_added_strides(residuals: list[Unit]) -> None:
    """A block that has one more layer than others, to stride with, is of their family."""
    plain = {residual.path for residual in residuals if "down" not in residual.traits}
    for residual in (residual for residual in residuals if residual.path not in plain):
        shorter = (residual.path[:at] + residual.path[at + 1 :] for at in range(len(residual.path)))
        residual.family = next((path for path in shorter if path in plain), residual.family)


def _doubled_layers(level: Level) -> set[tuple[Hashable, ...]]:
    """Two like layers are a block if, again and again, they are all there is before a skip connection."""
    counts: Counter[tuple[Hashable, ...]] = Counter()
    for first in level.units():
        second = level.after(first) if first.kind == "layer" else None
        if second is None or second.kind != "layer" or second.family != first.family:
            continue
        before = level.before(first)
        is_whole = before is None or before.family != first.family
        if is_whole and len(level.users[second]) > 1 and "down" not in second.traits:
            counts[first.path + second.path] += 1
    return {path for path, count in counts.items() if count >= _FEWEST_DOUBLES}


def _holds_blocks(region: Unit) -> bool:
    return region.height > 1 and any(part.is_block for part in region.parts)


def _blocks(unit: Unit) -> Iterator[Unit]:
    for part in unit.parts if unit.height > 1 else ():
        yield from _blocks(part)
    if unit.kind in ("residual", "branches"):
        yield unit


def _match_bodies(level: Level, bodies: set[tuple[Hashable, ...]]) -> None:
    """Layers that elsewhere have a residual around them are the same block without one."""
    beginnings = {body[:length] for body in bodies for length in range(1, len(body) + 1)}
    for first in level.units():
        if first not in level.sources or first.kind != "layer":
            continue
        parts: list[Unit] = []
        longest: list[Unit] = []
        path: tuple[Hashable, ...] = ()
        for unit in level.chain(first):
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
    if "summary" in second.traits and "gate" not in second.traits and not second.is_block:
        return False  # the head of a classifier
    if "gate" in (first.kind, second.kind) or (
        first.is_block and not second.is_block and "up" in second.traits
    ):
        return False  # a gate ends what is before it, and an upsampling begins what is after it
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
        is_layer &= unit.kind == "group"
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
        for stage in cut_into_stages(run, items) if run[0].is_block else [run]:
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
