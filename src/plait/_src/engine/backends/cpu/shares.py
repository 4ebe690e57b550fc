"""Dividing a loop's sequences among threads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from plait._src.engine.backends.arguments import OwnTable
from plait._src.engine.backends.cpu.assembly import Code, Pointer, Term, Variable
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Space

_CACHED_WEIGHTS = 1 << 20
"""Bytes of weights that one core's second-level cache can hold from step to step."""
_WEIGHTS_WORTH_A_BARRIER = 1 << 18
_WORK_WORTH_A_BARRIER = 1 << 20
_LARGEST_COST = 2**63 - 1
_STEP_OVERHEAD = 2
"""Reading the weights for a step costs about as much as this many more rows."""


class Excesses(NamedTuple):
    """By how much each limit is exceeded: an extent in Python, and its value in native code."""

    weights_over_cache: Any
    weights_over_barrier: Any
    work_over_barrier: Any


@dataclass(frozen=True)
class Shares(OwnTable):
    """The ranks at which a loop's sequences are divided among threads, or -1s if threads divide each step instead."""

    axis: Space
    threads: int
    weight_bytes: Extent
    divisible_work: Extent
    """Of one row's own products in a step."""

    @property
    def excesses(self) -> Excesses:
        return Excesses(
            weights_over_cache=self.weight_bytes - _CACHED_WEIGHTS,
            weights_over_barrier=self.weight_bytes - _WEIGHTS_WORTH_A_BARRIER,
            work_over_barrier=self.divisible_work - _WORK_WORTH_A_BARRIER,
        )


def divides_steps(has_idle_threads: Term, excesses: Excesses) -> Term:
    """Whether all threads should share each step, instead of each taking some sequences."""
    is_uncached = excesses.weights_over_cache.test(">", 0)
    has_many_weights = excesses.weights_over_barrier.test(">", 0)
    has_much_work = excesses.work_over_barrier.test(">", 0)
    return is_uncached | (has_idle_threads & (has_many_weights | has_much_work))


def write_cuts(code: Code, cuts: Pointer, threads: Term, lengths: Pointer, batch: Term, rows: Term) -> None:
    """Each thread in turn takes the sequences that let it and the others end soonest. `lengths` ends with a 0."""
    cuts[0] = 0
    cuts[threads] = batch
    remaining_after_cut = Variable(rows)
    with code.loop(1, threads) as thread:
        first = cuts[thread - 1]
        others = threads - thread
        remaining = remaining_after_cut.get()
        taken = Variable(code.term(0))
        best = Variable(code.term(_LARGEST_COST))
        with code.loop(first, batch + 1) as cut:
            own_cost = taken.get() + _STEP_OVERHEAD * lengths[first]
            others_cost = remaining - taken.get() + _STEP_OVERHEAD * lengths[cut] * others
            cost = (own_cost * others).at_least(others_cost)
            with code.when(cost.test("<", best.get())):
                best.set(cost)
                cuts[thread] = cut
                remaining_after_cut.set(remaining - taken.get())
            taken.set(taken.get() + lengths[cut])
