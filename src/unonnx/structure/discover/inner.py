"""The parts of a region that authors make modules of: an attention, an MLP, a branch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable

from unonnx.structure.discover.units import ACTIVATIONS, POSITION, Level, Unit

_SHORTEST_INPUT = 8  # nodes
_SHORTEST_HEAD = 16


def name_cores(residual: Unit) -> None:
    """Norms, scales and changes of layout stay with the residual, around the attention or the MLP."""
    if residual.layers < 2:
        return
    level = Level(residual.parts)
    join = residual.parts[-1]
    for source in _terms(level, join):
        end: Unit | None = source
        while end is not None and end.is_light:
            end = level.before(end) if end.kind != "input" else None
        if end is None or end.is_block:
            continue
        core = _core(level, end)
        layers = [unit for unit in core if unit.layers]
        count = sum(unit.layers for unit in layers)
        if count > 1 and any("softmax" in unit.traits for unit in core):
            is_cross = residual.family == "cross_attention"
            level.merge(core, "part").name = "cross_attention" if is_cross else "attention"
            end.name = end.name or ("output" if end.kind == "layer" and not end.parts else "")
        elif count > 1 and _is_mlp(layers, "prenorm" in residual.traits):
            level.merge(core, "part").name = "mlp"
        elif count < len(residual.path) and (steps := _plain_way(level, end)):
            (level.merge(steps, "sequence") if count > 1 else end).name = "shortcut"
    residual.parts = level.units()


def _terms(level: Level, join: Unit) -> list[Unit]:
    """What a sum adds up, in however many steps."""
    terms: list[Unit] = []
    pending = [join]
    while pending:
        for source in level.sources[pending.pop()]:
            is_partial = source.kind == "plain" and source.last.op == "Add" and level.after(source)
            (pending if is_partial else terms).append(source)
    return terms


def _core(level: Level, end: Unit) -> list[Unit]:
    """What serves only `end`, back to a norm or to the first layer."""
    inside = {end: None}
    for unit in reversed(level.units()):
        users = level.users[unit]
        if users and all(user in inside for user in users) and unit.kind != "norm" and not unit.is_block:
            inside[unit] = None
    core: dict[Unit, None] = {}
    for unit in reversed(inside):
        if unit.layers or any(source in core for source in level.sources[unit]):
            core[unit] = None
    return list(core)


def _is_mlp(layers: list[Unit], is_prenorm: bool) -> bool:
    dense = ("linear", "pointwise") if is_prenorm else ("linear",)
    ends = (*layers[0].path[:1], *layers[-1].path[-1:])
    return all(token[0] in dense for token in ends)  # type: ignore[index]


def _plain_way(level: Level, end: Unit) -> list[Unit]:
    """The steps from the region's input to `end`, if they neither fork nor hold a block."""
    steps = [end]
    while (before := level.before(steps[0])) and not before.height:
        steps.insert(0, before)
    is_whole = all(source.kind == "input" for source in level.sources[steps[0]])
    is_one_layer = sum(step.layers for step in steps) == 1
    return steps if is_whole and (is_one_layer or all(map(is_plain_step, steps))) else []


def name_branches(region: Unit, bodies: set[tuple[Hashable, ...]]) -> None:
    """Each plain chain of layers from the fork to the join is a sequence."""
    level = Level(region.parts)
    chains: list[list[Unit]] = []
    for end in sorted(level.sources[region.parts[-1]], key=POSITION):
        chain: list[Unit] = []
        unit: Unit | None = end if level.after(end) else None
        while unit is not None and is_plain_step(unit):
            chain.insert(0, unit)
            unit = level.before(unit)
        starts = level.sources[chain[0]] if chain else ()
        if len(starts) == 1 and all(s.kind == "input" or s.last.op == "Split" for s in starts):
            chains.append(chain)
    for number, chain in enumerate(chains, 1):
        path = tuple(token for unit in chain for token in unit.path)
        is_blocks = any(path == body * (len(path) // len(body)) for body in bodies)
        name = f"branch{number}" if len(chains) > 1 else "branch"
        if len(path) > 1 and not is_blocks:
            level.merge(chain, "sequence").name = name
        elif len(path) == 1 and len(chains) > 1:
            next(unit for unit in chain if unit.layers).name = name
    region.parts = level.units()


def name_inputs(level: Level) -> None:
    """What turns the model's inputs into something that its blocks take is a module, if it is long enough."""
    for end in level.units():
        if end not in level.sources or end.is_block or not any(user.is_block for user in level.users[end]):
            continue
        cone = _cone(level, end)
        leaves = [leaf for unit in cone for leaf in unit.leaves]
        layers = {leaf.last.op for leaf in leaves if leaf.layers}
        is_first = not any(source.is_block for unit in cone for source in level.sources[unit])
        if not layers or "Conv" in layers or not is_first or len(leaves) < _SHORTEST_INPUT:
            continue
        if "Gather" in layers:
            is_bias = end.last.output.tensor.rank == 4
            _merge_cone(level, cone, "position_bias" if is_bias else "embeddings")
        elif len(level.users[end]) > 1:
            _merge_cone(level, cone, "conditioning")


def name_head(level: Level) -> None:
    """Like blocks that work side by side are one module with the long way from them to the model's result."""
    ends = [unit for unit in level.sources if not level.users[unit]]
    if len(ends) != 1 or not _is_slight(ends[0]):
        return
    cone = _cone(level, ends[0])
    sources = {source: None for unit in cone for source in level.sources[unit] if source not in cone}
    blocks = [source for source in sources if source.is_block and level.after(source)]
    is_long = sum(len(unit.leaves) for unit in cone) >= _SHORTEST_HEAD
    if is_long and len(blocks) > 2 and len({block.family for block in blocks}) == 1:
        _merge_cone(level, cone, "head", blocks)


def _cone(level: Level, end: Unit) -> dict[Unit, None]:
    """The unit and all that serves only it, back to the blocks before it."""
    cone, pending, served = {end: None}, [end], Counter[Unit]()
    while pending:
        for source in level.sources[pending.pop()]:
            served[source] += 1
            is_own = source not in level.escaping and served[source] == len(level.users[source])
            if is_own and source.kind != "input" and _is_slight(source):
                cone[source] = None
                pending.append(source)
    return cone


def _merge_cone(level: Level, cone: Collection[Unit], name: str, blocks: Collection[Unit] = ()) -> None:
    level.merge([*blocks, *cone], "part").name = name
    for unit in cone:
        unit.kind = "loose" if unit.is_block else unit.kind


def _is_slight(unit: Unit) -> bool:
    return not unit.is_block or unit.layers < 2 or only_looks_up(unit)


def only_looks_up(unit: Unit) -> bool:
    return unit.layers > 0 and all(leaf.last.op == "Gather" for leaf in unit.leaves if leaf.layers)


def is_plain_step(unit: Unit) -> bool:
    """Whether frameworks have a layer for each of its nodes."""
    return (
        all(
            leaf.kind in ("layer", "norm", "pool") or leaf.last.op in ACTIVATIONS or leaf.last.op == "Clip"
            for leaf in unit.leaves
        )
        and not unit.height
    )
