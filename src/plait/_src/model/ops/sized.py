"""Operations whose sizes are computed, at each call, from the free dimensions of other values. ONNX models need them.

A size is a *formula* in postfix notation. Its words are whole numbers, `+`, `*`, `/` (rounding down), `^` (the larger
of a size and zero), `2.0` for axis 0 of operand 2, and `2.#` for that operand's batch size. The operands that are only
measured come first.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, cast

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir.sizes import Atom, Extent, Quotient, Shape, Symbol, terms_of, typical
from plait._src.engine.ir.types import BATCH, FLOAT64, NONE, DType, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dimensions import FREE
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import axis_within

if TYPE_CHECKING:
    from plait._src.engine.ir.geometry import Geometry

LONGEST_SIZE = 4000
"""The most characters in a formula, or in the polynomial that it stands for."""
_DEEPEST_SIZE, _MOST_TERMS, _HIGHEST_DEGREE = 60, 64, 16
_NUMBER, _MEASURE = re.compile(r"-?[0-9]{1,30}"), re.compile(r"([0-9]{1,6})\.([0-9]{1,3}|#)")


@dataclass(frozen=True)
class Excess(Atom):
    """A size where it is positive, and otherwise zero."""

    of: Extent

    def value(self, geometry: Geometry) -> int:
        return max(geometry.size(self.of), 0)

    def parts(self) -> tuple[Extent, ...]:
        return (self.of,)

    @property
    def typical(self) -> int:
        return max(typical(self.of), 0)

    def __str__(self) -> str:
        return f"max({self.of},0)"


def _degree(extent: Extent) -> int:
    return len(terms_of(extent)[0][0])


def bounded(extent: Extent) -> Extent:
    """The extent, unless it has grown so intricate that further arithmetic on it might not end."""
    if isinstance(extent, int) and abs(extent) < 10**30:
        return extent
    is_short = len(terms_of(extent)) <= _MOST_TERMS and _degree(extent) <= _HIGHEST_DEGREE
    if not is_short or len(text := repr(extent)) > LONGEST_SIZE or text.count("//") + text.count(",0)") > _DEEPEST_SIZE:
        raise ShapeError(
            f"a size is past the limits of {_MOST_TERMS} terms, degree {_HIGHEST_DEGREE}, "
            f"{_DEEPEST_SIZE} divisions and comparisons, or {LONGEST_SIZE} characters"
        )
    return extent


def bounded_volume(shape: Shape) -> Extent:
    return reduce(lambda total, size: bounded(total * size), shape, cast(Extent, 1))


def divided(dividend: Extent, divisor: Extent) -> Extent:
    """Rounded down. Long division by a polynomial is tried only where its remainders stay few."""
    terms = len(terms_of(divisor))
    is_safe = terms == 1 or (terms <= 9 and _degree(dividend) - _degree(divisor) <= 4)
    return dividend // divisor if is_safe else Quotient(dividend, divisor).size


_ARITHMETIC: dict[str, Callable[[Any, Any], Extent]] = {"+": operator.add, "*": operator.mul, "/": divided}


def formula_of(extent: Extent, measure: Callable[[Atom], str]) -> str:
    """`measure` gives the word for a free dimension."""

    def factor(atom: Atom) -> str:
        if isinstance(atom, Quotient | Excess):
            parts = (formula_of(part, measure) for part in atom.parts())
            return " ".join([*parts, "/" if isinstance(atom, Quotient) else "^"])
        return measure(atom)

    def chained(words: list[str], sign: str) -> str:
        return " ".join([words[0], *(f"{word} {sign}" for word in words[1:])])

    products = []
    for atoms, coefficient in terms_of(extent):
        factors = [factor(atom) for atom in atoms]
        if coefficient != 1 or not atoms:
            factors.append(str(coefficient))
        products.append(chained(factors, "*"))
    return chained(products, "+")


def _evaluated(formula: str, measure: Callable[[int, int | None], Extent]) -> Extent:
    stack: list[Extent] = []
    for word in formula.split():
        if _NUMBER.fullmatch(word):
            stack.append(int(word))
        elif place := _MEASURE.fullmatch(word):
            stack.append(measure(int(place[1]), None if place[2] == "#" else int(place[2])))
        elif word == "^" and stack:
            stack[-1] = max(stack[-1], 0) if isinstance(stack[-1], int) else bounded(Excess(stack[-1]).size)
        elif word in _ARITHMETIC and len(stack) > 1 and (word, stack[-1]) != ("/", 0):
            stack[-2:] = [bounded(_ARITHMETIC[word](*stack[-2:]))]
        else:
            raise ArgumentError(f"the formula for a size, {formula!r}, goes wrong at {word!r}")
    if len(stack) != 1:
        raise ArgumentError(f"the formula {formula!r} does not give one size")
    return stack[0]


@dataclass(frozen=True)
class Sized(Operation):
    """The last operand supplies the elements, if any does."""

    formulas: tuple[str, ...]

    def __post_init__(self) -> None:
        for formula in self.formulas:
            if len(formula) > LONGEST_SIZE:
                raise ArgumentError(f"the formula for a size may have {LONGEST_SIZE} characters at most")
            _evaluated(formula, lambda operand, axis: Symbol(f"{operand}.{axis}").size)

    @property
    def _dims(self) -> Dims:
        return tuple(max(int(formula), 0) if _NUMBER.fullmatch(formula) else FREE for formula in self.formulas)

    def shape(self, *operands: Operand) -> Dims:
        return self._dims

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return self._dims

    def axes(self, *operands: Axes) -> Axes:
        return operands[-1]

    def dtype(self, *operands: Variable) -> DType | None:
        return known_dtype(operands[-1])

    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[-1].needs_gradient

    def _sizes(self, operands: Sequence[Value]) -> Shape:
        def measure(operand: int, axis: int | None) -> Extent:
            if operand >= len(operands) or (axis is None and operands[operand].space == NONE):
                raise ShapeError(f"{self.title} measures an operand that it lacks")
            shape = operands[operand].shape
            return BATCH.rows if axis is None else shape[axis_within(self.title, axis, shape)]

        return tuple(_evaluated(formula, measure) for formula in self.formulas)

    def _shape(self, context: Lowering, operands: Sequence[Value]) -> Shape:
        for size in (shape := self._sizes(operands)):
            context.build.require(0, size, "an axis cannot have {1} elements", at_most=True)
        bounded_volume(shape)
        return shape


@dataclass(frozen=True)
class ReshapeTo(Sized):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[-1].reshape(self._shape(context, operands))


@dataclass(frozen=True)
class BroadcastTo(Sized):
    def lower(self, context: Lowering, *operands: Value) -> Value:
        if len(operands[-1].shape) > len(self.formulas):
            raise ShapeError(f"cannot broadcast {len(operands[-1].shape)} axes to {len(self.formulas)}")
        return operands[-1].broadcast_to(self._shape(context, operands))


@dataclass(frozen=True)
class SliceFrom(Sized):
    """Along `axis`. The formulas give the first index and the number of elements."""

    axis: int = 0

    def shape(self, *operands: Operand) -> Dims:
        if len(self.formulas) != 2:
            raise ArgumentError("a slice needs a beginning and a number of elements")
        axis = axis_within(self.title, self.axis, shape := operands[-1].shape)
        return (*shape[:axis], self._dims[1], *shape[axis + 1 :])

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return None

    def lower(self, context: Lowering, *operands: Value) -> Value:
        begin, count = self._sizes(operands)
        return operands[-1].slice(self.axis, begin, begin + count)


class _Measurement(Sized):
    """Whole numbers, which double precision holds exactly."""

    def axes(self, *operands: Axes) -> Axes:
        return ()

    def dtype(self, *operands: Variable) -> DType:
        return FLOAT64

    def needs_gradient(self, *operands: Variable) -> bool:
        return False


@dataclass(frozen=True)
class Positions(_Measurement):
    """In a value of the shape that the formulas give, each element's index along the first axis."""

    def lower(self, context: Lowering, *operands: Value) -> Value:
        zeros = context.build.fill(0, Type(FLOAT64, NONE, self._shape(context, operands)))
        return zeros.iota(0) if self.formulas else zeros


@dataclass(frozen=True)
class Sizes(_Measurement):
    """A vector with the value of each formula."""

    @property
    def _dims(self) -> Dims:
        return (len(self.formulas),)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        result = context.build.fill(0, Type(FLOAT64, NONE, self._dims))
        for position, size in enumerate(self._sizes(operands)):
            result = result.iota(0).map("equal", position).select(size, result)
        return result
