"""Other forms of a program, which are faster on some batches only: of many sequences, or of a few long ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.parallel_time import cut_into_stretches, linear_loops
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.compiler.passes.tiny_states import tiny_loops, write_as_arithmetic
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.program import Program

LEAST_SAVING = 200_000
"""In cycles for each call. Less is not worth compiling for."""

# In cycles. A step of a chain waits for the one before; side by side, each frame's values are moved one by one.
_STEP_OF_A_CHAIN, _FRAME_OF_A_STRETCH = 12, 12


class Variant(NamedTuple):
    """Its tiny loops have rows enough to fill the lanes of vectors. `saving` estimates the cycles that it gains on a call."""

    use: str
    program: Callable[[], Program]
    saving: Callable[[Geometry], float]


def variants_of(program: Program, options: Options, threads: int, vector_bytes: int) -> list[Variant]:
    if not options.runs("tiny-states"):
        return []
    found = [_across_sequences(program, threads, vector_bytes)]
    if options.runs("parallel-time"):
        found.append(_across_time(program, threads, vector_bytes))
    return [variant for variant in found if variant]


def _across_sequences(program: Program, threads: int, vector_bytes: int) -> Variant | None:
    loops = tiny_loops(program, vector_bytes)
    if not loops:
        return None

    def saving(geometry: Geometry) -> float:
        total = 0.0
        for label, (axis, cost) in loops.items():
            layout, lanes = geometry.layout(axis), vector_bytes // max(program[label].type.dtype.itemsize, 4)
            groups = math.ceil(geometry.batch / lanes)
            steps_alone = max(layout.rows / threads, layout.longest)
            steps_across = max((layout.longest + layout.rows / geometry.batch * (groups - 1)) / threads, layout.longest) if groups else 0
            total += cost.alone * steps_alone - cost.across * steps_across
        return total

    def rewritten() -> Program:
        return simplify(write_as_arithmetic(program, set(loops)))

    return Variant("many sequences", rewritten, saving)


def _across_time(program: Program, threads: int, vector_bytes: int) -> Variant | None:
    loops = linear_loops(program)
    if not loops:
        return None
    lanes = vector_bytes // 4
    costs = [(loop.space, _FRAME_OF_A_STRETCH + loop.work * (2 * loop.bases + 3) / lanes) for loop in loops]

    def saving(geometry: Geometry) -> float:
        layouts = [(geometry.layout(axis), cost) for axis, cost in costs]
        return sum(_STEP_OF_A_CHAIN * layout.longest - cost * layout.rows / threads for layout, cost in layouts)

    def rewritten() -> Program:
        return simplify(cut_into_stretches(program, loops))

    return Variant("a few long sequences", rewritten, saving)
