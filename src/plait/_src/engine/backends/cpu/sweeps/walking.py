"""A sweep as a routine: its loops over sequences, slices, stretches and steps."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cpu.assembly import KEEP_IN_L2, Integer, Module, Term, Variable
from plait._src.engine.backends.cpu.nests import NestWriter
from plait._src.engine.backends.cpu.routine import KernelRoutine
from plait._src.engine.backends.cpu.sweeps.lane_nests import write_lane_nest
from plait._src.engine.backends.cpu.sweeps.place import SweepPlace
from plait._src.engine.backends.cpu.sweeps.tables import Fact, RankedLengths, RankedStretches
from plait._src.engine.backends.cpu.sweeps.transposing import write_fold, write_transposition
from plait._src.engine.backends.cpu.target import Target
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Fold, Lanes, Sweep, Transposition, Traversal
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.stretches import STRETCH, stretches_of
from plait._src.engine.ir.types import ALIGNMENT

_STEPS_AHEAD = 8
_MOST_LINES_AHEAD = 64


def write_sweep(sweep: Sweep, target: Target) -> tuple[Module, list[Argument]]:
    routine = KernelRoutine()
    _Walker(sweep, routine, target).write()
    return routine.code.module, routine.arguments


class _Walker:
    """Writes a sweep's loops, and keeps `place` at the sequence, slice and step that they have reached."""

    def __init__(self, sweep: Sweep, routine: KernelRoutine, target: Target) -> None:
        self.sweep = sweep
        self.routine = routine
        self.code = routine.code
        self.place = SweepPlace(sweep, routine, target)

    def write(self) -> None:
        sweep = self.sweep
        place = self.place
        code = self.code
        with self._own_work():
            place.move_to(0)
            self._write_nests(sweep.before)
            stretches = place.length.divided_up(STRETCH)
            with code.loop(0, stretches) as counter:
                stretch = counter if sweep.direction > 0 else stretches - 1 - counter
                first = stretch * STRETCH
                for traversal in sweep.traversals:
                    self._write_traversal(traversal, first, (place.length - first).at_most(STRETCH))
                place.move_to(first)
                self._write_nests(sweep.leaving)
            place.move_to(0)
            self._write_nests(sweep.after)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """Loops over this thread's slices. All the work is laid end to end, and each thread takes an equal piece."""
        sweep = self.sweep
        place = self.place
        code = self.code
        routine = self.routine
        if sweep.lanes is Lanes.STRETCHES:
            count = routine.size(stretches_of(sweep.space).rows)
            lengths = routine.memory(RankedStretches(sweep.space, Fact.LENGTH))
        else:
            count = routine.size(sweep.space.batch.rows)
            lengths = routine.memory(RankedLengths(sweep.space))
        shares = code.term(routine.size(sweep.extra_shares + 1))
        items = shares * sweep.free_slices
        summed = sweep.summed_slices
        total = Variable(code.term(0))
        done = Variable(code.term(0))
        with code.loop(0, count, place.group) as rank:
            total.set(total.get() + lengths[rank] * items)
        with code.loop(0, count, place.group) as rank, code.loop(0, items) as item:
            place.rank = rank
            place.length = lengths[rank]
            place.share = item % shares
            # An item goes to the thread in whose piece its middle lies.
            middle = done.get() + place.length // 2
            done.set(done.get() + place.length)
            is_own = (middle * routine.parts // total.get().at_least(1)).test("==", routine.part)
            low, high = (share * summed // shares for share in (place.share, place.share + 1))
            with code.when(is_own & place.length.test(">", 0)), code.loop(low, high) as turn:
                place.slices = self._slice_indices(item // shares, turn)
                yield

    def _slice_indices(self, free: Term, summed: Term) -> list[Integer]:
        """Unravel two numbers: one counts through the axes that are summed, and one through the others."""
        indices: list[Integer] = []
        for axis in self.sweep.slices:
            number = summed if axis.is_summed else free
            indices.append(number % axis.count if axis.count > 1 else 0)
            if axis.is_summed:
                summed //= axis.count
            else:
                free //= axis.count
        return indices

    def _write_traversal(self, traversal: Traversal, first: Term, steps: Term) -> None:
        self.place.move_to(first, kept_at=1 if traversal.direction > 0 else steps)
        self._write_nests(traversal.entering)
        with self.code.loop(0, steps) as counter:
            step = counter if traversal.direction > 0 else steps - 1 - counter
            if traversal is self.sweep.traversals[-1] and not self.sweep.lanes.are_rows:
                self._fetch_ahead(first + step)
            self.place.move_to(first + step, kept_at=step + 1)
            self._write_nests(traversal.step)

    def _fetch_ahead(self, time: Term) -> None:
        """A sequence's rows lie too far apart for the processor to foresee.

        An earlier traversal has finished this stretch, so what it needs is a whole stretch away.
        """
        sweep = self.sweep
        fetched: set[Hashable] = set()
        for traversal in sweep.traversals:
            distance = _STEPS_AHEAD if traversal is sweep.traversals[-1] else STRETCH
            self.place.move_to((time + distance * sweep.direction).at_least(0).at_most(self.place.length - 1))
            for nest in traversal.step:
                self._fetch_for(nest, fetched)

    def _fetch_for(self, nest: Nest, fetched: set[Hashable]) -> None:
        """Fetch what a nest reaches at the place's step, unless it is among the `fetched`, which it joins."""
        for access in nest.accesses:
            if self.place.is_private(access) or not access.is_local(self.sweep.space):
                continue
            lines = self._lines(nest, access)
            key = access.buffer, access.offset, access.strides[: len(self.sweep.slices)], lines
            if key not in fetched:
                fetched.add(key)
                start = self.place.start(access)
                for line in lines:
                    (start + line).prefetch(KEEP_IN_L2)

    def _lines(self, nest: Nest, access: Access) -> tuple[int, ...]:
        """The offsets of the first cache lines that an access reaches in one slice."""
        line_size = ALIGNMENT // access.buffer.type.dtype.itemsize
        within_slice = slice(len(self.sweep.slices), None)
        strides = numbers(access.strides)[within_slice]
        counts = numbers(nest.domain)[within_slice]
        moves = []
        for stride, count in zip(strides, counts, strict=True):
            if stride != 0:
                indices_in_a_line = max(line_size // abs(stride), 1)
                moves.append(range(0, stride * count, stride * indices_in_a_line))
        first_moves = itertools.islice(itertools.product(*moves), _MOST_LINES_AHEAD)
        return tuple(sorted({sum(move) // line_size * line_size for move in first_moves}))

    def _write_nests(self, nests: list[Nest]) -> None:
        for nest in nests:
            if isinstance(nest, Transposition):
                write_transposition(nest, self.place)
            elif isinstance(nest, Fold):
                write_fold(nest, self.place)
            elif self.sweep.lanes is Lanes.ANY:
                NestWriter(nest, self.place, self.place.target).write()
            else:
                write_lane_nest(nest, self.place)
