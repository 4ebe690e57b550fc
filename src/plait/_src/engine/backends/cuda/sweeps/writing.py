"""The kernel of a sweep."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait._src.engine.backends.cuda.cards import WARP, WORD_BYTES
from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.kernels import function_of
from plait._src.engine.backends.cuda.places import Words, block, over_sequences
from plait._src.engine.backends.cuda.routine import Routine
from plait._src.engine.backends.cuda.sweeps.homes import FetchedSlice, Homes, inner_axes, sequences_in_block, sweep_grid
from plait._src.engine.backends.cuda.sweeps.lanes import LanePlaces, step_in_history
from plait._src.engine.backends.cuda.sweeps.nests import write_nest
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Sweep, Traversal
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.stretches import STRETCH

_LIGHT_STEP = 64
"""In expressions. Several such steps are unrolled, so that the loads of one overlap the arithmetic of another."""
_RECENT_STARTS = 8 * STRETCH
"""Shared memory begins with so many for the `StretchClock` of sweeps.cuh."""

_AT_START = "const Clock clock{sequences.starts, length, 0};"
_AT_STRETCH = "const StretchClock clock{{sequences.starts, length, first}};"
_AT_STEP = "const StretchClock clock{{sequences.starts, length, first + step}};"
_STRETCH_BOUNDS = f"const int first = first_of(number), steps = least(length - first, {STRETCH});"


def sweep_routine(sweep: Sweep, target: Target) -> Routine:
    homes = Homes(sweep, target)
    words = Words.of_loop(sweep.space)
    slices, groups = sweep_grid(sweep, target)
    lines = _SweepWriter(sweep, homes, words).write()
    body, words_end = words.in_shared_memory(WORD_BYTES * _RECENT_STARTS, lines)

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        return slices, groups.value(geometry)

    return Routine(body, words.arguments, grid, shared_bytes=words_end + homes.shared_bytes, threads=WARP)


def describe_sweep(sweep: Sweep, target: Target) -> str:
    slices, groups = sweep_grid(sweep, target)
    blocks = "a block" if slices == 1 else f"{slices} blocks"
    sequences = "each sequence" if groups.height == 1 else f"every {groups.height} sequences"
    return f"one launch, with {blocks} of {WARP} threads for {sequences}"


class _HistoryStep(NamedTuple):
    """One step of a long history, numbered as by `step_in_history`."""

    buffer: Buffer
    number: int


class _SweepWriter:
    def __init__(self, sweep: Sweep, homes: Homes, words: Words) -> None:
        self._sweep = sweep
        self._homes = homes
        self._words = words

    def write(self) -> list[str]:
        height = sequences_in_block(self._sweep)
        rank = "first_rank + lane" if height > 1 else "first_rank"
        slices = math.prod(axis.count for axis in self._sweep.slices)
        one_slice = [*self._slice_indices(), *self._whole_sequence()]
        for_some_sequences = [
            f"const Seat seat(sequences, {rank});",
            "const int length = sequences.lengths[first_rank];",
            "if (length == 0) break;",
            *block(f"for (int slice = blockIdx.x; slice < {slices}; slice += gridDim.x)", one_slice),
        ]
        return ["const int lane = threadIdx.x;", *self._private_memory(), *over_sequences(height, for_some_sequences)]

    def _new_places(self) -> LanePlaces:
        """Each scope needs its own, since they name constants."""
        return LanePlaces(self._sweep, self._homes, self._words)

    def _private_memory(self) -> list[str]:
        lines = []
        if self._sweep.scratch:
            start = f"(i64)(blockIdx.y * gridDim.x + blockIdx.x) * {self._homes.scratch_bytes}"
            lines.append(f"char* const scratch = {self._words.pointer(self._sweep.scratch, 'char')} + {start};")
        for n, buffer in enumerate(self._homes.registers):
            for_each_lane = numbers(buffer.type.shape)[0] // WARP
            lines.append(f"{C_TYPES[buffer.type.dtype]} own{n}[{for_each_lane}];")
        return lines

    def _slice_indices(self) -> list[str]:
        """With the number of the slice's `share` in the sums, and how many lanes it has in use.

        An idle lane reads what the last in use does, which is its `live_lane`.
        """
        sweep = self._sweep
        lines = []
        below = 1
        share = "0"
        for axis, slices in enumerate(sweep.slices):
            lines.append(f"const int i{axis} = slice / {below} % {slices.count};")
            below *= slices.count
            if slices.is_summed:
                share = f"({share}) * {slices.count} + i{axis}"
        in_use = f"least({sweep.extent} - i0 * {WARP}, {WARP})" if sweep.extent % WARP else WARP
        return [
            *lines,
            f"const int share = {share}, lanes = {in_use}, live_lane = lanes == WARP ? lane : least(lane, lanes - 1);",
        ]

    def _whole_sequence(self) -> list[str]:
        sweep = self._sweep
        order = "number" if sweep.direction > 0 else "stretches - 1 - number"
        each_step = "#pragma unroll 4\nfor (int step = 0; step < steps; ++step)"
        fetching = block(each_step, self._fetching(_AT_STEP, is_constant=False))
        stretch = self._stretch()
        fetch_starts = "StretchClock::fetch_starts(sequences.starts, length, first_of(number));"
        return [
            "const int step = -1;  // Outside the traversals.",
            f"const int stretches = divided_up(length, {STRETCH});",
            f"const auto first_of = [&](int number) {{ return {STRETCH} * ({order}); }};",
            f"const auto fetch_starts = {function_of('int number', [fetch_starts])};",
            f"const auto fetch = {function_of('unsigned number', [_STRETCH_BOUNDS, *fetching])};",
            "__syncwarp();",
            "for (int number = 0; number < 3; ++number) fetch_starts(number);",
            *block("", self._fetching(_AT_START, is_constant=True)),
            *self._nests(_AT_START, sweep.before),
            "finish_copies();",
            "__syncwarp();",
            "fetch(0);",
            *block("for (unsigned number = 0; number < stretches; ++number)", stretch),
            *self._nests(_AT_START, sweep.after),
        ]

    def _stretch(self) -> list[str]:
        earliest, *later = self._sweep.traversals
        lines = [
            _STRETCH_BOUNDS,
            "finish_copies();",
            "__syncwarp();",
            *self._entering(earliest),  # Its loads must not wait behind the copies.
            "fetch_starts(number + 3);",
            "if (number + 1 < stretches) fetch(number + 1);",
            *self._steps(earliest),
        ]
        for traversal in later:
            lines += self._entering(traversal)
            lines += self._steps(traversal)
        return lines + self._nests(_AT_STRETCH, self._sweep.leaving)

    def _entering(self, traversal: Traversal) -> list[str]:
        return _at_first_step(traversal, self._nests(_AT_STRETCH, traversal.entering))

    def _steps(self, traversal: Traversal) -> list[str]:
        direction = traversal.direction
        body = self._nests(_AT_STEP, traversal.step)
        opening = []
        if recalled := self._history_read_by(traversal):
            following = [_HistoryStep(step.buffer, step.number + direction) for step in recalled]
            coming = [step for step in following if step not in recalled]
            opening = ["__syncwarp();", *_at_first_step(traversal, self._recalling(recalled))]
            recalling = block(f"if ((unsigned)(step + {direction}) < steps)", self._recalling(coming))
            body = ["finish_copies();", "__syncwarp();", *recalling, *body]
        work = sum(len(nest.expressions) * math.prod(inner_axes(self._sweep, nest).values()) for nest in traversal.step)
        unrolled = 4 if work <= _LIGHT_STEP else 1
        condition = "step < steps" if direction > 0 else "step >= 0"
        head = f"for (int step = {_first_step(traversal)}; {condition}; step += {direction})"
        return [*opening, *block(f"#pragma unroll {unrolled}\n{head}", body)]

    def _history_read_by(self, traversal: Traversal) -> list[_HistoryStep]:
        """What a step reads of the long histories that earlier traversals wrote."""
        nests = [*traversal.entering, *traversal.step]
        written = {assignment.target.buffer for nest in nests for assignment in nest.assignments}
        found = []
        for nest in traversal.step:
            for access in nest.reads:
                if access.buffer not in written and self._homes.has_window(access.buffer):
                    found.append(_HistoryStep(access.buffer, step_in_history(access)))
        return list(dict.fromkeys(found))

    def _recalling(self, steps: list[_HistoryStep]) -> list[str]:
        """Copies steps of long histories to their windows."""
        places = self._new_places()
        lines = []
        for buffer, number in steps:
            target = places.private_start(buffer, number, in_scratch=False)
            source = places.private_start(buffer, number, in_scratch=True)
            lines.append(f"start_copies<{buffer.type.size}>({target}, {source});")
        return [*places.opening, *lines]

    def _opening(self, clock: str, places: LanePlaces) -> list[str]:
        if self._sweep.lanes.are_rows:
            row = "larger(seat.row(clock, 0), 0LL)"
            active = "seat.has(clock, 0)"
        else:
            row = "clock.start(0) + seat.rank"
            active = "lanes == WARP || lane < lanes"
        return [clock, f"const Team team{{{row}, (int)blockIdx.y, lane, WARP, {active}}};", *places.opening]

    def _nests(self, clock: str, nests: list[Nest]) -> list[str]:
        if not nests:
            return []
        places = self._new_places()
        lines = []
        for nest in nests:
            places.nest = nest if clock == _AT_STEP else None
            lines += block("", write_nest(nest, self._sweep, self._homes, places))
        return block("", [*self._opening(clock, places), *lines])

    def _fetching(self, clock: str, is_constant: bool) -> list[str]:
        """Of the inputs that are the same at every step, or of the others."""
        places = self._new_places()
        lines = []
        for fetched in self._homes.fetched:
            if fetched.is_constant == is_constant:
                lines += self._fetching_one(fetched, places)
        return [*self._opening(clock, places), *lines]

    def _fetching_one(self, fetched: FetchedSlice, places: LanePlaces) -> list[str]:
        *slice_strides, lane_stride = fetched.access.strides
        access = fetched.access.with_strides((*slice_strides, *(axis.stride for axis in fetched.axes), lane_stride))
        domain = (*(axis.count for axis in self._sweep.slices), *(axis.extent for axis in fetched.axes), WARP)
        own_axes = tuple(range(len(self._sweep.slices), len(domain) - 1))
        indices = places.indices("n", own_axes, domain, "int")
        target = places.fetched_element(fetched, "n")
        source = places.global_element(access, domain)
        count = fetched.elements
        body = [f"if (n >= {count}) continue;", *indices, f"start_copy(&{target}, &{source});"]
        if fetched.differs_by_lane:
            return block(f"for (int n = 0; n < {count}; n += 1)", body)
        # The lanes divide what they all read.
        return block(f"for (int base = 0; base < {count}; base += {WARP})", ["const int n = base + lane;", *body])


def _first_step(traversal: Traversal) -> str:
    return "0" if traversal.direction > 0 else "steps - 1"


def _at_first_step(traversal: Traversal, lines: list[str]) -> list[str]:
    return block("", [f"const int step = {_first_step(traversal)};", *lines])
