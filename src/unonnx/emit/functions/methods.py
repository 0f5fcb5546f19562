"""From a function of the module tree to a method, with one operator to a statement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from unonnx.emit import roles
from unonnx.emit.functions.cache_list import CacheList
from unonnx.emit.functions.gathering import list_literals, slice_of
from unonnx.emit.functions.polish import count_reads, remove_unused
from unonnx.emit.functions.rolling import roll
from unonnx.emit.functions.runs import is_tensor
from unonnx.emit.functions.sequentials import chain_sequences
from unonnx.emit.functions.writer import Writer
from unonnx.emit.program import Method
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Expr, Var, assign, blocks, stmt, substitute
from unonnx.errors import UnsupportedError
from unonnx.ir.graph import Value
from unonnx.ir.ops.signatures import SIZES
from unonnx.ir.paths import is_within
from unonnx.ir.types import UNKNOWN, SequenceType
from unonnx.structure.decoder_cache import find_cache
from unonnx.structure.host import DIM
from unonnx.structure.tree import Function, Member

_FEWEST_SCALES = 3
_FEWEST_JOINED = 3
_PAIRED = ("query", "key", "value", "magnitude", "phase")  # of which none is the main input
_MOST_LOOKUPS = 2  # of one item of a list, before it gets a variable


def write_methods(shared: SharedState, module: Member) -> Iterator[tuple[Function, Method]]:
    """All are spelled before any gets a loop, since a spelling may add an item to a list of the module."""
    drafts = [(function, _spell(shared, function)) for function in module.functions]
    return ((function, _shorten(*draft)) for function, draft in drafts)


def _spell(shared: SharedState, function: Function) -> tuple[Writer, Method, CacheList | None]:
    c = Writer(shared, function.module)
    cache = CacheList(c, found) if c.is_root and (found := find_cache(shared.model)) else None
    _bind_inputs(c, function, cache)
    try:
        c.write(function.steps)
    except UnsupportedError as error:
        raise UnsupportedError(f"{c.node}: {error}") from None
    c.node = shared.model.graph.sink
    results = [
        c.scalar(value) if value in shared.tree.counters else c.tensor(value) for value in function.outputs
    ]
    c.add(stmt("return", (), results))
    method = Method(
        c.parameters, c.prelude + c.body, {c.variable(value): value for value in function.outputs}
    )
    _read_sizes(c, method.body)
    return c, method, cache


def _shorten(c: Writer, method: Method, cache: CacheList | None) -> Method:
    read = remove_unused(method.body)
    if not c.language.is_static:
        chain_sequences(c, method.body, read)
    roll(c, method.body)
    has_loops = any(statement.blocks for statement in method.body)
    if not c.is_root:
        _pack_joined(c, method)
        _pack_pyramid(c, method)
        _pass_lists(c, method)
    _return_lists(c, method)
    if not c.is_root:
        _return_pyramid(c, method)
    if cache is not None:
        cache.close(method)
    if c.packed or c.unpacked or has_loops or cache is not None:
        read = remove_unused(method.body)
    if not c.is_root:
        method.parameters = {v: argument for v, argument in method.parameters.items() if read[v]}
    return method


def _bind_inputs(c: Writer, function: Function, cache: CacheList | None) -> None:
    floats = [v for v in function.inputs if v.dtype.is_float and not roles.is_mask(v)]
    main = max((v for v in floats if v.producer or _enters_a_list(c, v)), key=_prominence, default=None)
    inputs = function.inputs if c.is_root else sorted(function.inputs, key=lambda value: value is not main)
    for value in inputs:
        if cache is not None and value in cache.cache.inputs:
            c.parameters[cache.parameter] = cache.cache.inputs
            continue
        if c.is_root:
            variable = c.variable(value, c.language.name_for(value.name, "input"))
        elif value in c.shared.tree.counters:
            variable = c.variable(value)
        else:
            is_only = value is main or (main is None and floats == [value] and len(inputs) == 1)
            meaning = c.namer.uses.meaning(value) if is_only and len(floats) > 1 else ""
            hints = c.namer.parameter(value) if not is_only else (meaning if meaning in _PAIRED else "x",)
            variable = c.variable(value, *hints)
        c.parameters[variable] = value
        c.bind(value, variable)
    if cache is not None:
        cache.open()


def _enters_a_list(c: Writer, given: Value) -> bool:
    """Whether only this item of a list reads the model's input. The later items get a result in its place."""
    path = c.module.path
    item = path[: max((depth for depth, name in enumerate(path, 1) if name.isdigit()), default=0)]
    readers = (user for user, _ in given.uses if user.op not in (SIZES, DIM))
    return bool(item) and given.data is None and all(is_within(user.scope, item) for user in readers)


def _prominence(value: Value) -> tuple[int, bool]:
    """Features outrank a curve or a map of one channel."""
    shape = value.shape or ()
    fixed = {size for size in shape[1:] if isinstance(size, int)}
    return min(3, len(shape)), len(shape) < 3 or fixed != {1}


