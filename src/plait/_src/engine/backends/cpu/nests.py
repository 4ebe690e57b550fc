"""One loop nest of a fused kernel as vector code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from plait._src.engine.backends.cpu.assembly import INT, TRUTH, Code, Integer, Pointer, Term, Variable
from plait._src.engine.backends.cpu.combining import accumulated, combined, function_of, identity_vector
from plait._src.engine.backends.cpu.cursor import Cursor, Rows
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.expressions import Expression, Load, strides_of, subexpressions
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.types import FLOAT32, FLOAT64

_GATHER_COST = 8
_SHARE_UNIT = 64
"""Threads cut the vectorised axis at multiples of this."""
_MOST_VECTORS_OF_SUMS = 4

Share = Callable[[Integer, int], tuple[Term, Term]]
"""As `Routine.share`."""


def can_be_divided(nest: Nest) -> bool:
    """Whether threads can each take a part of any one axis without writing the same element."""
    if not nest.domain:
        return False
    return all(assignment.covers and 0 not in assignment.target.strides for assignment in nest.assignments)


def vector_loop(code: Code, low: Integer, high: Integer, lanes: int) -> Iterator[tuple[Integer, Term | None]]:
    """Yields an index and a mask for each body to write: one for whole vectors, and one for the rest."""
    rest = (high - low) % lanes
    whole_end = high - rest
    if whole_end != low:
        with code.loop(low, whole_end, lanes) as index:
            yield index, None
    if isinstance(rest, Term):
        with code.when(rest.test(">", 0)):
            yield whole_end, code.first_lanes(rest, lanes)
    elif rest:
        yield whole_end, code.first_lanes(rest, lanes)


def _varies_along(expression: Expression, axis: int) -> bool:
    for item in subexpressions([expression]):
        strides = strides_of(item)
        if strides and strides[axis] != 0:
            return True
    return False


class NestWriter:
    """Writes a loop for each axis. A *level* is the depth of one, and the innermost runs on vectors."""

    def __init__(self, nest: Nest, rows: Rows, target: Target) -> None:
        self.nest = nest
        self.rows = rows
        self.code = rows.code
        self.expressions = nest.expressions
        # LLVM gives wider elements two registers, so a few of them need not halve the speed of the rest.
        dtypes = {item.dtype for item in self.expressions}
        self.lanes = target.lanes(FLOAT64 if FLOAT64 in dtypes and FLOAT32 not in dtypes else FLOAT32)
        self.axes = self._order_axes(nest.accesses)
        length = nest.domain[self.axes[-1]] if self.axes else 1
        while isinstance(length, int) and self.lanes // 2 >= max(length, 1):
            self.lanes //= 2
        self.cursor = Cursor(nest, rows, self.axes, self.lanes)
        self.short_vectors = self._short_vectors()
        self.sums: dict[int, Variable] = {}
        """By an assignment's position, for those whose lanes all go to one element."""
        self.vector_sums: dict[tuple[int, Integer], Variable] = {}
        """By an assignment's position and the start of a vector."""
        self.own_entries: tuple[Term, Term] | None = None
        """Of a table that all rows add to, the range that this thread may write."""

    def _order_axes(self, accesses: list[Access]) -> list[int]:
        """Outermost first. The last is the one to vectorise: long, and contiguous in as many accesses as possible."""

        def cost(axis: int) -> float:
            strided = [access for access in accesses if access.strides[axis] not in (0, 1)]
            indexed = [index for index in self._indices() if _varies_along(index, axis)]
            vector_cost = len(self.expressions) + _GATHER_COST * (len(strided) + len(indexed))
            lanes_in_use = min(typical(self.nest.domain[axis]), self.lanes)
            return vector_cost / max(lanes_in_use, 1)

        axes = list(range(len(self.nest.domain)))
        if axes:
            vectorised = min(reversed(axes), key=cost)  # Of equal ones, the later.
            axes.remove(vectorised)
            axes.append(vectorised)
        return axes

    def _indices(self) -> list[Expression]:
        """Of the loads and assignments at computed positions."""
        gathered = [item.index for item in self.expressions if isinstance(item, Load) and item.index]
        scattered = [assignment.index for assignment in self.nest.assignments if assignment.index]
        return gathered + scattered

    def _short_vectors(self) -> list[tuple[int, Term | None]]:
        """The start and mask of each vector, if they are few, and sums along an outer axis would need a masked store.

        A load cannot take its value from such a store without a long wait, so those sums stay in registers.
        """
        length = self.nest.domain[self.axes[-1]] if len(self.axes) > 1 else 0
        if not isinstance(length, int) or length % self.lanes == 0 or length > _MOST_VECTORS_OF_SUMS * self.lanes:
            return []
        if not any(self._sums_whole_vectors(assignment) for assignment in self.nest.assignments):
            return []
        rest = length % self.lanes
        whole_end = length - rest
        vectors: list[tuple[int, Term | None]] = [(start, None) for start in range(0, whole_end, self.lanes)]
        vectors.append((whole_end, self.code.first_lanes(rest, self.lanes)))
        return vectors

    def _sums_whole_vectors(self, assignment: Assignment) -> bool:
        outer, inner = (assignment.target.strides[axis] for axis in self.axes[-2:])
        return assignment.combine is not None and assignment.index is None and outer == 0 and inner != 0

    def _register_level(self, assignment: Assignment) -> int:
        """The depth from which a combining assignment's target stays put, so that it can accumulate in a register."""
        level = len(self.axes)
        if self.short_vectors and self._sums_whole_vectors(assignment):
            level -= 1
        if assignment.combine and not assignment.index:
            while level > 0 and assignment.target.strides[self.axes[level - 1]] == 0:
                level -= 1
        return level

    def _writes_once(self, assignment: Assignment) -> bool:
        """Whether each element of the target gets its final value in one store, and so need not be read."""
        if not assignment.combine:
            return True
        outer_axes = self.axes[: self._register_level(assignment)]
        always_moves = all(assignment.target.strides[axis] != 0 for axis in outer_axes)
        return assignment.fresh and assignment.covers and always_moves

    def _identity(self, assignment: Assignment) -> Term:
        return identity_vector(self.code, assignment, self.lanes)

    def write(self, share: Share | None = None) -> None:
        """With a `share`, threads divide the outermost axis."""
        for assignment in self.nest.assignments:
            if assignment.combine and assignment.fresh and not self._writes_once(assignment):
                self._fill_with_identity(assignment)
        if self.axes:
            self._write_level(0, share)
        else:
            self._write_body(start=0, mask=None)

    def _fill_with_identity(self, assignment: Assignment) -> None:
        row = self.cursor.starts[assignment.target]
        size = self.rows.size(assignment.target.buffer.type.size)
        for index, mask in vector_loop(self.code, 0, size, self.lanes):
            (row + index).store(self._identity(assignment), mask)

    def write_shared_scatter(self, own_entries: tuple[Term, Term]) -> None:
        self.own_entries = own_entries
        self.write()

    def _write_level(self, level: int, share: Share | None = None) -> None:
        axis = self.axes[level]
        extent = self.rows.size(self.nest.domain[axis])
        innermost = level == len(self.axes) - 1
        unit = _SHARE_UNIT if innermost else 1
        low, high = share(extent, unit) if share else (0, extent)
        with self._accumulating(level):
            if innermost:
                self.cursor.find_invariant_values()
                with self._if_wanted():
                    for index, mask in self.short_vectors or vector_loop(self.code, low, high, self.lanes):
                        self.cursor.index[axis] = index
                        self._write_body(index, mask)
            else:
                with self.code.loop(low, high) as index:
                    self.cursor.index[axis] = index
                    self._write_level(level + 1)

    def _if_wanted(self) -> AbstractContextManager[None]:
        """Skips a whole vector loop that would add to another thread's entry."""
        if self.own_entries is None:
            return nullcontext()
        assignment = self.nest.assignments[0]
        if assignment.index not in self.cursor.invariant:
            return nullcontext()
        entry = self.cursor.entry(assignment.target, assignment.index, self.cursor.invariant)
        return self.code.when(self._is_writable(assignment, entry))

    @contextmanager
    def _accumulating(self, level: int) -> Iterator[None]:
        """Around a level's loop: keeps the sums that stay put during it in registers, and stores them afterwards."""
        summing = {
            position: assignment
            for position, assignment in enumerate(self.nest.assignments)
            if self._register_level(assignment) == level
        }
        for position, assignment in summing.items():
            if self.cursor.inner_stride(assignment.target.strides) == 0:
                self.sums[position] = Variable(self._identity(assignment))
            else:
                for start, _ in self.short_vectors:
                    self.vector_sums[position, start] = Variable(self._identity(assignment))
        yield
        for position, assignment in summing.items():
            if position in self.sums:
                total = self.sums[position].get().fold_lanes(function_of(assignment))
                self._store_total(assignment, self.cursor.address(assignment.target), total, mask=None)
                continue
            for start, mask in self.short_vectors:
                self.cursor.index[self.axes[-1]] = start
                place = self.cursor.lanes_of(assignment.target)
                self._store_total(assignment, place, self.vector_sums[position, start].get(), mask)

    def _store_total(self, assignment: Assignment, place: Pointer, total: Term, mask: Term | None) -> None:
        if not self._writes_once(assignment):
            total = combined(assignment, place.load(total.lanes, mask), total)
        place.store(total, mask)

    def _write_body(self, start: Integer, mask: Term | None) -> None:
        self.cursor.fetch_next_step()
        values = self.cursor.values(mask)
        for position, assignment in enumerate(self.nest.assignments):
            if position in self.sums:
                before = self.sums[position].get()
                after = accumulated(assignment, before, values)
                self.sums[position].set(mask.choose(after, before) if mask else after)
            elif total := self.vector_sums.get((position, start)):
                total.set(accumulated(assignment, total.get(), values))
            elif assignment.index:
                self._scatter(assignment, assignment.index, values, mask)
            elif self._writes_once(assignment):
                self.cursor.lanes_of(assignment.target).store(values[assignment.value], mask)
            else:
                place = self.cursor.lanes_of(assignment.target)
                place.store(accumulated(assignment, place.load(self.lanes, mask), values), mask)

    def _is_writable(self, assignment: Assignment, entry: Term) -> Term:
        assert assignment.target.lookup is not None
        low, high = self.own_entries or (0, self.rows.size(assignment.target.lookup.entries))
        return entry.test(">=", low) & entry.test("<", high)

    def _scatter(
        self, assignment: Assignment, index: Expression, values: dict[Expression, Term], mask: Term | None
    ) -> None:
        entry = self.cursor.entry(assignment.target, index, values)
        if not entry.lanes and self.cursor.inner_stride(assignment.target.strides) != 0:
            with self.code.when(self._is_writable(assignment, entry)):
                place = self.cursor.lanes_at(assignment.target, entry)
                place.store(accumulated(assignment, place.load(self.lanes, mask), values), mask)
            return
        # Two lanes may name one entry, so they take turns.
        entries = entry if entry.lanes else entry.splat(self.lanes)
        places = self.cursor.lanes_at(assignment.target, entries)
        lanes_in_use: Integer = self.lanes
        if mask:
            lanes_in_use = mask.convert("zext", TRUTH).fold_lanes("add").convert("zext", INT)
        with self.code.loop(0, lanes_in_use) as lane, self.code.when(self._is_writable(assignment, entries.lane(lane))):
            place = Pointer(places.address.lane(lane), places.element)
            place.store(combined(assignment, place.load(), values[assignment.value].lane(lane)))
