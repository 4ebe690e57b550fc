"""Where one thread of a sweep finds its elements."""

from __future__ import annotations

from dataclasses import replace

from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.passes import WARP
from plait._src.engine.backends.cuda.places import StepPlaces, Words
from plait._src.engine.backends.cuda.sweeps.homes import WINDOW, Homes, Stream, stream_of
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.stretches import STRETCH
from plait._src.engine.ir.tables import Shifted


def slot_of(access: Access) -> int:
    """In a history, at the first step of a stretch."""
    return 1 - sum(rows.steps for rows in access.path if isinstance(rows, Shifted))


class LanePlaces(StepPlaces):
    """A thread is one `lane`. Within a step, `step` is its number in the stretch, and `nest` has its streams."""

    def __init__(self, sweep: Sweep, homes: Homes, words: Words) -> None:
        super().__init__(sweep.space, words)
        self._sweep, self._homes = sweep, homes
        self.nest: Nest | None = None

    def element(self, access: Access, domain: Shape, index: str | None = None) -> str:
        if access.buffer in self._sweep.private:
            return self.private_element(access, domain)
        if self.nest:
            stream, axes = stream_of(self._sweep, self.nest, access)
            if stream in self._homes.shared:
                position = "0"
                for axis in axes:
                    position = f"({position}) * {domain[axis]} + i{axis}"
                return self.stream_element(stream, position)
        return self.global_element(access, domain)

    def private_start(self, buffer: Buffer, slot: int, in_scratch: bool) -> str:
        homes, element = self._homes, C_TYPES[buffer.type.dtype]
        if in_scratch:
            start = f"({element}*)(scratch + {homes.scratch[buffer]})"
        else:
            start = f"({element}*)(kept + {homes.shared[buffer]})"
        if buffer.depth:
            in_window = homes.has_window(buffer) and not in_scratch
            number = f"(step + {slot + WINDOW}u) % {WINDOW}" if in_window else f"(step + {slot})"
            start += f" + {number} * {buffer.type.size}"
        return self.constant(f"{element}*", start)

    def private_element(self, access: Access, domain: Shape, lane: str = "lane", in_scratch: bool = False) -> str:
        buffer = access.buffer
        offset, *strides = (x // WARP for x in numbers((access.offset, *access.strides[:-1])))
        position = self.offset(offset, (*strides, 0), domain)
        if buffer in self._homes.registers:
            return f"own{self._homes.registers.index(buffer)}[{position}]"
        start = self.private_start(buffer, slot_of(access), in_scratch or buffer not in self._homes.shared)
        return f"({start} + {lane})[({position}) * {WARP}]"

    def stream_element(self, stream: Stream, position: str) -> str:
        """Stretches take turns in two copies."""
        element = C_TYPES[stream.access.buffer.type.dtype]
        start = f"({element}*)(kept + {self._homes.shared[stream]})"
        if not stream.is_constant:
            start += f" + (number % 2 * {STRETCH} + step) * {stream.pitch}"
        row = self.constant(f"{element}*", start)
        return f"({row} + lane)[({position}) * {WARP}]" if stream.differs_by_lane else f"{row}[{position}]"

    def global_element(self, access: Access, domain: Shape) -> str:
        """What stays put during a nest goes into the pointer, so that the rest may be a constant."""
        sweep, count = self._sweep, len(self._sweep.slices)
        if copies := sweep.copies.get(access.buffer):
            start = self.row_start(replace(access, buffer=copies, pitch=copies.type.size))
            start += f" + share * {self.size(access.pitch, is_wide=True)}"
        else:
            start = self.row_start(access)
        start += f" + ({self.offset(access.offset, access.strides[:count], domain[:count])})"
        if not sweep.lanes.are_rows:  # Otherwise each lane has a seat of its own.
            start += f" + live_lane * {self.size(access.strides[-1], is_wide=True)}"
        inner = self.offset(0, (*[0] * count, *access.strides[count:-1], 0), domain)
        return f"{self.constant(f'{C_TYPES[access.buffer.type.dtype]}*', start)}[{inner}]"
