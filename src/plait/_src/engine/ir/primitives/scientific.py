"""What LAPACK computes on the host: factors of matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.types import Array, Type

_FACTORINGS: dict[str, Callable[[Array], Sequence[Array]]] = {
    "eigh": np.linalg.eigh,
    "qr": np.linalg.qr,
    "svd": lambda matrices: np.linalg.svd(matrices, full_matrices=False),
}


@dataclass(frozen=True)
class Factors(Primitive):
    """NumPy's factors of each matrix in the last two axes, flat and end to end. Any NaN or infinity makes all NaN.

    It has no derivative. Whoever takes the factors apart gives each its own.
    """

    kind: str
    shapes: tuple[Shape, ...]
    """Of the factors of one matrix."""

    def result_type(self, *operands: Type) -> Type:
        (matrices,) = operands
        expect(matrices.is_dense and matrices.dtype.kind == "f" and len(matrices.shape) >= 2, self, matrices)
        return matrices.with_shape((*matrices.shape[:-2], sum(map(volume, self.shapes))))

    def evaluate(self, site: Site, *operands: Array) -> Array:
        (matrices,) = operands
        is_finite = np.asarray(np.isfinite(matrices).all(axis=(-2, -1)))
        factors = _FACTORINGS[self.kind](np.where(is_finite[..., None, None], matrices, 0))
        sizes = [site.geometry.size(volume(shape)) for shape in self.shapes]
        flat = [factor.reshape(*is_finite.shape, size) for factor, size in zip(factors, sizes, strict=True)]
        return np.where(is_finite[..., None], np.concatenate(flat, axis=-1), np.nan)

    def is_differentiable(self, position: int) -> bool:
        return False
