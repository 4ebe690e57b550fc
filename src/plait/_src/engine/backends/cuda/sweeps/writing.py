"""The kernel of a sweep."""

from __future__ import annotations

import math

from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.kernels import function_of
from plait._src.engine.backends.cuda.passes import WARP
from plait._src.engine.backends.cuda.places import Words, block
from plait._src.engine.backends.cuda.routine import Routine
from plait._src.engine.backends.cuda.sweeps.homes import Homes, inner_axes, sweep_grid
from plait._src.engine.backends.cuda.sweeps.lanes import LanePlaces, slot_of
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
_STARTS_BYTES = 8 * 8 * STRETCH
"""Shared memory begins with those of the `StretchClock`."""

_AT_START = "const Clock clock{sequences.starts, length, 0};"
_AT_STRETCH = "const StretchClock clock{{sequences.starts, length, first}};"
_AT_STEP = "const StretchClock clock{{sequences.starts, length, first + step}};"


def sweep_routine(sweep: Sweep, target: Target) -> Routine:
    homes, words, (slices, groups) = Homes(sweep, target), Words.of_loop(sweep.space), sweep_grid(sweep, target)
    body, kept = words.in_shared_memory(_STARTS_BYTES, _Writer(sweep, homes, words).write())

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        return slices, groups.value(geometry)

    return Routine(body, words.arguments, grid, kept + homes.shared_bytes, threads=WARP)


def describe_sweep(sweep: Sweep, target: Target) -> str:
    slices, groups = sweep_grid(sweep, target)
    blocks = "a block" if slices == 1 else f"{slices} blocks"
    sequences = "each sequence" if groups.height == 1 else f"every {groups.height} sequences"
    return f"one launch, with {blocks} of {WARP} threads for {sequences}"


