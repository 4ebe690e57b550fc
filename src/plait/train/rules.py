"""The update rules, as arithmetic on the IR. They fuse into one pass over each parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from plait.ir.value import Value


@dataclass(frozen=True)
class Settings:
    """The scalars of one update, in float64 and already scaled for the size of the minibatch."""

    rate: Value
    momentum: Value
    variance_momentum: Value
    gain: Value
    samples: Value
    count: Value
    """The rule's own counter, after this update."""


class Rule:
    """`states` arrays like the parameter start at zero. They are in the order of a checkpoint."""

    states: ClassVar[int] = 0

    def advance(self, count: Value, samples: Value, variance_momentum: Value) -> Value:
        return count + 1

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> tuple[Value, Sequence[Value]]:
        """What to subtract from the parameter, and the new states."""
        raise NotImplementedError


def scaled(x: Value, factor: Value) -> Value:
    return x * factor.cast(x.dtype)


class Descent(Rule):
    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> tuple[Value, Sequence[Value]]:
        return scaled(gradient, now.rate), ()


class Momentum(Rule):
    states = 1

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> tuple[Value, Sequence[Value]]:
        velocity = scaled(states[0], now.momentum) + scaled(gradient, now.gain * now.rate)
        return velocity, [velocity]


@dataclass(frozen=True)
class Adam(Rule):
    epsilon: float
    adamax: bool
    states = 2

    def step(self, gradient: Value, states: Sequence[Value], now: Settings) -> tuple[Value, Sequence[Value]]:
        mean = scaled(states[1], now.momentum) + scaled(gradient, now.gain)
        decayed, rate = scaled(states[0], now.variance_momentum), now.rate / (1 - now.momentum.map("pow", now.count))
        if self.adamax:
            variance = spread = decayed.map("max", gradient.map("abs"))
        else:
            variance = decayed + scaled(gradient * gradient, 1 - now.variance_momentum)
            spread, rate = variance.map("sqrt"), rate * (1 - now.variance_momentum.map("pow", now.count)).map("sqrt")
        return scaled(mean, rate) / (spread + self.epsilon), [variance, mean]
