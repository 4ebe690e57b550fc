"""What a fused statement computes for one element. Expressions form DAGs; leaves compare by value."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from plait._src.engine.compiler.buffers import Access
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.sizes import Extent, Shape
from plait._src.engine.ir.tables import RowMap, RowTable
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import INDEX, DType


@dataclass(frozen=True)
class Load:
    """An element of a buffer. It has an `index`, of integers, if its access has a lookup."""

    access: Access
    index: Expression | None = None

    @property
    def dtype(self) -> DType:
        return self.access.buffer.type.dtype

    def __str__(self) -> str:
        return str(self.access)


@dataclass(frozen=True)
class Literal:
    """A number that is known when the program is compiled."""

    fill: Fill

    @property
    def dtype(self) -> DType:
        return self.fill.type.dtype

    def __str__(self) -> str:
        return f"{self.fill.value:g}"


@dataclass(frozen=True)
class Position:
    """The number `offset + index . strides`."""

    offset: Extent
    strides: Shape
    dtype: DType

    def __str__(self) -> str:
        terms = [f"{stride}*i{axis}" for axis, stride in enumerate(self.strides) if stride != 0]
        return " + ".join([str(self.offset), *terms])


@dataclass(frozen=True)
class Entry:
    """A table's entry for the row that `path` leads to."""

    path: tuple[RowMap, ...]
    table: RowTable
    dtype = INDEX

    def __str__(self) -> str:
        path = ", ".join(map(str, self.path))
        return f"{self.table}({path})"


@dataclass(frozen=True, eq=False)
class Apply:
    """One of the IR's functions, or "cast", or "if_found": its second argument unless the first is -1, else 0."""

    function: str
    arguments: tuple[Expression, ...]
    dtype: DType


@dataclass(frozen=True)
class Active:
    """Whether a lane of a sweep's vectors is in use."""

    dtype = INDEX

    def __str__(self) -> str:
        return "active"


Expression: TypeAlias = Load | Literal | Position | Entry | Active | Apply


def arguments_of(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Load) and expression.index is not None:
        return (expression.index,)
    return expression.arguments if isinstance(expression, Apply) else ()


def strides_of(expression: Expression) -> Shape:
    """How it moves along each axis of the domain, apart from its arguments. Empty if it does not."""
    if isinstance(expression, Load):
        return expression.access.strides
    return expression.strides if isinstance(expression, Position) else ()


def subexpressions(roots: Iterable[Expression]) -> list[Expression]:
    """Each distinct part once, after its arguments."""
    return postorder(roots, arguments_of)


def substituted(root: Expression, rule: Callable[[Expression], Expression | None]) -> Expression:
    """An expression without lookups, with what `rule` gives in place of each part. None keeps the part."""
    new: dict[Expression, Expression] = {}
    for item in subexpressions([root]):
        replacement = rule(item)
        if replacement is not None:
            new[item] = replacement
        elif isinstance(item, Apply):
            new[item] = Apply(item.function, tuple(new[argument] for argument in item.arguments), item.dtype)
        else:
            new[item] = item
    return new[root]
