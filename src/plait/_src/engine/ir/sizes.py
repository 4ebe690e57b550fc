"""Extents: integers, or polynomials in sizes that are known only at run time.

Polynomials are kept in one canonical form, so equal extents compare equal and a constant is always an `int`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, overload

if TYPE_CHECKING:
    from plait._src.engine.ir.geometry import Geometry


class Atom:
    """A factor of a polynomial. Its text orders it, so different atoms must print differently."""

    def value(self, geometry: Geometry) -> int:
        raise NotImplementedError

    def parts(self) -> tuple[Extent, ...]:
        """The extents that its value is computed from."""
        return ()

    @property
    def typical(self) -> int:
        """A stand-in for its value, before that is known."""
        return 32

    @property
    def size(self) -> Size:
        """The polynomial that is just this atom."""
        term = (self,), 1
        return Size((term,))


@dataclass(frozen=True)
class Symbol(Atom):
    """A size that the caller supplies, such as an input's free dimension."""

    name: str

    def value(self, geometry: Geometry) -> int:
        return geometry.symbols[self]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient(Atom):
    """Division, rounded down."""

    dividend: Extent
    divisor: Extent

    def value(self, geometry: Geometry) -> int:
        return geometry.size(self.dividend) // max(geometry.size(self.divisor), 1)

    def parts(self) -> tuple[Extent, ...]:
        return self.dividend, self.divisor

    @property
    def typical(self) -> int:
        return typical(self.dividend) // max(typical(self.divisor), 1)

    def __str__(self) -> str:
        return f"(({self.dividend})//({self.divisor}))"


Monomial: TypeAlias = tuple[Atom, ...]
"""A product of atoms, in the order of their texts."""
Term: TypeAlias = tuple[Monomial, int]
"""A monomial and its coefficient."""
Terms: TypeAlias = tuple[Term, ...]
"""A sum, with the terms of the highest degree first."""


class Size:
    """A polynomial with integer coefficients that is not a constant."""

    __slots__ = ("_hash", "plain_atom", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(terms)
        (atoms, coefficient), *others = terms
        is_plain = not others and coefficient == 1 and len(atoms) == 1 and not atoms[0].parts()
        self.plain_atom = atoms[0] if is_plain else None
        """The atom that it is, if that needs no other extent. Its value is quicker to find than to remember."""

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Size], tuple[Terms]]:
        """The hash is another in each process."""
        return Size, (self.terms,)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Size) and self.terms == other.terms)

    def __add__(self, other: Extent) -> Extent:
        return self if other == 0 else _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Extent) -> Extent:
        if isinstance(other, int) and other in (0, 1):
            return self if other == 1 else 0
        products: list[Term] = []
        for atoms, coefficient in self.terms:
            for other_atoms, other_coefficient in terms_of(other):
                monomial = tuple(sorted(atoms + other_atoms, key=str))
                products.append((monomial, coefficient * other_coefficient))
        return _collect(products)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    def __floordiv__(self, divisor: Extent) -> Extent:
        exact = exact_quotient(self, divisor)
        return Quotient(self, divisor).size if exact is None else exact

    def __rfloordiv__(self, dividend: int) -> Extent:
        return Quotient(dividend, self).size

    def __repr__(self) -> str:
        return "+".join(map(_format_term, self.terms)).replace("+-", "-")


Extent: TypeAlias = int | Size
Shape: TypeAlias = tuple[Extent, ...]


def terms_of(extent: Extent) -> Terms:
    if isinstance(extent, Size):
        return extent.terms
    constant = (), extent
    return (constant,)


def _format_term(term: Term) -> str:
    atoms, coefficient = term
    factors = atoms if atoms and coefficient == 1 else (coefficient, *atoms)
    return "*".join(map(str, factors))


def _canonical_order(term: Term) -> tuple[int, list[str]]:
    atoms, _ = term
    return -len(atoms), [str(atom) for atom in atoms]


def _collect(terms: Iterable[Term]) -> Extent:
    """The sum of these terms, in the canonical form."""
    total: dict[Monomial, int] = {}
    for atoms, coefficient in terms:
        total[atoms] = total.get(atoms, 0) + coefficient
    kept = [(atoms, coefficient) for atoms, coefficient in total.items() if coefficient != 0]
    if any(atoms for atoms, _ in kept):
        return Size(tuple(sorted(kept, key=_canonical_order)))
    return sum(coefficient for _, coefficient in kept)


def exact_quotient(dividend: Extent, divisor: Extent) -> Extent | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if long division finds one."""
    if divisor == 0:
        return None
    leading_atoms, leading_coefficient = terms_of(divisor)[0]
    quotient: Extent = 0
    while dividend != 0:
        atoms, coefficient = terms_of(dividend)[0]
        if coefficient % leading_coefficient != 0:
            return None
        rest = list(atoms)
        for atom in leading_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        term = _collect([(tuple(rest), coefficient // leading_coefficient)])
        quotient = quotient + term
        dividend = dividend - term * divisor
    return quotient


def atoms_in(extent: Extent) -> Iterator[Atom]:
    """Its atoms, and those of their parts."""
    for atoms, _ in terms_of(extent):
        for atom in atoms:
            yield atom
            for part in atom.parts():
                yield from atoms_in(part)


def volume(shape: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in shape:
        total = total * extent
    return total


def row_major_strides(shape: Shape) -> Shape:
    return tuple(volume(shape[axis + 1 :]) for axis in range(len(shape)))


@overload
def round_up(extent: int, multiple: int) -> int: ...
@overload
def round_up(extent: Extent, multiple: int) -> Extent: ...
def round_up(extent: Extent, multiple: int) -> Extent:
    if exact_quotient(extent, multiple) is not None:
        return extent
    return (extent + (multiple - 1)) // multiple * multiple


def power_of_two_from(count: int) -> int:
    """The lowest that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def largest_divisor(number: int, at_most: int) -> int:
    return max(divisor for divisor in range(1, at_most + 1) if number % divisor == 0)


def typical(extent: Extent) -> int:
    """A stand-in value for choices made before the sizes are known. It never affects results."""
    if isinstance(extent, int):
        return extent
    return sum(coefficient * math.prod(atom.typical for atom in atoms) for atoms, coefficient in extent.terms)
