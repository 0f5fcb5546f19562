"""Values that the author kept in a list: a concatenation that grows, a stack of skips, a loop's results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, takewhile
from operator import itemgetter

from unonnx.emit.functions.polish import count_reads
from unonnx.emit.functions.runs import is_tensor, kind_of
from unonnx.emit.functions.writer import Writer
from unonnx.emit.syntax.code import (
    Block,
    Expr,
    Stmt,
    Var,
    assign,
    blocks,
    substitute,
    subtrees,
    transform,
)
from unonnx.ir.types import UNKNOWN, SequenceType

_FEWEST_GROWTHS = 3
_FEWEST_SLICED = 3
_MOST_NAMED = 6  # parts of a split
_FEWEST_SKIPS = 5  # fewer read well under names of their own


def list_literals(c: Writer, block: Block) -> Iterator[tuple[int, Expr, list[Var]]]:
    """Each list of tensor variables that is written out, with the position of its statement."""
    empty = c.language.new_list([])
    for position, statement in enumerate(block):
        for value in statement.values if statement.form in ("assign", "unpack") else ():
            for tree in subtrees(value):
                if (tree.form, tree.text) == (empty.form, empty.text) and len(tree.parts) > 1:
                    items = [part for part in tree.parts if isinstance(part, Var) and _is_fixed_tensor(part)]
                    if len(items) == len(tree.parts):
                        yield position, tree, items


def _is_fixed_tensor(variable: Var) -> bool:
    return is_tensor(variable) and not variable.mutable


def definitions(block: Block) -> dict[Var, int]:
    return {target: position for position, statement in enumerate(block) for target in statement.targets}


def _list_of(name: str, example: Var) -> Var:
    return Var(name, type=SequenceType(example.type or UNKNOWN), mutable=True)


def _replace(statement: Stmt, old: Expr, new: Expr) -> None:
    statement.values = [transform(value, {old: new}.get) for value in statement.values]


def _insert(block: Block, added: dict[int, Block]) -> None:
    """Put statements after those at these positions. Position -1 is the start."""
    block[:] = [*added.get(-1, ()), *(s for at, old in enumerate(block) for s in (old, *added.get(at, ())))]


def _calls_item(statement: Stmt) -> bool:
    return any(tree.form == "item" for value in statement.values for tree in subtrees(value))


def _is_kept(statement: Stmt, literal: Expr) -> bool:
    """Whether the list itself gets a variable. Another list in its place would then have two names."""
    return statement.form == "assign" and statement.values[0] is literal


def _is_as_packed(c: Writer, statement: Stmt) -> bool:
    """Whether no earlier step has changed a list that was made to be passed on."""
    return statement.reads() == c.packed[statement.targets[0]]


def gather_lists(c: Writer, block: Block) -> None:
    if len(block) > 2 * _FEWEST_GROWTHS and any(list_literals(c, block)):
        _grow_lists(c, block)
        _stack_passed_skips(c, block)
        _stack_skips(c, block)


def _grow_lists(c: Writer, block: Block) -> None:
    """`[x, a]`, `[x, a, b]` and so on are one list, to which each result is appended."""
    by_first: dict[Var, list[tuple[int, Expr, list[Var]]]] = defaultdict(list)
    for at, literal, items in list_literals(c, block):
        if not _is_kept(block[at], literal) or block[at].targets[0] in c.packed:
            by_first[items[0]].append((at, literal, items))
    defined, added = definitions(block), defaultdict[int, Block](list)
    for first, uses in by_first.items():
        # Each item must be made after the list was last read without it.
        grows = all(
            later[:-1] == earlier and defined.get(later[-1], -1) > at
            for (at, _, earlier), (_, _, later) in pairwise(uses)
        )
        if len(uses) < _FEWEST_GROWTHS or not grows or uses[0][2][-1] not in defined:
            continue
        head, rest = uses[0][2][:-1], [items[-1] for _, _, items in uses]
        start = max(defined.get(item, -1) for item in head)
        if start >= defined[rest[0]] or not all(_calls_item(block[defined[item]]) for item in rest):
            continue
        held = _list_of("features", first)
        for at, literal, _ in uses:
            _replace(block[at], literal, held)
        added[start].append(assign(held, c.language.new_list(head)))
        for item in rest:
            added[defined[item]] += c.language.extend(held, [item])
        # Exporters leave out the concatenation of a single tensor. With it, the first round is like the rest.
        join, opener = block[uses[0][0]], block[defined[rest[0]]]
        if len(head) == 1 and _is_concatenation(join) and first in opener.reads():
            joined = Var(*join.targets[0].hints, type=first.type)
            _replace(opener, first, joined)
            added[defined[rest[0]] - 1].append(assign(joined, join.values[0]))
    _insert(block, added)


def _is_concatenation(statement: Stmt) -> bool:
    callee = statement.values[0].parts[0] if statement.values[0].form == "call" else None
    is_library = callee is not None and callee.form == "attribute" and callee.parts[0].form == "name"
    return statement.form == "assign" and is_library and callee is not None and callee.text == "cat"


def _stack_skips(c: Writer, block: Block) -> None:
    """Values that wait for a later join, last in and first out, go on a stack."""
    defined = definitions(block)
    joins = [
        (at, min(items, key=lambda item: defined.get(item, -1)))
        for at, literal, items in list_literals(c, block)
        if len(items) == 2 and not _is_kept(block[at], literal)
        if block[at].reads().count(items[0]) == block[at].reads().count(items[1]) == 1
    ]
    skips: list[tuple[int, Var]] = []
    for at, skip in reversed(joins):
        outer_at, outer = skips[-1] if skips else (len(block), None)
        is_inside = outer is None or defined.get(outer, -1) < defined.get(skip, -1)
        if at < outer_at and is_inside and kind_of(skip) == kind_of(outer or skip):
            skips.append((at, skip))
    if len(skips) < _FEWEST_SKIPS or not any(_calls_item(block[defined[skip]]) for _, skip in skips[1:]):
        return
    held, added = _list_of("skips", skips[0][1]), defaultdict[int, Block](list)
    for at, skip in skips:
        push = c.language.extend(held, [skip]) if added else [assign(held, c.language.new_list([skip]))]
        added[defined.get(skip, -1)] += push
        _replace(block[at], skip, c.language.pop(held))
        for target in block[at].targets:
            target.pinned = True  # so that it is never moved past another pop
    _insert(block, added)


def _stack_passed_skips(c: Writer, block: Block) -> None:
    """The same, where modules give the values and take them several at a time."""
    defined = definitions(block)
    takers = sorted((held for held in c.packed if held in defined), key=defined.__getitem__)
    given = [item for held in takers for item in c.packed[held]][::-1]
    skips = [item for item in given if isinstance(item, Var) and _is_fixed_tensor(item)]
    if len(takers) < 2 or len(set(skips)) < max(len(given), _FEWEST_SKIPS):
        return
    if any(held not in block[defined[held] + 1].reads() for held in takers):
        return
    if not all(_is_as_packed(c, block[defined[held]]) for held in takers):
        return
    lists = {items[0]: held for held, items in c.unpacked.items() if items}
    parts: list[Var] = []
    while skips:
        whole = c.unpacked.get(lists[skips[0]], []) if skips[0] in lists else []
        is_whole = bool(whole) and skips[: len(whole)] == whole
        parts.append(lists[skips[0]] if is_whole else skips[0])
        del skips[: len(whole) if is_whole else 1]
    ready = [defined.get(part, -1) for part in parts]
    is_spread = ready == sorted(ready) and len(set(ready)) > 2 and ready[-1] < defined[takers[0]]
    if not is_spread or len({kind_of(item) for item in given if isinstance(item, Var)}) > 1:
        return
    stack, added = Var("skips", type=takers[0].type, mutable=True), defaultdict[int, Block](list)
    for at, pairs in groupby(zip(ready, parts, strict=True), itemgetter(0)):
        pushed = [part for _, part in pairs]
        if not added:
            first = list(takewhile(_is_fixed_tensor, pushed))
            added[at].append(assign(stack, c.language.new_list(first)))
            del pushed[: len(first)]
        added[at] += c.language.extend_with(stack, pushed) if pushed else []
    for held in takers:
        call = block[defined[held] + 1]
        _replace(call, held, c.language.pop_list(stack, len(c.packed.pop(held))))
        for target in call.targets:
            target.pinned = True  # so that it is never moved past another pop
    _insert(block, added)
    block[:] = [statement for statement in block if set(takers).isdisjoint(statement.targets)]


def spread_lists(c: Writer, body: Block) -> None:
    """Use a list that is at hand, rather than one that is written out from its items."""
    for block in blocks(body):
        if c.unpacked:
            _use_results(c, block)
            _use_slices(c, block)
        if not c.language.is_static:
            _use_parts(c, block)


def _fixed_lists(c: Writer, block: Block) -> list[tuple[int, Expr, list[Var]]]:
    """A list that is added to later must be a new one."""
    return [
        (at, literal, items)
        for at, literal, items in list_literals(c, block)
        if not (_is_kept(block[at], literal) and block[at].targets[0].mutable)
    ]


def _use_results(c: Writer, block: Block) -> None:
    """What stands around a loop's results is added to the loop's own list, before the loop or after it."""
    owners = {items[0]: held for held, items in c.unpacked.items() if items and held.mutable}
    literals = [f for f in _fixed_lists(c, block) if not owners.keys().isdisjoint(f[2])] if owners else []
    if not literals:
        return
    defined, reads, added = definitions(block), count_reads(block), defaultdict[int, Block](list)
    for at, literal, items in literals:
        start = next(index for index, item in enumerate(items) if item in owners)
        results = c.unpacked.get(held := owners[items[start]], [])
        head, tail = items[:start], items[start + len(results) :]
        if not results or items != [*head, *results, *tail] or held not in defined:
            continue
        if head or tail:
            # Nothing else may look into a list that has changed.
            taken = (item for item in results if held in block[defined[item]].reads())
            is_late = any(defined.get(item, -1) > defined[held] for item in head)
            if is_late or any(reads[item] > 1 for item in taken):
                continue
            block[defined[held]].values = [c.language.new_list(head)]
            added[at - 1] += c.language.extend(held, tail) if tail else []
            del c.unpacked[held]
        _replace(block[at], literal, held)
    _insert(block, added)


def _use_slices(c: Writer, block: Block) -> None:
    """A pyramid is passed on whole, in part, or from its top down."""
    places = {item: (held, at) for held, items in c.unpacked.items() for at, item in enumerate(items)}
    for position, literal, items in _fixed_lists(c, block) if places else ():
        if items[0] not in places or len(items) < _FEWEST_SLICED:
            continue
        held, _ = places[items[0]]
        if (part := slice_of(c, held, c.unpacked[held], items)) is not None:
            _replace(block[position], literal, part)
            for target in block[position].targets if block[position].values == [part] else ():
                target.pinned = False


def slice_of(c: Writer, held: Var, whole: Sequence[Expr], items: Sequence[Expr]) -> Expr | None:
    """`items` as a part of the list `held`, forwards or backwards."""
    if items == whole:
        return held
    if c.language.is_static or items[0] not in whole:
        return None
    first = whole.index(items[0])
    if items == whole[first : (end := first + len(items))]:
        return held[first or None : None if end == len(whole) else end]
    if items == whole[first::-1][: len(items)]:
        stop = first - len(items)
        return held[None if first == len(whole) - 1 else first : None if stop < 0 else stop : -1]
    return None


def _use_parts(c: Writer, block: Block) -> None:
    """The parts of a split stay a list if a loop runs over them, or if they are too many to name."""
    splits = [
        s
        for s in block
        if s.form == "unpack" and len(s.targets) > 1 and all(map(_is_fixed_tensor, s.targets))
    ]
    lists = {split: Var("parts", type=SequenceType(split.targets[0].type or UNKNOWN)) for split in splits}
    kept = {split for split in splits if len(split.targets) > _MOST_NAMED and _is_split(split)}
    if splits and c.packed:
        places: dict[Expr, tuple[Stmt, int]] = {v: (s, at) for s in splits for at, v in enumerate(s.targets)}
        defined, reads = definitions(block), count_reads(block)
        for held, items in list(c.packed.items()):
            split, first = places.get(items[0], (None, 0))
            if split is None or held not in defined or not _is_as_packed(c, block[defined[held]]):
                continue
            taken = split.targets[first : (end := first + len(items))]
            if taken == items and all(reads[item] == 1 for item in taken):
                stop = None if end == len(split.targets) else end
                block[defined[held]].values = [
                    lists[split][first or None : stop] if first or stop else lists[split]
                ]
                held.pinned = False
                kept.add(split)
                del c.packed[held]
    if kept:
        indexed: dict[Expr, Expr] = {v: lists[s][at] for s in kept for at, v in enumerate(s.targets)}
        substitute(block, indexed.get)
    for split in kept:
        split.form, split.targets = "assign", [lists[split]]


def _is_split(statement: Stmt) -> bool:
    call = statement.values[0]
    return call.form == "call" and call.parts[0].text in ("chunk", "split", "unbind")
