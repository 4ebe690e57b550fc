"""Choosing the block of a nest that becomes straight code, by an estimate of its cycles for each element."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from plait._src.engine.compiler.expressions import Active, Apply, Expression, Load, arguments_of, strides_of
from plait._src.engine.compiler.tasks import Nest
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.sizes import Shape

_MOST_INSTRUCTIONS = 160
_LARGEST_FACTOR, _LARGEST_BLOCK = 16, 64
_LATENCY = 4
_SUMS_IN_FLIGHT = 8
"""So many independent sums keep two multipliers busy."""
_SPARE_REGISTERS = 4


class Blocking(NamedTuple):
    """`loops` lists the axes that still need one, outermost first."""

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
    varies = dependence(nest, axes)
    costs = [(varies[x], _cost(x)) for x in varies if isinstance(x, Apply)]
    loads = [varies[x] for x in varies if isinstance(x, Load)]
    targets = [(moving_axes(store.target.strides, axes), store) for store in nest.assignments]

    def cycles(blocking: Blocking) -> float:
        def count(along: frozenset[int]) -> int:
            return math.prod(blocking.factors[axis] for axis in along)

        block, inner = count(frozenset(axes)), blocking.loops[-1] if blocking.loops else None
        arithmetic = sum(count(along) * cost for along, cost in costs)
        memory: float = sum(map(count, loads))
        waiting = held = 0
        for along, store in targets:
            sums = count(along)
            arithmetic += block * (store.combine is not None and not store.factors)
            if store.combine and inner is not None and inner not in along:
                parts = copies_of_sum(block, sums)
                held, waiting = held + sums * parts, max(waiting, _LATENCY * block // (sums * parts))
                memory += (2 + parts) * sums * blocking.factors[inner] / axes[inner]
            else:
                is_revisited = any(axis not in along for axis in blocking.loops)
                memory += sums * (3 if is_revisited else 2)
                held += sums * (sums < block)
        shared = sorted(count(along) for along in loads if count(along) < block)
        spills = held + sum(shared[:-1]) > registers - _SPARE_REGISTERS
        if block > 1 and (spills or arithmetic + memory > _MOST_INSTRUCTIONS):
            return math.inf
        # Of two that are equally fast, the smaller compiles sooner.
        return (max(arithmetic / 2, memory / 2, waiting) + bool(blocking.loops)) / block * (1 + block / 500)

    return min(_blockings(axes, [along for along, _ in targets]), key=cycles)


def _cost(item: Apply) -> int:
    return FUNCTIONS[item.function].cost if item.function in FUNCTIONS else 1


def _divisors(extent: int) -> list[int]:
    return [n for n in range(1, _LARGEST_FACTOR + 1) if extent % n == 0]


def _blockings(axes: dict[int, int], targets: list[frozenset[int]]) -> list[Blocking]:
    found, unrolled = [], list(axes)[-3:]
    options = [_divisors(extent) if axis in unrolled else [1] for axis, extent in axes.items()]
    for chosen in itertools.product(*options):
        if math.prod(chosen) > _LARGEST_BLOCK:
            continue
        factors = dict(zip(axes, chosen, strict=True))
        # An axis that is summed over goes inside, where its sums can stay in registers.
        loops = sorted((x for x in axes if factors[x] < axes[x]), key=lambda x: sum(x not in t for t in targets))
        found += [Blocking(factors, [*(x for x in loops if x != inner), inner]) for inner in reversed(loops)]
        if not loops:
            found.append(Blocking(factors, []))
    return found
