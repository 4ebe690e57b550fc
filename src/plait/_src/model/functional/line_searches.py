"""Choosing how far to go along a direction. Each search returns a multiple of it, or None if none lowers the value."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from plait._src.engine.ir.types import Array
from plait._src.model.functional.objective import Objective

_SUFFICIENT_DECREASE = 1e-4
_MOST_HALVINGS = 60
_MOST_GROWTH = 100


def backtracking(objective: Objective, x: Array, direction: Array, curvature_condition: float) -> float | None:
    """Shorten the step until it achieves a fair part of the decrease that the slope promises (Armijo's rule)."""
    value, gradient = objective(x)
    slope, length = float(gradient @ direction), 1.0
    for _ in range(_MOST_HALVINGS):
        found, found_gradient = objective.value(x + length * direction), objective.gradient(x + length * direction)
        if found < value + _SUFFICIENT_DECREASE * length * slope:
            return length if curvature_condition > 0.5 else _refined(objective, x, direction, length, slope)
        # Close to a minimum the values differ only by rounding, while the slopes still show progress.
        is_level = abs(found - value) <= 8 * objective.raveler.epsilon * abs(value)
        if is_level and abs(found_gradient @ direction) < 0.9 * -slope:
            return length
        length /= 2
    return None


def _refined(objective: Objective, x: Array, direction: Array, length: float, first_slope: float) -> float:
    """One secant step towards the bottom. Conjugate directions stay conjugate only if each search ends near it."""
    value, gradient = objective(x + length * direction)
    if not (rise := gradient @ direction - first_slope) > 0:
        return length
    better = length * min(-first_slope / rise, _MOST_GROWTH)
    return better if objective.value(x + better * direction) <= value else length


def strong_wolfe(objective: Objective, x: Array, direction: Array, curvature_condition: float) -> float | None:
    """Also insist that the slope has flattened. Where that fails, as at a kink, settle for a decrease."""
    from scipy.optimize import line_search

    value, gradient = objective(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # It reports failure by a warning, as well as by None.
        length, _, _, found, _, _ = line_search(
            objective.value, objective.gradient, x, direction, gradient, value, c2=curvature_condition, maxiter=40
        )
    return (
        length
        if length is not None and found is not None and found < value
        else backtracking(objective, x, direction, curvature_condition)
    )


LINE_SEARCHES: dict[str, Callable[[Objective, Array, Array, float], float | None]] = {
    "backtracking": backtracking,
    "wolfe": strong_wolfe,
}
