"""Cutting a graph into nested regions, each from a value that forks to the node where its paths meet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from heapq import heappop, heappush
from itertools import islice

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.traits import CHANNEL_NORMS
from unonnx.structure.discover.units import POSITION, Level, Unit

# These two keep the search linear. No block is that large, and what is stays a plain sequence.
_MOST_PARTS = 256
_HIGHEST = 10
_PARTIAL_SUMS = (["Add", "Split"], ["Split", "Add"])
_AFFINE = [("scale", "Mul"), ("scale", "Add")]


def find_regions(units: list[Unit]) -> Level:
    level = Level(units)
    _gather_constants(level)
    _gather_layers(level)
    for join in level.units():
        if _adds_to_a_part(level, join):
            join = level.merge([join, *level.sources[join]], "sum")
        if len(level.sources[join]) > 1 and (found := _region(level, join)):
            _merge_region(level, *found)
    units = level.units()
    outlines = Counter(_outline(region) for unit in units for region in _regions(unit))
    dissolved = [part for unit in units for part in _dissolved(unit, outlines)]
    return level if dissolved == units else Level(dissolved)


def _adds_to_a_part(level: Level, join: Unit) -> bool:
    """Whether it ends the sum of a residual that only some of the channels have."""
    if join.last.op != "Concat" or [unit.last.op for unit in level.sources[join]] not in _PARTIAL_SUMS:
        return False
    split, add = sorted(level.sources[join], key=POSITION)
    is_closed = level.users[split].keys() == {add, join} and level.after(add) is join
    return is_closed and split.kind == add.kind == "plain"


def _gather_constants(level: Level) -> None:
    """A weight that is computed, as by dequantizing it, is part of its layer."""
    if all(level.sources.values()):
        return
    for unit in level.units():
        for source in list(level.sources[unit]):
            if level.after(source) and not level.sources[source] and not source.layers:
                unit = level.attach(unit, source)


def _gather_layers(level: Level) -> None:
    """A layer takes in its norm and its activation: those before it if no layer has, else those after."""
    for unit in level.units():
        if unit.kind != "layer":
            continue
        kind, parts = unit.family, [unit]
        before = level.before(unit)
        norm = before and before.kind == "activation" and level.before(before)
        if before and norm and norm.kind == "norm":
            parts += [norm, before]
        while (after := level.after(parts[0])) and len(level.sources[after]) == 1:
            is_norm = after.last.op in CHANNEL_NORMS or after.kind == "scale"
            if not (after.kind == "activation" or (is_norm and before not in parts and kind != "linear")):
                break
            parts.insert(0, after)
            if after.kind == "activation":
                break
        is_active = parts[0].kind == "activation"
        if is_active and kind != "linear":
            parts += _affine_after(level, parts[0])
        if [part.kind for part in parts] == ["scale", "layer"]:
            del parts[0]  # a norm that was frozen has a shift too
        if before and before.last.op == "Pad" and len(level.sources[before]) == 1 and kind != "linear":
            parts.append(before)
        family = (kind, is_active)
        if len(parts) > 1:
            unit = level.merge_as(sorted(parts, key=POSITION), "layer", family, (family,))
            unit.name = "conv" if unit.is_normed_layer else ""
        unit.family, unit.path = family, (family,)


def _affine_after(level: Level, unit: Unit) -> list[Unit]:
    """A learned scale and shift, which some networks have behind each activation."""
    steps = list(islice(level.chain(unit), 1, 3))
    return steps if [(step.kind, step.last.op) for step in steps] == _AFFINE else []


def _region(level: Level, join: Unit) -> tuple[Unit, list[Unit]] | None:
    """The latest unit that all operands of the join come from, and what lies between the two.

    The search goes back only through units that serve nothing else. So masks, positions and skip
    connections, which others read too, end up as further inputs.
    """
    operands = [source for source in level.sources[join] if not _is_side_input(source, join)]
    reached = {source: 1 << bit for bit, source in enumerate(operands)}
    heap = sorted((-source.position, order, source) for order, source in enumerate(operands))
    inside, everything = {join: None}, (1 << len(operands)) - 1
    while len(operands) > 1 and heap and len(inside) < _MOST_PARTS:
        unit = heappop(heap)[2]
        if reached[unit] == everything:
            # A mask is read on both paths too, but neither begins with it.
            readers = level.users[unit].keys() & inside.keys()
            forks = any(part.layers or len(level.sources[part]) == 1 for part in readers)
            return (unit, _between(level, unit, list(inside)[::-1])) if forks else None
        if unit.kind != "input" and _serves_only(level, unit, inside):
            inside[unit] = None
            for source in level.sources[unit]:
                if source not in reached:
                    heappush(heap, (-source.position, len(reached), source))
                reached[source] = reached.get(source, 0) | reached[unit]
    return None


def _is_side_input(source: Unit, join: Unit) -> bool:
    """Whether it is the mask of a fused attention, or a table for a fused rotation."""
    is_fused = join.kind == "softmax" or join.last.op == "RotaryEmbedding"
    main = join.last.operands[: 3 if join.kind == "softmax" else 1]
    return is_fused and all(value.producer is not source.last for value in main)


def _serves_only(level: Level, unit: Unit, inside: dict[Unit, None]) -> bool:
    return level.users[unit].keys() <= inside.keys()


def _between(level: Level, entry: Unit, candidates: list[Unit]) -> list[Unit]:
    inside: dict[Unit, None] = {}
    for unit in candidates:
        if entry in level.sources[unit] or not inside.keys().isdisjoint(level.sources[unit]):
            inside[unit] = None
    # A region also projects its own side inputs, such as the keys of a cross-attention.
    pending = [(source, 0) for unit in inside for source in level.sources[unit]]
    while pending:
        unit, layers = pending.pop()
        if unit is entry or unit in inside or unit.kind == "input" or unit.is_block or layers:
            continue
        picks = unit.last.op in ("Gather", "Slice") and unit.is_light  # its own step of a sequence
        if not picks and unit not in level.escaping and _serves_only(level, unit, inside):
            inside[unit] = None
            pending += [(source, unit.layers) for source in level.sources[unit]]
    if entry.last.op == "Split" and entry.kind == "plain" and _serves_only(level, entry, inside):
        inside[entry] = None
    return list(inside)


def _merge_region(level: Level, entry: Unit, parts: list[Unit]) -> None:
    if max(part.height for part in parts) >= _HIGHEST:
        return
    join = max(parts, key=POSITION)
    is_direct = entry in level.sources[join]
    is_prenorm = any(part.kind == "norm" and entry in level.sources[part] for part in parts)
    partial = [
        part for part in level.sources[join] if part in parts and _is_partial_sum(level, part, join, entry)
    ]
    region = level.merge(parts, "join")
    if partial:
        spliced = (inner for part in parts for inner in (part.parts if part in partial else [part]))
        region.parts = parts = sorted(spliced, key=POSITION)
        is_prenorm |= any("prenorm" in part.traits for part in partial)
    region.height = 1 + max(part.height for part in parts)
    traits, op = region.traits, "Add" if join.kind == "sum" else join.last.op
    # A sum of attention scores is no residual.
    is_scores = "product" in traits and "softmax" not in traits
    if op in ("Add", "Sum") and (region.layers or "norm" in traits) and not is_scores:
        region.kind = "residual"
        region.family = _residual_family(region)
        region.traits |= {"prenorm"} if is_prenorm else set()
    elif op == "Mul" and is_direct and region.layers and "summary" in traits:
        region.kind, region.name, region.path = "gate", "se", ()
    elif region.layers and (op == "Concat" or any(part.is_block for part in parts)):
        region.kind = "branches"
        region.family = frozenset(token for part in parts for token in part.path)
    elif not region.layers:
        region.family = region.form()
    region.traits |= {region.kind}


def _is_partial_sum(level: Level, part: Unit, join: Unit, entry: Unit) -> bool:
    """Whether it only adds up some terms of the join. A residual around a later value is a block."""
    if part.kind != "residual" or join.last.op != "Add" or level.after(part) is not join:
        return False
    own = {leaf.last for leaf in part.leaves}
    return entry in level.sources[part] or own.issuperset(part.parts[-1].reads)


def _residual_family(region: Unit) -> Hashable:
    """Neither the shortcut, nor a gate, nor how an attention is wired makes another family."""
    if "softmax" in region.traits and not any(part.is_block for part in region.parts):
        return "cross_attention" if _attends_to_other(region) else "attention"
    if region.path and all(token[0] == "linear" for token in region.path):  # type: ignore[index]
        # Between transposes, the same layers mix another axis.
        return (*region.path, sum(part.last.op == "Transpose" for part in region.parts))
    return region.path


def _attends_to_other(region: Unit) -> bool:
    """Whether layers project more than one of the region's inputs."""
    origins: dict[Node | Value, set[Node | Value]] = {}
    projected: set[Node | Value] = set()
    for leaf in sorted(region.leaves, key=POSITION):
        found = set().union(*(origins.get(read, {read}) for read in leaf.reads))
        origins[leaf.last] = set() if leaf.layers or leaf.kind in ("product", "softmax") else found
        projected |= found if leaf.layers else set()
    return len(projected) > 1


def _regions(unit: Unit) -> Iterator[Unit]:
    if unit.height:
        yield unit
    if unit.height > 1:
        for part in unit.parts:
            yield from _regions(part)


def _outline(region: Unit) -> Hashable:
    return region.kind, region.height, region.traits - {"plain", "activation", "shared"}


def _dissolved(unit: Unit, outlines: Counter[Hashable]) -> list[Unit]:
    """The unit, or its parts if it is only an edge around a stretch of the model, as a U-Net's skips are."""
    if not unit.height:
        return [unit]
    if unit.height > 1:
        unit.parts = [inner for part in unit.parts for inner in _dissolved(part, outlines)]
    spans_scales = {"up", "down"} <= unit.traits
    is_edge = outlines[_outline(unit)] < 2 and sum(part.is_block for part in unit.parts) > 1
    return list(unit.parts) if is_edge or spans_scales else [unit]
