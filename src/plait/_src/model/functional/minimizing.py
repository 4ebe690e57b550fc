"""`minimize`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.ir.types import Array
from plait._src.model.functional.descent import Descent, StepSetting
from plait._src.model.functional.directions import METHODS
from plait._src.model.functional.line_searches import LINE_SEARCHES
from plait._src.model.functional.objective import Objective
from plait._src.model.functional.staging import is_staged
from plait._src.model.functional.transformations import value_and_grad
from plait._src.model.functional.trees import Tree, flatten
from plait._src.model.functional.vectors import as_arguments, as_point

_MOST_ITERATIONS = 10_000


@dataclass(frozen=True)
class Minimum:
    """What `minimize` found. Inside a differentiated function, the point and the values are traced arrays.

    Attributes:
        x: The last point, nested like the starting point.
        fun: The value there.
        history: The value at the start, and after each step.
        success: Whether the gradient came within the tolerance. Inside a differentiated function it is always true.
        message: Why the search stopped.
        evaluations: How many times the value and the gradient were computed.
    """

    x: Tree
    fun: float
    history: list[float] = field(repr=False)
    success: bool
    message: str
    evaluations: int

    @property
    def iterations(self) -> int:
        """The number of steps taken."""
        return len(self.history) - 1


def _searching(objective: Objective, x: Array, method: str, line_search: str) -> Iterator[Array]:
    """The iterates after `x`, for as long as the value can be lowered."""
    chooser, search = METHODS[method](objective), LINE_SEARCHES[line_search]
    decrease = None
    while True:
        gradient = objective.gradient(x)
        for direction in (chooser.direction(x, gradient), -gradient):
            if not (slope := -(gradient @ direction)) > 0:
                continue
            # A direction with no natural length is scaled to promise twice what the last step did.
            trial = direction if chooser.is_scaled else direction * (2 * decrease if decrease else slope**0.5) / slope
            if (length := search(objective, x, trial, chooser.curvature_condition)) is not None:
                break
        else:
            return
        step = length * trial
        x, decrease = x + step, -(gradient @ step)
        chooser.record(direction, step, gradient, objective.gradient(x))
        yield x


def _descending(objective: Objective, x: Array, descent: Descent) -> Iterator[Array]:
    number = 0
    while True:
        (x,) = descent.step(number, [x], [objective(x)[1]])
        number += 1
        objective.forget_trace()  # The function may draw a minibatch for each step.
        yield x


def _descend_in_graph(fun: Callable[..., Any], x0: Any, args: tuple[Any, ...], descent: Descent, steps: int) -> Minimum:
    (leaves, structure), history = flatten(x0), []
    for number in range(steps + 1):
        value, gradient = value_and_grad(fun)(structure.fill(leaves), *args)
        history.append(value)
        if number < steps:
            leaves = descent.step(number, leaves, flatten(gradient)[0])
    return Minimum(structure.fill(leaves), value, history, True, "took every step", steps + 1)


@entry_point
def minimize(
    fun: Callable[..., Any],
    x0: Tree,
    method: Literal["gd", "cg", "cd", "nonlinear-cg", "dai-yuan", "newton-cg", "newton", "lbfgs"] = "lbfgs",
    *,
    args: tuple[Any, ...] = (),
    line_search: Literal["wolfe", "backtracking"] | None = None,
    max_iterations: int | None = None,
    tolerance: float | None = None,
    callback: Callable[[Any, float], object] | None = None,
    learning_rate: StepSetting | None = None,
    momentum: StepSetting | None = None,
    nesterov: bool = False,
    adaptive: Literal["adagrad", "rmsprop", "adam"] | None = None,
    decay: StepSetting = 0.99,
) -> Minimum:
    """Minimise the scalar `fun(x, *args)`, starting from `x0`.

    With a line search, `fun` runs once and is compiled, so random numbers that it draws from NumPy stay fixed. It runs
    again after each `callback`, and at every point if it looks at the values of `x`. With a `learning_rate` it runs for
    each step, and may draw a minibatch there; a fixed number of such steps can itself be differentiated.

    `learning_rate`, `momentum` and `decay` are each a number, a vector with one for each step, or a function of the
    step's number, which starts at 0.

    Args:
        fun: A scalar function, written as for `grad`.
        x0: An array, a list of numbers, or nested tuples, lists and dicts of arrays.
        method: How the direction is chosen. "gd" is the gradient. "cg", "cd", "nonlinear-cg" and "dai-yuan" are
            conjugate gradients, by the formulas of Hestenes-Stiefel, conjugate descent, Fletcher-Reeves and Dai-Yuan.
            They restart by Powell's test. "newton" uses the whole Hessian, which suits up to a few hundred unknowns;
            "newton-cg" only products with it; and "lbfgs" the last 20 steps.
        args: Further arguments of `fun`, which stay fixed.
        line_search: How the length of a step is chosen: "backtracking", or None or "wolfe" for the strong conditions.
        max_iterations: The most steps to take. None is 10,000, or the length of the shortest vector of settings.
        tolerance: Stop once no element of the gradient exceeds this. None is 1e-8, or 1e-4 in float32.
        callback: Called as `callback(x, value)` after each step. If it returns true, the search stops.
        learning_rate: With "gd", take steps of this times the gradient, and search no line. The arguments below need
            it.
        momentum: The share of the last velocity that is added to the gradient. None is 0, or 0.9 with `nesterov` or
            "adam".
        nesterov: Whether the momentum is Nesterov's.
        adaptive: Divide each element's step by the root of its squared gradients: their sum for "adagrad", and their
            fading mean for "rmsprop" and "adam".
        decay: The share of that mean that each step keeps. Only "rmsprop" and "adam" read it.

    Example:
        >>> found = P.minimize(lambda x: np.sum((x - np.array([1, 2])) ** 2), [0.0, 0.0])
        >>> found.success, found.x.round(6).tolist()
        (True, [1.0, 2.0])
        >>> P.minimize(lambda x: x**2, 4.0, "gd", learning_rate=0.25, max_iterations=2).history
        [16.0, 4.0, 1.0]
    """
    for name, given, known in (("method", method, METHODS), ("line_search", line_search or "wolfe", LINE_SEARCHES)):
        if given not in known:
            raise ArgumentError(f"{name} is {given!r}; it may be {', '.join(known)}")
    descent = None if learning_rate is None else Descent(learning_rate, momentum, nesterov, adaptive, decay)
    if descent and (method != "gd" or line_search):
        raise ArgumentError("a learning_rate goes with method='gd' and no line_search")
    if not descent and (momentum is not None or nesterov or adaptive):
        raise ArgumentError("momentum, nesterov and adaptive need method='gd' and a learning_rate")
    scheduled = descent.scheduled_steps if descent else None
    if scheduled is not None and (max_iterations or 0) > scheduled:
        raise ArgumentError(f"max_iterations is {max_iterations}, and the schedule has only {scheduled} steps")
    if min(max_iterations or 0, tolerance or 0) < 0:
        raise ArgumentError("max_iterations and tolerance cannot be negative")
    steps = scheduled if max_iterations is None else max_iterations
    x0, args = as_point(x0), as_arguments(args)
    if is_staged(x0, args, learning_rate, momentum, decay):
        if not descent or steps is None or tolerance is not None or callback:
            raise ArgumentError(
                "inside a differentiated function, minimize can only take a fixed number of gradient steps",
                hint="Pass method='gd', a learning_rate and max_iterations, and no tolerance or callback.",
            )
        return _descend_in_graph(fun, x0, args, descent, steps)
    objective = Objective(fun, x0, args)
    x = objective.raveler.ravel(x0)
    iterates = (
        _descending(objective, x, descent) if descent else _searching(objective, x, method, line_search or "wolfe")
    )
    with np.errstate(all="ignore"):
        return _follow(objective, x, iterates, _MOST_ITERATIONS if steps is None else steps, tolerance, callback)


def _follow(
    objective: Objective,
    x: Array,
    iterates: Iterator[Array],
    steps: int,
    tolerance: float | None,
    callback: Callable[[Any, float], object] | None,
) -> Minimum:
    history: list[float] = []
    if tolerance is None:
        tolerance = 1e-8 if objective.raveler.epsilon < 1e-10 else 1e-4

    def result(success: bool, message: str) -> Minimum:
        return Minimum(objective.raveler.unravel(x), history[-1], history, success, message, objective.evaluations)

    while True:
        interrupted: object = False
        if callback is not None and history and objective.is_finite(x):
            interrupted = callback(objective.raveler.unravel(x), objective.value(x))
            objective.forget_trace()
        value, gradient = objective(x)
        history.append(value)
        if not objective.is_finite(x):
            return result(False, "the value or the gradient is not finite")
        if np.abs(gradient).max() <= tolerance:
            return result(True, "the gradient is within the tolerance")
        if interrupted or len(history) > steps:
            return result(False, "the callback asked to stop" if interrupted else "reached max_iterations")
        if (following := next(iterates, None)) is None:
            return result(False, "no step lowers the value at this precision")
        x = following
