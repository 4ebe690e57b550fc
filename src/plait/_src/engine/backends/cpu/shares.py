"""Dividing a loop's sequences among threads."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.backends.arguments import OwnTable
from plait._src.engine.backends.cpu.assembly import Code, Pointer, Term, Variable
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Space

_CACHED_WEIGHTS = 1 << 20
"""Bytes of weights that one core's second-level cache can hold from step to step."""
_WEIGHTS_WORTH_A_BARRIER = 1 << 18
_WORK_WORTH_A_BARRIER = 1 << 20
_STEP_OVERHEAD = 2
"""Reading the weights for a step costs about as much as this many more rows."""


@dataclass(frozen=True)
class Shares(OwnTable):
    """The ranks at which a loop's sequences are divided among threads, or -1s if threads divide each step instead."""

    axis: Space
    threads: int
    weight_bytes: Extent
    divisible_work: Extent
    """Of one row's own products in a step."""

    @property
    def excesses(self) -> tuple[Extent, Extent, Extent]:
        """By how much the weights exceed the cache, and they and the work exceed what a barrier is worth."""
        return (
            self.weight_bytes - _CACHED_WEIGHTS,
            self.weight_bytes - _WEIGHTS_WORTH_A_BARRIER,
            self.divisible_work - _WORK_WORTH_A_BARRIER,
        )


def divides_steps(has_idle_threads: Term, excesses: list[Term]) -> Term:
    is_uncached, has_many_weights, has_much_work = (excess.test(">", 0) for excess in excesses)
    return is_uncached | (has_idle_threads & (has_many_weights | has_much_work))


def write_cuts(code: Code, cuts: Pointer, threads: Term, lengths: Pointer, batch: Term, rows: Term) -> None:
    """Each thread in turn takes the sequences that let it and the others end soonest. `lengths` ends with a 0."""
    cuts[0], cuts[threads] = 0, batch
    rows_left = Variable(rows)
    with code.loop(1, threads) as thread:
        first, others, left = cuts[thread - 1], threads - thread, rows_left.get()
        taken, best = Variable(code.term(0)), Variable(code.term(2**63 - 1))
        with code.loop(first, batch + 1) as cut:
            mine = taken.get() + _STEP_OVERHEAD * lengths[first]
            theirs = left - taken.get() + _STEP_OVERHEAD * lengths[cut] * others
            cost = (mine * others).at_least(theirs)
            with code.when(cost.test("<", best.get())):
                best.set(cost)
                cuts[thread] = cut
                rows_left.set(left - taken.get())
            taken.set(taken.get() + lengths[cut])
