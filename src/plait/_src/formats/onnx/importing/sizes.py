"""Arithmetic on the sizes of ONNX's tensors, which are polynomials in the free dimensions of the model's inputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.sizes import Atom, Extent, Quotient, Shape, terms_of
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import FREE
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sized import Excess, bounded, divided, formula_of


@dataclass(frozen=True)
class Dimension(Atom):
    """A free dimension: `axis` of `source`, or with None its batch axis."""

    name: str
    source: Variable = field(compare=False)
    axis: int | None = field(compare=False)

    def __str__(self) -> str:
        return self.name


def formulas_for(sizes: Iterable[Extent]) -> tuple[tuple[str, ...], list[Variable]]:
    """The formulas that a `Sized` operation takes, and the operands that they measure."""
    sources: dict[Variable, int] = {}

    def measure(atom: Atom) -> str:
        assert isinstance(atom, Dimension)
        return f"{sources.setdefault(atom.source, len(sources))}.{'#' if atom.axis is None else atom.axis}"

    return tuple(formula_of(size, measure) for size in sizes), list(sources)


def declared(shape: Iterable[Extent]) -> Dims:
    return tuple(size if isinstance(size, int) else FREE for size in shape)


def lowest(extent: Extent, shortest: int = 0) -> float:
    """A lower bound, if no free dimension is below `shortest`."""

    def of_atom(atom: Atom) -> float:
        if isinstance(atom, Excess):
            return max(lowest(atom.of, shortest), 0)
        if isinstance(atom, Quotient):
            low = lowest(atom.dividend, shortest)
            return low // atom.divisor if isinstance(atom.divisor, int) and low > -math.inf else min(low, 0)
        return shortest

    total: float = 0
    for atoms, coefficient in terms_of(extent):
        lows = [of_atom(atom) for atom in atoms]
        if lows and (coefficient < 0 or (len(lows) > 1 and min(lows) < 0)):
            return -math.inf
        total += coefficient * math.prod(lows)
    return total


def excess(extent: Extent, shortest: int = 0) -> Extent:
    """The larger of a size and zero."""
    if lowest(extent, shortest) >= 0:
        return extent
    return 0 if lowest(-extent, shortest) >= 0 else bounded(Excess(extent).size)


def larger(left: Extent, right: Extent, shortest: int = 0) -> Extent:
    return right + excess(left - right, shortest)


def smaller(left: Extent, right: Extent, shortest: int = 0) -> Extent:
    return right - excess(right - left, shortest)


def is_greater(left: Extent, right: Extent) -> Extent:
    """1 or 0."""
    return excess(left - right) - excess(left - right - 1)


def is_equal(left: Extent, right: Extent) -> Extent:
    """1 or 0."""
    return 1 - is_greater(left, right) - is_greater(right, left)


def rounded_down(dividend: Extent, divisor: Extent) -> Extent:
    """A free divisor is taken to be positive."""
    if divisor == 0:
        raise ShapeError("it divides a whole number by zero")
    return divided(-dividend, -divisor) if lowest(-divisor) >= 0 else divided(dividend, divisor)


def rounded_up(dividend: Extent, divisor: int) -> Extent:
    return rounded_down(dividend + divisor - 1, divisor) if divisor >= 0 else rounded_up(-dividend, -divisor)


def truncated(dividend: Extent, divisor: Extent) -> Extent:
    """The quotient, rounded toward zero."""
    if (exact := rounded_down(dividend, divisor)) * divisor == dividend:
        return exact
    if lowest(-divisor) > 0:
        dividend, divisor = -dividend, -divisor
    return rounded_down(excess(dividend), divisor) - rounded_down(excess(-dividend), divisor)


def simplest(sizes: Iterable[Extent]) -> Extent:
    """One of several sizes that must be equal. Each call checks what cannot be proved here."""
    distinct = list(dict.fromkeys(sizes))
    if len(numbers := [size for size in distinct if isinstance(size, int)]) > 1:
        raise ShapeError(f"it cannot pair an axis of {numbers[0]} elements with one of {numbers[1]}")
    return numbers[0] if numbers else min(distinct, key=lambda size: len(repr(size)))


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(simplest([size for size in sizes if size != 1] or [1]) for sizes in axes)


FUNCTIONS: dict[str, Callable[..., Extent]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": lambda a: excess(a) + excess(-a),
    "trunc_divide": truncated,
    "floor_divide": rounded_down,
    "fmod": lambda a, b: a - b * truncated(a, b),
    "remainder": lambda a, b: a - b * rounded_down(a, b),
    "maximum": larger,
    "minimum": smaller,
    "where": lambda flag, a, b: b + flag * (a - b),
}
PREDICATES: dict[str, Callable[..., Extent]] = {
    "equal": is_equal,
    "not_equal": lambda a, b: 1 - is_equal(a, b),
    "greater": is_greater,
    "less": lambda a, b: is_greater(b, a),
    "greater_equal": lambda a, b: 1 - is_greater(b, a),
    "less_equal": lambda a, b: 1 - is_greater(a, b),
    "logical_and": smaller,
    "logical_or": larger,
    "logical_xor": lambda a, b: 1 - is_equal(a, b),
    "logical_not": lambda a: 1 - a,
}
"""With `FUNCTIONS`, those of the tensor library that can be computed on sizes. These give 1 or 0."""
