"""Where one task of a resident loop finds its elements: in shared memory, in global memory or in a mailbox."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.loops.columns import Columns
from plait._src.engine.backends.cuda.loops.copies import FetchedRow, SharedCopy, SharedMemory
from plait._src.engine.backends.cuda.loops.division import BY_SEQUENCES, Division, Split
from plait._src.engine.backends.cuda.places import StepPlaces, Words
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.ir.sizes import Shape


@dataclass(frozen=True)
class LoopMemory:
    """Where a loop's values are. `mailboxes` has the name of each. Only those `in_global_memory` are stored there."""

    division: Division
    shared: SharedMemory
    mailboxes: Mapping[Buffer, str]
    in_global_memory: Set[Buffer]


class ResidentPlaces(StepPlaces):
    """`place` is the number of the team's sequence within its block.

    If the task divides columns, `own` is the last index counted through the block's columns alone.
    """

    def __init__(self, memory: LoopMemory, words: Words, split: Split, later: int) -> None:
        super().__init__(memory.division.loop.space, words, later)
        self._memory = memory
        self._columns = split if isinstance(split, Columns) else None

    def own_domain(self, domain: Shape) -> Shape:
        return (*domain[:-1], self._columns.own(domain[-1])) if self._columns else domain

    def indices(self, number: str, axes: tuple[int, ...], domain: Shape, type: str) -> list[str]:
        if not self._columns:
            return super().indices(number, axes, domain, type)
        period = self._columns.period
        share = self._columns.share
        count = self._columns.own(domain[-1])
        lines = [
            f"const int own = {number} % {count}, column = blockIdx.x * {share} + {number} % {share};",
            *super().indices(f"{number} / {count}", axes[:-1], domain, type),
            f"const {type} i{axes[-1]} = own / {share} * {period} + column;",
        ]
        if period % share or self._columns.blocks < self._memory.division.blocks:
            lines.append(f"if (column >= {period}) continue;")
        return lines

    def copy_of(self, access: Access) -> SharedCopy | None:
        shared = self._memory.shared
        if access.buffer in shared.copies:
            return shared.copies[access.buffer]
        back = access.steps_back(self.space)
        if back is None or access.pitch != access.buffer.type.size:
            return None
        if self._columns is None or self._memory.division.blocks == 1:
            return shared.fetched.get(FetchedRow(access.buffer, back, BY_SEQUENCES))
        if self._columns.keep_to(access):
            return shared.fetched.get(FetchedRow(access.buffer, back, self._columns))
        return None

    def shared_row(self, access: Access, copy: SharedCopy) -> str:
        element = C_TYPES[access.buffer.type.dtype]
        # A fetched row is kept under the step that reads it.
        offset = self.step_offset(access.path) if access.buffer in self._memory.shared.copies else self.later
        row = f"(clock.slot({offset}, {copy.depth}) * {copy.sequences} + place)" if copy.depth > 1 else "place"
        return self.constant(f"{element}*", f"({element}*)(kept + {copy.offset}) + {row} * {copy.pitch}")

    def shared_element(self, access: Access, copy: SharedCopy, domain: Shape) -> str:
        columns = copy.split
        if not isinstance(columns, Columns):
            return f"{self.shared_row(access, copy)}[{self.offset(access.offset, access.strides, domain)}]"
        strides = (*map(columns.own, access.strides[:-1]), 0)
        return f"{self.shared_row(access, copy)}[{self.offset(columns.own(access.offset), strides, domain)} + own]"

    def row_start(self, access: Access) -> str:
        copy = self.copy_of(access)
        return self.shared_row(access, copy) if copy else self.global_row(access)

    def element(self, access: Access, domain: Shape, index: str | None = None) -> str:
        copy = self.copy_of(access)
        if copy and not access.lookup:
            return self.shared_element(access, copy, domain)
        return super().element(access, domain, index)

    def global_row(self, access: Access) -> str:
        return super().row_start(access)

    def global_element(self, access: Access, domain: Shape) -> str:
        return f"{self.global_row(access)}[{self.offset(access.offset, access.strides, domain)}]"

    def storing(self, target: Access, domain: Shape, value: str) -> list[str]:
        memory = self._memory
        lines = []
        if mailbox := memory.mailboxes.get(target.buffer):
            element = self.offset(target.offset, target.strides, domain)
            lines.append(f"{mailbox}.post(seat.rank - first_rank, {element}, {value});")
        if copy := self.copy_of(target):
            lines.append(f"{self.shared_element(target, copy, domain)} = {value};")
        if target.buffer in memory.in_global_memory:
            lines.append(f"{self.global_element(target, domain)} = {value};")
        return lines
