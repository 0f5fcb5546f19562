"""nn.RNN, nn.GRU, nn.LSTM and nn.LSTMCell. Other recurrent nodes become loops."""

from __future__ import annotations

import numpy as np

from unonnx.emit.context import Context
from unonnx.emit.select.spelling import Tensor
from unonnx.emit.syntax.code import Expr, attribute
from unonnx.errors import UnsupportedError
from unonnx.ir.graph import Model, Value
from unonnx.ir.ops.signatures import RECURRENT
from unonnx.ir.tensor import Array
from unonnx.shapes.inference import Inference
from unonnx.structure.tree import Stored
from unonnx.targets.torch.syntax import construct, nn, ops, spell

# Where ONNX has each of torch's gates.
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}


def require_steps(model: Model) -> None:
    """torch's layers raise on a sequence of no steps, without naming the input."""
    for node in model.graph.nodes:
        if node.op == RECURRENT and not node.attribute("single_step") and (shape := node.operands[0].shape):
            Inference(model).assume(shape[node.attribute("batch_first")] - 1)


def _stored(weight: Value, cell: str, direction: int, half: int | None = None) -> Stored:
    """One direction's weight in torch's order of gates. A bias has two halves."""
    if weight.data is None:
        raise UnsupportedError("its weights are not constants")
    shape = weight.data.shape[1:] if half is None else (weight.data.shape[1] // 2,)

    def reorder(array: Array) -> Array:
        own = array[direction] if half is None else np.split(array[direction], 2)[half]
        return own.reshape(len(_GATES[cell]), -1)[_GATES[cell]].reshape(shape)

    return Stored(weight.data.rearranged(reorder, shape), weight, trainable=True)


@spell(RECURRENT)
def recurrent(
    c: Context,
    x: Tensor,
    lengths: Tensor | None,
    h: Tensor | None,
    cell_state: Tensor | None,
    *weights: Value | None,
    cell: str,
    batch_first: int,
    relu: int,
    single_step: int,
) -> list[Expr | None]:
    first, recurrence, bias = weights[:3]
    assert first is not None and recurrence is not None
    directions, _, hidden = recurrence.tensor.dims
    stored: dict[str, Stored] = {}
    for depth in range(len(weights) // 3):
        own = weights[3 * depth :][:3]
        parts = {
            "weight_ih": (own[0], None),
            "weight_hh": (own[1], None),
            "bias_ih": (own[2], 0),
            "bias_hh": (own[2], 1),
        }
        for side, suffix in enumerate(["", "_reverse"] if directions == 2 else [""]):
            stored |= {
                key if single_step else f"{key}_l{depth}{suffix}": _stored(w, cell, side, half)
                for key, (w, half) in parts.items()
                if w
            }
    constructor = construct(
        attribute(nn, f"{cell}Cell" if single_step else cell),
        {"input_size": first.tensor.dims[2], "hidden_size": hidden},
        num_layers=(len(weights) // 3, 1),
        **({"nonlinearity": ("relu", "tanh")} if relu else {}),
        bias=(bias is not None, True),
        batch_first=(bool(batch_first), False),
        bidirectional=(directions == 2, False),
    )
    layer = c.layer(cell.lower(), constructor, **stored)
    state = [] if h is None else [h if cell_state is None else (h, cell_state)]
    call = layer(x, *state) if lengths is None else ops.run_packed(layer, x, lengths, *state)
    y, *finals = c.node.outputs
    names = [name if final.uses else "_" for name, final in zip(("hidden", "cell"), finals, strict=False)]
    if single_step:
        return [None, *c.unpack(call, names)]
    if len(names) == 1 or set(names) == {"_"}:
        return [*c.unpack(call, [y, names[0]])]
    steps, pair = c.unpack(call, [y, "state"])
    return [steps, *c.unpack(pair, names)]
