"""A fused kernel as a routine: the loop over its rows, and the addresses of those rows."""

from __future__ import annotations

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cpu.assembly import Integer, Module, Pointer, Term
from plait._src.engine.backends.cpu.nests import NestWriter, can_be_divided
from plait._src.engine.backends.cpu.routine import KernelRoutine
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.buffers import Access, Slot
from plait._src.engine.compiler.fusion import is_small
from plait._src.engine.compiler.tasks import Kernel
from plait._src.engine.ir.sizes import Extent, typical
from plait._src.engine.ir.tables import RowMap, RowTable
from plait._src.engine.ir.types import NONE

_WIDEST_FETCHED = 1024
"""In elements. A wider row is a stream that the processor foresees by itself."""


def write_kernel(kernel: Kernel, target: Target, direction: int = 0) -> tuple[Module, list[Argument]]:
    """The kernel's code, and what to pass it. Kernels that differ only in their buffers get the same code.

    `direction` is that of the loop that it is in, if any.
    """
    writer = _KernelWriter(kernel, target, direction)
    writer.write()
    return writer.routine.code.module, writer.routine.arguments


class _KernelWriter:
    def __init__(self, kernel: Kernel, target: Target, direction: int) -> None:
        self.kernel, self.target, self._direction = kernel, target, direction
        self.routine = KernelRoutine()
        self.code = self.routine.code
        self._row = self.code.term(0)
        self._entries: dict[tuple[tuple[RowMap, ...], RowTable], Term] = {}

    def write(self) -> None:
        kernel, routine, code = self.kernel, self.routine, self.code
        if kernel.space == NONE:
            divided = (
                len(kernel.nests) == 1 and not is_small(kernel.nests[0].domain) and can_be_divided(kernel.nests[0])
            )
            if not divided:
                code.return_if(routine.part.test("!=", 0))
            self._write_nests(divided)
        elif lookup := kernel.shared_table:
            own_entries = routine.share(self.size(lookup.entries))
            with code.loop(routine.begin, routine.end) as self._row:
                NestWriter(kernel.nests[0], self, self.target).write_shared_scatter(own_entries)
        elif kernel.groups is None:
            with code.loop(*routine.own_rows()) as self._row:
                self._write_nests(divided=False)
        else:
            low, high = routine.share(self.size(kernel.groups.source.rows))
            with code.loop(routine.begin, routine.end) as self._row:
                group = self.entry((), kernel.groups)
                with code.when(group.test(">=", low) & group.test("<", high)):
                    self._write_nests(divided=False)

    def _write_nests(self, divided: bool) -> None:
        for nest in self.kernel.nests:
            NestWriter(nest, self, self.target).write(self.routine.share if divided else None)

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
        is_streamed = access.is_local(self.kernel.space) and not (access.buffer.depth or access.buffer.per_thread)
        if not (self._direction and is_streamed and typical(access.pitch) <= _WIDEST_FETCHED):
            return None
        return self.size(self._direction * self.kernel.space.batch.rows * access.pitch)

    def row_start(self, access: Access) -> Pointer:
        buffer = access.buffer
        memory = self.routine.memory(buffer)
        if buffer.per_thread and self.kernel.space != NONE:
            return memory + self.routine.thread * self.size(buffer.pitch)
        if access.pitch == 0:
            return memory
        row = self.entry(access.path, Slot(access.space, buffer.depth)) if buffer.depth else self._follow(access.path)
        return memory + row * self.size(access.pitch)
