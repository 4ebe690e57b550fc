"""Hamiltonian Monte Carlo."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.ir.types import Array
from plait._src.model.functional.objective import Objective
from plait._src.model.functional.trees import Tree, map_leaves
from plait._src.model.functional.vectors import as_arguments, as_point

_TARGET_ACCEPTANCE = 0.8


@dataclass(frozen=True)
class Samples:
    """What `hmc` drew.

    Attributes:
        x: The draws, nested like the starting point, with a leading axis of samples on each array.
        acceptance: The mean probability with which a proposal was accepted, after the warm-up.
        step_size: The step that the warm-up arrived at.
    """

    x: Tree
    acceptance: float
    step_size: float


def _transition(
    objective: Objective, x: Array, step: float, leaps: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """The next state, and the probability with which the proposal was accepted."""
    momentum, position = rng.standard_normal(len(x)), x
    energy, gradient = objective(x)
    before = energy + momentum @ momentum / 2
    for _ in range(leaps):
        momentum = momentum - step / 2 * gradient
        position = position + step * momentum
        energy, gradient = objective(position)
        momentum = momentum - step / 2 * gradient
    gain = float(before - (energy + momentum @ momentum / 2))
    probability = math.exp(min(gain, 0)) if math.isfinite(gain) else 0.0
    return position if rng.random() < probability else x, probability


@entry_point
def hmc(
    energy: Callable[..., Any],
    x0: Tree,
    samples: int = 1000,
    *,
    args: tuple[Any, ...] = (),
    warmup: int = 200,
    step_size: float = 0.1,
    leapfrog_steps: int = 10,
    seed: int = 0,
) -> Samples:
    """Draw from the density proportional to `exp(-energy(x, *args))`, by Hamiltonian Monte Carlo.

    A proposal whose energy is not finite is rejected. `energy` runs once and is compiled, unless it looks at the values
    of `x`, so random numbers that it draws from NumPy stay fixed.

    Args:
        energy: A scalar function, written as for `grad`: the negative logarithm of the density, up to a constant.
        x0: Where the chain starts: an array, a list of numbers, or nested tuples, lists and dicts of arrays.
        samples: How many draws to return.
        args: Further arguments of `energy`, which stay fixed.
        warmup: How many draws to discard first. They tune the step so that about four proposals in five are accepted.
        step_size: The leapfrog step to start from. Each proposal varies it by up to 40%.
        leapfrog_steps: The steps in a proposal, each of which costs a gradient.
        seed: Fixes the draws.

    Example:
        >>> drawn = P.hmc(lambda x: np.sum((x - 3) ** 2) / 2, [0.0], samples=300, warmup=50, leapfrog_steps=3)
        >>> drawn.x.shape, round(float(drawn.x.mean()))
        ((300, 1), 3)
    """
    if samples < 1 or leapfrog_steps < 1 or warmup < 0 or not step_size > 0:
        raise ArgumentError("samples, leapfrog_steps and step_size must be positive, and warmup not negative")
    samples = whole_number(samples, "samples")
    warmup = whole_number(warmup, "warmup")
    leapfrog_steps = whole_number(leapfrog_steps, "leapfrog_steps")
    x0 = as_point(x0)
    objective, rng = Objective(energy, x0, as_arguments(args)), np.random.default_rng(seed)
    x, drawn, acceptance = objective.raveler.ravel(x0), [], 0.0
    if not math.isfinite(objective(x)[0]):
        raise ArgumentError(f"the energy at the starting point is {objective(x)[0]}")
    for n in range(warmup + samples):
        # Varying the step keeps a trajectory from resonating with the target, and returning to where it began.
        with np.errstate(all="ignore"):
            x, probability = _transition(objective, x, step_size * rng.uniform(0.6, 1.4), leapfrog_steps, rng)
        if n < warmup:
            step_size *= math.exp((probability - _TARGET_ACCEPTANCE) * 4 / (n + 4) ** 0.6)
        else:
            drawn.append(objective.raveler.unravel(x))
            acceptance += probability / samples
    return Samples(map_leaves(lambda *leaves: np.stack(leaves), *drawn), acceptance, step_size)
