"""The names of each operator's inputs, and the defaults of its attributes.

An operator goes by its qualified name: `Conv`, `com.microsoft.Gelu`, `unonnx.Linear`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from onnx import defs, helper

NEWEST = 1 << 30


@dataclass(frozen=True, slots=True)
class Signature:
    inputs: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    since: int = 1
    variadic: bool = False  # the last name stands for all remaining inputs


_declared: dict[str, Signature] = {}


def declare(op: str, inputs: str, **defaults: Any) -> None:
    """Describe an operator that onnx has no schema for. A final `*` marks a variadic input."""
    names = tuple(inputs.removesuffix("*").split())
    _declared[op] = Signature(names, defaults, variadic=inputs.endswith("*"))
    signature.cache_clear()


def declared() -> list[str]:
    return list(_declared)


def qualified(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


@cache
def schema(op: str, version: int = NEWEST) -> defs.OpSchema | None:
    domain, _, op_type = op.rpartition(".")
    try:
        return defs.get_schema(op_type, version, domain)
    except defs.SchemaError:
        return None


@cache
def signature(op: str, version: int = NEWEST) -> Signature:
    if op in _declared:
        return _declared[op]
    found = schema(op, version)
    if found is None:
        return Signature(since=version)
    defaults = {
        name: _plain(helper.get_attribute_value(attribute.default_value))
        for name, attribute in found.attributes.items()
        if attribute.default_value.type
    }
    variadic = any(i.option == defs.OpSchema.FormalParameterOption.Variadic for i in found.inputs)
    return Signature(tuple(i.name for i in found.inputs), defaults, found.since_version, variadic)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value


# x @ weight.T + bias, with weight [out, in].
LINEAR = "unonnx.Linear"
declare(LINEAR, "x weight bias")

# softmax(query @ key.T * scale + mask) @ value over the last two axes, for equal ranks of 3 or more.
# A bool mask keeps where it is true, and a row with nothing to keep gives zeros. No scale means
# 1/sqrt(head size). `is_causal` aligns top-left and excludes a mask. With `grouped`, each key and
# value head (axis -3) serves a run of query heads. `dropout` is the share of weights dropped in training.
ATTENTION = "unonnx.ScaledDotProductAttention"
declare(ATTENTION, "query key value mask", scale=None, is_causal=0, grouped=0, dropout=None)

# Stacked layers of a standard `cell` (RNN, GRU with linear_before_reset, or LSTM), each with ONNX's W, R
# and B (or None) in `weights`. x is [steps, batch, features], and y is [steps, batch, directions * hidden],
# or both have the batch first. The states, given and returned, are [layers * directions, batch, hidden].
# With `single_step`, none of them has its first axis.
RECURRENT = "unonnx.Recurrent"
declare(
    RECURRENT, "x lengths initial_h initial_c weights*", cell="LSTM", batch_first=0, relu=0, single_step=0
)

# Each element along the axis, without that axis.
UNBIND = "unonnx.Unbind"
declare(UNBIND, "x", axis=0)

# The two halves of the last axis, exchanged.
SWAP_HALVES = "unonnx.SwapHalves"
declare(SWAP_HALVES, "x")

# As torch.roll: along each of `axes`, element i moves to i + shift, and comes round at the end.
ROLL = "unonnx.Roll"
declare(ROLL, "x", shifts=(), axes=())

# An optional input's content, or else the initializer of that name.
DEFAULT = "unonnx.Default"
declare(DEFAULT, "given default")

# A scalar or a vector of integers that are formulas over dims. A symbol in `formulas` is a dim of
# the model's inputs, unless `reads[i]` is (symbol, axis): then it is that axis of input i.
SIZES = "unonnx.Sizes"
declare(SIZES, "sources*", formulas=(), reads=(), scalar=0, dtype=7)
