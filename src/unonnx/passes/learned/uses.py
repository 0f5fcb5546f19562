"""What the graph does with a stored tensor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from unonnx.ir.graph import Model, Node, Value
from unonnx.ir.ops.signatures import DEFAULT, LINEAR
from unonnx.ir.ops.traits import (
    CHANNEL_NORMS,
    CONVOLUTIONS,
    FEATURE_NORMS,
    RECURRENT_CELLS,
    VIEWS,
    named,
)
from unonnx.ir.tensor import Data

Use = tuple[Node, int]

NORMS = CHANNEL_NORMS | FEATURE_NORMS
SETTING = "it only configures an operator"
_PRODUCTS = CONVOLUTIONS | {"Gemm", "MatMul", LINEAR}
_CARRYING = VIEWS | named("Cast Slice Split Tile")  # the elements of their first input
_KEEPING_LAYOUT = CONVOLUTIONS | {"Gather"}
_FARTHEST = 64  # uses that are followed from one tensor

_SETTINGS = {
    "CastLike": (1,),
    "Dropout": (1,),
    "MelWeightMatrix": (3, 4),
    "NegativeLogLikelihoodLoss": (2,),
    "NonMaxSuppression": (3, 4),
    "OneHot": (1, 2),
    "Pad": (2,),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "SoftmaxCrossEntropyLoss": (2,),
    "Upsample": (1,),
}
_DECIDING = named(
    "ArgMax ArgMin Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual NonZero Shape Size"
)
# By the name of the input in the operator's signature.
_NOT_LEARNED = {
    re.compile(r"(input_)?(mean|var)"): "it is a running statistic",
    re.compile(r"(\w+_)?(scales|zero_points?)|\w+_scale"): "it is a scale of quantized values",
    re.compile(r"(cos|sin)_cache"): "it is a rotary table",
    re.compile(r"window"): "it is the window of a Fourier transform",
}


def stored_values(model: Model) -> list[Value]:
    """In the order of their first use."""
    nodes = (*model.graph.nodes, model.graph.sink)
    return list({value: None for node in nodes for value in node.reads() if value.data is not None})


def likely_stored_as_they_are(model: Model) -> list[Data]:
    """The weights that need no other layout, the surest first. A wrong guess only costs time."""
    weights = [value for value in stored_values(model) if value.trainable]
    sure = [v for v in weights if all(node.op in _KEEPING_LAYOUT for node, _ in v.uses)]
    linear = [v for v in weights if all(node.op == "Gemm" and node.attribute("transB") for node, _ in v.uses)]
    return [value.data for value in sure + linear if value.data is not None]


def input_name(node: Node, position: int) -> str:
    return "".join(node.signature.inputs[position : position + 1])


def final_uses(value: Value) -> list[Use]:
    """The uses behind the nodes that only carry the elements there."""
    return list(islice(_followed(value, 0), _FARTHEST))


def _followed(source: Value, depth: int) -> Iterator[Use]:
    for node, position in source.uses:
        carries = node.op in ("Concat", DEFAULT) or (node.op in _CARRYING and position == 0)
        if carries and depth < 8 and all(output.dtype.is_float for output in node.outputs):
            for output in node.outputs:
                yield from _followed(output, depth + 1)
        else:
            yield node, position


def never_learned(use: Use) -> str | None:
    """Why nothing that is used in this way is trained."""
    node, position = use
    if position in _SETTINGS.get(node.op, ()):
        return SETTING
    if node.op in _DECIDING or (node.op == "Cast" and not node.output.dtype.is_float):
        return "no gradient reaches it"
    if node.op in ("Mul", "MatMul") and _makes_angles(node, position):
        return "it turns positions into angles"
    name = "x_scale" if node.op == "Mul" and _is_quantized(node.operands[1 - position]) else input_name(*use)
    return _reason_for(name)


@cache
def _reason_for(name: str) -> str | None:
    return next((reason for names, reason in _NOT_LEARNED.items() if names.fullmatch(name)), None)


def _source(value: Value) -> Value:
    while value.producer is not None and value.producer.op in _CARRYING and value.dtype.is_float:
        value = value.producer.operands[0]
    return value


def _makes_angles(node: Node, position: int) -> bool:
    other = _source(node.operands[1 - position])
    counts = other.dtype.is_integer or (other.producer is not None and other.producer.op == "Range")
    return counts and any(user.op in ("Sin", "Cos") for user, _ in final_uses(node.output))


def _is_quantized(value: Value) -> bool:
    """Whether it is integers from a quantized operator, or their scale."""
    node = _source(value).producer
    return node is not None and node.op in ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger")


def layer_slot(use: Use) -> str | None:
    """`weight` or `bias`, where a layer would hold the tensor."""
    node, position = use
    if node.op in _PRODUCTS or node.op in NORMS or node.op == "PRelu":
        return {1: "weight", 2: "bias"}.get(position)
    if node.op in RECURRENT_CELLS:
        return {1: "weight", 2: "weight", 3: "bias"}.get(position)
    if node.op == "Gather":
        return "weight" if position == 0 and node.operands[1].data is None else None
    if node.op.startswith("com.microsoft."):
        name = input_name(node, position)
        is_weight = name in ("B", "W", "gamma") or name.endswith(("weights", "embedding"))
        return "bias" if name in ("bias", "beta", "C") else "weight" if is_weight else None
    return "bias" if kernel_before(use) is not None else None


def kernel_before(use: Use) -> Value | None:
    """The stored matrix or kernel to whose result this use adds a bias."""
    node, position = use
    if node.op != "Add":
        kernel = _source(node.operands[1]) if node.op in _PRODUCTS and position == 2 else None
        return kernel if kernel is not None and kernel.data is not None else None
    product = node.operands[1 - position].producer
    if product is None or product.op not in _PRODUCTS or product.input(2):
        return None
    kernel = _source(product.operands[1])
    widths = [size for size in node.operands[position].shape or () if size != 1] or [1]
    return kernel if kernel.data is not None and len(widths) == 1 and widths[0] in kernel.data.shape else None


def standardizes_an_input(use: Use, model: Model) -> bool:
    """Whether it is the mean or the deviation in `(x - mean) / std`, before any layer."""
    node, position = use
    if node.op not in ("Sub", "Div") or position != 1:
        return False
    x = _source(node.operands[0])
    while (step := x.producer) and step.op in ("Sub", "Div", "Mul") and step.operands[1].data is not None:
        x = _source(step.operands[0])
    return x in model.graph.inputs
