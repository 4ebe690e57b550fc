"""A fused kernel as a routine: the loop over its rows, and the addresses of those rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cpu.assembly import Integer, Module, Pointer, Term
from plait._src.engine.backends.cpu.nests import NestWriter, Share, can_be_divided
from plait._src.engine.backends.cpu.routine import KernelRoutine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.buffers import Access, Lookup, RingRow
from plait._src.engine.compiler.fusion import is_small
from plait._src.engine.compiler.tasks import Kernel
from plait._src.engine.ir.sizes import Extent, typical
from plait._src.engine.ir.tables import RowMap, RowTable
from plait._src.engine.ir.types import NONE

_WIDEST_FETCHED = 1024
"""In elements. The processor foresees the reading of a wider row by itself."""


def write_kernel(kernel: Kernel, target: Target, direction: int = 0) -> tuple[Module, list[Argument]]:
    """The kernel's code, and what to pass it. Kernels that differ only in their buffers get the same code.

    `direction` is that of the loop that it is in, if any.
    """
    writer = _KernelWriter(kernel, target, direction)
    writer.write()
    return writer.routine.code.module, writer.routine.arguments


class _KernelWriter:
    """It is also the `Rows` of its nests."""

    def __init__(self, kernel: Kernel, target: Target, direction: int) -> None:
        self.kernel = kernel
        self.target = target
        self._direction = direction
        self.routine = KernelRoutine()
        self.code = self.routine.code
        self._row = self.code.term(0)
        self._entries: dict[tuple[tuple[RowMap, ...], RowTable], Term] = {}

    def write(self) -> None:
        kernel = self.kernel
        if kernel.space == NONE:
            self._write_only_row()
        elif lookup := kernel.shared_table:
            self._write_shared_scatter(lookup)
        elif kernel.groups is None:
            with self._loop_over_rows(*self.routine.own_rows()):
                self._write_nests()
        else:
            self._write_own_groups(kernel.groups)

    def _write_only_row(self) -> None:
        """Threads divide a lone, large nest. Anything else is left to the first."""
        nests = self.kernel.nests
        if len(nests) == 1 and not is_small(nests[0].domain) and can_be_divided(nests[0]):
            self._write_nests(self.routine.share)
        else:
            self.code.return_if(self.routine.part.test("!=", 0))
            self._write_nests()

    def _write_shared_scatter(self, lookup: Lookup) -> None:
        """Each thread goes through all rows, and adds to its own entries of the table."""
        own_entries = self.routine.share(self.size(lookup.entries))
        with self._loop_over_rows(self.routine.begin, self.routine.end):
            NestWriter(self.kernel.nests[0], self, self.target).write_shared_scatter(own_entries)

    def _write_own_groups(self, groups: RowMap) -> None:
        """Each thread goes through all rows, and skips those that add to another's targets."""
        low, high = self.routine.share(self.size(groups.source.rows))
        with self._loop_over_rows(self.routine.begin, self.routine.end):
            group = self.entry((), groups)
            with self.code.when(group.test(">=", low) & group.test("<", high)):
                self._write_nests()

    @contextmanager
    def _loop_over_rows(self, begin: Term, end: Term) -> Iterator[None]:
        with self.code.loop(begin, end) as row:
            self._row = row
            yield

    def _write_nests(self, share: Share | None = None) -> None:
        for nest in self.kernel.nests:
            NestWriter(nest, self, self.target).write(share)

    def size(self, extent: Extent) -> Integer:
        return self.routine.size(extent)

    def entry(self, path: tuple[RowMap, ...], table: RowTable) -> Term:
        if (path, table) not in self._entries:
            self._entries[path, table] = self.routine.memory(table)[self._follow(path)]
        return self._entries[path, table]

    def _follow(self, path: tuple[RowMap, ...]) -> Term:
        """The row that a path leads to. A missing row is read as row 0, and its reader discards the value."""
        if not path:
            return self._row
        row = self.entry(path[:-1], path[-1])
        return row if path[-1].is_total else row.at_least(0)

    def next_step(self, access: Access) -> Integer | None:
        """It is a guess where sequences end, but only a prefetch relies on it."""
        has_all_rows = not access.buffer.depth and not access.buffer.per_thread
        moves_with_loop = self._direction != 0 and has_all_rows and access.is_local(self.kernel.space)
        if not moves_with_loop or typical(access.pitch) > _WIDEST_FETCHED:
            return None
        return self.size(self._direction * self.kernel.space.batch.rows * access.pitch)

    def row_start(self, access: Access) -> Pointer:
        buffer = access.buffer
        memory = self.routine.memory(buffer)
        if buffer.per_thread and self.kernel.space != NONE:
            return memory + self.routine.thread * self.size(buffer.pitch)
        if access.pitch == 0:
            return memory
        row = (
            self.entry(access.path, RingRow(access.space, buffer.depth)) if buffer.depth else self._follow(access.path)
        )
        return memory + row * self.size(access.pitch)
