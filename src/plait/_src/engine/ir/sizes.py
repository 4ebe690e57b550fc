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
        return ()

    @property
    def size(self) -> Size:
        return Size((((self,), 1),))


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

    def __str__(self) -> str:
        return f"(({self.dividend})//({self.divisor}))"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Size:
    """A polynomial with integer coefficients that is not a constant."""

    __slots__ = ("_hash", "plain_atom", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms, self._hash = terms, hash(terms)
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
            return self if other else 0
        return _collect((tuple(sorted(a + b, key=str)), m * n) for a, m in self.terms for b, n in terms_of(other))

    __radd__, __rmul__ = __add__, __mul__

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
        products = ("*".join(map(str, atoms if n == 1 and atoms else (n, *atoms))) for atoms, n in self.terms)
        return "+".join(products).replace("+-", "-")


Extent: TypeAlias = int | Size
Shape: TypeAlias = tuple[Extent, ...]


def terms_of(extent: Extent) -> Terms:
    return extent.terms if isinstance(extent, Size) else (((), extent),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Extent:
    total: dict[Monomial, int] = {}
    for atoms, coefficient in terms:
        total[atoms] = total.get(atoms, 0) + coefficient
    kept = sorted(((atoms, n) for atoms, n in total.items() if n), key=lambda t: (-len(t[0]), [*map(str, t[0])]))
    return Size(tuple(kept)) if kept and kept[0][0] else sum(n for _, n in kept)


def exact_quotient(dividend: Extent, divisor: Extent) -> Extent | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if long division finds one."""
    if divisor == 0:
        return None
    leading_atoms, leading = terms_of(divisor)[0]
    quotient: Extent = 0
    while dividend != 0:
        atoms, coefficient = terms_of(dividend)[0]
        if coefficient % leading or any(atoms.count(a) < leading_atoms.count(a) for a in leading_atoms):
            return None
        rest = list(atoms)
        for atom in leading_atoms:
            rest.remove(atom)
        term = _collect([(tuple(rest), coefficient // leading)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def atoms_in(extent: Extent) -> Iterator[Atom]:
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
    return extent if exact_quotient(extent, multiple) is not None else (extent + (multiple - 1)) // multiple * multiple


def typical(extent: Extent) -> int:
    """A stand-in value for choices made before the sizes are known. It never affects results."""
    if isinstance(extent, int):
        return extent
    return sum(n * math.prod(map(_typical_atom, atoms)) for atoms, n in extent.terms)


def _typical_atom(atom: Atom) -> int:
    if isinstance(atom, Quotient):
        return typical(atom.dividend) // max(typical(atom.divisor), 1)
    return getattr(atom, "typical", 32)
