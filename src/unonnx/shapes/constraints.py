"""What an operator's schema says about a node's dtypes, and how a fault in a node is worded."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from onnx import TensorProto, defs

from unonnx.errors import ShapeError
from unonnx.ir.graph import Node
from unonnx.ir.signatures import schema
from unonnx.ir.types import UNKNOWN, DType, TensorType

_TENSORS = {f"tensor({name.lower()})": DType(number) for name, number in TensorProto.DataType.items()}


@dataclass(frozen=True, slots=True)
class _Parameter:
    variable: str | None  # parameters with the same one have the same dtype
    dtypes: frozenset[DType]
    only_tensors: bool


@dataclass(frozen=True, slots=True)
class _Constraints:
    inputs: tuple[_Parameter, ...]
    outputs: tuple[_Parameter, ...]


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
        _check_attribute_types(node)
        return
    bound: dict[str | None, DType] = {}
    mismatch = None
    for position, value in enumerate(node.inputs):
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


def _check_attribute_types(node: Node) -> None:
    """Without a schema, the defaults tell the types."""
    for name, default in node.signature.defaults.items():
        given = node.attributes.get(name, default)
        if isinstance(default, int | str) and not isinstance(given, type(default)):
            raise attribute_error(
                node, name, "an integer" if isinstance(default, int) else "a string", repr(given)
            )


@cache
def _constraints(op: str, version: int) -> _Constraints | None:
    found = schema(op, version)
    if found is None:
        return None

    def parameter(formal: defs.OpSchema.FormalParameter) -> _Parameter:
        dtypes = frozenset(_TENSORS[name] for name in formal.types if name in _TENSORS)
        variable = formal.type_str if formal.is_homogeneous else None
        return _Parameter(variable, dtypes, len(dtypes) == len(formal.types))

    return _Constraints(tuple(map(parameter, found.inputs)), tuple(map(parameter, found.outputs)))
