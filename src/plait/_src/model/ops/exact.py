"""Functions with the edge values of IEEE arithmetic, where the public operations have CNTK's. ONNX models need them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.types import FLOAT32
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand
from plait._src.model.ops.broadcasting import Elementwise

EXACT_FUNCTIONS = {"div": 2, "max": 2, "min": 2, "log": 1, "log1p": 1, "expm1": 1, "sqrt": 1, "erf": 1}
"""Each with its number of operands."""
_SATURATED = 6
"""From here on, the error function is 1 in double precision."""


@functools.cache
def _erf_coefficients(degree: int) -> Sequence[float]:
    """Of atanh(erf(x)) / x, which is nearly a straight line, as a polynomial in x / 3 - 1."""

    def slope(place: float) -> float:
        x = (place + 1) * _SATURATED / 2
        return math.log1p(2 * math.erf(x) / math.erfc(x)) / (2 * x)

    return list(np.polynomial.chebyshev.chebinterpolate(np.vectorize(slope), degree))


def erf(x: Value) -> Value:
    """tanh(x * p(|x|)), where p is a Chebyshev series that Clenshaw's recurrence sums."""
    x = x.map("min", _SATURATED).map("max", -_SATURATED)
    place = x.map("abs") * (2 / _SATURATED) - 1
    first, *others = _erf_coefficients(17 if x.dtype == FLOAT32 else 44)
    twice, last, earlier = place * 2, x.full(0), x.full(0)
    for coefficient in reversed(others):
        last, earlier = twice * last - earlier + float(coefficient), last
    return (x * (place * last - earlier + float(first))).map("tanh")


@dataclass(frozen=True)
class Exact(Elementwise):
    function: str

    def __post_init__(self) -> None:
        if self.function not in EXACT_FUNCTIONS:
            raise ArgumentError(f"there is no function called {self.function!r}")

    @property
    def title(self) -> str:
        return self.function

    def shape(self, *operands: Operand) -> Dims:
        if len(operands) != EXACT_FUNCTIONS[self.function]:
            raise ArgumentError(f"{self.function} cannot take {len(operands)} operands")
        return super().shape(*operands)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return erf(operands[0]) if self.function == "erf" else operands[0].map(self.function, *operands[1:])
