"""Stages: where a run of blocks is cut, and what leads from one list of blocks to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.structure.discover.units import Level, Unit

_FEWEST_STAGES = 3


def cut_into_stages(run: list[Unit], items: list[Unit]) -> list[list[Unit]]:
    """A stage begins with a block that strides, or that is built differently to change the width."""
    if any(part.kind == "list" for part in items[0].members()):
        return [run]  # they are stages themselves
    widened = {unit for step, unit in pairwise(run) if step.is_light and step.last.op == "Concat"}
    openers = {
        item
        for before, item in pairwise(items)
        if _opens_stage(before, item, is_widened=item in widened and before not in widened)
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


def _opens_stage(before: Unit, item: Unit, *, is_widened: bool) -> bool:
    if item.last.output.shape == before.last.output.shape and not is_widened:
        return False
    if "down" in item.traits or "down" in before.traits:
        return "down" in item.traits or is_widened
    return (is_widened or _size(item) != _size(before)) and item.form() != before.form()


def _size(unit: Unit) -> Dim:
    return dims.product(unit.last.output.shape or ())


def join_stages(level: Level) -> None:
    """Lists of one family with like layers between them become stages, each with what leads to it."""
    families: dict[Hashable, list[Unit]] = defaultdict(list)
    for unit in level.units():
        if unit.kind in ("list", "stage"):
            families[unit.family].append(unit)
    for family, lists in families.items():
        leads = [_lead(level, unit) for unit in lists]
        if len(lists) < _FEWEST_STAGES or not _are_transitions(level, lists, leads[1:]):
            continue
        if _outline(leads[0]) != _outline(leads[1]):
            leads[0] = []  # a stem
        name = _transition_name(lists[0], leads[1])
        stages = [
            level.merge([*_named_lead(level, lead, name), unit], "stage", ("stage", family))
            for lead, unit in zip(leads, lists, strict=True)
        ]
        level.merge(stages, "list", ("stage", family))
        for unit in lists:
            unit.kind = "loose" if unit.kind == "stage" else unit.kind


def _lead(level: Level, unit: Unit) -> list[Unit]:
    """The steps that lead to it alone, back to a block or a fork."""
    steps: list[Unit] = []
    while (before := level.before(steps[-1] if steps else unit)) and not before.is_block:
        steps.append(before)
    return steps[::-1]


def _are_transitions(level: Level, lists: list[Unit], leads: list[list[Unit]]) -> bool:
    are_linked = all(
        lead and list(level.sources[lead[0]]) == [before] for before, lead in zip(lists, leads, strict=False)
    )
    return are_linked and len(set(map(_outline, leads))) == 1 and any(step.layers for step in leads[0])


def _outline(lead: list[Unit]) -> tuple[str, ...]:
    return tuple(leaf.kind for step in lead for leaf in step.leaves if leaf.kind != "plain")


def _transition_name(before: Unit, lead: list[Unit]) -> str:
    traits, ratio = (
        set().union(*(step.traits for step in lead)),
        dims.exact_div(_size(before), _size(lead[-1])),
    )
    if "up" in traits:
        return "upsample"
    return "downsample" if "down" in traits or (isinstance(ratio, int) and ratio > 1) else "transition"


def _named_lead(level: Level, lead: list[Unit], name: str) -> list[Unit]:
    """Several layers are a module of that name, and a single one has the name itself."""
    held = [step for step in lead if step.layers or step.kind in ("norm", "scale")]
    if len(held) > 1:
        lead = held = [level.merge(lead, "part")]
    for step in held:
        step.name = name
    return lead
