"""Gathering statements into a kernel, and passing values between them in registers."""

from __future__ import annotations

from dataclasses import replace

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Apply, Expression, Load, Position, subexpressions
from plait._src.engine.compiler.tasks import Assignment, Kernel, Nest, Statement
from plait._src.engine.ir.sizes import Shape, typical, volume
from plait._src.engine.ir.types import NONE

_MOST_STATEMENTS = 32
"""Beyond this, registers run out and compile time grows."""
SERIAL_ELEMENTS = 8192
"""A nest over a value without rows is shared among threads only if it is larger than this."""


def is_small(domain: Shape) -> bool:
    return typical(volume(domain)) <= SERIAL_ELEMENTS


class KernelDraft:
    """A kernel that is still taking statements. They must be offered after those that they depend on."""

    def __init__(self, first: Statement, in_loop: bool) -> None:
        self._first = first
        self._in_loop = in_loop
        self._nests: list[list[Statement]] = []
        self._writers: dict[Buffer, list[tuple[int, Statement]]] = {}
        """For each buffer, the statements that write it, each after the position of its nest."""
        self._count = 0
        self._put(first, position=0)

    def take(self, statement: Statement) -> bool:
        """Add a statement, if it can run in this kernel, and say whether it can."""
        first = self._first
        if statement.space != first.space or self._count >= _MOST_STATEMENTS:
            return False
        if first.assignment.is_shared_scatter or statement.assignment.is_shared_scatter:
            return False
        if not self._in_loop and statement.groups != first.groups:
            return False
        position = self._position_for(statement)
        if position is None:
            return False
        # Threads share a large value without rows by dividing one nest, so there can be no second.
        if first.space == NONE and position > 0 and not (is_small(first.domain) and is_small(statement.domain)):
            return False
        self._put(statement, position)
        return True

    def _position_for(self, statement: Statement) -> int | None:
        """The first nest that a statement can join, or a new one. None if it needs other rows of the kernel."""
        earliest = 0
        for access in statement.reads:
            for position, writer in self._writers.get(access.buffer, ()):
                if access.is_local(statement.space):
                    earliest = max(earliest, position if is_forwarded(writer, statement, access) else position + 1)
                elif not self._in_loop:  # In a loop it reads an earlier step, which is complete.
                    return None
        for position in range(earliest, len(self._nests)):
            if self._nests[position][0].domain == statement.domain:
                return position
        return len(self._nests)

    def _put(self, statement: Statement, position: int) -> None:
        if position == len(self._nests):
            self._nests.append([])
        self._nests[position].append(statement)
        self._writers.setdefault(statement.target.buffer, []).append((position, statement))
        self._count += 1

    def finish(self) -> Kernel:
        first = self._first
        lines = [statement.line for nest in self._nests for statement in nest]
        groups = None if self._in_loop else first.groups
        return Kernel(first.space, first.location, [fused(nest) for nest in self._nests], groups, lines)


def is_forwarded(writer: Statement, reader: Statement, access: Access) -> bool:
    """Whether the reader takes just what the writer makes at the same index, which a register can then hand on."""
    return writer.domain == reader.domain and writer.assignment.combine is None and writer.target == access


def fused(statements: list[Statement], merges_axes: bool = True) -> Nest:
    """Replace loads of what the nest has just written, share equal expressions, and merge contiguous axes.

    Before: for i < 2, j < 3: a[3i + j] = exp(x[3i + j]);  for i < 2, j < 3: b[3i + j] = a[3i + j] + 1.
    After:  for k < 6: r = exp(x[k]);  a[k] = r;  b[k] = r + 1.
    """
    domain = statements[0].domain
    kept = list(range(len(domain)))
    if merges_axes and len(domain) > 1:
        domain, kept = _merge_axes(statements)

    new: dict[Expression, Expression] = {}
    applied: dict[tuple[object, ...], Expression] = {}

    def narrow(access: Access) -> Access:
        return access.with_strides(tuple(access.strides[axis] for axis in kept))

    def rebuilt(item: Expression) -> Expression:
        if isinstance(item, Apply):
            arguments = tuple(new[argument] for argument in item.arguments)
            key = item.function, item.dtype, arguments
            return applied.setdefault(key, Apply(item.function, arguments, item.dtype))
        if isinstance(item, Position):
            return replace(item, strides=tuple(item.strides[axis] for axis in kept))
        if isinstance(item, Load):
            return Load(narrow(item.access), None if item.index is None else new[item.index])
        return item

    assignments: list[Assignment] = []
    for statement in statements:
        old = statement.assignment
        for item in subexpressions(old.roots):
            if item not in new:
                new[item] = rebuilt(item)
        index = None if old.index is None else new[old.index]
        assignments.append(replace(old, target=narrow(old.target), value=new[old.value], index=index))
        if old.combine is None:
            new[Load(old.target)] = new[old.value]
    return Nest(domain, assignments)


def _merge_axes(statements: list[Statement]) -> tuple[Shape, list[int]]:
    """The domain with neighbouring axes merged wherever every access allows it, and the axes whose strides remain."""
    domain = statements[0].domain
    patterns = {access.strides for statement in statements for access in (*statement.reads, *statement.writes)}
    items = subexpressions(root for statement in statements for root in statement.assignment.roots)
    patterns |= {item.strides for item in items if isinstance(item, Position)}
    extents = [domain[0]]
    kept = [0]
    for axis in range(1, len(domain)):
        if all(strides[axis - 1] == strides[axis] * domain[axis] for strides in patterns):
            extents[-1] *= domain[axis]
            kept[-1] = axis
        else:
            extents.append(domain[axis])
            kept.append(axis)
    return tuple(extents), kept
