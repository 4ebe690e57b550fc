"""The kernel of a sweep."""

from __future__ import annotations

import math
from dataclasses import replace

from plait._src.engine.backends.cuda.formulas import C_TYPES, applied, literal
from plait._src.engine.backends.cuda.kernels import function_of
from plait._src.engine.backends.cuda.passes import WARP, power_of_two_from
from plait._src.engine.backends.cuda.places import (
    StepPlaces,
    Words,
    accumulation,
    block,
    identity_of,
    with_term,
)
from plait._src.engine.backends.cuda.routine import Routine
from plait._src.engine.backends.cuda.sweeps.homes import Homes, Stream, inner_axes, stream_of, sweep_grid
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Fold, Pass, Sweep
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.stretches import STRETCH
from plait._src.engine.ir.tables import Shifted

_LIGHT_STEP = 64
"""In expressions. Several such steps are unrolled, so that the loads of one overlap the arithmetic of another."""


def sweep_routine(sweep: Sweep, target: Target) -> Routine:
    homes, words, (slices, groups) = Homes(sweep, target), Words.of_loop(sweep.space), sweep_grid(sweep, target)
    body = _Writer(sweep, homes, words).write()

    def grid(rows: int, geometry: Geometry) -> tuple[int, int]:
        return slices, groups.value(geometry)

    return Routine(body, words.arguments, grid, homes.shared_bytes, threads=WARP)


def describe_sweep(sweep: Sweep, target: Target) -> str:
    slices, groups = sweep_grid(sweep, target)
    blocks = "a block" if slices == 1 else f"{slices} blocks"
    sequences = "each sequence" if groups.height == 1 else f"every {groups.height} sequences"
    return f"one launch, with {blocks} of {WARP} threads for {sequences}"


