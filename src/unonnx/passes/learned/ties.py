"""Parting what an exporter merged because it was equal, and joining what it copied.

Trained values are never equal by chance, and fills often are.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import permutations

import numpy as np

from unonnx.ir.graph import Graph, Model, Node, Scope, Value
from unonnx.ir.origin import Copy, Undo
from unonnx.ir.paths import named_path
from unonnx.ir.tensor import Array, Data
from unonnx.ir.types import DType, TensorType
from unonnx.passes.learned.authors import Authors, leaf_name
from unonnx.passes.learned.glance import glance
from unonnx.passes.learned.regularity import Pattern, is_fill, pattern_of
from unonnx.passes.learned.uses import NORMS, Use, kernel_before, stored_values

_INITIAL = (Pattern.FILL, Pattern.MASK, Pattern.RAMP)  # where unrelated weights may all start
_FEWEST_SLICED = 8  # elements, which are not equal by chance
_RESHAPED = ()  # in place of a permutation


def untie(model: Model) -> tuple[dict[Value, str], list[Value]]:
    """The key in the exporter's record behind each tensor, and the copies that still need a name."""
    values = [value for value in stored_values(model) if value.dtype.is_float]
    if model.record.is_parameter:
        return _untie_by_record(model, values), []
    # TorchScript marks each merge with an Identity. Where those survive, what is shared was tied.
    if model.record.by_torch and any(value.data and isinstance(value.data.origin, Copy) for value in values):
        return {}, []
    copies = []
    for value in filter(_is_shared_fill, values):
        groups: dict[Hashable, list[Use]] = defaultdict(list)
        for use in value.uses:
            groups[_owner(value, use)].append(use)
        home = named_path(value.name)[:-1]
        _, *others = sorted(groups.values(), key=lambda uses: uses[0][0].scope != home)
        copies += [value.untie(uses) for uses in others if _can_untie(uses)]
    return {}, copies


def _is_fill(value: Value) -> bool:
    return value.data is not None and value.data.size > 0 and is_fill(value.data)


def _is_shared_fill(value: Value) -> bool:
    return len(value.uses) > 1 and value.data is not None and value.data.size > 1 and _is_fill(value)


def _can_untie(uses: Sequence[Use]) -> bool:
    return all(node.place for node, _ in uses)


def _owner(value: Value, use: Use) -> Hashable:
    """Equal for the uses of a fill that are calls of one layer, or in one module."""
    node, position = use
    if (kernel := kernel_before(use)) is not None and not _is_fill(kernel):
        return kernel
    role = position if node.op in NORMS else None
    return node.scope or (node if role or not node.name.startswith("/") else ()), role


def name_copies(copies: Sequence[Value]) -> None:
    """A copy's name is another tensor's, so it takes that of its layer's own, or none."""
    for copy in copies:
        node, _ = use = next(iter(copy.uses))
        leaf = leaf_name(use) if node.op != "MatMul" and len(named_path(copy.name)) > 1 else None
        kernel = kernel_before(use)
        owner = (named_path(kernel.name)[:-1] if kernel else ()) or node.scope
        copy.name = ".".join([*owner, leaf]) if owner and leaf else ""


def _untie_by_record(model: Model, values: list[Value]) -> dict[Value, str]:
    authors, found = Authors(model, values), {}
    for value in values:
        own = authors.of(value)
        is_stored_as_is = value.name == own
        is_fill = (own or value.shape) and _is_fill(value)
        groups: dict[str | None, list[Use]] = defaultdict(list)
        for use in value.uses:
            groups[
                authors.of_fill_at(value, use) if is_fill else own and (authors.read_at(use) or own)
            ].append(use)
        first, *others = sorted(groups, key=lambda key: key != own)
        parts = {first: value} | {key: value.untie(groups[key]) for key in others if _can_untie(groups[key])}
        for key, part in parts.items():
            if key is not None:
                found[part] = key
            if key == own and own is not None and part.name != own and "." not in part.name:
                part.name = ""  # the optimizer names a tensor after the call that it folded, such as `view`
            elif key is not None and key != own:
                # What the optimizer transposed or computed is no longer what the key names.
                use = groups[key][0]
                is_as_read = authors.read_at(use) == key and use[0].op != "MatMul"
                is_as_read &= is_stored_as_is or part.tensor.rank <= 1
                part.name = key if is_as_read else ""
    return found


