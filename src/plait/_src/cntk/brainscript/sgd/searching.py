"""Choosing an epoch's rate or minibatch size by training on its start, and taking that back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.sgd.adjusting import Progress
from plait._src.cntk.brainscript.sgd.settings import AutoAdjust

Trial: TypeAlias = Callable[[float], float]
"""From a rate or a size to the mean criterion that it reaches. Divergence gives infinity."""

_STEP = 0.618
_CLOSE_ENOUGH = 1.2
_SMALLEST_TRIED_RATE = 1e-30
_SIZE_UNIT = 64


def search_rate(
    trial: Trial, adjust: AutoAdjust, progress: Progress, size: int, trial_share: float | None, smallest: float
) -> float:
    """The largest rate that does no harm or, in the first epochs, the best one.

    `trial_share` is the part of an epoch that a trial covers, if that is known.
    """
    baseline = trial(0)
    if progress.criterion < math.inf:
        weight = 0.3 if trial_share is None else math.sqrt(trial_share)
        baseline += weight * max(progress.criterion - baseline, 0)

    recent = max(progress.searched_rates, default=0)
    rate = recent / _STEP if recent else 1 / (8 * math.sqrt(size))
    while (criterion := trial(rate)) > baseline and rate > max(0.3 * smallest, _SMALLEST_TRIED_RATE):
        rate *= _STEP

    if progress.epoch < adjust.finely_searched_epochs:
        low = 0.01 / size
        low_criterion = trial(low)
        while rate > low * _CLOSE_ENOUGH:
            if criterion > low_criterion:
                criterion = trial(rate := rate * _STEP)
            else:
                low_criterion = trial(low := low / _STEP)
        rate = low if low_criterion < criterion else rate
    log(
        f" SearchForBestLearnRate Epoch[{progress.epoch + 1}]: Best learningRatePerSample = {rate:.10g}, "
        f"baseCriterion={baseline:.10g}"
    )
    return rate


def search_size(trial: Trial, adjust: AutoAdjust, progress: Progress, listed: int, rate_change: float) -> int:
    """The largest size whose criterion is within a margin of the smallest one's.

    `rate_change` is the rate relative to the first epoch's. A smaller rate is safe with larger minibatches.
    """
    number, previous = progress.epoch + 1, progress.minibatch_size if progress.epoch >= 2 else 0
    if previous and number > adjust.size_search_period and number % adjust.size_search_period:
        return previous
    smallest = max(int(listed / math.sqrt(rate_change)) if 0 < rate_change < 1 else listed, previous // 2)
    largest = min(adjust.largest_size, 2 * previous or adjust.largest_size)
    if smallest > largest:
        return largest

    steps = int(2 * math.log2(largest / smallest) + 1e-9)
    first, *others = dict.fromkeys(_rounded(smallest * 2 ** (step / 2)) for step in range(steps + 1))
    title = f" AdaptiveMinibatchSearch Epoch[{number}]:"
    log(f"{title} Evaluating minibatchSizes {first}..{_rounded(largest)}")
    chosen, baseline = first, trial(first)
    for size in others:
        if trial(size) > baseline + abs(baseline) * adjust.size_margin:
            break
        chosen = size
    log(f"{title} Search successful. New minibatchSize is {chosen}.")
    return chosen


def _rounded(size: float) -> int:
    """To a multiple of 64, unless that would be 0."""
    return _SIZE_UNIT * int(size / _SIZE_UNIT + 0.5) or round(size)