class _LanePlaces(StepPlaces):
    """A thread is one `lane`. The last index is that of a lane in use, so that an idle one reads valid memory.

    Within a step, `step` is its number in the stretch, and the streams of `nest` are in shared memory.
    """

    def __init__(self, sweep: Sweep, homes: Homes, words: Words) -> None:
        super().__init__(sweep.space, words)
        self._sweep, self._homes = sweep, homes
        self.nest: Nest | None = None

    def element(self, access: Access, domain: Shape, index: str | None = None) -> str:
        sweep, buffer = self._sweep, access.buffer
        if buffer in sweep.private:
            return self.private_element(access, domain, "lane")
        if self.nest:
            stream, axes = stream_of(sweep, self.nest, access)
            if stream in self._homes.shared:
                position = "0"
                for axis in axes:
                    position = f"({position}) * {domain[axis]} + i{axis}"
                return self.stream_element(stream, "turn", position)
        return self.global_element(access, domain)

    def private_element(self, access: Access, domain: Shape, lane: str) -> str:
        buffer, name = access.buffer, f"own{self._sweep.private.index(access.buffer)}"
        offset, *strides = (x // WARP for x in numbers((access.offset, *access.strides[:-1])))
        position = self.offset(offset, (*strides, 0), domain)
        if buffer in self._homes.registers:
            return f"{name}[{position}]"
        if buffer.depth:
            slot = 1 - sum(rows.steps for rows in access.path if isinstance(rows, Shifted))
            name = self.constant(f"{C_TYPES[buffer.type.dtype]}*", f"{name} + (step + {slot}) * {buffer.type.size}")
        return f"{name}[({position}) * {WARP} + {lane}]"

    def stream_element(self, stream: Stream, turn: str, position: str) -> str:
        """Stretches take turns in two copies."""
        element = C_TYPES[stream.access.buffer.type.dtype]
        first = f"({element}*)(shared_memory() + {self._homes.shared[stream]})"
        row = self.constant(f"{element}*", f"{first} + ({turn} * {STRETCH} + step) * {stream.pitch}")
        return f"{row}[({position}) * {WARP} + lane]" if stream.differs_by_lane else f"{row}[{position}]"

    def global_element(self, access: Access, domain: Shape) -> str:
        if self._sweep.lanes.are_rows:  # Each lane has a seat of its own.
            access = access.with_strides((*access.strides[:-1], 0))
        if copies := self._sweep.copies.get(access.buffer):
            start = self.row_start(replace(access, buffer=copies, pitch=copies.type.size))
            return f"{start}[share * {access.pitch} + {self.offset(access.offset, access.strides, domain)}]"
        return super().element(access, domain)


class _Writer:
    def __init__(self, sweep: Sweep, homes: Homes, words: Words) -> None:
        self._sweep, self._homes, self._words = sweep, homes, words

    def write(self) -> str:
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
        lines = [*self._private_memory(), *block(f"for ({groups})", group)]
        # As a local array the words are never loaded again, whatever is stored.
        count = len(self._words.arguments)
        own_words = f"const i64 words[] = {{{', '.join(f'given[{n}]' for n in range(count))}}};"
        opening = [own_words, "const RankedSequences<u8> sequences(words);", "const int lane = threadIdx.x;"]
        return "\n".join(["const i64* const given = words;", *block("", [*opening, *lines])])

    def _private_memory(self) -> list[str]:
        homes, lines = self._homes, []
        if self._sweep.scratch:
            start = f"(i64)(blockIdx.y * gridDim.x + blockIdx.x) * {homes.scratch_bytes}"
            lines.append(f"char* const scratch = {self._words.pointer(self._sweep.scratch, 'char')} + {start};")
        for n, buffer in enumerate(self._sweep.private):
            element = C_TYPES[buffer.type.dtype]
            if buffer in homes.registers:
                lines.append(f"{element} own{n}[{numbers(buffer.type.shape)[0] // WARP}];")
            elif buffer in homes.shared:
                lines.append(f"{element}* const own{n} = ({element}*)(shared_memory() + {homes.shared[buffer]});")
            else:
                lines.append(f"{element}* const own{n} = ({element}*)(scratch + {homes.scratch[buffer]});")
        return lines

    def _slice_indices(self) -> list[str]:
        """With the number of the slice's `share` in the sums, and how many lanes it has in use."""
        sweep, lines, below, share = self._sweep, [], 1, "0"
        for axis, slices in enumerate(sweep.slices):
            lines.append(f"const int i{axis} = slice / {below} % {slices.count};")
            below *= slices.count
            if slices.is_summed:
                share = f"({share}) * {slices.count} + i{axis}"
        in_use = f"least({sweep.extent} - i0 * {WARP}, {WARP})" if sweep.extent % WARP else WARP
        return [*lines, f"const int share = {share}, lanes = {in_use};"]

    def _whole_sequence(self) -> list[str]:
        sweep = self._sweep
        first = f"const int first = {STRETCH} * ({'number' if sweep.direction > 0 else 'stretches - 1 - number'});"
        steps = f"const int steps = least(length - first, {STRETCH});"
        fetching = [
            first,
            steps,
            *block("#pragma unroll 4\nfor (int step = 0; step < steps; ++step)", self._fetching()),
        ]
        stretch = [
            *(first, steps, "const int turn = number % 2;"),
            *("finish_copies();", "__syncwarp();", "if (number + 1 < stretches) fetch(number + 1);"),
            *(line for each in sweep.passes for line in self._pass(each)),
            *self._at("first", sweep.leaving),
        ]
        return [
            "const int step = -1;  // Outside the passes.",
            f"const int stretches = divided_up(length, {STRETCH});",
            f"const auto fetch = {function_of('int number', fetching)};",
            *("__syncwarp();", "fetch(0);"),
            *self._at("0", sweep.before),
            *block("for (int number = 0; number < stretches; ++number)", stretch),
            *self._at("0", sweep.after),
        ]

    def _pass(self, each: Pass) -> list[str]:
        first_step, condition, change = ("0", "< steps", "++") if each.direction > 0 else ("steps - 1", ">= 0", "--")
        work = sum(len(x.expressions) * math.prod(inner_axes(self._sweep, x).values()) for x in each.step)
        head = f"#pragma unroll {4 if work <= _LIGHT_STEP else 1}\n"
        head += f"for (int step = {first_step}; step {condition}; {change}step)"
        return [
            *block("", [f"const int step = {first_step};", *self._at("first", each.entering)]),
            *block(head, self._at("first + step", each.step, has_streams=True)),
        ]

    def _opening(self, time: str, places: _LanePlaces) -> list[str]:
        if self._sweep.lanes.are_rows:
            row, active = "larger(seat.row(clock, 0), 0LL)", "seat.has(clock, 0)"
        else:
            row, active = "clock.start(0) + seat.rank", "lanes == WARP || lane < lanes"
        return [
            f"const Clock clock{{sequences.starts, length, {time}}};",
            f"const Team team{{{row}, (int)blockIdx.y, lane, WARP, {active}}};",
            *places.opening,
        ]

    def _at(self, time: str, nests: list[Nest], has_streams: bool = False) -> list[str]:
        places, lines = _LanePlaces(self._sweep, self._homes, self._words), []
        for nest in nests:
            places.nest = nest if has_streams else None
            lines += block("", self._fold(nest, places) if isinstance(nest, Fold) else self._nest(nest, places))
        return block("", [*self._opening(time, places), *lines]) if nests else []

    def _fetching(self) -> list[str]:
        """Of one step. The lanes divide what they all read."""
        places, lines, first = _LanePlaces(self._sweep, self._homes, self._words), [], len(self._sweep.slices)
        for stream in self._homes.streams:
            *slices, lanes = stream.access.strides
            access = stream.access.with_strides((*slices, *(stride for stride, _ in stream.axes), lanes))
            domain = (*(x.count for x in self._sweep.slices), *(extent for _, extent in stream.axes), WARP)
            target, source = places.stream_element(stream, "number % 2", "n"), places.global_element(access, domain)
            body = places.indices("n", tuple(range(first, len(domain) - 1)), domain, "int")
            body += [_last_index(domain), f"start_copy(&{target}, &{source});"]
            start, step = ("0", 1) if stream.differs_by_lane else ("lane", WARP)
            lines += block(f"for (int n = {start}; n < {stream.elements}; n += {step})", body)
        return [*self._opening("first + step", places), *lines]

    def _loops(self, nest: Nest, axes: dict[int, int], body: list[str]) -> list[str]:
        unrolled = self._homes.unrolled_axes(nest)
        room = max(_LIGHT_STEP // math.prod(unrolled.values()), 1)
        for axis, extent in reversed(axes.items()):
            factor = extent if axis in unrolled else min(extent, room, 16)
            room = room if axis in unrolled else room // factor
            body = block(f"#pragma unroll {factor}\nfor (int i{axis} = 0; i{axis} < {extent}; ++i{axis})", body)
        return body

    def _nest(self, nest: Nest, places: _LanePlaces) -> list[str]:
        axes, domain, lines = inner_axes(self._sweep, nest), nest.domain, [_last_index(nest.domain)]
        body, names = places.values(nest.expressions, domain)
        for store in nest.stores:
            value, target = names[store.value], store.target
            if target.buffer not in self._sweep.private:
                place = places.global_element(target, domain)
                assignment = accumulation(store, place, value) if store.combine else f"{place} = {value};"
                body.append(f"if (team.active) {assignment}")
                continue
            place = places.private_element(target, domain, "lane")
            moving = {axis: extent for axis, extent in axes.items() if target.strides[axis] != 0 or extent == 1}
            if store.fresh and moving != axes:
                lines += self._loops(nest, moving, [f"{place} = {identity_of(store)};"])
            is_combined = store.combine and (moving != axes or not store.fresh)
            body.append(f"{place} = {with_term(store, place, names) if is_combined else value};")
        return lines + self._loops(nest, axes, body)

    def _fold(self, nest: Nest, places: _LanePlaces) -> list[str]:
        """The lanes of one vector are few, so they are combined before any widening."""
        (store,), (source,), axes = nest.stores, nest.reads, inner_axes(self._sweep, nest)
        assert store.combine
        dtype, count = source.buffer.type.dtype, math.prod(axes.values())
        type, indices = C_TYPES[dtype], places.indices("n", tuple(axes), nest.domain, "int")
        read = f"return {places.private_element(source, nest.domain, 'from')};"
        place, total = places.global_element(store.target, nest.domain), f"({C_TYPES[store.value.dtype]})total"
        arguments = [
            f"({type}){literal(identity(store.combine, dtype), dtype)}",
            function_of("int n, int from", [*indices, read]),
            function_of(f"{type} a, {type} b", [f"return ({type})({applied(store.combine, dtype, 'a', 'b')});"]),
            function_of(
                f"int n, {type} total",
                [*indices, f"{place} = {total};" if store.fresh else accumulation(store, place, total)],
            ),
        ]
        return [f"fold<{count}, {max(WARP // power_of_two_from(count), 1)}>({', '.join(arguments)});"]


def _last_index(domain: Shape) -> str:
    return f"const int i{len(domain) - 1} = lanes == WARP ? lane : least(lane, lanes - 1);"
