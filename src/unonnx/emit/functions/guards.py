"""The checks at the start of the model's `forward`: all that the conversion assumed of the inputs."""

from __future__ import annotations

from collections import Counter
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from unonnx.emit.language import ExpectedShape, Language
from unonnx.emit.program import Method
from unonnx.emit.syntax.code import Block, Expr, Var
from unonnx.emit.syntax.identifiers import Namespace, comment
from unonnx.ir import dims
from unonnx.ir.assumptions import Assumptions, Bound
from unonnx.ir.dims import Dim
from unonnx.ir.types import Shape, TensorType, Type
from unonnx.shapes.lattice import ANY
from unonnx.structure.decoder_cache import period
from unonnx.structure.size_recipes import Recipe, Step, express


class _Place(NamedTuple):
    """Where a symbol first occurs."""

    tensor: Expr
    name: str
    axis: int
    shape: Shape


def add_guards(language: Language, forward: Method, assumed: Assumptions) -> None:
    guards = _Guards(language, forward)
    shapes = iter(assumed.shapes)
    checks: Block = []
    cache: list[Shape] = []
    for variable, given in forward.parameters.items():
        if isinstance(given, list):
            cache = [shape or () for shape in islice(shapes, len(given))]
        elif (shape := next(shapes)) is not None:
            checks += guards.of_input(variable, forward.names[variable], shape)
            if isinstance(variable.type, TensorType) and any(map(dims.symbols, shape)):
                guards.checked.setdefault(shape, (variable, forward.names[variable]))
    # What may read the cache waits until an empty one has been filled.
    filled = next(at for at, s in enumerate(forward.body, 1) if s.form == "if") if cache else 0
    later = guards.of_cache(forward.body[filled - 1].blocks[0][-1].targets[0], cache) if cache else []
    later += [check for bound in assumed.bounds() for check in guards.of_bound(bound)]
    forward.body[:filled] = [*checks, *forward.body[:filled], *later]


class _Guards:
    def __init__(self, language: Language, forward: Method) -> None:
        self.language, self.forward = language, forward
        self.places: dict[Dim, _Place] = {}
        self.checked: dict[Shape, tuple[Expr, str]] = {}  # inputs whose shape others can be compared with
        self.item_name = Namespace(language.reserved | set(forward.names.values())).unique("item")

    def of_input(self, variable: Var, name: str, shape: Shape) -> Block:
        held = variable.type
        if held is None or isinstance(held, TensorType):
            return self._of_tensor(variable, name, shape)
        return self.language.for_contents(
            variable, lambda: self._new_item(held.element), lambda item: self.of_input(item, name, shape)
        )

    def of_cache(self, held: Var, shapes: list[Shape]) -> Block:
        """One loop for each kind of tensor in it."""
        language, name = self.language, self.forward.names[held]
        counts = Counter(size for shape in shapes for size in shape)
        for position, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                if not isinstance(size, int):
                    place = _Place(language.list_item(held, position), f"{name}[{position}]", axis, shape)
                    counts[size] += self.places.setdefault(size, place) is not place
        patterns = [
            tuple(n if isinstance(n, int) or counts[n] > 1 else ANY for n in shape) for shape in shapes
        ]
        message = f"{name} must be empty or hold {len(shapes)} tensors"
        checks = language.check_size(language.list_length(held), "==", len(shapes), message)
        step = period(patterns)
        for start, pattern in enumerate(patterns[:step]):
            body = partial(
                self._of_tensor,
                name=f"each of {name}" if step == 1 else f"{name}[{start}::{step}]",
                shape=pattern,
            )
            checks += language.for_contents(
                language.list_view(held, start, None, step), partial(self._new_item, TensorType()), body
            )
        return checks

    def _new_item(self, held: Type) -> Var:
        item = Var(type=held)
        self.forward.names[item] = self.item_name
        return item

    def _of_tensor(self, tensor: Var, name: str, shape: Shape) -> Block:
        sizes: list[Any] = []
        sources: dict[str, None] = {}
        for axis, size in enumerate(shape):
            if isinstance(size, int):
                sizes.append(size)
            elif size == ANY:
                sizes.append(None)
            elif (place := self.places.get(size)) is None:
                self.places[size] = _Place(tensor, name, axis, shape)
                sizes.append(None)
            else:
                sources[place.name] = None
                sizes.append(self.language.shape_of(place.tensor)[place.axis])
        twin = self.checked.get(shape)
        words = ", ".join(
            "_" if code is None else comment(str(size)) for size, code in zip(shape, sizes, strict=True)
        )
        text = f"[{words}]" + (f", to match {' and '.join(sources)}" if sources else "")
        return self.language.check_shape(tensor, ExpectedShape(name, sizes, twin, text))

    def of_bound(self, bound: Bound) -> Block:
        size, op, limit = bound
        wanted = f"{limit} or {'more' if op == '>=' else 'less'}"
        if (place := self.places.get(size)) is not None:
            wanted = "not be empty" if (op, limit) == (">=", 1) else f"have a size of {wanted}"
            code = self.language.shape_of(place.tensor)[place.axis]
            return self.language.check_size(
                code, op, limit, f"{place.name} must {wanted} along axis {place.axis}"
            )
        recipe = express(size, self.places)
        assert recipe is not None, "only a condition on the inputs is assumed"
        places = {name: self.places[dims.symbol(name)] for name in dims.symbols(size)}
        spelled = {name: dims.symbol(f"{p.name}.shape[{p.axis}]") for name, p in places.items()}
        message = f"{dims.substitute(size, spelled)} must be {wanted}"
        return self.language.check_size(self._code(recipe), op, limit, message)

    def _code(self, recipe: Recipe) -> Any:
        if isinstance(recipe, Step):
            return self.language.host_operation(recipe.op, [self._code(part) for part in recipe.operands])
        if isinstance(recipe, int):
            return recipe
        place = self.places[recipe]
        size = Var(type=TensorType(), kind="host")
        return self.language.read_dims(place.tensor, len(place.shape), {place.axis: size})[0].values[0]
