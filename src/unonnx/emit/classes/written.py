"""One module's own code, and the keys by which it is compared with another's."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from unonnx.emit.classes.names import method_name
from unonnx.emit.functions.methods import write_methods
from unonnx.emit.program import Field, Method
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Block, Expr, LibraryName, Var, expr, fingerprint, subtrees, varying
from unonnx.ir.graph import Value
from unonnx.ir.ops.traits import named
from unonnx.ir.types import TensorType, Type
from unonnx.structure.tree import Member

RESULT = -1
Axis = tuple[int, int, int]  # a method, the position of its parameter or RESULT, and an axis of that
_ACTIVATIONS = named(
    """relu relu6 leakyrelu elu selu celu gelu geluapproximate silu mish hardswish hardsigmoid sigmoid tanh
    softplus"""
)


@dataclass(eq=False)
class Written:
    """In its fields, `new(text: Member)` is a child, and `members(text: kind; items...)` a list."""

    module: Member
    fields: list[Field] = field(default_factory=list)
    methods: list[Method] = field(default_factory=list)
    key: Hashable = None  # equal for modules that differ only in varying literals and lengths of lists
    method_keys: list[Hashable] = field(default_factory=list)
    literals: list[Expr] = field(default_factory=list)
    children: list[Member] = field(default_factory=list)
    weights: dict[Member, Expr] = field(default_factory=dict)  # the declaration of each
    lengths: tuple[int, ...] = ()  # of the runs of like items in its lists
    sizes: dict[Axis, Value] = field(default_factory=dict)  # axes that have one fixed size in every call

    @property
    def signature(self) -> Hashable:
        return tuple((method.name, _signature(method)) for method in self.methods)


def write_module(shared: SharedState, module: Member) -> Written:
    written = Written(module)
    _write_methods(shared, written)
    written.fields = list(_fields(shared, module, written.weights))
    written.key = (*((f.name, shape_of(shared, f.value)) for f in written.fields), *written.method_keys)
    trees = [tree for held in written.fields for tree in subtrees(held.value)]
    written.literals += [tree for tree in trees if tree.form == "varying"]
    written.children = [tree.text for tree in trees if tree.form == "new"]
    written.lengths = tuple(len(run) for t in trees if t.form == "members" for run in runs_of(shared, t))
    return written


def _write_methods(shared: SharedState, written: Written) -> None:
    """A module that is called several times in the same way has one method."""
    positions: dict[Hashable, int] = {}
    for function, method in write_methods(shared, written.module):
        shared.methods[function] = method
        literals: list[Expr] = []
        key = _method_key(method, literals)
        position = positions.setdefault((key, tuple(map(fingerprint, literals))), len(positions))
        sizes = _fixed_sizes(method, position)
        if position < len(written.methods):
            method.name = written.methods[position].name
            written.sizes = {
                axis: value
                for axis, value in written.sizes.items()
                if axis[0] != position
                or (axis in sizes and _size_at(axis, sizes[axis]) == _size_at(axis, value))
            }
            continue
        if position:
            wish = method_name(method, written.methods, shared.namer(written.module).origins)
            method.name = shared.paths.namespace(written.module).unique(wish)
        written.methods.append(method)
        written.literals += literals
        written.sizes |= sizes
        written.method_keys.append((method.name, key))


def _fixed_sizes(method: Method, position: int) -> dict[Axis, Value]:
    held = [*enumerate(method.parameters.values()), *((RESULT, r) for r in list(method.results.values())[:1])]
    return {
        (position, index, axis): value
        for index, value in held
        if isinstance(value, Value) and isinstance(value.type, TensorType)
        for axis, size in enumerate(value.shape or ())
        if isinstance(size, int)
    }


def _size_at(axis: Axis, value: Value) -> Hashable:
    return value.tensor.dims[axis[2]]


def _fields(shared: SharedState, module: Member, weights: dict[Member, Expr]) -> Iterator[Field]:
    lists: dict[str | int, list[Member]] = {}
    for member in _held(shared, module):
        lists.setdefault(next(iter(shared.paths.access(member)[1]), ""), []).append(member)
    for name, members in lists.items():
        first = members[0]
        if len(shared.paths.access(first)[1]) < 2:
            yield Field(str(name), _construct(shared, first, weights), first, first.is_list)
        else:
            yield Field(
                str(name),
                Expr("members", "list", [_construct(shared, m, weights) for m in members]),
                first,
                True,
            )


def _held(shared: SharedState, owner: Member) -> Iterator[Member]:
    for member in shared.paths.items(owner) if owner.is_list else shared.paths.in_order_of_use(owner):
        if member.is_list and shared.language.is_static:
            yield from _held(shared, member)
        elif not member.is_empty:
            yield member


def _construct(shared: SharedState, member: Member, weights: dict[Member, Expr]) -> Expr:
    if member.layer is not None:
        constructor = expr(member.layer.constructor)
        kind = activation_in(constructor) if len(constructor.parts) == 1 else None
        return varying("activation", kind, annotation="type[nn.Module]")() if kind else constructor
    if member.weight is not None:
        return weights.setdefault(member, shared.language.declare_weight(member.weight))
    if not member.is_list:
        return Expr("new", member)
    present = {int(item.name): item for item in shared.paths.items(member)}
    items = [
        _construct(shared, present[i], weights) if i in present else expr(None)
        for i in range(max(present) + 1)
    ]
    holds_weights = any(item.weight for item in present.values())
    container = "weights" if holds_weights else "sequential" if member.is_sequential else "list"
    return Expr("members", member.numbering or container, items)


def activation_in(call: Expr) -> LibraryName | None:
    """The library's function or layer that this calls, if it is an activation."""
    function = call.parts[0] if call.form == "call" else None
    if function is None or function.form != "attribute" or function.parts[0].form != "name":
        return None
    owner = function.parts[0].text
    is_activation = owner != "self" and function.text.replace("_", "").lower() in _ACTIVATIONS
    return LibraryName(owner, function.text) if is_activation else None


