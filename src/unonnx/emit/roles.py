"""The plainest roles of values, layers and sizes. `naming/` builds on them."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice

from unonnx.emit.syntax.identifiers import identifier, snake_case
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import ATTENTION, LINEAR, UNBIND
from unonnx.ir.ops.traits import VIEWS
from unonnx.ir.types import DType
from unonnx.passes.engine.queries import made_by, splat

BY_USE = {
    (ATTENTION, 0): "query", (ATTENTION, 1): "key", (ATTENTION, 2): "value", (ATTENTION, 3): "mask",
    ("Attention", 0): "query", ("Attention", 1): "key", ("Attention", 2): "value", ("Attention", 3): "mask",
    ("Softmax", 0): "scores", ("RotaryEmbedding", 1): "cos", ("RotaryEmbedding", 2): "sin",
}  # fmt: skip
HEADS = ("query", "key", "value")
SPLITTING = ("Split", UNBIND)
_TELLING = {op for op, _ in BY_USE}
_BY_ORIGIN = {
    "Range": "positions", "Softmax": "weights", "Sigmoid": "gate", "ReduceMean": "mean",
    "ReduceSum": "total", "ReduceMax": "largest", "ReduceMin": "smallest", "ReduceL2": "norm",
    "ArgMax": "indices", "ArgMin": "indices", "NonZero": "indices", "Cos": "cos", "Sin": "sin",
    "Shape": "shape", "CumSum": "cumulative", "Pad": "padded", "Concat": "joined", "Gather": "picked",
    "Sub": "difference", "MaxPool": "pooled", "AveragePool": "pooled", "GlobalAveragePool": "pooled",
    "Expand": "expanded", "Resize": "resized", "Sqrt": "root", "Exp": "exponential", "Clip": "clipped",
    "Where": "selected", "RandomNormal": "noise", "RandomNormalLike": "noise", "RandomUniform": "noise",
    "RandomUniformLike": "noise", "DynamicQuantizeLinear": "quantized", "QuantizeLinear": "quantized",
    "ScatterND": "updated", "GatherND": "picked", "GatherElements": "picked", "Softplus": "positives",
    "Atan": "angle", "STFT": "spectrum",
}  # fmt: skip
# A value keeps its role through these.
SAME_ROLE = VIEWS | {"Cast"}
_CARRYING = SAME_ROLE | {"RotaryEmbedding"}
OPERATOR_NAMES = {
    "linear",
    "add",
    "mul",
    "cat",
    "view",
    "matmul",
    "getitem",
}  # as torch.export calls outputs
_INVENTED_SIZE = re.compile(r"(s|unk_*|.*DynamicDimension\W*|.*dim_?)\d+")
_NUMBERED = re.compile(r"[a-z]\d+")
_FARTHEST = 4
_MOST_USES = 8  # that are looked at
_MASKING = -1e4


def role(value: Value) -> str:
    """What the value is for, if that is worth a variable of its own."""
    for user, position in some_uses(value):
        if user.op in _TELLING and (name := BY_USE.get((user.op, position))):
            return name
    return ""


def some_uses(value: Value) -> Collection[tuple[Node, int]]:
    return value.uses if len(value.uses) <= _MOST_USES else list(islice(value.uses, _MOST_USES))


def later_role(value: Value, distance: int = 0) -> str:
    if found := role(value):
        return found
    for user, position in some_uses(value) if distance < _FARTHEST else ():
        carries = (user.op in _CARRYING and position == 0) or user.op == "Concat"
        if carries and (found := later_role(user.output, distance + 1)):
            return found
    return ""


def layer_name(node: Node) -> str:
    """The name of a projection that the exporter left without one."""
    found = later_role(node.output) if node.op == LINEAR else ""
    return found if found in HEADS else ""


def given_name(value: Value) -> str:
    """The author's name for an input or an output, less the number of its layer. Or none, for `x0`."""
    words = [word for word in re.split(r"[^A-Za-z0-9]+", value.name) if word and not word.isdigit()]
    name = snake_case(identifier("_".join(words), "x")).replace("past_key_values_", "past_")
    return "" if _NUMBERED.fullmatch(name) else name


