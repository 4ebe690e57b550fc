"""Finding an axis of the state along which a loop's statements never mix their elements.

An axis of one statement is followed through the strides of every buffer. If it never meets itself, its elements are
independent. A sum across slices may not feed the loop: it is folded at each step, and added to memory by one slice
after another.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Expression, Load, Position, substituted
from plait._src.engine.compiler.tasks import Statement
from plait._src.engine.ir.sizes import Shape


def numbers(extents: Shape) -> tuple[int, ...]:
    """Extents that are known to be integers, as all those of a sweep are."""
    known: Any = extents
    return tuple(known)


def size_of(buffer: Buffer) -> int:
    """The elements in one row."""
    (size,) = numbers((buffer.type.size,))
    return size


class Stride(NamedTuple):
    """One step along an axis is `unit` steps along this `axis` of a statement's domain."""

    axis: int
    unit: int

    def of(self, strides: Shape) -> int:
        """How far that step moves an access with these strides."""
        return numbers(strides)[self.axis] * self.unit


class DomainAxis(NamedTuple):
    """An axis of a statement's new domain, and how it moves the old index, if at all."""

    extent: int
    stride: Stride | None


class BufferAxis(NamedTuple):
    """An axis within a buffer's row, whose elements lie `spacing` apart."""

    spacing: int
    extent: int


@dataclass(frozen=True)
class Slicing:
    """Where an axis of `extent` independent parts lies in each statement, and in each buffer that joins them."""

    extent: int
    statements: dict[Statement, Stride]
    spacings: dict[Buffer, int]

    @property
    def sums(self) -> list[Statement]:
        """The statements that combine along it. No other reads their results."""
        return [statement for statement, stride in self.statements.items() if stride.of(statement.target.strides) == 0]


def writers_by_buffer(statements: Iterable[Statement]) -> dict[Buffer, list[Statement]]:
    writers: dict[Buffer, list[Statement]] = {}
    for statement in statements:
        writers.setdefault(statement.target.buffer, []).append(statement)
    return writers


def joining_buffers(statements: Collection[Statement]) -> list[Buffer]:
    """Those that one of the statements writes and one reads."""
    read = {access.buffer for statement in statements for access in statement.reads}
    written = dict.fromkeys(statement.target.buffer for statement in statements)
    return [buffer for buffer in written if buffer in read]


def find_slicing(statements: Sequence[Statement], first: Statement, axis: int) -> Slicing | None:
    """Follow one axis of a statement through the buffers to all the others. None if it meets itself anywhere."""
    joining = set(joining_buffers(statements))
    users: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in statements:
        for access in (*statement.reads, *statement.writes):
            users[access.buffer].append((statement, access))
    found = Slicing(numbers(first.domain)[axis], statements={first: Stride(axis, 1)}, spacings={})
    pending = [first]
    for statement in pending:  # It grows meanwhile.
        for access in (*statement.reads, *statement.writes):
            if access.buffer not in joining or access.buffer in found.spacings:
                continue
            spacing = found.statements[statement].of(access.strides)
            found.spacings[access.buffer] = spacing
            for user, used in users[access.buffer]:
                stride = _stride_that_stays_apart(numbers(user.domain), used, spacing, found.extent)
                if stride is None:
                    return None
                if user not in found.statements:
                    found.statements[user] = stride
                    pending.append(user)
                elif found.statements[user] != stride:
                    return None
    return found if len(found.statements) == len(statements) else None


def _stride_that_stays_apart(domain: tuple[int, ...], access: Access, spacing: int, extent: int) -> Stride | None:
    """The one way in which a domain moves an access along a buffer's axis, given that nothing else does."""
    offset, *strides = numbers((access.offset, *access.strides))
    period = spacing * extent
    if spacing <= 0 or any(stride < 0 for stride in strides) or size_of(access.buffer) % period:
        return None
    for axis, stride in enumerate(strides):
        if stride and spacing % stride == 0 and domain[axis] % (period // stride) == 0:
            # The furthest that the rest of the index gets from the start of a slice. It must not reach the next.
            reach = offset % period + spacing - stride
            for other, other_stride in enumerate(strides):
                if other != axis and other_stride % period:
                    reach += other_stride * (domain[other] - 1)
            return Stride(axis, spacing // stride) if reach < spacing else None
    return None


def without_axes(position: int, axes: Sequence[BufferAxis]) -> int:
    """An offset or a stride in a buffer, once these axes are taken out of it."""
    for spacing, extent in sorted(axes, reverse=True):
        position = position // (spacing * extent) * spacing + position % spacing
    return position


def axes_of(statement: Statement) -> list[DomainAxis]:
    """Its domain as it is, for `on_axes`."""
    return [DomainAxis(extent, Stride(axis, 1)) for axis, extent in enumerate(numbers(statement.domain))]


def with_axis_at(statement: Statement, place: int, along: Stride, extent: int) -> Statement:
    """The same statement, with the slices as an axis of their own. What lay around and within them stays."""
    axes = axes_of(statement)
    period = along.unit * extent
    around = DomainAxis(axes[along.axis].extent // period, Stride(along.axis, period))
    within = DomainAxis(along.unit, Stride(along.axis, 1))
    axes[along.axis : along.axis + 1] = [axis for axis in (around, within) if axis.extent != 1]
    axes.insert(place, DomainAxis(extent, along))
    return on_axes(statement, axes)


def on_axes(statement: Statement, axes: Sequence[DomainAxis]) -> Statement:
    """The statement over another domain."""

    def moved(strides: Shape) -> Shape:
        return tuple(axis.stride.of(strides) if axis.stride else 0 for axis in axes)

    def on_leaf(item: Expression) -> Expression | None:
        if isinstance(item, Load):
            return Load(item.access.with_strides(moved(item.access.strides)))
        return replace(item, strides=moved(item.strides)) if isinstance(item, Position) else None

    target = statement.target.with_strides(moved(statement.target.strides))
    value = substituted(statement.assignment.value, on_leaf)
    assignment = replace(statement.assignment, target=target, value=value)
    return replace(statement, domain=tuple(axis.extent for axis in axes), assignment=assignment)
