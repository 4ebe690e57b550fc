"""A sweep as a routine: its loops over sequences, slices, stretches and steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cpu.assembly import KEEP_IN_L2, Integer, Module, Term, Variable
from plait._src.engine.backends.cpu.nests import NestWriter
from plait._src.engine.backends.cpu.routine import KernelRoutine
from plait._src.engine.backends.cpu.sweeps.lane_nests import write_lane_nest
from plait._src.engine.backends.cpu.sweeps.place import Place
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
    def __init__(self, sweep: Sweep, routine: KernelRoutine, target: Target) -> None:
        self.sweep, self.routine, self.code = sweep, routine, routine.code
        self.place = Place(sweep, routine, target)

    def write(self) -> None:
        sweep, place, code = self.sweep, self.place, self.code
        with self._own_work():
            place.move_to(0)
            self._write_nests(sweep.before)
            count = place.length.divided_up(STRETCH)
            with code.loop(0, count) as number:
                first = (number if sweep.direction > 0 else count - 1 - number) * STRETCH
                for each in sweep.traversals:
                    self._write_pass(each, first, (place.length - first).at_most(STRETCH))
                place.move_to(first)
                self._write_nests(sweep.leaving)
            place.move_to(0)
            self._write_nests(sweep.after)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """Loops over this thread's slices. All the work is laid end to end, and each thread takes an equal piece."""
        sweep, place, code, routine = self.sweep, self.place, self.code, self.routine
        if sweep.lanes is Lanes.STRETCHES:
            count = routine.size(stretches_of(sweep.space).rows)
            lengths = routine.memory(RankedStretches(sweep.space, Fact.LENGTH))
        else:
            count, lengths = routine.size(sweep.space.batch.rows), routine.memory(RankedLengths(sweep.space))
        shares = code.term(routine.size(sweep.extra_shares + 1))
        items = shares * math.prod(x.count for x in sweep.slices if not x.is_summed)
        summed = math.prod(x.count for x in sweep.slices if x.is_summed)
        total, done = Variable(code.term(0)), Variable(code.term(0))
        with code.loop(0, count, place.group) as rank:
            total.set(total.get() + lengths[rank] * items)
        with code.loop(0, count, place.group) as place.rank, code.loop(0, items) as item:
            place.length, place.share = lengths[place.rank], item % shares
            middle = done.get() + place.length // 2
            done.set(done.get() + place.length)
            is_mine = (middle * routine.parts // total.get().at_least(1)).test("==", routine.part)
            low, high = (share * summed // shares for share in (place.share, place.share + 1))
            with code.when(is_mine & place.length.test(">", 0)), code.loop(low, high) as turn:
                place.slices = self._slice_indices(item // shares, turn)
                yield

    def _slice_indices(self, free: Term, summed: Term) -> list[Integer]:
        left, indices = {False: free, True: summed}, list[Integer]()
        for axis in self.sweep.slices:
            indices.append(left[axis.is_summed] % axis.count if axis.count > 1 else 0)
            left[axis.is_summed] //= axis.count
        return indices

    def _write_pass(self, each: Traversal, first: Term, steps: Term) -> None:
        self.place.move_to(first, 1 if each.direction > 0 else steps)
        self._write_nests(each.entering)
        with self.code.loop(0, steps) as counter:
            step = counter if each.direction > 0 else steps - 1 - counter
            if each is self.sweep.traversals[-1] and not self.sweep.lanes.are_rows:
                self._fetch_ahead(first + step)
            self.place.move_to(first + step, step + 1)
            self._write_nests(each.step)

    def _fetch_ahead(self, time: Term) -> None:
        """A sequence's rows lie too far apart for the processor to foresee. An earlier pass needs a whole stretch."""
        sweep, place, seen = self.sweep, self.place, set()
        for each in sweep.traversals:
            distance = _STEPS_AHEAD if each is sweep.traversals[-1] else STRETCH
            place.move_to((time + distance * sweep.direction).at_least(0).at_most(place.length - 1))
            for nest in each.step:
                for access in nest.accesses:
                    if place.is_private(access) or not access.is_local(sweep.space):
                        continue
                    lines = self._lines(nest, access)
                    key = access.buffer, access.offset, access.strides[: len(sweep.slices)], lines
                    if key not in seen:
                        seen.add(key)
                        start = place.start(access)
                        for line in lines:
                            (start + line).prefetch(KEEP_IN_L2)

    def _lines(self, nest: Nest, access: Access) -> tuple[int, ...]:
        """The offsets of the first cache lines that an access reaches in one slice."""
        line = ALIGNMENT // access.buffer.type.dtype.itemsize
        axes = list(zip(numbers(access.strides), numbers(nest.domain), strict=True))[len(self.sweep.slices) :]
        moves = [range(0, stride * count, stride * max(line // abs(stride), 1)) for stride, count in axes if stride]
        offsets = (sum(each) // line * line for each in itertools.product(*moves))
        return tuple(sorted(set(itertools.islice(offsets, _MOST_LINES_AHEAD))))

    def _write_nests(self, nests: list[Nest]) -> None:
        for nest in nests:
            if isinstance(nest, Transposition):
                write_transposition(nest, self.place)
            elif isinstance(nest, Fold):
                write_fold(nest, self.place)
            elif self.sweep.lanes is Lanes.ANY:
                NestWriter(nest, self.place, self.place.target).write(None)
            else:
                write_lane_nest(nest, self.place)