def source(value: Value, *, scaled_too: bool = False) -> Value:
    """The value of which this one is a view, or if `scaled_too` a multiple."""
    for _ in range(2 * _FARTHEST):
        if (node := value.producer) is None:
            break
        inner = node.operands[0] if node.op in SAME_ROLE else scaled(node) if scaled_too else None
        if inner is None:
            break
        value = inner
    return value


def scaled(node: Node) -> Value | None:
    """The tensor that the node multiplies or divides by a number."""
    if node.op not in ("Mul", "Div"):
        return None
    first, second = node.operands
    return first if _is_number(second) else second if node.op == "Mul" and _is_number(first) else None


def _is_number(value: Value) -> bool:
    return value.data is not None and value.data.size == 1


def is_stored(value: Value) -> bool:
    return source(value).data is not None


def is_mask(value: Value) -> bool:
    """Whether a value holds truth values, in whatever dtype."""
    for _ in range(_FARTHEST):
        if value.producer is None or value.producer.op not in SAME_ROLE or value.dtype == DType.BOOL:
            break
        value = value.producer.operands[0]
    return value.dtype == DType.BOOL or role(value) == "mask"


def output_name(name: str) -> str:
    """The name of one of the model's outputs, if the author chose it."""
    return (
        snake_case(name)
        if re.fullmatch("[A-Za-z][A-Za-z_]{2,30}", name) and name not in OPERATOR_NAMES
        else ""
    )


def is_additive_mask(value: Value) -> bool:
    """Whether it is 0 in some places, and in the others so low that a softmax ignores them."""
    if (node := made_by(source(value), "Where")) is None:
        return False
    fills = [splat(option) for option in node.operands[1:]]
    return 0 in fills and any(fill is not None and fill <= _MASKING for fill in fills)


def origin(value: Value, among: tuple[str, ...] | None = None) -> str:
    for _ in range(_FARTHEST):
        node = value.producer
        if node is None or not node.operands:
            break
        scales = node.op == "Mul" and node.operands[-1].data is not None and not node.operands[-1].trainable
        if node.op not in SAME_ROLE and not (scales and among) and not _doubles(node):
            break
        value = node.operands[-1 if node.op == "Concat" else 0]
    found = _BY_ORIGIN.get(value.producer.op, "") if value.producer else ""
    if value.producer is not None and value.producer.op in ("Gather", "Slice"):
        words = re.split(r"[^a-z]", table.name) if (table := value.producer.operands[0]).data else ()
        found = next((word for word in words if word in ("cos", "sin")), found)
    if value.producer is None and value.data is None and "mask" in value.name.lower():
        found = "mask"
    return found if among is None or found in among else ""


def _doubles(node: Node) -> bool:
    """Whether it joins a value, or its negative, to that value, as rotary tables are made."""
    if node.op != "Concat" or len(node.operands) != 2:
        return False
    first = node.operands[0]
    if first.producer is not None and first.producer.op == "Neg":
        first = first.producer.operands[0]
    return node.operands[1] is first


def is_invented(size: str) -> bool:
    """Whether the name of a size is only a number that some tool gave it."""
    return bool(_INVENTED_SIZE.fullmatch(size))


def size_name(size: Dim, given: set[str]) -> str:
    """The author's name for a size, if it has one."""
    names = dims.symbols(size)
    if len(names) == 1 and (name := next(iter(names))) in given and size == dims.symbol(name):
        return "" if is_invented(name) else snake_case(identifier(name, "size"))
    return ""


def axis_names(axis: int, rank: int, *, has_images: bool) -> tuple[str, ...]:
    if has_images and rank > 3 and axis > rank - 3:
        return ("height", "rows") if axis == rank - 2 else ("width", "columns")
    return ("batch", "count") if axis == 0 and rank > 2 else ("length", "size", "count")