def tie(model: Model, authors: Mapping[Value, str]) -> None:
    alike: dict[Hashable, list[Value]] = defaultdict(list)
    for value in stored_values(model):
        if value.trainable and value.data is not None and value.data.size > 1 and value.data.is_at_hand:
            first, last, _ = glance(value.data)  # no layout moves those
            alike[value.dtype, value.data.size, first, last].append(value)
    groups = list(alike.values())
    contested = [group for group in groups if len(group) > 1]
    for group in contested:
        group.sort(key=lambda value: not named_path(value.name))
    rules = _TieRules(model, authors, contested)
    views = _Views(model)
    for group in groups:
        while group:
            weight, *others = group
            twins = {
                other: layout
                for other in others
                if (layout := rules.layout_if_tied(weight, other)) is not None
            }
            group = [other for other in others if other not in twins]
            if twins:
                _join(model, weight, twins, views)
            _restore_linear(model, weight, views)
    views.insert(model.graph)
    if model.is_from_torch:
        _tie_slices(model, authors)
    _tie_reciprocals(model)


def _tied(sources: Sequence[Data], undo: Undo) -> Data:
    """The first of them, with a way back into each."""
    return Data.derived("tying", sources, lambda first, *_: first, sources[0].shape, undo=undo)


def _tie_reciprocals(model: Model) -> None:
    """An exporter folds `1 / alpha`, as in the snake activation, into a tensor that has no name."""
    factors = {
        value: value.data.load()
        for value in stored_values(model)
        if value.trainable and value.data and value.data.is_at_hand and value.uses
        if _FEWEST_SLICED <= value.data.size == max(value.data.shape)
        if all(user.op == "Mul" for user in value.users)
    }
    named: dict[Hashable, Value | None] = {}  # by its reciprocal; None if that fits several
    for value, array in factors.items():
        if named_path(value.name):
            key = array.shape, _reciprocal(array).tobytes()
            named[key] = None if key in named else value
    views = _Views(model)
    for folded, array in factors.items():
        weight = None if named_path(folded.name) else named.get((array.shape, array.tobytes()))
        if weight is not None and weight.data and folded.data and pattern_of(folded.data) not in _INITIAL:
            reason = f"it is the reciprocal of {next(weight.data.roots()).place}"
            weight.data = _tied([weight.data, folded.data], lambda result, _: [result, _reciprocal(result)])
            views.redirect_to_reciprocal(folded, weight)
            model.verdicts[folded] = model.verdicts[folded]._replace(reason=reason)
    views.insert(model.graph)


@np.errstate(all="ignore")
def _reciprocal(array: Array) -> Array:
    return np.asarray(np.reciprocal(array))


def _tie_slices(model: Model, authors: Mapping[Value, str]) -> None:
    """torch's exporters fold `weight[:n]` and `weight[n:]` into a tensor that has no name."""
    corners: dict[Hashable, list[Value]] = defaultdict(list)
    for value in stored_values(model):
        data = value.data
        if value.trainable and data and data.is_at_hand and len(data.shape) == 2 and data.size:
            first, last, _ = glance(data)
            corners[value.dtype, "first", first].append(value)
            corners[value.dtype, "last", last].append(value)
    views, sliced = _Views(model), dict[Value, None]()
    for group in corners.values():
        for whole, part in permutations(group, 2):
            is_another = named_path(part.name) or authors.get(part) not in (None, authors.get(whole))
            if whole.uses and part.uses and not is_another and (found := _window(whole, part)):
                _join_slice(model, whole, part, *found, views)
                sliced[whole] = None
    for whole in sliced:
        _restore_linear(model, whole, views)
    views.insert(model.graph)


