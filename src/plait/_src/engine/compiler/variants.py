"""Other forms of a program, which are faster on some batches only: of many sequences, or of a few long ones.

A gradient of two passes has its variant chosen before it is cut, so that the gradients of the weights stay in the sweep
and little is saved.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.parallel_time import cut_into_stretches, linear_loops
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.compiler.passes.tiny_states import tiny_loops, write_as_arithmetic
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program

LEAST_SAVING = 200_000
"""In cycles for each call. Less is not worth compiling for."""

# In cycles. A step of a chain waits for the one before; side by side, each frame's values are moved one by one.
_STEP_OF_A_CHAIN = 14
_FRAME_OF_A_STRETCH = 12

_Made = TypeVar("_Made")


class Variant(NamedTuple):
    """A form of a program whose tiny loops have rows enough to fill the lanes of vectors.

    `use` says which batches it is for, `program` makes it, and `saving` estimates the cycles that it gains on a call.
    """

    use: str
    program: Callable[[], Program]
    saving: Callable[[Geometry], float]


class Chooser(Generic[_Made]):
    """For a geometry, what `make` gives for the best form of a program. Each is made when a call first needs it."""

    def __init__(self, program: Program, variants: Sequence[Variant], make: Callable[[Program], _Made]) -> None:
        self._program = program
        self._variants = variants
        self._make = make
        self._made: dict[Variant | None, _Made] = {} if variants else {None: make(program)}
        self._last: tuple[Geometry | None, Variant | None] = None, None
        """The latest geometry and its choice, in one tuple so that another thread sees both or neither."""

    def __getitem__(self, geometry: Geometry) -> _Made:
        known, best = self._last
        if self._variants and known is not geometry:
            savings = [variant.saving(geometry) for variant in self._variants]
            most = max(savings)
            best = self._variants[savings.index(most)] if most >= LEAST_SAVING else None
            self._last = geometry, best
        if best not in self._made:
            self._made[best] = self._make(best.program() if best else self._program)
        return self._made[best]


def variants_of(program: Program, options: Options, threads: int, vector_bytes: int) -> list[Variant]:
    return [
        *across_sequences(program, options, threads, vector_bytes),
        *across_time(program, options, threads, vector_bytes),
    ]


def across_sequences(program: Program, options: Options, threads: int, vector_bytes: int) -> list[Variant]:
    """The variant with a sequence in each lane, if the program has a loop that could gain by it."""
    loops = tiny_loops(program, vector_bytes) if options.runs("tiny-states") else {}

    def saving(geometry: Geometry) -> float:
        total = 0.0
        for loop in loops.values():
            layout = geometry.layout(loop.axis)
            batch = max(len(layout.key), 1)
            steps_of_groups = layout.longest + (math.ceil(batch / loop.lanes) - 1) * layout.rows / batch
            total += loop.cost.alone * max(layout.rows / threads, layout.longest)
            total -= loop.cost.across * max(steps_of_groups / threads, layout.longest)
        return total

    def rewritten() -> Program:
        return simplify(write_as_arithmetic(program, set(loops)))

    return [Variant("many sequences", rewritten, saving)] if loops else []


def across_time(program: Program, options: Options, threads: int, vector_bytes: int) -> list[Variant]:
    """The variant with a stretch of time in each lane, if the program has a loop that allows it."""
    loops = linear_loops(program) if options.runs("parallel-time") and options.runs("tiny-states") else []
    lanes = vector_bytes // 4
    costs = [(loop.space, _FRAME_OF_A_STRETCH + loop.work * (2 * loop.bases + 3) / lanes) for loop in loops]

    def saving(geometry: Geometry) -> float:
        layouts = [(geometry.layout(axis), cost) for axis, cost in costs]
        return sum(_STEP_OF_A_CHAIN * layout.longest - cost * layout.rows / threads for layout, cost in layouts)

    def rewritten() -> Program:
        return simplify(cut_into_stretches(program, loops))

    return [Variant("a few long sequences", rewritten, saving)] if loops else []
