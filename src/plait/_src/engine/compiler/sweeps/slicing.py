"""Finding an axis of the state along which a loop's statements never mix their elements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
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


class Stride(NamedTuple):
    """One step along an axis is `unit` steps along this `axis` of a statement's domain."""

    axis: int
    unit: int

    def of(self, strides: Shape) -> int:
        return numbers(strides)[self.axis] * self.unit


@dataclass(frozen=True)
class Slicing:
    """Where an axis of `extent` independent parts lies in each statement, and in each buffer that joins them."""

    extent: int
    statements: dict[Statement, Stride]
    buffers: dict[Buffer, int]

    @property
    def sums(self) -> list[Statement]:
        """The statements that combine along it. No other reads their results."""
        return [x for x, stride in self.statements.items() if stride.of(x.assignment.target.strides) == 0]


def joining_buffers(statements: Collection[Statement]) -> list[Buffer]:
    """Those that one of the statements writes and one reads."""
    read = {access.buffer for x in statements for access in x.reads}
    return [buffer for buffer in dict.fromkeys(x.assignment.target.buffer for x in statements) if buffer in read]


def find_slicing(statements: Sequence[Statement], first: Statement, axis: int) -> Slicing | None:
    """Follow one axis of a statement through the buffers to all the others. None if it meets itself anywhere."""
    joining = set(joining_buffers(statements))
    users: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in statements:
        for access in (*statement.reads, *statement.writes):
            users[access.buffer].append((statement, access))
    found = Slicing(numbers(first.domain)[axis], {first: Stride(axis, 1)}, {})
    pending = [first]
    for statement in pending:
        for access in (*statement.reads, *statement.writes):
            if access.buffer not in joining or access.buffer in found.buffers:
                continue
            spacing = found.buffers[access.buffer] = found.statements[statement].of(access.strides)
            for user, used in users[access.buffer]:
                stride = _stride_that_stays_apart(numbers(user.domain), used, spacing, found.extent)
                if user not in found.statements:
                    pending.append(user)
                if stride is None or found.statements.setdefault(user, stride) != stride:
                    return None
    return found if len(found.statements) == len(statements) else None


def _stride_that_stays_apart(domain: tuple[int, ...], access: Access, spacing: int, extent: int) -> Stride | None:
    """The one way in which a domain moves an access along a buffer's axis, given that nothing else does."""
    strides, period = numbers(access.strides), spacing * extent
    if spacing <= 0 or min(strides, default=0) < 0 or numbers((access.buffer.type.size,))[0] % period:
        return None
    for axis, stride in enumerate(strides):
        if stride and spacing % stride == 0 and domain[axis] % (period // stride) == 0:
            others = [(step, count) for n, (step, count) in enumerate(zip(strides, domain, strict=True)) if n != axis]
            reach = numbers((access.offset,))[0] % period + spacing - stride
            reach += sum(step * (count - 1) for step, count in others if step % period)
            return Stride(axis, spacing // stride) if reach < spacing else None
    return None


def without_axes(position: int, axes: Sequence[tuple[int, int]]) -> int:
    """An offset or a stride in a buffer, once these axes are taken out of it. Each is a spacing and an extent."""
    for spacing, extent in sorted(axes, reverse=True):
        position = position // (spacing * extent) * spacing + position % spacing
    return position


def with_axis_at(statement: Statement, place: int, along: Stride, extent: int) -> Statement:
    """The same statement, with the slices as an axis of their own."""
    domain = numbers(statement.domain)
    axes = [(count, Stride(axis, 1)) for axis, count in enumerate(domain)]
    outer = domain[along.axis] // (along.unit * extent), Stride(along.axis, along.unit * extent)
    axes[along.axis : along.axis + 1] = [x for x in (outer, (along.unit, Stride(along.axis, 1))) if x[0] != 1]
    axes.insert(place, (extent, along))
    return on_axes(statement, axes)


def on_axes(statement: Statement, axes: Sequence[tuple[int, Stride | None]]) -> Statement:
    """The statement over another domain: for each axis its extent, and how it moves the old index, if at all."""

    def moved(strides: Shape) -> Shape:
        return tuple(stride.of(strides) if stride else 0 for _, stride in axes)

    def on_leaf(item: Expression) -> Expression | None:
        if isinstance(item, Load):
            return Load(item.access.with_strides(moved(item.access.strides)))
        return replace(item, strides=moved(item.strides)) if isinstance(item, Position) else None

    store = statement.assignment
    target = store.target.with_strides(moved(store.target.strides))
    store = replace(store, target=target, value=substituted(store.value, on_leaf))
    return replace(statement, domain=tuple(count for count, _ in axes), assignment=store)