def _window(whole: Value, part: Value) -> tuple[tuple[slice, ...], tuple[int, ...]] | None:
    """The first or last rows or columns of `whole` that `part` holds, and the permutation that it has."""
    assert whole.data is not None and part.data is not None
    if not _FEWEST_SLICED <= part.data.size < whole.data.size or pattern_of(part.data) in _INITIAL:
        return None
    source = whole.data.load()
    for perm in ((0, 1), (1, 0)):
        wanted = part.data.load().transpose(perm)
        first = tuple(slice(0, n) for n in wanted.shape)
        last = tuple(
            slice(max(full - n, 0), full) for n, full in zip(wanted.shape, source.shape, strict=True)
        )
        for window in (first, last):
            if np.array_equal(source[window], wanted):
                return window, perm
    return None


def _join_slice(
    model: Model, whole: Value, part: Value, window: tuple[slice, ...], perm: tuple[int, ...], views: _Views
) -> None:
    assert whole.data is not None and part.data is not None
    place = next(whole.data.roots()).place
    whole.data = _tied([whole.data, part.data], lambda result, _: [result, result[window].transpose(perm)])
    views.redirect_to_slice(part, whole, window, perm)
    model.verdicts[part] = model.verdicts[part]._replace(reason=f"it is a slice of {place}")


class _TieRules:
    def __init__(self, model: Model, authors: Mapping[Value, str], groups: list[list[Value]]) -> None:
        self.record, self.authors = model.record, authors
        self.plain = {v for group in groups for v in group if v.data and pattern_of(v.data) in _INITIAL}
        # Layers that were made by copying one are equal until they are trained.
        self.has_clones = any(
            self._key(one) and self._key(other) and one not in self.plain and _layout(one, other) is not None
            for one, other, *_ in groups
        )

    def _key(self, value: Value) -> str:
        return self.authors.get(value) or ".".join(named_path(value.name))

    def layout_if_tied(self, one: Value, other: Value) -> tuple[int, ...] | None:
        keys = self._key(one), self._key(other)
        if self.authors.get(one) and self.authors.get(other):
            return _layout(one, other) if keys[0] == keys[1] else None
        if all(keys) and self.record.by_torch:  # which gives a tied weight one name
            return None
        if not keys[1] and not _calls(one).isdisjoint(_calls(other)):
            return _layout(one, other)
        if one in self.plain or (layout := _layout(one, other)) is None:
            return None
        if not _biases(one).isdisjoint(_biases(other)):
            return layout
        if self.record.by_torch:
            return layout if not self.has_clones or _is_near(one, other) else None
        # Other exporters copy a weight only to use it in another way.
        return layout if layout or _is_table(one) != _is_table(other) else None


def _calls(value: Value) -> set[Hashable]:
    """Equal for the same step in two calls of one module."""
    return {(node.scope, node.name.rpartition("/")[2], i) for node, i in value.uses if "/" in node.name}


def _biases(kernel: Value) -> set[Value]:
    """Two products that add the very same trained bias are calls of one layer."""
    sums = (user for node in kernel.users if node.op == "MatMul" for user in node.output.users)
    return {v for node in sums if node.op == "Add" for v in node.operands if v.trainable and not _is_fill(v)}


def _is_table(value: Value) -> bool:
    return any(node.op == "Gather" for node in value.users)


def _is_near(one: Value, other: Value) -> bool:
    """Whether they are in the same items of all lists of modules."""
    items = [{tuple(filter(str.isdecimal, node.scope)) for node in value.users} for value in (one, other)]
    return items[0] == items[1]


def _layout(one: Value, other: Value) -> tuple[int, ...] | None:
    """The permutation that makes `other` of `one`. None if they differ in more than their layout."""
    assert one.data is not None and other.data is not None
    source, wanted = one.data.load(), other.data.load()
    if np.array_equal(source.ravel(), wanted.ravel()):
        return _RESHAPED
    for perm in permutations(range(source.ndim)) if 1 < source.ndim <= 5 else ():
        if np.array_equal(source.transpose(perm), wanted):
            return perm
    return None


