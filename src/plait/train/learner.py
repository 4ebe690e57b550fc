"""`Learner`: an update rule with its parameters, schedules and state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.backends.arena import aligned_empty
from plait.graph.variable import Parameter
from plait.ir.errors import ArgumentError, entry_point
from plait.ir.location import user_location
from plait.ir.types import Array
from plait.ir.value import Value
from plait.train.rules import Rule, Settings, scaled
from plait.train.schedules import IGNORE, Schedule, as_schedule


@dataclass(frozen=True)
class Regularization:
    """The penalties and the clipping that every rule shares. All are per sample."""

    l1: float = 0.0
    l2: float = 0.0
    clip_at: float = math.inf
    clip_elements: bool = True


class Learner:
    """Updates parameters from their gradients. Make one with `sgd`, `adam` or their like."""

    def __init__(
        self,
        rule: Rule,
        parameters: Iterable[Parameter],
        schedules: Sequence[Any],
        regularization: Regularization,
        unit_gain: bool,
        minibatch_size: int | None,
        epoch_size: int | None,
    ) -> None:
        """`schedules` are the rate, the momentum and the variance's momentum."""
        self._parameters, self._location = _as_parameters(parameters), user_location()
        self._rule, self._regularization, self._unit_gain, self._minibatch_size = (
            rule,
            regularization,
            unit_gain,
            minibatch_size,
        )
        self._schedules: list[Schedule] = [as_schedule(setting, minibatch_size, epoch_size) for setting in schedules]
        self._samples = self._sweeps = self._minibatches = 0
        self._rate_since = 0, 0
        # Compiled programs read these arrays, so a new rate compiles nothing.
        self._settings = np.zeros(2 * len(self._schedules))
        self._count = np.zeros(())
        self._states: dict[Parameter, list[Array]] = {}
        self._refresh()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters that this learner updates."""
        return self._parameters

    @property
    def total_number_of_samples_seen(self) -> int:
        """The samples in all updates so far."""
        return self._samples

    def learning_rate(self) -> float:
        """The rate that the schedule gives for the next update."""
        return self._schedules[0].at(self._samples - self._rate_since[0], self._sweeps - self._rate_since[1])

    @entry_point
    def reset_learning_rate(self, learning_rate: Any) -> None:
        """Follow a new schedule, from its beginning."""
        self._schedules[0] = as_schedule(learning_rate, self._minibatch_size)
        self._rate_since = self._samples, self._sweeps
        self._refresh()

    def _refresh(self) -> None:
        values = [self.learning_rate(), *(schedule.at(self._samples, self._sweeps) for schedule in self._schedules[1:])]
        self._settings[:] = [*values, *(schedule.minibatch_size or 0 for schedule in self._schedules)]
        self._is_active = values[0] != 0
        self._varies = any(len(schedule.values) > 1 for schedule in self._schedules)

    def _count_update(self, samples: int, is_sweep_end: bool) -> None:
        self._samples += samples
        self._sweeps += is_sweep_end
        self._minibatches += 1
        if self._varies:
            self._refresh()

    def _state_of(self, parameter: Parameter) -> list[Array]:
        if parameter not in self._states:
            self._states[parameter] = [
                aligned_empty(parameter.shape, parameter._array.dtype) for _ in range(self._rule.states)
            ]
            for state in self._states[parameter]:
                state[...] = 0
        return self._states[parameter]

    def _build_update(
        self, read: Callable[[Array], Value], gradients: Sequence[Value], samples: Value
    ) -> list[tuple[Array, Value]]:
        """The new value of every array that an update changes. `read` makes an array an input of the program."""
        settings, takes_mean = read(self._settings), self._minibatch_size == IGNORE
        rate, momentum, variance_momentum, *sizes = (
            settings.slice(0, n, n + 1).reshape(()) for n in range(len(self._settings))
        )
        shares = [size.select(samples / size, 1) for size in sizes]
        weight = samples.full(1) if takes_mean else samples
        momentum, variance_momentum = momentum.map("pow", shares[1]), variance_momentum.map("pow", shares[2])
        count = self._rule.advance(read(self._count), samples, variance_momentum)
        gain = 1 - momentum if self._unit_gain else momentum.full(1)
        now = Settings(rate * shares[0] / weight, momentum, variance_momentum, gain, samples, count)
        changes = [(self._count, count)]
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            old, arrays = read(parameter._array), self._state_of(parameter)
            gradient = self._regularized(scaled(gradient, 1 / samples) if takes_mean else gradient, old, weight)
            step, states = self._rule.step(gradient, [read(array) for array in arrays], now)
            new = old - step
            if self._regularization.l1:
                new = new - _clipped(new, (now.rate * weight * self._regularization.l1).cast(new.dtype))
            changes += [*zip(arrays, states, strict=True), (parameter._array, new)]
        return changes

    def _regularized(self, gradient: Value, parameter: Value, weight: Value) -> Value:
        options = self._regularization
        if options.clip_at != math.inf:
            limit = (weight * options.clip_at).cast(gradient.dtype)
            if options.clip_elements:
                gradient = _clipped(gradient, limit)
            else:
                gradient = gradient * (limit / (gradient * gradient).total().map("sqrt").map("max", limit))
        return gradient + scaled(parameter, weight * options.l2) if options.l2 else gradient


def _clipped(x: Value, limit: Value) -> Value:
    return x.map("min", limit).map("max", -limit)


def _as_parameters(parameters: Iterable[Parameter]) -> tuple[Parameter, ...]:
    listed = (parameters,) if isinstance(parameters, Parameter) else tuple(parameters)
    if not listed:
        raise ArgumentError(
            "a learner needs at least one parameter, and got none",
            hint="Pass the `parameters` of a model that has been applied to its input.",
        )
    if strangers := [x for x in listed if not isinstance(x, Parameter)]:
        raise ArgumentError(f"a learner updates parameters, and {strangers[0]!r} is not one")
    if len(set(listed)) != len(listed):
        raise ArgumentError("a learner was given the same parameter twice")
    return listed
