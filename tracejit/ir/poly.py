"""Integer polynomials: the normal form of every size, stride, index and Python int.

Arithmetic gives a plain `int` where the result is constant, and `==` compares forms.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, final

from tracejit.ir.originals import math

if TYPE_CHECKING:
    from tracejit.ir.values import Value

Monomial: TypeAlias = "tuple[Value, ...]"
Index: TypeAlias = "int | Poly"


@final
class Poly:
    """A sum of products of integer values, each product with a constant factor."""

    __slots__ = ("_atoms", "_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._atoms: dict[Value, None] | None = None

    @staticmethod
    def of(atom: Value) -> Poly:
        return Poly({(atom,): 1})

    @property
    def atom(self) -> Value | None:
        """The value `v` if the polynomial is just `v`, and otherwise None."""
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the terms is whole when it is loaded, even inside a cycle.
        return Poly, (dict(self.terms),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError("a symbolic integer has no truth value")

    def __add__(self, other: Index) -> Index:
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _normal(terms)

    def __mul__(self, other: Index) -> Index:
        if type(other) is int and other:  # The usual case, in which no terms meet or cancel.
            return Poly({monomial: factor * other for monomial, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for right, scale in terms_of(other).items():
            for left, factor in self.terms.items():
                monomial = tuple(sorted(left + right, key=_serial)) if right else left
                terms[monomial] = terms.get(monomial, 0) + factor * scale
        return _normal(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __repr__(self) -> str:
        return spell(self, repr)


def _serial(atom: Value) -> int:
    return atom.serial


def _normal(terms: dict[Monomial, int]) -> Index:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Poly(terms) if any(terms) else terms.get((), 0)


def terms_of(index: Index) -> dict[Monomial, int]:
    return index.terms if isinstance(index, Poly) else {(): int(index)}


def atoms(index: Any) -> list[Value]:
    """The values in a polynomial, each once; none for anything else."""
    if not isinstance(index, Poly):
        return []
    if index._atoms is None:
        index._atoms = {atom: None for monomial in index.terms for atom in monomial}
    return list(index._atoms)


def constant_part(index: Index) -> int:
    return terms_of(index).get((), 0)


def product(factors: Iterable[Index]) -> Index:
    return math.prod(factors)


def dot(left: Iterable[Index], right: Iterable[Index]) -> Index:
    result: Index = 0
    for a, b in zip(left, right, strict=True):
        result = result + a * b
    return result


def substitute(index: Index, values: Mapping[Value, Any]) -> Index:
    if not isinstance(index, Poly) or not any(map(values.__contains__, atoms(index))):
        return index
    result: Index = 0
    for monomial, factor in index.terms.items():
        result = result + factor * product(
            values[atom] if atom in values else Poly.of(atom) for atom in monomial
        )
    return result


def split(index: Index, atom: Value) -> tuple[Index, Index] | None:
    """Write `index` as `slope * atom + rest`, if it is linear in `atom`."""
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, factor in terms_of(index).items():
        others = tuple(other for other in monomial if other is not atom)
        if len(others) < len(monomial) - 1:
            return None
        (rest if len(others) == len(monomial) else slope)[others] = factor
    return _normal(slope), _normal(rest)


def divide(index: Index, divisor: Index) -> Index | None:
    """The exact quotient, if the divisor is one term that divides every term. Otherwise None."""
    if index == divisor and divisor != 0:
        return 1
    if len(terms_of(divisor)) != 1 or divisor == 0:
        return None
    ((wanted, scale),) = terms_of(divisor).items()
    terms: dict[Monomial, int] = {}
    for monomial, factor in terms_of(index).items():
        rest = list(monomial)
        for atom in wanted:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % scale:
            return None
        terms[tuple(rest)] = factor // scale
    return _normal(terms)


def interval(index: Index) -> tuple[int, int]:
    """The least and greatest values that the ranges of the atoms allow."""
    least = most = 0
    for monomial, factor in terms_of(index).items():
        low = high = factor
        for atom in monomial:
            corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
            low, high = min(corners), max(corners)
        least, most = least + low, most + high
    return least, most


def evaluate(index: Index, value_of: Callable[[Value], int]) -> int:
    return sum(f * math.prod(map(value_of, m)) for m, f in terms_of(index).items())


def ordered_terms(index: Index) -> list[tuple[Monomial, int]]:
    """The terms, oldest atoms first, so that code is repeatable and loop invariants come first."""
    return sorted(terms_of(index).items(), key=lambda t: [a.serial for a in reversed(t[0])])


def spell(index: Index, name: Callable[[Value], str]) -> str:
    """Python source for the polynomial."""
    text = ""
    for monomial, factor in sorted(ordered_terms(index), key=lambda t: (t[1] < 0, not t[0])):
        parts = [name(atom) for atom in monomial]
        if abs(factor) != 1 or not parts:
            parts.insert(0, str(abs(factor)))
        text += (" - " if factor < 0 else " + ") + " * ".join(parts)
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
