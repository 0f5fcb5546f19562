"""Names for the members of a module that tell what each does among the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, takewhile

from unonnx.ir.graph import Value
from unonnx.ir.ops.traits import VIEWS
from unonnx.structure.discover.units import POSITION, Level, Unit

_FEWEST_PARALLEL = 3
_PERIODS = range(2, 7)  # members


def parallel_lists(members: list[Unit], *, is_top: bool) -> Iterator[tuple[str, list[Unit]]]:
    """Like members whose results are joined, summed or returned together, with a name for their list."""
    if sum(bool(unit.layers) for unit in members) < _FEWEST_PARALLEL:
        return
    level = Level(members)
    leaves = {leaf.last: (leaf.position, unit) for unit in members for leaf in unit.leaves}

    def origin(value: Value) -> tuple[int, Unit | None]:
        return leaves.get(value.producer, (-1, None)) if value.producer else (-1, None)

    for terms in _gathered(level):
        families: dict[Hashable, list[Unit]] = defaultdict(list)
        for unit in terms:
            if unit.kind not in ("list", "part", "gate") and "shared" not in unit.traits:
                families[unit.family].append(unit)
        for alike in families.values():
            taken = {unit: _main_input(unit) for unit in alike}
            if len(alike) < _FEWEST_PARALLEL or 1 < len(set(taken.values())) < len(alike):
                continue
            owners = [origin(value)[1] for value in taken.values()]
            if any(owner in taken for owner in owners):
                continue  # one follows the other
            is_split = any(owner and owner.last.op == "Split" for owner in owners)
            are_last = alike[0].is_block or not level.users[alike[0]]
            is_fork = is_split or len(set(taken.values())) == 1
            alike.sort(key=POSITION)
            if level.users[alike[0]]:  # results keep their order, and anything else takes that of its inputs
                alike.sort(key=lambda unit: origin(taken[unit])[0])
            yield (
                "branches"
                if is_fork or (are_last and not is_top)
                else "heads"
                if are_last
                else "projections",
                _with_layouts(level, alike),
            )


def _with_layouts(level: Level, layers: list[Unit]) -> list[Unit]:
    """Layers between reshapes are modules with those, since each has sizes of its own."""
    chains = []
    for layer in layers:
        chain = [layer]
        while (before := level.before(chain[0])) and before.is_light and before.last.op in VIEWS:
            chain.insert(0, before)
        while (after := level.after(chain[-1])) and after.is_light and len(level.sources[after]) == 1:
            chain.append(after)
        chains.append(chain)
    if any(layer.parts for layer in layers) or not all(chain[0].is_light for chain in chains):
        return layers
    return [level.merge(chain, "part") for chain in chains]


def alternating_lists(members: list[Unit], names: dict[Unit, str]) -> Iterator[tuple[str, list[Unit]]]:
    """Blocks that take turns with the same few steps are a list, and so is each layer among those steps."""
    tokens = [(unit.family, unit.kind == "list", names.get(unit)) for unit in members]
    start = 0
    while start < len(members):
        rounds = ((period, _rounds(tokens, start, period)) for period in _PERIODS)
        period, count = next(((p, count) for p, count in rounds if count >= _FEWEST_PARALLEL), (0, 0))
        turn = members[start : start + period]
        is_list = any(unit.is_block for unit in turn) and all(map(_can_be_item, turn))
        # A layer between two blocks prepares for the second, so a round ends with its block if it can.
        prepares = any(unit.layers and not unit.is_block for unit in turn) and not turn[-1].is_block
        if not is_list or (prepares and _rounds(tokens, start + 1, period) == count):
            start += 1
        else:
            end = start + period * count
            end += turn[0].is_block and tokens[end : end + 1] == [tokens[start]]  # a last round may be short
            for offset, unit in enumerate(turn):
                if unit.layers or unit.kind == "norm":
                    yield _list_name(unit, names), members[start + offset : end : period]
            start = end


def _can_be_item(unit: Unit) -> bool:
    return unit.kind != "list" and "shared" not in unit.traits


def _rounds(tokens: Sequence[Hashable], start: int, period: int) -> int:
    count = 1
    while (at := start + count * period) < len(tokens) and tokens[at : at + period] == tokens[
        start : start + period
    ]:
        count += 1
    return count


def _list_name(unit: Unit, names: dict[Unit, str]) -> str:
    if unit in names and names[unit] != "conv":
        return names[unit].removesuffix("s") + "s"
    if unit.traits & {"up", "down"}:
        return "upsamples" if "up" in unit.traits else "downsamples"
    return (
        "norms"
        if unit.kind == "norm"
        else "convs"
        if any(leaf.last.op == "Conv" for leaf in unit.leaves)
        else "layers"
    )


def _gathered(level: Level) -> Iterator[list[Unit]]:
    """For the results, and for each concatenation and sum, the nearest units with layers that make them."""
    seen: set[Unit] = set()
    units = level.units()
    starts = [[unit for unit in units if not level.users[unit]]]
    starts += [
        [unit] for unit in reversed(units) if unit.is_light and unit.last.op in ("Concat", "Add", "Sum")
    ]
    for pending in starts:
        terms, opener = [], pending[0] if len(pending) == 1 else None
        while pending:
            if (unit := pending.pop()) in seen or unit.kind == "input":
                continue
            if unit.layers:
                terms.append(unit)
            elif len(level.sources[unit]) == 1 or unit is opener or _continues_sum(opener, unit):
                pending += level.sources[unit]
            else:
                continue
            seen.add(unit)
        yield terms


def _continues_sum(opener: Unit | None, unit: Unit) -> bool:
    return opener is not None and opener.last.op == unit.last.op == "Add"


def _main_input(unit: Unit) -> Value:
    """What its first node takes, before any change of layout."""
    first = unit.leaves[0].last
    value = next((value for value in first.operands if value.data is None), first.output)
    while value.producer is not None and value.producer.op in VIEWS:
        value = value.producer.operands[0]
    return value


def name_by_place(members: list[Unit], names: dict[Unit, str], listed: set[Unit]) -> dict[Unit, str]:
    """`names`, with the stem, the head and the two sides of a U-Net told from where they are."""
    level = Level(members)
    free = [unit for unit in members if unit not in listed]
    blocks = [unit for unit in free if unit.is_block]
    layers = [unit for unit in free if unit.layers and names.get(unit, "conv") == "conv"]
    names = names | _sides(level, blocks, layers)
    if blocks and layers:
        first, last = layers[0], layers[-1]
        if first.position < blocks[0].position and _is_stem(level, first):
            names[first] = "stem"
        if last.position > blocks[-1].position and _is_head(level, last):
            names[last] = "head"
    return {unit: names[unit] for unit in members if unit in names}


def _is_stem(level: Level, first: Unit) -> bool:
    """Whether it is a convolution that only steps without layers separate from a block."""
    steps = [first, *takewhile(lambda unit: unit.is_light, islice(level.chain(first), 1, None))]
    return (
        not first.parts and first.last.op == "Conv" and any(user.is_block for user in level.users[steps[-1]])
    )


def _is_head(level: Level, last: Unit) -> bool:
    """Whether it makes the one result."""
    return (
        sum(not level.users[unit] for unit in level.sources) == 1 and not last.parts and not level.users[last]
    )


def _sides(level: Level, blocks: list[Unit], layers: list[Unit]) -> dict[Unit, str]:
    """A model that goes down in scale and then up has blocks on each side, and perhaps some between."""
    downs = [unit for unit in level.units() if "down" in unit.traits]
    ups = [unit for unit in level.units() if "up" in unit.traits]
    if not downs or not ups or not blocks or not downs[-1].position < ups[0].position < blocks[-1].position:
        return {}
    # At the lowest scale, what is kept for later is on the way down, and what takes it on the way up.
    lowest = [unit for unit in blocks if downs[-1].position < unit.position < ups[0].position]
    kept = {unit for unit in lowest if len(level.users[unit]) > 1}
    names = {}
    for unit in blocks:
        side = "down" if unit.position <= downs[-1].position or unit in kept else "up"
        if unit in lowest and unit not in kept and not _takes_skip(level, unit):
            side = "mid"
        names[unit] = f"{side}_stage" if unit.kind == "list" and len(unit.parts) > 1 else f"{side}_block"
    for unit in layers:
        before = level.before(unit)
        if "up" in unit.traits or (before is not None and before.kind == "resize"):
            names[unit] = "upsample"
        elif "down" in unit.traits and unit.position > blocks[0].position:
            names[unit] = "downsample"
    return names


def _takes_skip(level: Level, block: Unit) -> bool:
    return any(source.is_light and source.last.op == "Concat" for source in level.sources[block])
