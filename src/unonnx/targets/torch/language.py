"""Python, as the shared code generator needs it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from unonnx.emit.language import CacheVar, ExpectedShape, Language, ModuleRange, Site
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
    substitute,
    unary,
    varying,
)
from unonnx.emit.syntax.identifiers import identifier
from unonnx.ir.graph import Node, Value
from unonnx.ir.types import DType, OptionalType, SequenceType, TensorType, Type
from unonnx.structure.tree import Member, Stored
from unonnx.targets.torch import dtypes
from unonnx.targets.torch.assertions import has_sizes, require
from unonnx.targets.torch.syntax import dtype_of, fixed_dtype, new, nn, number, ops, torch, unless

_GLOBALS = """self torch F nn ops math Tensor Path Any Callable load safe_open super range zip len min max
    int float bool list tuple str dict abs sum any all reversed enumerate slice isinstance round np
    _assert ValueError load_file"""
_MODULE_ATTRIBUTES = """forward training train eval to cpu cuda xpu ipu mtia type float double half bfloat16
    apply children modules parameters buffers named_children named_modules named_parameters named_buffers
    state_dict load_state_dict add_module compile zero_grad requires_grad_ share_memory extra_repr to_empty
    get_buffer get_parameter get_submodule set_submodule get_extra_state set_extra_state dump_patches
    call_super_init T_destination register_buffer register_module register_parameter register_forward_hook
    register_forward_pre_hook register_backward_hook register_full_backward_hook register_state_dict_pre_hook
    register_full_backward_pre_hook register_state_dict_post_hook register_load_state_dict_pre_hook
    register_load_state_dict_post_hook"""
_MODULE_INTERNAL = re.compile(
    r"_(apply|buffers|modules|parameters|version|slow_forward|named_members|non_persistent_buffers_set|get_\w+"
    r"|\w*(hook|state_dict|call_impl|data_parallel)\w*)"
)
_LONGEST_LITERAL = 4  # elements
_PLAIN = (DType.BOOL, DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.UINT8)


class Python(Language):
    reserved = frozenset([*keyword.kwlist, *_GLOBALS.split()])
    reserved_members = frozenset([*keyword.kwlist, *_MODULE_ATTRIBUTES.split()])
    is_static = False
    identity = nn.Identity()

    def check_node(self, node: Node) -> None:
        dtypes.check_node(node)

    def name_for(self, text: str, fallback: str) -> str:
        is_valid = re.fullmatch(r"_?[A-Za-z][A-Za-z0-9_]{0,99}", text) and not _MODULE_INTERNAL.fullmatch(
            text
        )
        return text if is_valid else identifier(text, fallback)

    def inlines(self, constant: Value) -> bool:
        assert constant.data is not None
        is_plain = constant.dtype.is_float or constant.dtype in _PLAIN
        is_short = constant.data.size <= _LONGEST_LITERAL and not constant.is_weight
        return constant.dtype == DType.STRING or (is_plain and is_short)

    def constant(self, c: Site, constant: Value) -> Expr:
        assert constant.data is not None
        array = constant.data.load()
        if constant.dtype == DType.STRING:
            return ops.strings(array.ravel().tolist(), array.shape)
        if not array.size:
            return torch.zeros(array.shape, **new(c, constant.dtype))
        items = np.array(shortest(tuple(array.ravel().tolist()), constant.dtype), object).reshape(array.shape)
        return self._tensor(
            c, number(c, items.item(), constant.dtype) if not array.ndim else items.tolist(), constant.dtype
        )

    def tensor_from_host(self, c: Site, items: Sequence[Scalar], type: TensorType) -> Expr:
        return self._tensor(c, list(items) if type.dims else items[0], type.dtype)

    def _tensor(self, c: Site, items: Code, dtype: DType) -> Expr:
        is_implied = dtype in (DType.INT64, DType.BOOL)
        if not isinstance(items, list):  # unlike torch.tensor, this keeps a traced size symbolic
            return torch.full((), items, dtype=None if is_implied else dtype_of(c, dtype), device=c.device)
        return torch.tensor(items, dtype=None if is_implied else dtype_of(c, dtype), device=c.device)

    def read_scalar(self, c: Site, tensor: Tensor) -> Expr:
        dtype = tensor.type.dtype
        if dtype == DType.BOOL or dtype in _PLAIN:
            return name("bool" if dtype == DType.BOOL else "int")(tensor)
        return tensor.item()

    def read_list(self, c: Site, tensor: Tensor) -> Expr:
        is_vector = tensor.type.shape is not None and tensor.type.rank == 1
        return (tensor if is_vector else tensor.flatten()).tolist()

    def read_dims(self, tensor: Expr, rank: int, sizes: Mapping[int, Var]) -> Block:
        shape = self.shape_of(tensor)
        if len(sizes) == 1:
            return [assign(variable, shape[axis]) for axis, variable in sizes.items()]
        return [stmt("unpack", [sizes.get(axis) or Var("_") for axis in range(rank)], [shape])]

    def shape_of(self, tensor: Expr) -> Expr:
        is_text = isinstance(tensor, Var) and getattr(tensor.type, "dtype", None) == DType.STRING
        return ops.string_shape(tensor) if is_text else tensor.shape

    def check_shape(self, tensor: Expr, expected: ExpectedShape) -> Block:
        shape, rank = self.shape_of(tensor), len(expected.sizes)
        if expected.twin is not None:
            twin, twin_name = expected.twin
            return require(
                binary("==", shape, self.shape_of(twin)), f"{expected.name} must match {twin_name}"
            )
        has_rank = binary("==", tensor.ndim if shape.form == "attribute" else name("len")(shape), rank)
        holds = has_sizes(shape, expected.sizes)
        return require(
            has_rank if holds is None else holds, f"{expected.name} must have shape {expected.text}"
        )

    def check_size(self, size: Expr, op: str, limit: int, message: str) -> Block:
        holds = binary(">", size, 0) if (op, limit) == (">=", 1) else binary(op, size, limit)
        if op == "<=":  # torch.export would take it for a limit on a dynamic size
            holds = binary("or", torch.compiler.is_compiling(), holds)
        return require(holds, message)

    def for_contents(self, holder: Expr, new_item: Callable[[], Var], body: Callable[[Var], Block]) -> Block:
        if not isinstance(holder, Var) or not isinstance(holder.type, OptionalType):
            return [stmt("for", [item := new_item()], [holder], body(item))]
        checks = body(content := Var(type=holder.type.element))
        substitute(checks, lambda tree: holder if tree is content else None)
        return [stmt("if", (), [binary("is not", holder, None)], checks)]

    def host_operation(self, op: str, operands: Sequence[Code]) -> Expr:
        if op in ("min", "max"):
            return name(op)(*operands)
        return unary(op, *operands) if op == "not" else binary(op, *operands)

    def device_of(self, c: Site, tensor: Expr | None) -> Expr:
        example = c.first_weight() if tensor is None else tensor
        return torch.get_default_device() if example is None else example.device

    def dtype(self, c: Site, dtype: DType) -> Expr:
        return dtype_of(c, dtype)

    def weight(self, reference: Expr, member: Member) -> Expr:
        return reference

    def declare_weight(self, stored: Stored) -> Expr:
        data = stored.data
        shape = [varying("size", size) for size in data.shape] or [expr(())]
        empty = torch.empty(*shape, dtype=None if data.dtype == DType.FLOAT32 else fixed_dtype(data.dtype))
        return nn.Parameter(empty) if stored.trainable else nn.Buffer(empty)

    def call(self, module: Expr, method: str, arguments: Sequence[Expr]) -> Expr:
        return (module if method == "forward" else attribute(module, method))(*arguments)

    def function_type(self, operand: Type) -> str:
        return "Callable[[Tensor], Tensor]"

    def zeros(self, c: Site, shape: Sequence[Code], dtype: DType) -> Expr:
        return torch.zeros(*shape, **new(c, dtype))

    def open_cache(self, parameter: CacheVar, empties: Sequence[Expr], count: int) -> tuple[Block, Var]:
        items = [Var("empty", pinned=True) for _ in empties]
        filled = expr(tuple(items)) * (count // len(items)) if count > len(items) else tuple(items)
        start = [*map(assign, items, empties), assign(parameter, filled)]
        return [stmt("if", (), [unary("not", parameter)], start)], parameter

    def loop_over(
        self, modules: Sequence[ModuleRange], lists: Sequence[tuple[Var, Expr]], count: int, body: Block
    ) -> Stmt:
        targets = [*(found.item for found in modules), *(item for item, _ in lists)]
        sources = list(map(_items_of, modules))
        sources += [held for _, held in lists]
        if not sources:
            return stmt("for", [Var("_")], [name("range")(self.count("repeats", count))], body)
        if len(sources) == 2 and _counts_from_zero(sources[1]):
            return stmt("for", targets[::-1], [name("enumerate")(sources[0])], body)
        return stmt(
            "for", targets, [sources[0] if len(sources) == 1 else name("zip")(*sources, strict=True)], body
        )

    def new_list(self, items: Sequence[Expr]) -> Expr:
        return expr(list(items))

    def extend(self, target: Var, items: Sequence[Expr]) -> Block:
        return [stmt("do", (), [target.append(items[0]) if len(items) == 1 else target.extend(list(items))])]

    def extend_with(self, target: Var, parts: Sequence[Var]) -> Block:
        items = [unary("*", part) if isinstance(part.type, SequenceType) else part for part in parts]
        if items == list(parts):
            return self.extend(target, items)
        return [stmt("do", (), [target.extend(parts[0] if len(parts) == 1 else items)])]

    def list_item(self, source: Var, position: int) -> Expr:
        return source[position]

    def list_length(self, source: Var) -> Expr:
        return name("len")(source)

    def list_view(self, source: Var, start: int, stop: int | None, step: int) -> Expr:
        is_whole = (start, stop, step) == (0, None, 1)
        return source if is_whole else source[unless(0, start) : stop : unless(1, step)]

    def list_of(self, view: Expr) -> Expr:
        return name("list")(view)

    def chained(self, views: Sequence[Expr]) -> Expr:
        return expr([unary("*", view) for view in views])

    def pop(self, source: Var) -> Expr:
        return source.pop()

    def pop_list(self, source: Var, count: int) -> Expr:
        return Expr("repeated", count, [self.pop(source)]) if count > 2 else super().pop_list(source, count)

    def counting(self, start: int, stop: int) -> Expr:
        return name("range")(*([start] if start else []), varying("stop", stop))


def _items_of(found: ModuleRange) -> Expr:
    if found.is_whole:
        return found.modules
    # A slice of a class that derives from a list would be made by that class's constructor.
    modules = found.modules if found.is_plain else name("list")(found.modules)
    return modules[slice(*found.bounds, unless(1, found.positions.step))]


def _counts_from_zero(source: Expr) -> bool:
    return source.form == "call" and source.parts[0].text == "range" and len(source.parts) == 2
