"""Rust with Burn, as the shared code generator needs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce

import numpy as np

from unonnx.emit.language import CacheVar, ExpectedShape, Language, ModuleRange, Site
from unonnx.emit.member_paths import SELF
from unonnx.emit.select.spelling import Scalar, Tensor, shortest
from unonnx.emit.syntax.code import (
    Block,
    Code,
    Expr,
    Stmt,
    Var,
    assign,
    attribute,
    binary,
    expr,
    name,
    stmt,
    subtrees,
    varying,
)
from unonnx.emit.syntax.identifiers import identifier, snake_case
from unonnx.errors import UnsupportedError
from unonnx.ir.graph import Value
from unonnx.ir.types import DType, SequenceType, TensorType, Type
from unonnx.passes.engine.queries import made_by
from unonnx.structure.tree import Member, Stored
from unonnx.targets.burn import syntax as rust
from unonnx.targets.burn.imports import PATHS, PRELUDE
from unonnx.targets.burn.syntax import generic, native, ops, ref, span

_KEYWORDS = """as async await break const continue crate dyn else enum extern false fn for gen if impl in let
    loop match mod move mut pub ref return self Self static struct super trait true type unsafe use where
    while abstract become box do final macro override priv try typeof unsized virtual yield"""
_GLOBALS = """Some None Ok Err Option Result Vec Box String Clone Copy Debug Default Drop Send Sync Sized Into
    From Iterator Fn FnMut FnOnce ToString ToOwned PartialEq Eq Ord Extend AsRef AsMut WEIGHTS ops
    Cache New"""
# What `derive(Module)` calls its own variables, and the constructor its device.
_DERIVED = "device mapper visitor devices record module item content f"
_LONGEST_LITERAL = 4  # elements
_HOST_SYMBOLS = {"and": "&&", "or": "||"}
DEVICE = name("device")  # in a constructor


class Rust(Language):
    reserved = frozenset([*_KEYWORDS.split(), *_GLOBALS.split(), *PATHS, *PRELUDE])
    reserved_members = frozenset([*_KEYWORDS.split(), *_DERIVED.split()])
    is_static = True
    size_annotation = "i64"
    size_division = "/"

    def name_for(self, text: str, fallback: str) -> str:
        return snake_case(identifier(text, fallback))

    def check_value(self, value: Value) -> None:
        if not is_untyped(value):
            rust.type_text(value.type)

    def inlines(self, constant: Value) -> bool:
        assert constant.data is not None
        self.check_value(constant)
        return not constant.data.size or (constant.data.size <= _LONGEST_LITERAL and not constant.is_weight)

    def constant(self, c: Site, constant: Value) -> Expr:
        assert constant.data is not None
        dtype, shape = constant.dtype, list(constant.data.shape)
        constructors = rust.tensor_type(len(shape), dtype)
        if not constant.data.size:
            return constructors.empty(shape, rust.new(c, dtype))
        items = shortest(tuple(constant.data.load().ravel().tolist()), dtype)
        if len(items) == 1:
            return rust.full(c, shape, items[0], dtype)
        if len(shape) > 2:
            return rust.from_items(c, items, dtype).reshape(shape)
        return constructors.from_data(np.array(items, object).reshape(shape).tolist(), rust.new(c, dtype))

    def tensor_from_host(self, c: Site, items: Sequence[Scalar], type: TensorType) -> Expr:
        return rust.from_items(c, items, type.dtype)

    def read_scalar(self, c: Site, tensor: Tensor) -> Expr:
        return generic(tensor.into_scalar, rust.host_type(tensor.type.dtype))()

    def read_list(self, c: Site, tensor: Tensor) -> Expr:
        items = generic(tensor.into_data().iter, rust.host_type(tensor.type.dtype))()
        return generic(items.collect, "Vec<_>")()

    def read_dims(self, tensor: Expr, rank: int, sizes: Mapping[int, Var]) -> Block:
        if len(sizes) == 1:
            return [assign(variable, native(tensor.dims()[axis], "i64")) for axis, variable in sizes.items()]
        targets = [sizes.get(axis) or Var("_") for axis in range(rank)]
        return [stmt("unpack", targets, [rust.array(ops.sizes(ref(tensor)))])]

    def shape_of(self, tensor: Expr) -> Expr:
        return tensor.dims()

    def check_shape(self, tensor: Expr, expected: ExpectedShape) -> Block:
        """The rank is in the type."""
        sizes = {axis: size for axis, size in enumerate(expected.sizes or [1]) if size is not None}
        if not sizes:
            return []
        pair: Sequence[Code] = [tensor.dims()[axis] for axis in sizes], list(sizes.values())
        if len(sizes) >= len(expected.sizes):
            pair = tensor.dims(), pair[1] if expected.twin is None else expected.twin[0].dims()
        elif len(sizes) == 1:
            pair = pair[0][0], pair[1][0]
        message = f"{expected.name} must have shape {expected.text if expected.sizes else [1]}"
        return [stmt("do", (), [name("assert_eq!")(*pair, message)])]

    def check_size(self, size: Expr, op: str, limit: int, message: str) -> Block:
        if op == "==":
            return [stmt("do", (), [name("assert_eq!")(size, limit, message)])]
        holds = size > 0 if (op, limit) == (">=", 1) else binary(op, size, limit)
        return [stmt("do", (), [name("assert!")(holds, message)])]

    def for_contents(self, holder: Expr, new_item: Callable[[], Var], body: Callable[[Var], Block]) -> Block:
        checks = body(item := new_item())
        return (
            [stmt("for", [item], [holder.iter() if isinstance(holder, Var) else holder], checks)]
            if checks
            else []
        )

    def host_operation(self, op: str, operands: Sequence[Code]) -> Expr:
        if op == "not":
            return rust.negate(*operands)
        left, right = map(expr, operands)
        if op in ("min", "max"):
            return attribute(name("i64"), op)(left, right)
        if op not in ("//", "%"):
            return binary(_HOST_SYMBOLS.get(op, op), left, right)
        if _cannot_be_negative(left) and _cannot_be_negative(right):
            return binary(op[0], left, right)
        return (ops.floor_quotient if op == "//" else ops.floor_remainder)(left, right)

    def device_of(self, c: Site, tensor: Expr | None) -> Expr:
        if tensor is not None:
            return ref(tensor.device())
        return ref(SELF.devices().pop().unwrap_or_default())

    def dtype(self, c: Site, dtype: DType) -> Expr:
        return rust.dtype_of(dtype)

    def weight(self, reference: Expr, member: Member) -> Expr:
        return reference.val()

    def declare_weight(self, stored: Stored) -> Expr:
        data = stored.data
        shape = [rust.option_of("size", size) for size in data.shape or (1,)]
        options = DEVICE if data.dtype == DType.BOOL else (DEVICE, rust.dtype_of(data.dtype))
        if not data.dtype.is_float:
            made = (ops.bool_buffer if data.dtype == DType.BOOL else ops.int_buffer)(shape, options)
        else:
            made = (ops.parameter if stored.trainable else ops.buffer)(shape, options)
        return typed(f"Param<{rust.type_text(TensorType(data.dtype, data.shape))}>", made)

    def call(self, module: Expr, method: str, arguments: Sequence[Expr]) -> Expr:
        return attribute(module, method)(*arguments)

    def layer_type(self, constructor: Expr) -> Hashable:
        if constructor.form != "typed":
            raise UnsupportedError("a layer's constructor must say its type")
        return str(constructor.text)

    def convert_size(self, size: Expr, annotation: str, wanted: str) -> Expr:
        return size if (annotation or "i64") == (wanted or "i64") else native(size, wanted or "i64")

    def function_type(self, operand: Type) -> str:
        return f"fn({rust.type_text(operand)}) -> {rust.type_text(operand)}"

    def list_type(self, annotation: str) -> str:
        return f"&[{annotation}]"

    def count(self, name: str, value: int) -> Expr:
        return varying(name, value, annotation="usize")

    def zeros(self, c: Site, shape: Sequence[Code], dtype: DType) -> Expr:
        return rust.full(c, list(map(rust.usize, shape)), 0, dtype)

    def open_cache(self, parameter: CacheVar, empties: Sequence[Expr], count: int) -> tuple[Block, Var]:
        held, empty = Var("cache", type=parameter.type, mutable=True), Var("empty", pinned=True)
        is_one = len(empties) == 1
        repeated = (
            name("core::iter").repeat_n(empty, count) if is_one else empty.into_iter().cycle().take(count)
        )
        start = [assign(empty, empties[0] if is_one else list(empties)), assign(held, repeated.collect())]
        return [assign(held, parameter.tensors), stmt("if", (), [held.is_empty()], start)], held

    def cache_result(self, tensors: Expr) -> Expr:
        return rust.struct("Cache", tensors=tensors)

    def loop_over(
        self, modules: Sequence[ModuleRange], lists: Sequence[tuple[Var, Expr]], count: int, body: Block
    ) -> Stmt:
        targets = [*(found.item for found in modules), *(item for item, _ in lists)]
        sources = list(map(_items_of, modules))
        sources += [held for _, held in lists]
        if not sources:
            return stmt("for", [Var("_")], [span(0, self.count("repeats", count))], body)
        return stmt("for", targets, [zipped(sources)], body)

    def new_list(self, items: Sequence[Expr]) -> Expr:
        return rust.vec(items)

    def extend(self, target: Var, items: Sequence[Expr]) -> Block:
        return [stmt("do", (), [target.push(items[0]) if len(items) == 1 else target.extend(list(items))])]

    def extend_with(self, target: Var, parts: Sequence[Var]) -> Block:
        calls = ((target.extend if isinstance(p.type, SequenceType) else target.push)(p) for p in parts)
        return [stmt("do", (), [call]) for call in calls]

    def list_item(self, source: Var, position: int) -> Expr:
        return source[position]

    def list_length(self, source: Var) -> Expr:
        return source.len()

    def list_view(self, source: Var, start: int, stop: int | None, step: int) -> Expr:
        items = source.iter() if stop is None else source.iter().take(stop)
        items = items.skip(start) if start else items
        return items.step_by(step) if step > 1 else items

    def list_of(self, view: Expr) -> Expr:
        return generic(view.cloned().collect, "Vec<_>")()

    def chained(self, views: Sequence[Expr]) -> Expr:
        return self.list_of(reduce(lambda first, rest: first.chain(rest), views))

    def pop(self, source: Var) -> Expr:
        return source.pop().unwrap()

    def counting(self, start: int, stop: int) -> Expr:
        return span(start, stop)


def typed(type_name: str, constructor: Expr) -> Expr:
    """What a field is given, with the field's type."""
    return Expr("typed", type_name, [constructor])


