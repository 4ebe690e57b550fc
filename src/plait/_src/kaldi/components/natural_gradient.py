"""The online natural gradient of Povey, Zhang and Khudanpur (2014), "Parallel training of DNNs with natural gradient
and parameter averaging", appendix B.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from plait._src.kaldi.components.joined import Joined
from plait._src.kaldi.tokens import Array

_SMALLEST_VARIANCE = 1e-10
_SMALLEST_SHARE = 5e-4
"""Of the largest variance, that any other may be."""
_EAGER_CALLS = 10
_WARM_UPS = 3
_WIDEST_SPREAD = 1e10
"""Of squared singular values, for which those of the Gram matrix still have six digits."""


class Damping(NamedTuple):
    """Takes away a share of each of some orthonormal directions. `scale` then restores the observed rows' norm.

    It is linear, so it can act on a gradient in place of all the rows that the gradient was summed from.
    """

    basis: Array
    shares: Array
    scale: float

    def of(self, rows: Array) -> Array:
        damped: Array = rows - (rows @ self.basis.T * self.shares) @ self.basis
        return damped


class Preconditioner:
    """Tracks the covariance of a stream of rows as `basis.T @ diag(excess) @ basis + floor * I`, and divides by it."""

    def __init__(self, rank: int, period: int, alpha: float = 4, samples: float = 2000, minibatches: float = 0) -> None:
        self._rank, self._period, self._alpha = rank, period, alpha
        self._samples, self._minibatches = samples, minibatches
        self._calls, self.frozen = 0, False

    def __call__(self, rows: Array) -> Array:
        """The rows, with their usual directions damped and their overall norm kept."""
        damping = self.observe(Joined.of(rows))
        return damping.of(rows) * damping.scale

    def observe(self, rows: Joined) -> Damping:
        """The map for these rows, from the estimate as it was before them."""
        if rows.width == 1 or not len(rows):
            return Damping(np.zeros((0, rows.width), np.float32), np.zeros(0, np.float32), 1.0)
        before = rows.squared_norm()
        if not self._calls:
            self._start(rows, before)
        smoothing = self._floor * (1 + self._alpha) + self._alpha * self._excess.sum() / rows.width
        shares, basis = self._excess / (self._excess + smoothing), self._basis.astype(np.float32)
        coordinates = rows.along(basis)
        along = np.square(coordinates).sum(0, dtype=np.float64)
        after = max(before - along.sum(), 0) + along @ (1 - shares) ** 2
        if not self.frozen and (self._calls <= _EAGER_CALLS or (self._calls - _EAGER_CALLS) % self._period == 0):
            self._learn(rows, coordinates, before)
        self._calls += 1
        return Damping(basis, shares.astype(np.float32), math.sqrt(before / after) if after > 0 else 1.0)

    def _start(self, rows: Joined, squared_norm: float) -> None:
        dim = rows.width
        rank = min(self._rank, dim - 1)
        # Any basis would converge. This one is Kaldi's, so that training takes the same steps.
        basis = (np.arange(dim) % rank == np.arange(rank)[:, None]) + 0.1 * np.eye(rank, dim)
        self._basis: Array = basis / np.linalg.norm(basis, axis=1, keepdims=True)
        self._excess: Array = np.full(rank, _SMALLEST_VARIANCE)
        self._floor = _SMALLEST_VARIANCE
        for _ in range(_WARM_UPS if len(rows) > rank else 1):
            self._learn(rows, rows.along(self._basis.astype(np.float32)), squared_norm)

    def _learn(self, rows: Joined, coordinates: Array, squared_norm: float) -> None:
        """One step of the power method on a blend of the estimate and the rows' covariance."""
        count, dim, rank = len(rows), rows.width, len(self._basis)
        weight = 1 / self._minibatches if self._minibatches else min(-math.expm1(-count / self._samples), 0.9)
        seen = rows.weighted_by(coordinates).astype(np.float64)
        image = weight / count * seen + (1 - weight) * (self._excess + self._floor)[:, None] * self._basis
        if not np.isfinite(image).all():
            return
        variances, self._basis = _singular_rows(image)
        variances = np.maximum(variances, (1 - weight) * self._floor)
        trace = weight / count * squared_norm + (1 - weight) * (dim * self._floor + self._excess.sum())
        floor = (trace - variances.sum()) / (dim - rank)
        least = max(_SMALLEST_VARIANCE, _SMALLEST_SHARE * variances[0])
        self._excess, self._floor = np.maximum(variances - floor, least), max(floor, least)


def _singular_rows(matrix: Array) -> tuple[Array, Array]:
    """The singular values of a wide matrix, from the largest down, and its right singular vectors as rows."""
    squares, left = np.linalg.eigh(matrix @ matrix.T)
    if squares[0] * _WIDEST_SPREAD <= squares[-1]:
        _, values, right = np.linalg.svd(matrix, full_matrices=False)
        return values, right
    values = np.sqrt(squares[::-1])
    return values, (left[:, ::-1] / values).T @ matrix
