"""Linear layers, from MatMul and Gemm."""

from __future__ import annotations

from unonnx.ir.graph import Node, Value
from unonnx.ir.ops.signatures import LINEAR
from unonnx.ir.ops.traits import RESHAPING
from unonnx.ir.paths import is_within, named_path
from unonnx.passes.engine.builder import Builder, Replacement
from unonnx.passes.engine.match import Rules
from unonnx.passes.engine.queries import made_by, only_from
from unonnx.passes.fuse.parameters import after_layer, as_parameter, may_own, stored

FUSE = Rules()
_TURNED = (
    "Some linear weights are [in, out] under their checkpoint keys, and PyTorch's layer holds [out, in]. "
    "Transpose them if you load the original checkpoint into PyTorch code."
)


def _is_weight(value: Value) -> bool:
    turned = made_by(value, "Transpose")
    source = turned.operands[0] if turned else value
    return source.data is not None and source.dtype.is_float and len(source.data.shape) == 2


def _turned(b: Builder, weight: Value) -> Value:
    if weight.data is not None and weight.name.endswith(".weight") and _TURNED not in b.model.notes:
        b.model.notes.append(_TURNED)
    if weight.data is not None and weight.trainable and len(weight.uses) == 1:
        return Value.constant(weight.data.transposed(), weight.name, trainable=True)
    return b.Transpose(weight, perm=[1, 0])


def _plain_bias(product: Node) -> Value | None:
    """The stored vector that is added to a product with a stored matrix, if nothing else reads that."""
    (x, weight), uses = product.operands, product.output.uses
    if len(uses) != 1 or weight.data is None or x.data is not None or not _is_weight(weight):
        return None
    ((user, position),) = uses
    vector = user.operands[1 - position] if user.op == "Add" else None
    is_vector = vector is not None and vector.data is not None and vector.shape == weight.data.shape[1:]
    return vector if vector and is_vector and may_own(product, vector, user) else None


@FUSE.on("MatMul")
def from_matmul(b: Builder, node: Node) -> Replacement:
    """The transpose cancels one in the file, or else becomes the layout in which the weight is stored."""
    x, weight = node.operands
    if not _is_weight(weight) or x.data is not None or _plain_bias(node):
        return None
    return b.op(LINEAR, x, _turned(b, weight))


@FUSE.on("Add")
def from_matmul_and_bias(b: Builder, node: Node) -> Replacement:
    """The commonest case, in one step."""
    for value in node.operands:
        if (product := made_by(value, "MatMul")) and (vector := _plain_bias(product)):
            b.scope = product.scope
            weight = _turned(b, product.operands[1])
            _name_after_bias(weight, vector)
            return b.op(LINEAR, product.operands[0], weight, vector)
    return None


@FUSE.on("Gemm")
def from_gemm(b: Builder, node: Node) -> Replacement:
    x, weight, bias = node.operands[0], node.operands[1], node.input("C")
    if not _is_weight(weight) or node.attribute("transA") or node.attribute("alpha") != 1:
        return None
    if bias is not None and node.attribute("beta") != 1:
        return None
    y = b.op(LINEAR, x, weight if node.attribute("transB") else _turned(b, weight))
    return y if bias is None else b.Add(y, bias)


@FUSE.on("Add")
def bias(b: Builder, node: Node) -> Replacement:
    for linear, operand in after_layer(node, LINEAR):
        b.scope = linear.scope
        if linear.has("bias"):
            continue
        # A vector needs no rank of the other operand to be a bias.
        fits = operand.shape == linear.operands[1].tensor.dims[:1] and stored(operand) is operand
        if vector := operand if fits else as_parameter(b, operand, linear.output, -1):
            _name_after_bias(linear.operands[1], vector)
            return b.op(LINEAR, *linear.operands, vector)
    return None


def _name_after_bias(weight: Value, bias: Value) -> None:
    """A weight loses its name when the exporter transposes it, but `in_proj_bias` tells what that was."""
    weight = weight if weight.producer is None else weight.producer.operands[0]
    if weight.data is not None and not named_path(weight.name) and bias.name.endswith("_bias"):
        weight.name = f"{bias.name.removesuffix('bias')}weight"


@FUSE.on(*RESHAPING)
def flattened_around(b: Builder, node: Node) -> Replacement:
    """Gemm takes matrices only, so exporters merge the leading axes before it and restore them after."""
    linear = only_from(node.operands[0], LINEAR)
    flatten = linear and made_by(linear.operands[0], *RESHAPING)
    if linear is None or flatten is None:
        return None
    x, shape = flatten.operands[0], node.output.shape
    features_out, features_in = linear.operands[1].tensor.dims
    if not x.shape or not shape or len(flatten.output.shape or ()) != 2:
        return None
    restored = shape[-1] == features_out
    if not restored and x.shape[-1] != features_in:
        return None
    # A reshape that remains is the caller's, when the layer's module would hold nothing else.
    own = flatten.scope == linear.scope and not (x.producer and is_within(x.producer.scope, linear.scope))
    b.scope = linear.scope[:-1] if own else flatten.scope
    rows = b.reshape(x, (*shape[:-1], features_in)) if restored else x
    b.scope = linear.scope
    y = rows and b.op(LINEAR, rows, *linear.inputs[1:])
    b.scope = node.scope
    return y if restored else y and b.reshape(y, shape)
