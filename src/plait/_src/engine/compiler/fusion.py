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
        self._first, self._in_loop = first, in_loop
        self._nests: list[list[Statement]] = []
        self._writers: dict[Buffer, list[tuple[int, Statement]]] = {}
        self._count = 0
        self._put(first, 0)

    def take(self, statement: Statement) -> bool:
        first = self._first
        if statement.space != first.space or self._count >= _MOST_STATEMENTS:
            return False
        if first.assignment.is_shared_scatter or statement.assignment.is_shared_scatter:
            return False
        if not self._in_loop and statement.groups != first.groups:
            return False
        earliest = 0
        for access in statement.reads:
            for position, writer in self._writers.get(access.buffer, ()):
                if not access.is_local(first.space):
                    if self._in_loop:  # It reads an earlier step, which is complete.
                        continue
                    return False
                earliest = max(earliest, position + (not is_forwarded(writer, statement, access)))
        fitting = (n for n in range(earliest, len(self._nests)) if self._nests[n][0].domain == statement.domain)
        position = next(fitting, len(self._nests))
        # Threads share a large value without rows by dividing one nest, so there can be no second.
        if first.space == NONE and position > 0 and not (is_small(first.domain) and is_small(statement.domain)):
            return False
        self._put(statement, position)
        return True

    def _put(self, statement: Statement, position: int) -> None:
        if position == len(self._nests):
            self._nests.append([])
        self._nests[position].append(statement)
        self._writers.setdefault(statement.assignment.target.buffer, []).append((position, statement))
        self._count += 1

    def finish(self) -> Kernel:
        first = self._first
        lines = [(x.location, volume(x.domain) * (len(x.reads) + 1)) for nest in self._nests for x in nest]
        groups = None if self._in_loop else first.groups
        return Kernel(first.space, first.location, [fused(nest) for nest in self._nests], groups, lines)


def is_forwarded(writer: Statement, reader: Statement, access: Access) -> bool:
    return writer.domain == reader.domain and writer.assignment.combine is None and writer.assignment.target == access


def fused(statements: list[Statement], merges_axes: bool = True) -> Nest:
    """Replace loads of what the nest has just stored, share equal expressions, and merge contiguous axes."""
    domain = statements[0].domain
    domain, kept = _merge_axes(statements) if merges_axes else (domain, list(range(len(domain))))

    def narrow(access: Access) -> Access:
        return access.with_strides(tuple(access.strides[axis] for axis in kept))

    new: dict[Expression, Expression] = {}
    applied: dict[tuple[object, ...], Expression] = {}
    stores: list[Assignment] = []
    for statement in statements:
        store = statement.assignment
        for item in subexpressions(store.roots):
            if item in new:
                continue
            if isinstance(item, Apply):
                arguments = tuple(new[argument] for argument in item.arguments)
                new[item] = applied.setdefault(
                    (item.function, item.dtype, arguments), Apply(item.function, arguments, item.dtype)
                )
            elif isinstance(item, Position):
                new[item] = replace(item, strides=tuple(item.strides[axis] for axis in kept))
            elif isinstance(item, Load):
                new[item] = Load(narrow(item.access), item.index and new[item.index])
            else:
                new[item] = item
        index = store.index and new[store.index]
        stores.append(replace(store, target=narrow(store.target), value=new[store.value], index=index))
        if store.combine is None:
            new[Load(store.target)] = new[store.value]
    return Nest(domain, stores)


def _merge_axes(statements: list[Statement]) -> tuple[Shape, list[int]]:
    """The domain with neighbouring axes merged wherever every access allows it, and the axes whose strides remain."""
    domain = statements[0].domain
    if len(domain) < 2:
        return domain, list(range(len(domain)))
    patterns = {access.strides for statement in statements for access in (*statement.reads, *statement.writes)}
    items = subexpressions(root for statement in statements for root in statement.assignment.roots)
    patterns |= {item.strides for item in items if isinstance(item, Position)}
    extents, kept = [domain[0]], [0]
    for axis in range(1, len(domain)):
        if all(strides[axis - 1] == strides[axis] * domain[axis] for strides in patterns):
            extents[-1], kept[-1] = extents[-1] * domain[axis], axis
        else:
            extents.append(domain[axis])
            kept.append(axis)
    return tuple(extents), kept
