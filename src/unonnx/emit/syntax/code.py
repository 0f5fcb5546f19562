"""Source code as a tree, in no particular language.

Python's own syntax builds it: `F.gelu(x + 1)[:, 0]`, on `Expr`s, is the tree of that text.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from unonnx.ir.types import Type

Code = Any  # an Expr, or a number, str, None, slice, tuple or list that stands for one
_LITERALS = frozenset({int, float, bool, str, type(None)})


def _operator(symbol: str, *, swapped: bool = False) -> Callable[[Expr, Code], Expr]:
    return (lambda a, b: binary(symbol, b, a)) if swapped else (lambda a, b: binary(symbol, a, b))


class Expr:
    """`form` says what it is, `text` holds its own content, and `parts` its subexpressions.

    name(text)  literal(text)  attribute(text; owner)  call(function, arguments...)
    keyword(text; value)  index(owner, keys...)  slice(start, stop, step)  tuple(...)  list(...)
    binary(text; left, right)  unary(text; operand)  choice(condition, yes, no)  variable
    varying(text: Varying)  item(text: position; list of modules)

    A target may add forms that only its printer knows. `==` is identity: write `binary("==", ...)`.
    """

    __slots__ = ("form", "parts", "text")
    __array_ufunc__ = None
    __iter__ = None

    def __init__(self, form: str, text: Any = None, parts: Iterable[Code] = ()) -> None:
        self.form = form
        self.text = text
        for part in (trees := tuple(parts)):
            if type(part) is not Expr and type(part) is not Var:
                trees = tuple(map(expr, trees))
                break
        self.parts: tuple[Expr, ...] = trees

    def __getattr__(self, attribute: str) -> Expr:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return Expr("attribute", attribute, [self])

    def __call__(self, *arguments: Code, **keywords: Code) -> Expr:
        """A keyword that is None is left out."""
        if not keywords:
            return Expr("call", None, (self, *arguments))
        named = [Expr("keyword", key, (value,)) for key, value in keywords.items() if value is not None]
        return Expr("call", None, (self, *arguments, *named))

    def __getitem__(self, key: Code) -> Expr:
        return Expr("index", None, [self, *(key if isinstance(key, tuple) else [key])])

    def __bool__(self) -> bool:
        if self.form == "binary":
            raise TypeError("the truth of generated code is not known until it runs")
        return True

    def __neg__(self) -> Expr:
        return unary("-", self)

    def __invert__(self) -> Expr:
        return unary("~", self)

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", swapped=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", swapped=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", swapped=True)
    __matmul__, __xor__ = _operator("@"), _operator("^")
    __and__, __or__ = _operator("&"), _operator("|")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")


class Alias(Expr):
    """An expression with facts attached. It gives way to `inner` inside any larger tree."""

    __slots__ = ("inner",)

    def __init__(self, inner: Code) -> None:
        self.inner = tree = expr(inner)
        self.form, self.text, self.parts = tree.form, tree.text, tree.parts


Kind = Literal["value", "host", "device", "dtype", "module"]


class Var(Expr):
    """A local variable. It gets the first of `hints` that is free, once the function is complete.

    It holds a `value` of `type` (a tensor, a sequence...), a `host` scalar, or what its kind says.
    `find_hints` is called when they are first needed, since most variables are inlined or shared before.
    """

    __slots__ = ("_hints", "kind", "mutable", "pinned", "type")

    def __init__(
        self,
        *hints: str,
        type: Type | None = None,
        kind: Kind = "value",
        mutable: bool = False,
        pinned: bool = False,
        find_hints: Callable[[], tuple[str, ...]] | None = None,
    ) -> None:
        self.form, self.text, self.parts = "variable", None, ()
        self._hints = find_hints or hints
        self.type = type
        self.kind = kind
        self.mutable = mutable  # assigned more than once, or changed in place
        self.pinned = pinned  # worth a name even when it is used once

    @property
    def hints(self) -> tuple[str, ...]:
        if not isinstance(self._hints, tuple):
            self._hints = self._hints()
        return self._hints

    @hints.setter
    def hints(self, hints: tuple[str, ...]) -> None:
        self._hints = hints

    def twin(self, *, mutable: bool = False, pinned: bool = False) -> Var:
        """Another variable for the same thing."""
        twin = Var(type=self.type, kind=self.kind, mutable=mutable, pinned=pinned)
        twin._hints = self._hints
        return twin


class Varying(NamedTuple):
    name: str
    value: Hashable
    default: Hashable = ...
    annotation: str = ""


def varying(name: str, value: Hashable, default: Hashable = ..., annotation: str = "") -> Expr:
    """A literal that becomes a constructor argument if modules that are otherwise equal differ in it.

    As a keyword it is left out when it is the `default` in all of them.
    """
    return Expr("varying", Varying(name, value, default, annotation))


@dataclass(frozen=True, slots=True)
class LibraryName:
    """A library's function or class, as the value of a varying literal."""

    module: str
    name: str


