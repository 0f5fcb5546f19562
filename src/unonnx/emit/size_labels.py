"""What to call, for a reader, the sizes that an exporter or shape inference only numbered."""

from __future__ import annotations

from unonnx.emit.roles import is_invented
from unonnx.emit.syntax.identifiers import ORDINALS, Namespace
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Model, Value

_SPATIAL = {4: ("channels", "height", "width"), 5: ("channels", "depth", "height", "width")}


def size_labels(model: Model) -> dict[str, Dim]:
    """A symbol to put in the place of each such size of the inputs and outputs."""
    graph = model.graph
    sizes = [
        (value, axis, name)
        for value in (*graph.inputs, *graph.outputs)
        for axis, size in enumerate(value.shape or ())
        for name in sorted(dims.symbols(size))
    ]
    namespace = Namespace({name for _, _, name in sizes})
    labels: dict[str, Dim] = {}
    for value, axis, name in sizes:
        if name not in labels and is_invented(name):
            if (twin := _batch_of_twin(model, value, axis, labels)) is not None:
                labels[name] = twin
                continue
            word = _label(model, value, axis)
            # Two sizes that the file does not say are equal get different words.
            wishes = [word, f"other_{word}", *(f"{ordinal}_{word}" for ordinal in ORDINALS[2:])]
            labels[name] = dims.symbol(namespace.unique(next(filter(namespace.is_free, wishes), word)))
    return labels


def _batch_of_twin(model: Model, state: Value, axis: int, labels: dict[str, Dim]) -> Dim | None:
    """A state that comes back with the batch along this axis, and is otherwise the same, went in with it."""
    first, shape = model.graph.inputs[0] if model.graph.inputs else state, list(state.tensor.dims)
    if state.producer is not None or state is first or len(first.shape or ()) < 2 or len(shape) < 3:
        return None
    shape[axis] = batch = first.tensor.dims[0]
    is_state = all(isinstance(size, int) for size in shape[:axis] + shape[axis + 1 :])
    comes_back = any(output.shape == tuple(shape) for output in model.graph.outputs)
    return dims.substitute(batch, labels) if is_state and comes_back and not isinstance(batch, int) else None


def _label(model: Model, value: Value, axis: int) -> str:
    rank, is_input = value.tensor.rank, value.producer is None
    if is_input and axis == 0 and rank > 1:
        return "batch"
    convolved = {len(node.output.shape or ()) for node in model.graph.walk() if node.op.startswith("Conv")}
    if rank in _SPATIAL and rank in convolved and axis:
        is_channels_last = is_input and any(user.op == "Transpose" for user in value.users)
        return _SPATIAL[rank][axis % (rank - 1) if is_channels_last else axis - 1]
    if not is_input and 3 in convolved and any(node.op == "ConvTranspose" for node in model.graph.walk()):
        return "frames"
    first = value.tensor.dims[0]
    is_sequence = axis in (1, rank - 1) and (first == 1 or not isinstance(first, int))
    return "count" if not is_input else "length" if is_sequence else "size"
