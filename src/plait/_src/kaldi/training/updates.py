"""Applying a proposed change to the parameters, within limits and constraints."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from plait._src.base.errors import NumericError
from plait._src.kaldi.components import Updatable
from plait._src.kaldi.learned import store_of
from plait._src.kaldi.tokens import Array


class Changes:
    """The change that waits to be added to each updatable component, and how often the limits have cut it."""

    def __init__(self, components: Mapping[str, Updatable], global_limit: float) -> None:
        self._components, self._global_limit = components, global_limit
        self.pending = {name: [np.zeros_like(x) for x in each.parameters()] for name, each in components.items()}
        self.times_limited: Counter[str] = Counter()
        self.times_limited_globally = self.times_applied = 0

    def regularize(self, strength: float) -> None:
        for name, component in self._components.items():
            if factor := 2 * strength * component.learning_rate * component.l2_regularize:
                for change, parameter in zip(self.pending[name], component.parameters(), strict=True):
                    change -= factor * parameter

    def apply(self, scale: float, limit_scale: float, momentum: float) -> None:
        """Add `scale` times the change, cut to `limit_scale` times the limits. `momentum` of the uncut change stays."""
        self.times_applied += 1
        sizes = {name: abs(scale) * math.hypot(*map(_norm, arrays)) for name, arrays in self.pending.items()}
        for name, size in sizes.items():
            if not math.isfinite(size):
                hint = "Look for NaN or infinity in the example, or lower the learning rate."
                raise NumericError(f"the change to the parameters of {name!r} is not finite", hint=hint)
        factors = {name: _factor(sizes[name], each.max_change * limit_scale) for name, each in self._components.items()}
        overall = _factor(
            math.hypot(*(sizes[name] * factors[name] for name in sizes)), self._global_limit * limit_scale
        )
        self.times_limited.update(name for name, factor in factors.items() if factor < 1)
        self.times_limited_globally += overall < 1
        for name, component in self._components.items():
            for change, parameter in zip(self.pending[name], component.parameters(), strict=True):
                with store_of(parameter).editing() as array:
                    array += scale * factors[name] * overall * change
        self._decay(momentum)

    def _decay(self, momentum: float) -> None:
        for arrays in self.pending.values():
            for change in arrays:
                change *= momentum


def _norm(array: Array) -> float:
    """Squares may overflow in single precision, though max-change can still cut such a change to size."""
    with np.errstate(over="ignore"):
        norm = float(np.linalg.norm(array))
    return float(np.linalg.norm(array.astype(np.float64))) if math.isinf(norm) else norm


def _factor(size: float, limit: float) -> float:
    return limit / size if 0 < limit < size else 1.0


def approach_orthonormal(weights: Array, length: float) -> None:
    """Take one step towards orthogonal rows (or columns, if they are fewer) of this length; if negative, of any.

    Povey et al. (2018), "Semi-orthogonal low-rank matrix factorization for deep neural networks", section 2.
    """
    matrix = weights if len(weights) <= weights.shape[1] else weights.T
    gram, squared_length, speed = matrix @ matrix.T, length * length, 0.5
    if length < 0:
        if not (trace := float(np.trace(gram))):
            return
        squared_length = float(np.square(gram, dtype=np.float64).sum()) / trace
        unevenness = squared_length * len(gram) / trace
        speed /= 2 ** ((unevenness > 1.02) + (unevenness > 1.1))
    step = speed * (gram @ matrix / squared_length - matrix)
    with store_of(weights).editing() as array:
        array -= step if matrix is weights else step.T
