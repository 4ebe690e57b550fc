"""Gradient descent with a given rate. It is plain arithmetic, so it runs on arrays and on graph values alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.model import ops
from plait._src.model.functional.arrays.operands import is_graph_value
from plait._src.model.functional.staging import is_symbolic
from plait._src.model.graph.function import TensorLike

StepSetting: TypeAlias = TensorLike | Callable[[int], Any]
"""A number, a vector with one for each step, or a function of the step's number."""

ADAPTIVE_RULES = ("adagrad", "rmsprop", "adam")
_EPSILON = 1e-16
"""Inside the root, where it also keeps the derivative finite at a zero gradient."""


@dataclass
class Descent:
    """Each setting is a number, a vector with one for each step, or a function of the step."""

    learning_rate: Any
    momentum: Any
    nesterov: bool
    adaptive: str | None
    decay: Any

    def __post_init__(self) -> None:
        if self.adaptive not in (None, *ADAPTIVE_RULES):
            raise ArgumentError(f"adaptive is {self.adaptive!r}; it may be {', '.join(ADAPTIVE_RULES)} or None")
        if self.momentum is None:
            self.momentum = 0.9 if self.adaptive == "adam" or self.nesterov else 0.0
        self._velocities: dict[int, Any] = {}
        self._squares: dict[int, Any] = {}
        self._unfilled: tuple[Any, Any] = 1.0, 1.0

    @property
    def scheduled_steps(self) -> int | None:
        """The length of the shortest setting that is a vector."""
        shapes = (
            np.shape(x) for x in (self.learning_rate, self.momentum, self.decay) if is_symbolic(x) or not callable(x)
        )
        return min((shape[0] for shape in shapes if shape), default=None)

    def step(self, number: int, leaves: list[Any], gradients: list[Any]) -> list[Any]:
        rate, momentum, decay = (_at(setting, number) for setting in (self.learning_rate, self.momentum, self.decay))
        self._unfilled = self._unfilled[0] * momentum, self._unfilled[1] * decay
        return [
            x - rate * self._move(n, g, momentum, decay) for n, (x, g) in enumerate(zip(leaves, gradients, strict=True))
        ]

    def _move(self, leaf: int, gradient: Any, momentum: Any, decay: Any) -> Any:
        velocity = self._velocities[leaf] = momentum * self._velocities.get(leaf, 0.0) + gradient
        move = momentum * velocity + gradient if self.nesterov else velocity
        if self.adaptive is None:
            return move
        old, new = self._squares.get(leaf, 0.0), gradient * gradient
        square = self._squares[leaf] = old + new if self.adaptive == "adagrad" else decay * old + (1 - decay) * new
        if self.adaptive == "adam":
            move, square = move * (1 - momentum) / (1 - self._unfilled[0]), square / (1 - self._unfilled[1])
        root: Callable[[Any], Any] = ops.sqrt if is_graph_value(square) else np.sqrt
        return move / root(square + _EPSILON)


def _at(setting: Any, step: int) -> Any:
    if is_graph_value(setting):
        return ops.reshape(setting[step], ()) if setting.shape else setting
    value = setting(step) if callable(setting) else setting[step] if np.ndim(setting) else setting
    return value if is_symbolic(value) else float(value)