def expr(code: Code) -> Expr:
    if isinstance(code, Expr):
        return code.inner if issubclass(type(code), Alias) else code
    if type(code) in _LITERALS:
        return Expr("literal", code)
    if isinstance(code, tuple | list):
        return Expr("tuple" if isinstance(code, tuple) else "list", None, code)
    if isinstance(code, slice):
        return Expr("slice", None, [code.start, code.stop, code.step])
    if isinstance(code, LibraryName):
        return attribute(name(code.module), code.name)
    if isinstance(code, np.generic):
        return Expr("literal", code.item())
    assert code is None or code is ... or isinstance(code, int | float | str), code
    return Expr("literal", code)


def name(text: str) -> Expr:
    """A name from the language or a library, never text from the model."""
    return Expr("name", text)


def attribute(owner: Code, text: str) -> Expr:
    return Expr("attribute", text, [owner])


def binary(symbol: str, left: Code, right: Code) -> Expr:
    return Expr("binary", symbol, [left, right])


def unary(symbol: str, operand: Code) -> Expr:
    return Expr("unary", symbol, [operand])


def choice(condition: Code, yes: Code, no: Code) -> Expr:
    return Expr("choice", None, [condition, yes, no])


def subtrees(tree: Expr) -> Iterator[Expr]:
    """Each before its parts, and those from left to right."""
    pending = [tree]
    while pending:
        yield (tree := pending.pop())
        if parts := tree.parts:
            pending += parts[::-1]


def variables_in(trees: Sequence[Expr], found: list[Var]) -> list[Var]:
    """Add each occurrence to `found`, from left to right."""
    for tree in trees:
        if parts := tree.parts:
            variables_in(parts, found)
        elif isinstance(tree, Var):
            found.append(tree)
    return found


def transform(tree: Expr, change: Callable[[Expr], Expr | None]) -> Expr:
    """Replace the outermost subtrees for which `change` returns something."""
    if (changed := change(tree)) is not None:
        return changed
    if not (old := tree.parts):
        return tree
    parts = tuple([transform(part, change) for part in old])
    return tree if parts == old else Expr(tree.form, tree.text, parts)


def fingerprint(tree: Expr, leaf: Callable[[Expr], Hashable | None] | None = None) -> Hashable:
    """A key that equal trees share. `leaf` may give the key of a subtree."""
    if leaf is not None and (key := leaf(tree)) is not None:
        return key
    if (form := tree.form) == "variable" and isinstance(tree, Var):
        return tree
    if form in ("literal", "varying"):
        return form, repr(tree.text)  # 1, 1.0 and True differ
    found = [form, tree.text]
    for part in tree.parts:
        found.append(fingerprint(part, leaf))
    return tuple(found)


@dataclass(eq=False, slots=True)
class Stmt:
    """assign: targets = values, all at once.  unpack: targets = *values[0].  do: values[0].
    declare: targets, assigned later.  if: values[0], two blocks.  for: targets in values[0], one
    block.  while: values[0], one block.  break.  return: values.  assert: values are equal.
    """

    form: str
    targets: list[Var] = field(default_factory=list)
    values: list[Expr] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def reads(self) -> list[Var]:
        """The variables in the statement's own expressions, once for each occurrence."""
        return variables_in(self.values, [])


Block = list[Stmt]


def stmt(form: str, targets: Sequence[Var] = (), values: Sequence[Code] = (), *blocks: Block) -> Stmt:
    return Stmt(form, list(targets), [expr(value) for value in values], list(blocks))


def assign(target: Var, value: Code) -> Stmt:
    return Stmt("assign", [target], [expr(value)], [])


def statements(block: Block) -> Iterator[Stmt]:
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from statements(inner)


def blocks(block: Block) -> list[Block]:
    outer = [statement for statement in block if statement.blocks]
    return [block, *(inner for statement in statements(outer) for inner in statement.blocks)]


def copied(block: Block) -> Block:
    """New statements, with the same variables and expressions."""
    return [Stmt(s.form, list(s.targets), list(s.values), list(map(copied, s.blocks))) for s in block]


def substitute(block: Block, change: Callable[[Expr], Expr | None]) -> None:
    for statement in statements(block):
        statement.values = [transform(value, change) for value in statement.values]
