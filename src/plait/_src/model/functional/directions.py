"""How each method of `minimize` chooses the direction of its next line search."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.model.functional.objective import Objective

_LBFGS_MEMORY = 20


class Steepest:
    """Follows the gradient down. Also the protocol of the other methods."""

    curvature_condition = 0.9
    """How much of the slope a Wolfe search may leave."""
    is_scaled = False
    """Whether a step of length 1 is the natural first try."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def direction(self, x: Array, gradient: Array) -> Array:
        return -gradient

    def record(self, direction: Array, step: Array, before: Array, after: Array) -> None:
        """Learn from a step along a direction, and the gradients before and after it."""


Formula = Callable[[Array, Array, Array], float]
"""From the last direction, the last gradient and the new gradient: the share of that direction to keep."""


def _hestenes_stiefel(direction: Array, before: Array, after: Array) -> float:
    return after @ (after - before) / (direction @ (after - before))


def _conjugate_descent(direction: Array, before: Array, after: Array) -> float:
    return after @ after / -(direction @ before)


def _fletcher_reeves(direction: Array, before: Array, after: Array) -> float:
    return after @ after / (before @ before)


def _dai_yuan(direction: Array, before: Array, after: Array) -> float:
    return after @ after / (direction @ (after - before))


class Conjugate(Steepest):
    curvature_condition = 0.1

    def __init__(self, formula: Formula, objective: Objective) -> None:
        super().__init__(objective)
        self._formula = formula
        self._kept: Array | float = 0.0

    def direction(self, x: Array, gradient: Array) -> Array:
        return self._kept - gradient

    def record(self, direction: Array, step: Array, before: Array, after: Array) -> None:
        # Powell's test: once successive gradients are far from orthogonal, conjugacy is lost and a restart is quicker.
        share = self._formula(direction, before, after) if abs(before @ after) < 0.2 * (after @ after) else 0
        self._kept = share * direction if share > 0 and np.isfinite(share) else 0.0


class LimitedMemoryBfgs(Steepest):
    is_scaled = True

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=_LBFGS_MEMORY)

    def direction(self, x: Array, gradient: Array) -> Array:
        from scipy.optimize import LbfgsInvHessProduct

        if not self._pairs:
            return -gradient / max(float(np.linalg.norm(gradient)), 1)
        steps, changes = map(np.array, zip(*self._pairs, strict=True))
        # SciPy starts from the identity. Rescaling the changes makes it start from the last step's curvature.
        scale = steps[-1] @ changes[-1] / (changes[-1] @ changes[-1])
        return -scale * LbfgsInvHessProduct(steps, scale * changes).matvec(gradient)

    def record(self, direction: Array, step: Array, before: Array, after: Array) -> None:
        if step @ (after - before) > 0:
            self._pairs.append((step, after - before))
        else:
            self._pairs.clear()


class Newton(Steepest):
    """Curvatures count by their size, so that the direction descends even near a saddle."""

    is_scaled = True

    def direction(self, x: Array, gradient: Array) -> Array:
        hessian = np.array([self.objective.curvature(x, unit) for unit in np.eye(len(x))])
        if not np.isfinite(hessian).all():
            return -gradient
        curvatures, axes = np.linalg.eigh(hessian)
        floor = np.abs(curvatures).max() * self.objective.raveler.epsilon or 1
        return -axes @ (axes.T @ gradient / np.maximum(np.abs(curvatures), floor))


class TruncatedNewton(Steepest):
    """Solves Newton's equation roughly, by conjugate gradients, and stops at any negative curvature.

    SciPy's linear solver assumes that there is none.
    """

    is_scaled = True

    def direction(self, x: Array, gradient: Array) -> Array:
        size = float(np.linalg.norm(gradient))
        solution, residual, search = np.zeros_like(x), -gradient, -gradient
        for _ in range(2 * len(x) + 10):
            bent, squared = self.objective.curvature(x, search), residual @ residual
            if not (curvature := search @ bent) > 0:
                break
            solution, residual = solution + squared / curvature * search, residual - squared / curvature * bent
            if np.linalg.norm(residual) <= min(0.5, size**0.5) * size:
                break
            search = residual + residual @ residual / squared * search
        return solution if solution.any() else -gradient


METHODS: dict[str, Callable[[Objective], Steepest]] = {
    "gd": Steepest,
    "cg": functools.partial(Conjugate, _hestenes_stiefel),
    "cd": functools.partial(Conjugate, _conjugate_descent),
    "nonlinear-cg": functools.partial(Conjugate, _fletcher_reeves),
    "dai-yuan": functools.partial(Conjugate, _dai_yuan),
    "newton-cg": TruncatedNewton,
    "newton": Newton,
    "lbfgs": LimitedMemoryBfgs,
}
