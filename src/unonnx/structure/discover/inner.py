"""The parts of a region that authors make modules of: an attention, an MLP, a branch."""

from __future__ import annotations

from collections.abc import Hashable

from unonnx.structure.discover.units import ACTIVATIONS, POSITION, Level, Unit


def name_cores(residual: Unit) -> None:
    """Norms, scales and changes of layout stay with the residual, around the attention or the MLP."""
    if residual.layers < 2:
        return
    level = Level(residual.parts)
    join = residual.parts[-1]
    for source in list(level.sources[join]):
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
        elif count == 1 and len(residual.path) > 1 and _is_first(level, end):
            end.name = "shortcut"
    residual.parts = level.units()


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


def _is_first(level: Level, unit: Unit) -> bool:
    while (before := level.before(unit)) and before.is_light:
        unit = before
    return all(source.kind == "input" for source in level.sources[unit])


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


def is_plain_step(unit: Unit) -> bool:
    """Whether frameworks have a layer for each of its nodes."""
    return (
        all(
            leaf.kind in ("layer", "norm", "pool") or leaf.last.op in ACTIVATIONS or leaf.last.op == "Clip"
            for leaf in unit.leaves
        )
        and not unit.height
    )