def is_untyped(value: Value) -> bool:
    """Whether it is a new, empty sequence, whose type Rust must infer from its later use."""
    return made_by(value, "SequenceEmpty") is not None


def _items_of(found: ModuleRange) -> Expr:
    first, last = sorted((found.positions[0], found.positions[-1]))
    step = found.positions.step
    stop = None if last + max(step, 1) >= found.length else last + 1
    items = found.modules[span(first or None, stop)] if first or stop else found.modules
    if step == 1:
        return ref(items)
    items = items.iter().rev() if step < 0 else items.iter()
    return items.step_by(abs(step)) if abs(step) > 1 else items


def zipped(sources: Sequence[Expr]) -> Expr:
    """The items of all sources in step, as pairs nested to the left."""
    first = sources[0]
    is_iterator = first.form == "call" and first.parts[0].text in ("rev", "step_by")
    if len(sources) > 1 and not is_iterator:
        first = first.parts[0].iter() if (first.form, first.text) == ("unary", "&") else first.into_iter()
    for source in sources[1:]:
        first = first.zip(source)
    return first


def _cannot_be_negative(size: Expr) -> bool:
    """The variables in a formula are sizes of tensors, so only a difference can be."""
    return not any(
        (tree.form == "binary" and tree.text == "-") or (tree.form == "literal" and tree.text < 0)
        for tree in subtrees(size)
    )
