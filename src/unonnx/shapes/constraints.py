"""What an operator's schema says about a node: its dtypes, and the arguments it needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from onnx import TensorProto, defs

from unonnx.errors import ShapeError
from unonnx.ir.graph import Graph, Node
from unonnx.ir.signatures import NEWEST, schema
from unonnx.ir.tensor import Data
from unonnx.ir.types import UNKNOWN, DType, TensorType

_Option = defs.OpSchema.FormalParameterOption
_Kind = defs.OpSchema.AttrType
_TENSORS = {f"tensor({name.lower()})": DType(number) for name, number in TensorProto.DataType.items()}
_PYTHON_TYPES: dict[_Kind, tuple[type, ...]] = {
    _Kind.INT: (int,),
    _Kind.FLOAT: (int, float),
    _Kind.STRING: (str,),
    _Kind.TENSOR: (Data,),
    _Kind.GRAPH: (Graph,),
    _Kind.INTS: (tuple,),
    _Kind.FLOATS: (tuple,),
    _Kind.STRINGS: (tuple,),
}


@dataclass(frozen=True, slots=True)
class _Parameter:
    variable: str | None  # parameters with the same one have the same dtype
    dtypes: frozenset[DType]
    only_tensors: bool


@dataclass(frozen=True, slots=True)
class _Constraints:
    inputs: tuple[_Parameter, ...]
    outputs: tuple[_Parameter, ...]
    required_inputs: tuple[int, ...]
    most_inputs: int
    required_attributes: tuple[str, ...]
    attribute_kinds: dict[str, _Kind]


def input_error(node: Node, position: int, expected: str, found: object) -> ShapeError:
    names, value = node.signature.inputs, node.input(position)
    label = names[min(position, len(names) - 1)] if names else ""
    details = ", ".join(filter(None, [label, repr(value.name) if value and value.name else ""]))
    where = f"input {position} ({details})" if details else f"input {position}"
    return ShapeError(f"{node}: {where}: expected {expected}, found {found}")


def attribute_error(node: Node, name: str, expected: str, found: object) -> ShapeError:
    return ShapeError(f"{node}: attribute {name}: expected {expected}, found {found}")


def apply_schema(node: Node, *, check_allowed: bool) -> None:
    """Check the node, and give its outputs the dtypes that follow from its inputs'."""
    constraints = _constraints(node.op, node.version)
    if constraints is None:
        return
    bound: dict[str | None, DType] = {}
    mismatch = None
    for position, value in enumerate(node.inputs[: constraints.most_inputs]):
        if value is None:
            continue
        parameter = constraints.inputs[min(position, len(constraints.inputs) - 1)]
        if not isinstance(value.type, TensorType):
            if parameter.only_tensors:
                mismatch = input_error(node, position, "a tensor", value.type)
        elif dtype := value.type.dtype:
            if check_allowed and parameter.only_tensors and dtype not in parameter.dtypes:
                allowed = " or ".join(map(str, sorted(parameter.dtypes)))
                mismatch = input_error(node, position, f"dtype {allowed}", dtype)
            if parameter.variable and (first := bound.setdefault(parameter.variable, dtype)) != dtype:
                mismatch = input_error(node, position, f"dtype {first} like the inputs before it", dtype)
    for position, output in enumerate(node.outputs):
        parameter = constraints.outputs[min(position, len(constraints.outputs) - 1)]
        only = next(iter(parameter.dtypes)) if len(parameter.dtypes) == 1 else DType.UNKNOWN
        output.type = TensorType(bound.get(parameter.variable, only)) if parameter.only_tensors else UNKNOWN
    if mismatch:
        raise mismatch
    if node.version != NEWEST:  # the others were built by passes
        _check_arguments(node, constraints)


def _check_arguments(node: Node, constraints: _Constraints) -> None:
    if len(node.inputs) > constraints.most_inputs and any(node.inputs[constraints.most_inputs :]):
        raise ShapeError(
            f"{node}: expected at most {constraints.most_inputs} inputs, found {len(node.inputs)}"
        )
    for position in constraints.required_inputs:
        if node.input(position) is None:
            raise input_error(node, position, "a value", "none")
    for name in constraints.required_attributes:
        if name not in node.attributes:
            raise attribute_error(node, name, "a value", "none")
    for name, value in node.attributes.items():
        kind = constraints.attribute_kinds.get(name)
        if kind is not None and not isinstance(value, _PYTHON_TYPES[kind]):
            raise attribute_error(node, name, f"type {kind.name}", repr(value))


@cache
def _constraints(op: str, version: int) -> _Constraints | None:
    found = schema(op, version)
    if found is None:
        return None

    def parameter(formal: defs.OpSchema.FormalParameter) -> _Parameter:
        dtypes = frozenset(_TENSORS[name] for name in formal.types if name in _TENSORS)
        variable = formal.type_str if formal.is_homogeneous else None
        return _Parameter(variable, dtypes, len(dtypes) == len(formal.types))

    # Exporters for opsets 11 and 12 leave out the roi and scales of Resize, and runtimes allow it.
    inputs = found.inputs[:1] if op == "Resize" else found.inputs
    return _Constraints(
        tuple(map(parameter, found.inputs)),
        tuple(map(parameter, found.outputs)),
        tuple(i for i, formal in enumerate(inputs[: found.min_input]) if formal.option != _Option.Optional),
        found.max_input,
        tuple(name for name, attribute in found.attributes.items() if attribute.required),
        {name: a.type for name, a in found.attributes.items() if a.type in _PYTHON_TYPES},
    )
