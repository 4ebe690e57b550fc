"""Choosing the block of a nest that becomes straight code, by an estimate of its cycles for each element."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from plait._src.engine.compiler.expressions import Active, Apply, Expression, Load, arguments_of, strides_of
from plait._src.engine.compiler.tasks import Assignment, Nest
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.sizes import Shape

_MOST_INSTRUCTIONS = 160
_LARGEST_FACTOR = 16
_LARGEST_BLOCK = 64
_MOST_UNROLLED_AXES = 3
_LATENCY = 4
"""In cycles, of an addition."""
_PER_CYCLE = 2
"""Arithmetic instructions, and as many for memory."""
_SUMS_IN_FLIGHT = 8
"""So many independent sums keep two multipliers busy."""
_SPARE_REGISTERS = 4


class Blocking(NamedTuple):
    """`factors` says how often each axis is unrolled. `loops` has those that still need a loop, outermost first."""

    factors: dict[int, int]
    loops: list[int]


def moving_axes(strides: Shape, axes: dict[int, int]) -> frozenset[int]:
    return frozenset(axis for axis in axes if strides and strides[axis] != 0)


def dependence(nest: Nest, axes: dict[int, int]) -> dict[Expression, frozenset[int]]:
    """Along which of these axes each expression varies."""
    found: dict[Expression, frozenset[int]] = {}
    for item in nest.expressions:
        own = frozenset(axes) if isinstance(item, Active) else moving_axes(strides_of(item), axes)
        found[item] = own.union(*(found[argument] for argument in arguments_of(item)))
    return found


def copies_of_sum(terms: int, sums: int) -> int:
    """Into how many parts each of a block's sums is divided, so that no addition waits for the one before."""
    return max(min(terms // sums, _SUMS_IN_FLIGHT // sums), 1)


def choose_blocking(nest: Nest, axes: dict[int, int], registers: int) -> Blocking:
    """`axes` has the extent of each axis that needs a loop or unrolling."""
    estimate = _CycleEstimate(nest, axes, registers)
    targets = [along for along, _ in estimate.targets]
    return min(_blockings(axes, targets), key=estimate.cycles)


class _CycleEstimate:
    """Each instruction of a nest is repeated in a block along the axes that it varies along."""

    def __init__(self, nest: Nest, axes: dict[int, int], registers: int) -> None:
        self._axes = axes
        self._registers = registers
        varies = dependence(nest, axes)
        self._costs = [(along, _cost(item)) for item, along in varies.items() if isinstance(item, Apply)]
        self._loads = [along for item, along in varies.items() if isinstance(item, Load)]
        self.targets: list[tuple[frozenset[int], Assignment]] = [
            (moving_axes(assignment.target.strides, axes), assignment) for assignment in nest.assignments
        ]

    def cycles(self, blocking: Blocking) -> float:
        """For each element. It is infinite if the block is too large for the registers, or to compile quickly."""

        def count(along: frozenset[int]) -> int:
            return math.prod(blocking.factors[axis] for axis in along)

        block = count(frozenset(self._axes))
        inner = blocking.loops[-1] if blocking.loops else None
        arithmetic = sum(count(along) * cost for along, cost in self._costs)
        memory: float = sum(map(count, self._loads))
        waiting = 0
        held_sums = 0
        for along, assignment in self.targets:
            sums = count(along)
            if assignment.combine and not assignment.factors:
                arithmetic += block
            if assignment.combine and inner is not None and inner not in along:
                parts = copies_of_sum(block, sums)
                held_sums += sums * parts
                waiting = max(waiting, _LATENCY * block // (sums * parts))
                memory += (2 + parts) * sums * blocking.factors[inner] / self._axes[inner]
            else:
                is_revisited = any(axis not in along for axis in blocking.loops)
                memory += sums * (3 if is_revisited else 2)
                if sums < block:
                    held_sums += sums
        # Loads that the block uses more than once are held in registers, but for the most numerous.
        reused = sorted(count(along) for along in self._loads if count(along) < block)
        spills = held_sums + sum(reused[:-1]) > self._registers - _SPARE_REGISTERS
        if block > 1 and (spills or arithmetic + memory > _MOST_INSTRUCTIONS):
            return math.inf
        cycles = max(arithmetic / _PER_CYCLE, memory / _PER_CYCLE, waiting)
        if blocking.loops:
            cycles += 1
        # Of two that are equally fast, the smaller compiles sooner.
        return cycles / block * (1 + block / 500)


def _cost(item: Apply) -> int:
    return FUNCTIONS[item.function].cost if item.function in FUNCTIONS else 1


def _divisors(extent: int) -> list[int]:
    return [n for n in range(1, _LARGEST_FACTOR + 1) if extent % n == 0]


def _blockings(axes: dict[int, int], targets: list[frozenset[int]]) -> list[Blocking]:
    """All that are worth an estimate. `targets` has the axes that each target moves along."""

    def targets_summed_along(axis: int) -> int:
        return len([along for along in targets if axis not in along])

    unrolled = list(axes)[-_MOST_UNROLLED_AXES:]
    options = [_divisors(extent) if axis in unrolled else [1] for axis, extent in axes.items()]
    found = []
    for chosen in itertools.product(*options):
        if math.prod(chosen) > _LARGEST_BLOCK:
            continue
        factors = dict(zip(axes, chosen, strict=True))
        loops = [axis for axis in axes if factors[axis] < axes[axis]]
        # An axis that is summed over goes inside, where its sums can stay in registers.
        loops.sort(key=targets_summed_along)
        for inner in reversed(loops):
            outer = [axis for axis in loops if axis != inner]
            found.append(Blocking(factors, [*outer, inner]))
        if not loops:
            found.append(Blocking(factors, []))
    return found
