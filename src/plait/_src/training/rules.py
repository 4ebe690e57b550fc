"""The update rules, as arithmetic on the IR. They fuse into one pass over each parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from plait._src.engine.ir.value import Value

Step: TypeAlias = tuple[Value, Sequence[Value]]
"""What to subtract from the parameter, and the new states."""


@dataclass(frozen=True)
class Settings:
    """The scalars of one update, in float64 and already scaled for the size of the minibatch."""

    rate: Value
    momentum: Value
    variance_momentum: Value
    unit_gain: bool
    count: Value
    """The rule's own counter, after this update."""

    # A momentum near 1 is rounded to the parameter's type before it is taken from 1, so that the weights sum to 1.

    def with_momentum(self, mean: Value, new: Value) -> Value:
        return scaled(mean, self.momentum) + self.gained(new)

    def gained(self, new: Value) -> Value:
        return new * (1 - self.momentum.cast(new.dtype)) if self.unit_gain else new

    def next_variance(self, variance: Value, gradient: Value) -> Value:
        kept = self.variance_momentum.cast(gradient.dtype)
        return variance * kept + square_of(gradient) * (1 - kept)


class Rule:
    states: ClassVar[int] = 0
    """How many arrays like the parameter it keeps. They start at zero, and are in the order of a checkpoint."""
    spare_states: ClassVar[int] = 0
    """How many more a checkpoint may hold: CNTK saves its scratch space when it runs on a GPU."""
    counts: ClassVar[bool] = False
    """Whether it uses `Settings.count`."""
    is_linear: ClassVar[bool] = False
    """Whether its step and its states depend only on the products of rates and gradients."""

    @property
    def growth(self) -> float:
        """On the sum of n gradients, its step is about n to this power times its step on their mean."""
        return 1 if self.is_linear else 0

    @property
    def skips_zeros(self) -> bool:
        """Whether an element without a gradient keeps its value and its states, and affects no other's step."""
        return False

    def increments(self, gradient: Value) -> Sequence[Value]:
        """Of a rule that skips zeros: what a step adds to each state."""
        raise NotImplementedError

    def advance(self, count: Value, samples: Value, variance_momentum: Value) -> Value:
        return count + 1

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        raise NotImplementedError


def scaled(x: Value, factor: Value) -> Value:
    return x * factor.cast(x.dtype)


def square_of(gradient: Value) -> Value:
    """The square of `bounded(gradient)`. Computed from that, it would cost a pass to store what both read."""
    return (gradient * gradient).map("min", _largest_gradient(gradient) ** 2)


def bounded(gradient: Value) -> Value:
    """Cut to a size at which many squares can be summed, since a variance that overflowed would stop its element.

    What is not finite becomes NaN, and so still shows.
    """
    limit = _largest_gradient(gradient)
    return gradient.map("min", limit).map("max", -limit) + gradient * 0


