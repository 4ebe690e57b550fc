"""What training remembers between epochs, and the adjustment of the rate after each."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.sgd.settings import AutoAdjust


@dataclass
class Progress:
    """It is saved with each epoch, as JSON."""

    epoch: int = 0
    """How many epochs are finished."""
    samples: int = 0
    rate: float | None = None
    """The last epoch's, after any adjustment."""
    minibatch_size: int = 0
    criterion: float = math.inf
    """The mean over the last whole `learnRateAdjustInterval`."""
    recent_criteria: list[float] = field(default_factory=list)
    """One for each epoch since then."""
    is_reducing: bool = False
    has_rolled_back: bool = False
    """From then on the listed rates no longer apply, or a repeated epoch would fail in the same way."""
    searched_rates: list[float] = field(default_factory=list)
    search_factor: float = 1
    """The last search's rate, divided by the rate before it."""
    best_validation: dict[str, float] = field(default_factory=dict)

    def check(self) -> None:
        """Raise a ValueError if what was read from a file could not have been saved."""
        counts, criteria = (self.epoch, self.samples, self.minibatch_size), [self.criterion, *self.recent_criteria]
        rates = [0 if self.rate is None else self.rate, self.search_factor, *self.searched_rates]
        if not all(type(count) is int and 0 <= count < 2**63 for count in counts):
            raise ValueError("a count is not a whole number from 0 up")
        if not all(type(x) in (int, float) for x in (*criteria, *rates, *self.best_validation.values())):
            raise ValueError("a rate or a criterion is not a number")
        if not all(float(rate) >= 0 for rate in rates) or math.inf in self.searched_rates:
            raise ValueError("a rate is out of range")
        if not isinstance(self.recent_criteria, list) or not isinstance(self.searched_rates, list):
            raise ValueError("a list is missing")


@dataclass(frozen=True)
class Verdict:
    rolls_back: bool = False
    has_stalled: bool = False
    has_leapt: bool = False


def judge(adjust: AutoAdjust, previous: float, current: float) -> Verdict:
    """What follows from two intervals' criteria."""
    if math.isnan(current):
        return Verdict(adjust.rolls_back, has_stalled=True)
    if previous == math.inf:
        return Verdict()
    gain = previous - current
    return Verdict(
        adjust.rolls_back and gain < 0, gain <= adjust.reduce_below * previous, gain > adjust.increase_above * previous
    )


def adjust_rate(adjust: AutoAdjust, verdict: Verdict, progress: Progress) -> bool:
    """Change the rate in `progress`. Returns False if training should end."""
    assert progress.rate is not None
    if adjust.continues_reducing and verdict.has_stalled:
        if progress.is_reducing:
            return False
        progress.is_reducing = True
    before = progress.rate
    if verdict.has_stalled or progress.is_reducing:
        progress.rate *= adjust.decrease
        log(f"learnRatePerSample reduced to {progress.rate:.8g}")
    elif verdict.has_leapt and not adjust.continues_reducing:
        progress.rate *= adjust.increase
        log(f"learnRatePerSample increased to {progress.rate:.8g}")
    # An epoch that is repeated at the same rate would fail in the same way, for ever.
    return not (verdict.rolls_back and progress.rate >= before)
