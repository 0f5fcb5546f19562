"""Sizes as formulas over named symbols.

A formula is a sorted sum of products of atoms, and a constant is always a plain int. Every symbol
is an integer that is 0 or more, and every divisor is taken to be nonzero. `==` compares forms: equal
forms have equal values, and `provably_equal` can tell more.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

Interval = tuple[float, float]  # ints, or infinities

_CACHE_SIZE = 1 << 16
_MOST_TERMS = 1 << 10
_MOST_CASE_SPLITS = 4  # the cost of `bounds` doubles with each


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str

    @property
    def text(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Apply:
    op: Literal["//", "%", "min", "max"]
    args: tuple[Dim, ...]
    text: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.op in ("min", "max"):
            text = f"{self.op}({', '.join(map(str, self.args))})"
        else:
            text = self.op.join(map(_operand_text, self.args))
        object.__setattr__(self, "text", text)


class Formula:
    """Build one with `symbol` and arithmetic. The constant term, if any, is last and has no factors."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Formula) and self._hash == other._hash and self.terms == other.terms

    def __reduce__(self) -> tuple[type[Formula], tuple[tuple[Term, ...]]]:
        return Formula, (self.terms,)  # the hash of a str differs between processes

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _modulo(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _modulo(other, self)

    def __repr__(self) -> str:
        text = ""
        for factors, coefficient in sorted(self.terms, key=lambda term: term[1] < 0):
            parts = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
            alone = len(parts) + len(factors) == 1 and (bool(text) or coefficient > 0)
            parts += [atom.text if alone else _factor_text(atom) for atom in factors]
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join(parts)
        return text


Dim = int | Formula
Atom = Symbol | Apply
Factors = tuple[Atom, ...]
Term = tuple[Factors, int]


@lru_cache(_CACHE_SIZE)
def symbol(name: str) -> Formula:
    return from_atom(Symbol(name))


def from_atom(atom: Atom) -> Formula:
    return Formula((((atom,), 1),))


def as_atom(dim: Dim | None) -> Atom | None:
    """The atom that `dim` consists of, if it is nothing more."""
    if isinstance(dim, Formula) and len(dim.terms) == 1:
        factors, coefficient = dim.terms[0]
        if coefficient == 1 and len(factors) == 1:
            return factors[0]
    return None


def linear_atoms(dim: Dim) -> list[tuple[Apply, int]]:
    """The operations that are a term by themselves, with their coefficients."""
    return [(f[0], c) for f, c in _terms(dim) if len(f) == 1 and isinstance(f[0], Apply)]


def sum_of(dims: Iterable[Dim]) -> Dim:
    """Unlike `sum`, it does not sort the terms again for each dim."""
    return _collect(term for dim in dims for term in _terms(dim))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


@lru_cache(_CACHE_SIZE)
def symbols(dim: Dim) -> frozenset[str]:
    names: set[str] = set()
    for factors, _ in _terms(dim):
        for atom in factors:
            names.update(*([[atom.name]] if isinstance(atom, Symbol) else map(symbols, atom.args)))
    return frozenset(names)


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Raises ZeroDivisionError where a divisor becomes 0."""
    if not isinstance(dim, Formula) or values.keys().isdisjoint(symbols(dim)):
        return dim
    return sum_of(
        coefficient * product(_substitute_atom(atom, values) for atom in factors)
        for factors, coefficient in dim.terms
    )


@lru_cache(_CACHE_SIZE)
def exact_div(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where `b` divides `a` as a polynomial."""
    if b == 0:
        return None
    lead, lead_coefficient = max(_terms(b), key=_degree_order)
    quotient: Dim = 0
    while a != 0:
        factors, coefficient = max(_terms(a), key=_degree_order)
        remaining = _without(factors, lead)
        if remaining is None or coefficient % lead_coefficient:
            return None
        step = _collect([(remaining, coefficient // lead_coefficient)])
        quotient, a = quotient + step, a - step * b
    return quotient


def provably_le(a: Dim, b: Dim) -> bool:
    return a == b or bounds(b - a)[0] >= 0


def provably_equal(a: Dim, b: Dim) -> bool:
    return a == b or bounds(b - a) == (0, 0)


def provably_different(a: Dim, b: Dim) -> bool:
    if a == b:
        return False
    low, high = bounds(b - a)
    return low > 0 or high < 0


def bounds(dim: Dim) -> Interval:
    """The least and the greatest value that `dim` may take. Either may be infinite."""
    return _bounds(dim, _MOST_CASE_SPLITS) if isinstance(dim, Formula) else (dim, dim)


@lru_cache(_CACHE_SIZE)
def _bounds(dim: Dim, splits: int) -> Interval:
    low: float = 0
    high: float = 0
    for factors, coefficient in _terms(dim):
        span: Interval = (coefficient, coefficient)
        for atom in factors:
            span = _times(span, _atom_bounds(atom))
        low, high = low + span[0], high + span[1]
    applied = linear_atoms(dim)
    if splits and applied and len(_terms(dim)) > 1:
        # Intervals miss related terms, as in `a - min(a, 5)`. Splitting an atom into cases finds them.
        atom, coefficient = max(applied, key=lambda pair: len(pair[0].text))
        opened = _open(atom, coefficient, dim - coefficient * from_atom(atom), splits - 1)
        low, high = max(low, opened[0]), min(high, opened[1])
    return low, high


def _open(atom: Apply, coefficient: int, rest: Dim, splits: int) -> Interval:
    """Bounds on `coefficient * atom + rest`."""
    if atom.op in ("min", "max"):
        lows, highs = zip(*(_bounds(coefficient * arg + rest, splits) for arg in atom.args), strict=True)
        pick = min if (atom.op == "min") == (coefficient > 0) else max
        return pick(lows), pick(highs)
    numerator, divisor = atom.args
    if atom.op == "%" or not isinstance(divisor, int):
        return -math.inf, math.inf
    low, high = _bounds(coefficient * numerator + divisor * rest, splits)
    lost = _times((-coefficient, -coefficient), (0, divisor - 1))
    return -_floor(-low - lost[0], divisor), _floor(high + lost[1], divisor)


@lru_cache(_CACHE_SIZE)
def _atom_bounds(atom: Atom) -> Interval:
    if isinstance(atom, Symbol):
        return 0, math.inf
    lows, highs = zip(*map(bounds, atom.args), strict=True)
    if atom.op in ("min", "max"):
        pick = min if atom.op == "min" else max
        return pick(lows), pick(highs)
    if lows[1] < 0:
        return -math.inf, math.inf
    if atom.op == "%":
        return 0, min(max(highs[1] - 1, 0), highs[0] if lows[0] >= 0 else math.inf)
    divisors = (max(lows[1], 1), max(highs[1], 1))
    return min(_floor(lows[0], d) for d in divisors), max(_floor(highs[0], d) for d in divisors)


def _floor(a: float, divisor: float) -> float:
    if a in (math.inf, -math.inf):
        return a
    return (0 if a >= 0 else -1) if divisor == math.inf else a // divisor


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


@lru_cache(_CACHE_SIZE)
def _sum(a: Formula, b: Dim) -> Dim:
    return _collect((*a.terms, *_terms(b)))


@lru_cache(_CACHE_SIZE)
def _product(a: Formula, b: Dim) -> Dim:
    if not isinstance(b, Formula):
        return Formula(tuple((f, c * int(b)) for f, c in a.terms)) if b else 0
    if len(a.terms) * len(b.terms) > _MOST_TERMS:
        raise OverflowError("a product of sums has too many terms")
    pairs = ((f + g, m * n) for f, m in a.terms for g, n in b.terms)
    return _collect((tuple(sorted(factors, key=_atom_order)), c) for factors, c in pairs)


@lru_cache(_CACHE_SIZE)
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Formula):
        if (quotient := exact_div(a, b)) is not None:
            return quotient
        common = _common_factor((*_terms(a), *b.terms))
        if common != 1:
            return _floor_divide(a, common) // _floor_divide(b, common)
        return _settled(Apply("//", (a, b)))
    b = int(b)
    if not isinstance(a, Formula) or b == 0:
        return _constant_term(a) // b
    if b < 0:
        return _floor_divide(-a, -b)
    if all(coefficient < 0 for factors, coefficient in a.terms if factors):
        return -_floor_divide(b - 1 - a, b)
    whole = _collect((f, c // b) for f, c in a.terms if not f or c % b == 0)
    rest = a - whole * b
    if not isinstance(rest, Formula):
        return whole
    for inner, coefficient in linear_atoms(rest):
        if coefficient == 1 and inner.op == "//" and isinstance(by := inner.args[1], int):
            return whole + _floor_divide(inner.args[0] + (rest - from_atom(inner)) * by, by * b)
    shared = math.gcd(b, *(c for f, c in rest.terms if f))
    if shared > 1:
        return whole + _floor_divide(_collect((f, c // shared) for f, c in rest.terms), b // shared)
    return whole + _settled(Apply("//", (rest, b)))


@lru_cache(_CACHE_SIZE)
def _modulo(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Formula):
        if exact_div(a, b) is not None:
            return 0
    else:
        b = int(b)
        if b < 0:
            return -_modulo(-a, -b)
        a = _collect((f, c if f and abs(c) < b else c % b) for f, c in _terms(a))
        for inner, coefficient in linear_atoms(a):
            if inner.op == "%" and exact_div(inner.args[1], b) is not None:
                return _modulo(a + coefficient * (inner.args[0] - from_atom(inner)), b)
    return a if provably_le(0, a) and provably_le(a + 1, b) else _settled(Apply("%", (a, b)))


@lru_cache(_CACHE_SIZE)
def _extreme(op: Literal["min", "max"], dims: tuple[Dim, ...]) -> Dim:
    def beats(a: Dim, b: Dim) -> bool:
        return provably_le(a, b) if op == "min" else provably_le(b, a)

    for dim in dims:
        if all(beats(dim, other) for other in dims):
            return dim if isinstance(dim, Formula) else int(dim)
    kept: list[Dim] = []
    candidates = {part for dim in dims for part in _alternatives(op, dim)}
    for dim in sorted(candidates, key=_argument_order):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    return kept[0] if len(kept) == 1 else _settled(Apply(op, tuple(kept)))


def _alternatives(op: str, dim: Dim) -> list[Dim]:
    """Dims whose min or max is `dim`: `max(a, b) + 1` gives `a + 1` and `b + 1`."""
    for atom, coefficient in linear_atoms(dim):
        if atom.op in ("min", "max") and (atom.op == op) == (coefficient > 0):
            rest = dim - coefficient * from_atom(atom)
            return [coefficient * arg + rest for arg in atom.args]
    return [dim if isinstance(dim, Formula) else int(dim)]


def _settled(atom: Apply) -> Dim:
    low, high = _atom_bounds(atom)
    return int(low) if low == high else from_atom(atom)


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if isinstance(atom, Symbol):
        return values.get(atom.name, from_atom(atom))
    args = tuple(substitute(arg, values) for arg in atom.args)
    if atom.op == "//":
        return args[0] // args[1]
    return args[0] % args[1] if atom.op == "%" else _extreme(atom.op, args)


def _terms(dim: Dim) -> tuple[Term, ...]:
    if isinstance(dim, Formula):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def _constant_term(dim: Dim) -> int:
    return sum(coefficient for factors, coefficient in _terms(dim) if not factors)


def _collect(terms: Iterable[Term]) -> Dim:
    sums: dict[Factors, int] = {}
    for factors, coefficient in terms:
        sums[factors] = sums.get(factors, 0) + coefficient
    constant = sums.pop((), 0)
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: [_atom_order(atom) for atom in term[0]])
    return Formula((*kept, *_terms(constant))) if kept else constant


def _common_factor(terms: tuple[Term, ...]) -> Dim:
    shared: Factors = ()
    for atom in terms[0][0]:
        if all(_without(factors, (*shared, atom)) is not None for factors, _ in terms):
            shared += (atom,)
    return _collect([(shared, math.gcd(*(coefficient for _, coefficient in terms)))])


def _without(factors: Factors, removed: Factors) -> Factors | None:
    remaining = list(factors)
    for atom in removed:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _atom_order(atom: Atom) -> tuple[bool, str]:
    return isinstance(atom, Apply), atom.text


def _degree_order(term: Term) -> tuple[int, list[tuple[bool, str]]]:
    return len(term[0]), [_atom_order(atom) for atom in term[0]]


def _argument_order(dim: Dim) -> tuple[bool, str]:
    return not isinstance(dim, Formula), str(dim)


def _factor_text(atom: Atom) -> str:
    return f"({atom.text})" if isinstance(atom, Apply) and atom.op in ("//", "%") else atom.text


def _operand_text(dim: Dim) -> str:
    if atom := as_atom(dim):
        return _factor_text(atom)
    return str(dim) if isinstance(dim, int) and dim >= 0 else f"({dim})"