def _read_sizes(c: Writer, body: Block) -> None:
    if not c.shape_reads:
        return
    read = count_reads(body) if any(sizes.variables for sizes in c.shape_reads.values()) else ()
    for block in blocks(body):
        filled: Block = []
        for statement in block:
            if (sizes := c.shape_reads.get(statement)) is None:
                filled.append(statement)
            elif wanted := {axis: v for axis, v in sorted(sizes.variables.items()) if v in read}:
                filled += c.language.read_dims(sizes.tensor, sizes.rank, wanted)
        block[:] = filled


def _pack_joined(c: Writer, method: Method) -> None:
    """A module that begins by joining all that it is given takes a list, so one class serves any number."""
    given = [variable for variable in method.parameters if is_tensor(variable)]
    if len(given) < 2 or max(len(given), c.shared.most_inputs[c.module.name]) < _FEWEST_JOINED:
        return
    for _, literal, items in list_literals(c, method.body[:1]):
        if Counter(items) == Counter(given) and method.body[0].values[0] is not literal:
            held = Var("features", type=SequenceType(items[0].type or UNKNOWN))
            substitute(method.body[:1], {literal: held}.get)
            method.body.insert(0, assign(held, literal))
            c.packed = {held: [*items], **c.packed}
            return


def _pack_pyramid(c: Writer, method: Method) -> None:
    """Feature maps of several scales are one list, in the order in which they were made."""
    if len(method.parameters) < _FEWEST_SCALES:
        return
    maps = {v: value for v, value in method.parameters.items() if isinstance(value, Value) and _is_map(value)}
    if any(set(items) >= maps.keys() for items in c.packed.values()) or not _are_scales(list(maps.values())):
        return
    items: list[Expr] = [*sorted(maps, key=lambda variable: c.shared.positions[maps[variable]])]
    held = Var("features", type=SequenceType(next(iter(maps.values())).type))
    method.body.insert(0, assign(held, c.language.new_list(items)))
    c.packed = {held: items, **c.packed}


def _return_pyramid(c: Writer, method: Method) -> None:
    maps = [value for value in method.results.values() if isinstance(value, Value) and _is_map(value)]
    if len(maps) == len(method.results) and _are_scales(maps):
        method.results = {Var("features", type=SequenceType(maps[0].type)): maps}
        method.body[-1].values = [c.language.new_list(method.body[-1].values)]


def _is_map(value: Value) -> bool:
    return value.producer is not None and value.dtype.is_float and len(value.shape or ()) == 4


def _are_scales(maps: list[Value]) -> bool:
    differ = all(len({value.tensor.dims[axis] for value in maps}) == len(maps) for axis in (2, 3))
    return len(maps) >= _FEWEST_SCALES and differ and len({value.dtype for value in maps}) == 1


def _pass_lists(c: Writer, method: Method) -> None:
    """Take a list, rather than its items one by one only to put them in a list."""
    for held, items in c.packed.items():
        variables = [item for item in items if isinstance(item, Var)]
        values = [value for v in variables if isinstance(value := method.parameters.get(v), Value)]
        if len(set(values)) != len(items) or not any(held in s.targets for s in method.body):
            continue
        method.body[:] = [statement for statement in method.body if held not in statement.targets]
        for statement in method.body:
            others = c.packed.get(statement.targets[0]) if statement.form == "assign" else None
            if others and (part := slice_of(c, held, items, others)) is not None:
                statement.values, statement.targets[0].pinned = [part], False
        entries: dict[Expr, Expr] = {v: c.language.list_item(held, i) for i, v in enumerate(variables)}
        reads = count_reads(method.body)
        often = [v for v in variables if reads[v] > _MOST_LOOKUPS]
        substitute(method.body, {v: item for v, item in entries.items() if v not in often}.get)
        method.body[:0] = [assign(v, entries[v]) for v in often]
        method.parameters = {
            held if v in entries else v: values if v in entries else argument
            for v, argument in method.parameters.items()
        }


def _return_lists(c: Writer, method: Method) -> None:
    """Return a list, rather than its items one by one. The model itself returns `*list`."""
    final = method.body[-1]
    for held, items in c.unpacked.items():
        positions = {code: position for position, code in enumerate(final.values)}
        if len(positions) < len(final.values) or not all(item in positions for item in items):
            continue
        taken = [positions[item] for item in items]
        if c.is_root:
            if not c.language.is_static and taken == list(range(taken[0], taken[0] + len(taken))):
                final.values[taken[0] : taken[-1] + 1] = [Expr("unary", "*", [held])]
            continue
        results = list(method.results.items())
        values = [value for position in taken if isinstance(value := results[position][1], Value)]
        kept = sorted(set(range(len(results))) - set(taken))
        method.results = dict(results[position] for position in kept) | {held: values}
        final.values = [*(final.values[position] for position in kept), held]