def shape_of(shared: SharedState, value: Expr) -> Hashable:
    """Equal for fields that differ only in varying literals and in how often an item repeats."""

    if value.form == "new":
        return shared.paths.classes[value.text]

    def leaf(tree: Expr) -> Hashable | None:
        if tree.form == "new":
            return shared.paths.classes[tree.text]
        if tree.form == "members":
            counted = ("members", "literal")  # lists and gaps are written out one by one
            runs = _shaped_runs(shared, tree)
            return tree.text, *((shape, run[0].form in counted and len(run)) for shape, run in runs)
        return (tree.text.name, tree.text.annotation) if tree.form == "varying" else None

    return fingerprint(value, leaf)


def _shaped_runs(shared: SharedState, members: Expr) -> list[tuple[Hashable, list[Expr]]]:
    return [(shape, list(run)) for shape, run in groupby(members.parts, lambda item: shape_of(shared, item))]


def runs_of(shared: SharedState, members: Expr) -> list[list[Expr]]:
    """A list's items, with neighbours of one shape together."""
    return [run for _, run in _shaped_runs(shared, members)]


def _method_key(method: Method, literals: list[Expr]) -> Hashable:
    numbers = {variable: number for number, variable in enumerate(method.parameters)}
    return _signature(method), block_key(method.body, numbers, literals)


def block_key(block: Block, numbers: dict[Var, int], literals: list[Expr]) -> Hashable:
    """Equal for code that differs only in its variables and varying literals, which are noted in order."""

    def leaf(part: Expr) -> Hashable | None:
        if isinstance(part, Var):
            return numbers.setdefault(part, len(numbers))
        if part.form == "varying":
            literals.append(part)
            return "varying", part.text.annotation
        return None

    return tuple(
        (
            statement.form,
            tuple(fingerprint(value, leaf) for value in statement.values),
            tuple(numbers.setdefault(target, len(numbers)) for target in statement.targets),
            tuple(block_key(inner, numbers, literals) for inner in statement.blocks),
        )
        for statement in block
    )


def _signature(method: Method) -> Hashable:
    return tuple(map(variable_key, method.parameters)), tuple(map(variable_key, method.results))


def variable_key(variable: Var) -> Hashable:
    """Equal for variables that a statically typed language declares alike."""
    return variable.kind, _type_key(variable.type)


def _type_key(held: Type | None) -> Hashable:
    if held is None or isinstance(held, TensorType):
        return held and (held.dtype, None if held.shape is None else len(held.shape))
    return type(held).__name__, _type_key(held.element)
