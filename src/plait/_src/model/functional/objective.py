"""A user's scalar function, as the optimisers and the sampler see it: a function of one float64 vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.model.functional.transformations import grad, jvp, value_and_grad
from plait._src.model.functional.vectors import Raveler


class Objective:
    def __init__(self, function: Callable[..., Any], x0: Any, args: tuple[Any, ...]) -> None:
        self.raveler, self.evaluations = Raveler(x0), 0
        self._args, self._value_and_grad = args, value_and_grad(function)
        self._gradient = lambda x: grad(function)(x, *args)
        self._last: tuple[Array, float, Array] | None = None

    def __call__(self, x: Array) -> tuple[float, Array]:
        """The value and the gradient. A line search asks for the two separately, so the last point is remembered."""
        if self._last is None or not np.array_equal(self._last[0], x):
            value, gradient = self._value_and_grad(self.raveler.unravel(x), *self._args)
            self._last = x.copy(), value.item(), self.raveler.ravel(gradient)
            self.evaluations += 1
        return self._last[1:]

    def value(self, x: Array) -> float:
        return self(x)[0]

    def gradient(self, x: Array) -> Array:
        return self(x)[1]

    def curvature(self, x: Array, direction: Array) -> Array:
        """The Hessian times a direction."""
        return self.raveler.ravel(
            jvp(self._gradient, (self.raveler.unravel(x),), (self.raveler.unravel(direction),))[1]
        )