class _Writer:
    def __init__(self, sweep: Sweep, homes: Homes, words: Words) -> None:
        self._sweep, self._homes, self._words = sweep, homes, words

    def write(self) -> list[str]:
        sweep, size = self._sweep, WARP if self._sweep.lanes.are_rows else 1
        slices = math.prod(x.count for x in sweep.slices)
        groups = f"i64 first_rank = blockIdx.y * {size}; first_rank < sequences.batch; first_rank += gridDim.y * {size}"
        one_slice = [*self._slice_indices(), *self._whole_sequence()]
        group = [
            f"const Seat seat(sequences, first_rank{' + lane' if size > 1 else ''});",
            "const int length = sequences.lengths[first_rank];",
            "if (length == 0) break;",
            *block(f"for (int slice = blockIdx.x; slice < {slices}; slice += gridDim.x)", one_slice),
        ]
        return ["const int lane = threadIdx.x;", *self._private_memory(), *block(f"for ({groups})", group)]

    def _private_memory(self) -> list[str]:
        homes, lines = self._homes, []
        if self._sweep.scratch:
            start = f"(i64)(blockIdx.y * gridDim.x + blockIdx.x) * {homes.scratch_bytes}"
            lines.append(f"char* const scratch = {self._words.pointer(self._sweep.scratch, 'char')} + {start};")
        for n, buffer in enumerate(homes.registers):
            lines.append(f"{C_TYPES[buffer.type.dtype]} own{n}[{numbers(buffer.type.shape)[0] // WARP}];")
        return lines

    def _slice_indices(self) -> list[str]:
        """With the number of the slice's `share` in the sums, and how many lanes it has in use.

        An idle lane reads what the last in use does, which is its `live_lane`.
        """
        sweep, lines, below, share = self._sweep, [], 1, "0"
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
        bounds = f"const int first = first_of(number), steps = least(length - first, {STRETCH});"
        each_step = "#pragma unroll 4\nfor (int step = 0; step < steps; ++step)"
        fetching = block(each_step, self._fetching(_AT_STEP, is_constant=False))
        earliest, *later = sweep.traversals
        stretch = [
            *(bounds, "finish_copies();", "__syncwarp();"),
            *self._entering(earliest),  # Its loads must not wait behind the copies.
            *("fetch_starts(number + 3);", "if (number + 1 < stretches) fetch(number + 1);"),
            *self._steps(earliest),
            *(line for each in later for line in (*self._entering(each), *self._steps(each))),
            *self._at(_AT_STRETCH, sweep.leaving),
        ]
        fetch_starts = "StretchClock::fetch_starts(sequences.starts, length, first_of(number));"
        return [
            "const int step = -1;  // Outside the passes.",
            f"const int stretches = divided_up(length, {STRETCH});",
            f"const auto first_of = [&](int number) {{ return {STRETCH} * ({order}); }};",
            f"const auto fetch_starts = {function_of('int number', [fetch_starts])};",
            f"const auto fetch = {function_of('unsigned number', [bounds, *fetching])};",
            *("__syncwarp();", "for (int number = 0; number < 3; ++number) fetch_starts(number);"),
            *block("", self._fetching(_AT_START, is_constant=True)),
            *self._at(_AT_START, sweep.before),
            *("finish_copies();", "__syncwarp();", "fetch(0);"),
            *block("for (unsigned number = 0; number < stretches; ++number)", stretch),
            *self._at(_AT_START, sweep.after),
        ]

    def _entering(self, each: Traversal) -> list[str]:
        return block("", [f"const int step = {_first_step(each)};", *self._at(_AT_STRETCH, each.entering)])

    def _steps(self, each: Traversal) -> list[str]:
        nests, direction = [*each.entering, *each.step], each.direction
        written = {store.target.buffer for nest in nests for store in nest.assignments}
        earlier = [x for nest in each.step for x in nest.reads if x.buffer not in written]
        slots = list(dict.fromkeys((x.buffer, slot_of(x)) for x in earlier if self._homes.has_window(x.buffer)))
        coming = [(buffer, slot + direction) for buffer, slot in slots if (buffer, slot + direction) not in slots]
        opening, body = [], self._at(_AT_STEP, each.step)
        if slots:
            opening = ["__syncwarp();", *block("", [f"const int step = {_first_step(each)};", *self._recalling(slots)])]
            recalling = block(f"if ((unsigned)(step + {direction}) < steps)", self._recalling(coming))
            body = ["finish_copies();", "__syncwarp();", *recalling, *body]
        work = sum(len(x.expressions) * math.prod(inner_axes(self._sweep, x).values()) for x in each.step)
        condition = "step < steps" if direction > 0 else "step >= 0"
        head = f"for (int step = {_first_step(each)}; {condition}; step += {direction})"
        return [*opening, *block(f"#pragma unroll {4 if work <= _LIGHT_STEP else 1}\n{head}", body)]

    def _recalling(self, slots: list[tuple[Buffer, int]]) -> list[str]:
        """Copies steps of long histories to their windows."""
        places, lines = LanePlaces(self._sweep, self._homes, self._words), []
        for buffer, slot in slots:
            target, source = (places.private_start(buffer, slot, in_scratch) for in_scratch in (False, True))
            lines.append(f"start_copies<{buffer.type.size}>({target}, {source});")
        return [*places.opening, *lines]

    def _opening(self, clock: str, places: LanePlaces) -> list[str]:
        if self._sweep.lanes.are_rows:
            row, active = "larger(seat.row(clock, 0), 0LL)", "seat.has(clock, 0)"
        else:
            row, active = "clock.start(0) + seat.rank", "lanes == WARP || lane < lanes"
        return [clock, f"const Team team{{{row}, (int)blockIdx.y, lane, WARP, {active}}};", *places.opening]

    def _at(self, clock: str, nests: list[Nest]) -> list[str]:
        places, lines = LanePlaces(self._sweep, self._homes, self._words), []
        for nest in nests:
            places.nest = nest if clock == _AT_STEP else None
            lines += block("", write_nest(nest, self._sweep, self._homes, places))
        return block("", [*self._opening(clock, places), *lines]) if nests else []

    def _fetching(self, clock: str, is_constant: bool) -> list[str]:
        """Of the streams of one kind. The lanes divide what they all read."""
        places, lines, first = LanePlaces(self._sweep, self._homes, self._words), [], len(self._sweep.slices)
        for stream in (x for x in self._homes.streams if x.is_constant == is_constant):
            *slices, lanes = stream.access.strides
            access = stream.access.with_strides((*slices, *(stride for stride, _ in stream.axes), lanes))
            domain = (*(x.count for x in self._sweep.slices), *(extent for _, extent in stream.axes), WARP)
            body = [
                *([] if stream.differs_by_lane else ["const int n = base + lane;"]),
                f"if (n >= {stream.elements}) continue;",
                *places.indices("n", tuple(range(first, len(domain) - 1)), domain, "int"),
                f"start_copy(&{places.stream_element(stream, 'n')}, &{places.global_element(access, domain)});",
            ]
            name, step = ("n", 1) if stream.differs_by_lane else ("base", WARP)
            lines += block(f"for (int {name} = 0; {name} < {stream.elements}; {name} += {step})", body)
        return [*self._opening(clock, places), *lines]


def _first_step(each: Traversal) -> str:
    return "0" if each.direction > 0 else "steps - 1"
