"""Where one thread of a sweep finds its elements."""

from __future__ import annotations

from dataclasses import replace

from plait._src.engine.backends.cuda.cards import WARP
from plait._src.engine.backends.cuda.formulas import C_TYPES
from plait._src.engine.backends.cuda.places import StepPlaces, Words
from plait._src.engine.backends.cuda.sweeps.homes import WINDOW, FetchedSlice, Homes, fetched_slice
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.sweeps.slicing import numbers
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.stretches import STRETCH


def step_in_history(access: Access) -> int:
    """Which of a history's steps it reaches at the first step of a stretch. Step 0 is the one before the stretch."""
    return 1 - access.shift


class LanePlaces(StepPlaces):
    """A thread is one `lane`. Within a step, `step` is its number in the stretch, and `nest` is being written."""

    def __init__(self, sweep: Sweep, homes: Homes, words: Words) -> None:
        super().__init__(sweep.space, words)
        self._sweep = sweep
        self._homes = homes
        self.nest: Nest | None = None

    def element(self, access: Access, domain: Shape, index: str | None = None) -> str:
        if access.buffer in self._sweep.private:
            return self.private_element(access, domain)
        if self.nest:
            fetched, axes = fetched_slice(self._sweep, self.nest, access)
            if fetched in self._homes.shared:
                position = "0"
                for axis in axes:
                    position = f"({position}) * {domain[axis]} + i{axis}"
                return self.fetched_element(fetched, position)
        return self.global_element(access, domain)

    def private_start(self, buffer: Buffer, history_step: int, in_scratch: bool) -> str:
        homes = self._homes
        element = C_TYPES[buffer.type.dtype]
        if in_scratch:
            start = f"({element}*)(scratch + {homes.scratch[buffer]})"
        else:
            start = f"({element}*)(kept + {homes.shared[buffer]})"
        if buffer.depth:
            if homes.has_window(buffer) and not in_scratch:
                number = f"(step + {history_step + WINDOW}u) % {WINDOW}"
            else:
                number = f"(step + {history_step})"
            start += f" + {number} * {buffer.type.size}"
        return self.constant(f"{element}*", start)

    def private_element(self, access: Access, domain: Shape, lane: str = "lane", in_scratch: bool = False) -> str:
        buffer = access.buffer
        offset, *strides = (x // WARP for x in numbers((access.offset, *access.strides[:-1])))
        position = self.offset(offset, (*strides, 0), domain)
        if buffer in self._homes.registers:
            return f"own{self._homes.registers.index(buffer)}[{position}]"
        start = self.private_start(buffer, step_in_history(access), in_scratch or buffer not in self._homes.shared)
        return f"({start} + {lane})[({position}) * {WARP}]"

    def fetched_element(self, fetched: FetchedSlice, position: str) -> str:
        """Stretches take turns in two copies."""
        element = C_TYPES[fetched.access.buffer.type.dtype]
        start = f"({element}*)(kept + {self._homes.shared[fetched]})"
        if not fetched.is_constant:
            start += f" + (number % 2 * {STRETCH} + step) * {fetched.pitch}"
        row = self.constant(f"{element}*", start)
        return f"({row} + lane)[({position}) * {WARP}]" if fetched.differs_by_lane else f"{row}[{position}]"

    def global_element(self, access: Access, domain: Shape) -> str:
        """What stays put during a nest goes into the pointer, so that the rest may be a constant."""
        sweep = self._sweep
        slice_axes = len(sweep.slices)
        if copies := sweep.copies.get(access.buffer):
            start = self.row_start(replace(access, buffer=copies, pitch=copies.type.size))
            start += f" + share * {self.size(access.pitch, is_wide=True)}"
        else:
            start = self.row_start(access)
        start += f" + ({self.offset(access.offset, access.strides[:slice_axes], domain[:slice_axes])})"
        if not sweep.lanes.are_rows:  # Otherwise each lane has a seat of its own.
            start += f" + live_lane * {self.size(access.strides[-1], is_wide=True)}"
        inner_strides = (0,) * slice_axes + access.strides[slice_axes:-1] + (0,)
        inner = self.offset(0, inner_strides, domain)
        pointer = self.constant(f"{C_TYPES[access.buffer.type.dtype]}*", start)
        return f"{pointer}[{inner}]"