def _largest_gradient(like: Value) -> float:
    return float(2 ** (np.finfo(like.dtype).maxexp // 2 - 4))


def sign_of(x: Value) -> Value:
    return x.map("greater", 0) - x.map("less", 0)


@dataclass(frozen=True)
class Descent(Rule):
    is_linear = True

    @property
    def skips_zeros(self) -> bool:
        return True

    def increments(self, gradient: Value) -> Sequence[Value]:
        return ()

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        return scaled(gradient, now.rate), ()


@dataclass(frozen=True)
class Momentum(Rule):
    looks_ahead: bool
    states, is_linear = 1, True

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        push = gradient * now.gained(now.rate.cast(gradient.dtype))
        velocity = scaled(states[0], now.momentum) + push
        return scaled(velocity, now.momentum) + push if self.looks_ahead else velocity, [velocity]


@dataclass(frozen=True)
class AdaGrad(Rule):
    normalizes: bool
    states = spare_states = 1

    @property
    def growth(self) -> float:
        return 1 if self.normalizes else 0

    @property
    def skips_zeros(self) -> bool:
        return not self.normalizes

    def increments(self, gradient: Value) -> Sequence[Value]:
        return [square_of(gradient)]

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        squares = (states[0] + square_of(gradient)).map("min", float(np.finfo(gradient.dtype).max))
        factor, rate = 1 / (squares + 1e-16).map("sqrt"), now.rate.cast(gradient.dtype)
        if self.normalizes:
            # An element that has had no gradient has a factor of 1e8. In the mean, it would stop all the others.
            total = squares.select(factor, 0).total()
            rate = total.select(rate * squares.map("not_equal", 0).total() / total, 0)
        return bounded(gradient) * factor * rate, [squares]


@dataclass(frozen=True)
class BasicRMSProp(Rule):
    """As Tieleman and Hinton gave it, with PyTorch's epsilon."""

    decay: float
    states = 1

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        variance = states[0] * self.decay + square_of(gradient) * (1 - self.decay)
        return scaled(bounded(gradient), now.rate) / (variance.map("sqrt") + 1e-8), [variance]


@dataclass(frozen=True)
class RMSProp(Rule):
    """CNTK's, in which each element also has a step size."""

    decay: float
    increase: float
    decrease: float
    largest: float
    smallest: float
    normalizes: bool
    states, spare_states, counts = 3, 1, True

    @property
    def growth(self) -> float:
        return 1 if self.normalizes else 0

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        is_first, square = now.count.map("equal", 1).cast(gradient.dtype), square_of(gradient)
        variance = is_first.select(square, states[0]) * self.decay + square * (1 - self.decay)
        sign, size = sign_of(gradient), is_first.select(0.02, states[2])
        # Even with max=inf a step size must stay finite, and so must the sum of the factors.
        largest = min(self.largest, float(np.finfo(gradient.dtype).max) ** 0.5)
        grown, shrunk = (
            (size * self.increase).map("min", largest),
            (size * self.decrease).map("max", self.smallest),
        )
        size = (sign * states[1]).map("greater", 0).select(grown, shrunk)
        factor, rate = size / (variance + 1e-6).map("sqrt"), now.rate.cast(gradient.dtype)
        if self.normalizes:
            rate = rate * factor.type.size / factor.total()
        return bounded(gradient) * factor * rate, [variance, sign, size]


@dataclass(frozen=True)
class AdaDelta(Rule):
    decay: float
    epsilon: float
    states = 2

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        variance = states[0] * self.decay + square_of(gradient) * (1 - self.decay)
        delta = bounded(gradient) * (states[1] + self.epsilon).map("sqrt") / (variance + self.epsilon).map("sqrt")
        return scaled(delta, now.rate), [variance, states[1] * self.decay + delta * delta * (1 - self.decay)]


@dataclass(frozen=True)
class FSAdaGrad(Rule):
    """Its counter is the smoothed number of samples. Gradients are scaled to a size of `target` per sample."""

    target: float = 1
    states, counts = 2, True

    @property
    def growth(self) -> float:
        return 0.5

    def advance(self, count: Value, samples: Value, variance_momentum: Value) -> Value:
        return count * variance_momentum + samples * (1 - variance_momentum)

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        variance = now.next_variance(states[0], gradient)
        factor = ((now.count.map("sqrt") * self.target).cast(gradient.dtype) / variance.map("sqrt")).map("min", 10)
        mean = now.with_momentum(states[1], bounded(gradient) * variance.select(factor, 1))
        return scaled(mean, now.rate), [variance, mean]


@dataclass(frozen=True)
class Adam(Rule):
    """CNTK's, which adds epsilon before it corrects the variance's bias."""

    epsilon: float
    adamax: bool
    states, counts = 2, True

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        mean = now.with_momentum(states[1], gradient if self.adamax else bounded(gradient))
        rate = now.rate / (1 - now.momentum.map("pow", now.count))
        if self.adamax:
            variance = spread = scaled(states[0], now.variance_momentum).map("max", gradient.map("abs"))
        else:
            variance = now.next_variance(states[0], gradient)
            spread, rate = variance.map("sqrt"), rate * (1 - now.variance_momentum.map("pow", now.count)).map("sqrt")
        return scaled(mean, rate) / (spread + self.epsilon), [variance, mean]


@dataclass(frozen=True)
class PaperAdam(Rule):
    """Algorithm 1 of Kingma and Ba, 2015."""

    epsilon: float
    states, counts = 2, True

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> Step:
        def weight_so_far(momentum: Value) -> Value:
            rounded = momentum.cast(gradient.dtype).cast(momentum.dtype)
            return 1 - rounded.map("pow", now.count)

        mean, variance = now.with_momentum(states[1], bounded(gradient)), now.next_variance(states[0], gradient)
        # The corrections go into the scalars, which leaves one division for each element.
        root = weight_so_far(now.variance_momentum).map("sqrt")
        rate, epsilon = now.rate * root / weight_so_far(now.momentum), root * self.epsilon
        return scaled(mean, rate) / (variance.map("sqrt") + epsilon.cast(gradient.dtype)), [variance, mean]