def _join(model: Model, weight: Value, twins: Mapping[Value, tuple[int, ...]], views: _Views) -> None:
    """One weight serves all the uses, and goes back into each of the file's tensors."""
    sources = [value.data for value in (weight, *twins) if value.data is not None]
    layouts = [_RESHAPED, *twins.values()]

    def undo(result: Array, contents: Sequence[Array]) -> list[Array]:
        pairs = zip(layouts, contents, strict=True)
        return [result.transpose(perm) if perm else result.reshape(old.shape) for perm, old in pairs]

    weight.data = _tied(sources, undo)
    for twin, perm in twins.items():
        views.redirect(twin, weight, perm)
        verdict = model.verdicts[twin]
        model.verdicts[twin] = verdict._replace(reason=f"it is tied to {next(sources[0].roots()).place}")


def _restore_linear(model: Model, weight: Value, views: _Views) -> None:
    """Give a matrix that several modules share the key and the layout that its nn.Linear had."""
    if not model.is_from_torch or named_path(weight.name) or weight.data is None or weight.tensor.rank != 2:
        return
    if len({node.scope for node in weight.users}) < 2:
        return
    for node, position in weight.uses:
        if (node.op, position) == ("MatMul", 1) and node.scope and views.is_only_a_linear(node):
            stored = Value.constant(
                weight.data.transposed(), ".".join([*node.scope, "weight"]), trainable=True
            )
            views.redirect(weight, stored, (1, 0))
            return


class _Views:
    """New nodes that give each user a weight in the layout that it had."""

    def __init__(self, model: Model) -> None:
        self.before: dict[Node, list[Node]] = defaultdict(list)
        self.model = model

    @cached_property
    def steps(self) -> Counter[Scope]:
        return Counter(node.scope for node in self.model.graph.walk() if node.op != "Add")

    def is_only_a_linear(self, node: Node) -> bool:
        return self.steps[node.scope] == 1

    def redirect(self, old: Value, new: Value, perm: tuple[int, ...]) -> None:
        for user, position in list(old.uses):
            if not perm and old.shape == new.shape:
                user.set_input(position, new)
                continue
            output = Value("", TensorType(old.dtype, old.shape))
            if perm:
                view = Node("Transpose", [new], [output], {"perm": perm}, scope=user.scope)
            else:
                shape = Value.constant(Data.of(old.tensor.dims, DType.INT64))  # type: ignore[arg-type]
                view = Node("Reshape", [new, shape], [output], scope=user.scope)
            self.before[user].append(view)
            user.set_input(position, output)

    def redirect_to_reciprocal(self, old: Value, new: Value) -> None:
        for user, position in list(old.uses):
            output = Value("", TensorType(old.dtype, old.shape))
            self.before[user].append(Node("Reciprocal", [new], [output], scope=user.scope))
            user.set_input(position, output)

    def redirect_to_slice(
        self, old: Value, new: Value, window: tuple[slice, ...], perm: tuple[int, ...]
    ) -> None:
        starts, ends = [s.start for s in window], [s.stop for s in window]
        for user, position in list(old.uses):
            bounds = [Value.constant(Data.of(numbers, DType.INT64)) for numbers in (starts, ends)]
            output = Value("", TensorType(old.dtype, tuple(s.stop - s.start for s in window)))
            self.before[user].append(Node("Slice", [new, *bounds], [output], scope=user.scope))
            user.set_input(position, output)
            if perm != (0, 1):
                turned = Value("", TensorType(old.dtype, old.shape))
                self.before[user].append(
                    Node("Transpose", [output], [turned], {"perm": perm}, scope=user.scope)
                )
                user.set_input(position, turned)

    def insert(self, graph: Graph) -> None:
        if self.before:
            for subgraph in (inner for node in graph.nodes for inner in node.subgraphs):
                self.insert(subgraph)
            graph.nodes = [step for node in (*graph.nodes, graph.sink) for step in self._up_to(node)][:-1]

    def _up_to(self, node: Node) -> Iterator[Node]:
        for view in self.before.get(node, ()):
            yield from self._up_to(view)
        yield node
