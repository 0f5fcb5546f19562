"""Where a function reads each symbolic size: from the shape of a tensor, or from a variable."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from unonnx.emit import roles
from unonnx.emit.state import SharedState
from unonnx.emit.syntax.code import Expr, Var, varying
from unonnx.ir import dims
from unonnx.ir.dims import Dim
from unonnx.ir.graph import Value
from unonnx.ir.types import DType, TensorType
from unonnx.structure.size_recipes import Recipe, Step

IN_FORMULA = "term_size"  # a number in a formula, which is no axis's size
INTEGER = TensorType(DType.INT64, ())


@dataclass(eq=False)
class ShapeRead:
    """The sizes that are read from one tensor. They are known only when the function is complete."""

    tensor: Expr
    rank: int
    variables: dict[int, Var] = field(default_factory=dict)


class SizeSources(dict[Dim, Var | tuple[ShapeRead, int]]):
    def learn(self, value: Value, code: Expr) -> ShapeRead | None:
        """The read of the value's shape, if that has a size which was not at hand before."""
        if isinstance(code, Var) and code.kind == "host":
            self.update({size: code for size in value.elements or () if isinstance(size, dims.Formula)})
            return None
        read, shape = None, value.shape or ()
        for axis, size in enumerate(shape):
            if not isinstance(size, int) and size not in self and not self._is_plain_sum(size):
                read = read or ShapeRead(code, len(shape))
                self[size] = (read, axis)
        return read

    def _is_plain_sum(self, size: dims.Formula) -> bool:
        """Whether it adds two sizes that are at hand, as `past + seq` does."""
        atoms = [atom for factors, _ in size.terms for atom in factors]
        is_sum = len(size.terms) == 2 and all(len(factors) < 2 for factors, _ in size.terms)
        return is_sum and all(dims.from_atom(a) in self for a in atoms)

    def code(self, shared: SharedState, recipe: Recipe) -> Any:
        if isinstance(recipe, Step):
            operands = [self.code(shared, operand) for operand in recipe.operands]
            annotation = shared.language.size_annotation
            operands = [
                varying(IN_FORMULA, o, ..., annotation) if isinstance(o, int) and o > 1 else o
                for o in operands
            ]
            return shared.language.host_operation(recipe.op, operands)
        if isinstance(recipe, int):
            return recipe
        if isinstance(found := self[recipe], Var):
            return found
        read, axis = found
        if axis not in read.variables:
            name = shared.size_name(recipe)
            hints = (name,) if name else roles.axis_names(axis, read.rank, has_images=shared.has_images)
            if not name and axis == 0 and isinstance(recipe, dims.Formula) and recipe.terms[0][1] > 1:
                hints = ("count",)  # of windows or heads, which is no batch
            read.variables[axis] = Var(*hints, type=INTEGER, kind="host", pinned=True)
        return read.variables[axis]
