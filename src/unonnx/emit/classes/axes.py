"""Which fixed axes of a graph must grow together, and which cannot change at all.

An operator that is not known here pins all that it touches.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from unonnx.ir.dims import Dim
from unonnx.ir.graph import Graph, Node, Value
from unonnx.ir.ops import traits
from unonnx.ir.ops.signatures import ATTENTION, LINEAR, ROLL, SIZES, SWAP_HALVES, UNBIND
from unonnx.passes.engine.queries import permutation
from unonnx.structure.host import DIM

TensorAxis = tuple[Value, int]

_OTHER_ALIGNED = traits.named("Dropout Identity PRelu RandomNormalLike RandomUniformLike")
_ALIGNED = traits.UNARY | traits.BROADCASTING | traits.FEATURE_NORMS | _OTHER_ALIGNED
_SAME_RANK = traits.POOLS | traits.named(
    "CumSum Expand GlobalAveragePool GlobalMaxPool LogSoftmax Pad Resize Slice Softmax Tile Trilu"
)


def axes_of(value: Value | None) -> list[TensorAxis]:
    return [] if value is None else [(value, axis) for axis in range(len(value.shape or ()))]


def size_of(axis: TensorAxis) -> Dim:
    value, position = axis
    return (value.shape or value.tensor.dims)[position]


def is_fixed(axis: TensorAxis) -> bool:
    size = size_of(axis)
    return isinstance(size, int) and size > 1


class Axes:
    """A union-find over axes. None is the set of those that are pinned."""

    def __init__(self, graph: Graph) -> None:
        self._parents: dict[TensorAxis | None, TensorAxis | None] = {}
        self._regrouped: list[tuple[list[TensorAxis], list[TensorAxis]]] = []
        self._pinned: list[TensorAxis] = [axis for value in graph.inputs for axis in axes_of(value)]
        self._like: dict[Value, Value] = {}  # an earlier value whose axes are all this one's
        queries: list[Value] = []
        for node in graph.walk():
            self._visit(node)
            queries += node.operands[:1] if node.op == ATTENTION and len(node.output.shape or ()) == 4 else ()
        self._roles = {self.find((q, 3)): "head_dim" for q in queries if len(q.shape or ()) == 4}
        self._roles |= {self.find((q, 1)): "num_heads" for q in queries if len(q.shape or ()) == 4}
        products = (node for node in graph.nodes if node.op == "MatMul")
        self._roles |= {self.find((node.output, 1)): "num_heads" for node in products if _is_by_heads(node)}
        self._roles = {
            root: role for root, role in self._roles.items() if root is not None and is_fixed(root)
        }
        # As between the model's own stages: more heads, unless it is their size that differs.
        counts = [len({q.tensor.dims[axis] for q in queries if len(q.shape or ()) == 4}) for axis in (1, 3)]
        self._growing = "head_dim" if counts[0] == 1 < counts[1] else "num_heads"

    def find(self, axis: TensorAxis | None) -> TensorAxis | None:
        if axis is not None and axis[0] in self._like:
            axis = (self._like[axis[0]], axis[1])
        root = axis
        while root in self._parents:
            root = self._parents[root]
        while axis != root:
            self._parents[axis], axis = root, self._parents[axis]
        return root

    def join(self, *axes: TensorAxis | None) -> None:
        fixed = [axis for axis in axes if axis is None or is_fixed(axis)]
        for axis in fixed[1:]:
            self._unite(self.find(fixed[0]), self.find(axis))

    def _unite(self, leader: TensorAxis | None, root: TensorAxis | None) -> None:
        if root is None:
            leader, root = root, leader
        if root != leader:
            self._parents[root] = leader

    def pin(self, axes: Iterable[TensorAxis]) -> None:
        self._pinned += axes

    def role(self, axis: TensorAxis) -> str:
        """Asked before `settle`."""
        return self._roles.get(self.find(axis), "")

    def settle(self, joined: list[list[TensorAxis]], pinned: list[TensorAxis]) -> None:
        """Where a reshape splits or merges axes, one on each side grows: the heads, or else the largest."""
        regrouped = [(sides, [list(filter(is_fixed, side)) for side in sides]) for sides in self._regrouped]
        self.pin(axis for _, fixed in regrouped if not all(fixed) for side in fixed for axis in side)
        stuck = set(map(self.find, (*self._pinned, *pinned))) if regrouped else set()

        def fitness(axis: TensorAxis) -> tuple[bool, Dim]:
            return self.role(axis) == self._growing and self.find(axis) not in stuck, size_of(axis)

        for sides, fixed in regrouped:
            if not all(fixed):
                continue
            pair = [max(side[::-1], key=fitness) for side in fixed]
            if min(map(len, sides)) > 1:
                pair = [fixed[0][-1], fixed[1][-1]] if size_of(fixed[0][-1]) == size_of(fixed[1][-1]) else []
            joined.append(pair)
            self.pin(axis for side in fixed for axis in side if axis not in pair)
        for axes in joined:
            self.join(*axes)
        self.join(None, *self._pinned, *pinned)

    def _visit(self, node: Node) -> None:
        if node.op in (SIZES, DIM) or (node.op in _ALIGNED and self._keeps_shape(node)):
            return
        values = [*node.operands, *node.outputs]
        if None in [value.shape for value in values] or node.subgraphs or not self._follow(node):
            self.pin(axis for value in (*values, *node.reads()) for axis in axes_of(value))

    def _keeps_shape(self, node: Node) -> bool:
        """The common case of an aligned operator, which needs no entry for each axis."""
        shape = node.output.shape
        tensors = [self._like.get(value, value) for value in node.operands if value.shape != ()]
        if shape is None or not tensors or any(value.shape != shape for value in tensors):
            return False
        first = self._like[node.output] = tensors[0]
        for other in tensors[1:]:
            self._align(axes_of(first), axes_of(other))
        return True

    def _follow(self, node: Node) -> bool:
        if not node.operands:
            return False
        op, x, y = node.op, axes_of(node.operands[0]), axes_of(node.output)
        others = [axes_of(value) for value in node.operands[1:]]
        if op == LINEAR:
            self._align(x[:-1], y[:-1])
            self.join(x[-1], others[0][1])
            self.join(y[-1], others[0][0], *(axis for bias in others[1:] for axis in bias[-1:]))
        elif op in traits.CONVOLUTIONS:
            made, taken = others[0][:2] if op == "Conv" else others[0][1::-1]
            self.join(x[1], taken)
            self.join(y[1], made, *(bias[0] for bias in others[1:]))
            if node.attribute("group") != 1:
                self.join(x[1], y[1], *others[0][:2])
            self.pin([x[0], y[0], *x[2:], *y[2:], *others[0][2:]])
        elif op in traits.CHANNEL_NORMS:
            self._align(x, y)
            self.join(x[1], *(axis for other in others for axis in other))
        elif op in _ALIGNED:
            for operand in (x, *others):
                self._align(operand, y)
        elif op in _SAME_RANK or (op in traits.REDUCING and len(x) == len(y)):
            self._align(x, y, vanishing=op in traits.REDUCING or op.startswith("Global"))
            kept = {
                axis for old, axis in zip(x[::-1], y[::-1], strict=False) if size_of(old) == size_of(axis)
            }
            self.pin(axis for axis in y if axis not in kept)
        elif op in traits.REDUCING and isinstance(reduced := _reduced(node), tuple):
            self._align([axis for axis in x if axis[1] not in [at % len(x) for at in reduced]], y)
        elif op in ("Concat", "Split"):
            parts = others if op == "Concat" else [axes_of(value) for value in node.outputs[1:]]
            for same in zip(x, y, *parts, strict=True):
                self.join(*same) if all(map(is_fixed, same)) else self.pin(same)
        elif op == "Transpose" and (order := permutation(node)):
            self._align([x[at] for at in order], y)
        elif op in traits.RESHAPING:
            self._reshape(x, y)
        elif op == "Gather":
            at = node.attribute("axis") % len(x)
            self._align([*x[:at], *others[0], *x[at + 1 :]], y)
            self.pin([x[at], *others[0]])
        elif op == "MatMul" and min(len(x), len(others[0])) > 1:
            self._align([x[-1]], [others[0][-2]])
            # Scores are scaled by a constant that suits this size alone.
            self.pin(x[-1:] if all(value.data is None for value in node.operands) else ())
            self._align(x[:-1], y[:-1])
            self._align([*others[0][:-2], others[0][-1]], [*y[:-2], y[-1]])
        elif op == ATTENTION and all(len(axes) == 4 for axes in (x, y, *others[:2])):
            heads = [
                x[1],
                y[1],
                others[0][1],
                others[1][1],
                *(mask[-3] for mask in others[2:] if len(mask) > 2),
            ]
            self.join(*heads)
            self.pin(axis for axes in (x, y, *others) for axis in axes[:-1] if axis not in heads)
            self.join(x[3], others[0][3], others[1][3], y[3])
            self.pin(mask[-1] for mask in others[2:] if mask)
            self.pin(x[3:] if node.attribute("scale") is not None else ())
        elif op == UNBIND:
            at = node.attribute("axis") % len(x)
            self.pin([x[at]])
            for part in node.outputs:
                self._align(x[:at] + x[at + 1 :], axes_of(part))
        elif op in (ROLL, SWAP_HALVES):
            self._align(x, y)
            self.pin(x[at] for at in node.attribute("axes", [-1]))
        else:
            return False
        return True

    def _align(self, before: list[TensorAxis], after: list[TensorAxis], *, vanishing: bool = False) -> None:
        """From the last axis back, as in broadcasting."""
        for a, b in zip(before[::-1], after[::-1], strict=False):
            if (size := size_of(a)) != size_of(b):
                self.pin([a, b] if size != 1 and not vanishing else ())
            elif isinstance(size, int) and size > 1:
                self._unite(self.find(a), self.find(b))

    def _reshape(self, before: list[TensorAxis], after: list[TensorAxis]) -> None:
        for left, right in _groups(*([a for a in axes if size_of(a) != 1] for axes in (before, after))):
            if len(left) == len(right) == 1:
                self._align(left, right)
            else:
                self._regrouped.append((left, right))


def _is_by_heads(product: Node) -> bool:
    """Whether it is a step of an attention that is spelled out."""
    shapes = [value.shape or () for value in product.operands if value.data is None]
    return [len(shape) for shape in shapes] == [4, 4] and shapes[0][1] == shapes[1][1]


def _reduced(node: Node) -> object:
    axes = node.input("axes")
    return None if axes is not None and axes.data is None else node.static("axes")


def _groups(a: list[TensorAxis], b: list[TensorAxis]) -> Iterator[tuple[list[TensorAxis], list[TensorAxis]]]:
    """The shortest stretches of the two that hold the same elements."""
    products = [list(accumulate(map(size_of, side), lambda total, size: total * size)) for side in (a, b)]
    cuts = [(0, 0)]
    for i, product in enumerate(products[0][:-1], 1):
        if product in products[1][cuts[-1][1] : -1]:
            cuts.append((i, products[1].index(product, cuts[-1][1]) + 1))
    for (i, j), (stop, end) in pairwise([*cuts, (len(a), len(b))]):
        yield a[i:stop], b[j:end]
