"""The operations behind `plait.random`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from plait._src import tensor
from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir import random
from plait._src.engine.ir.primitives.sources import Iota
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INDEX, INT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import draws_made
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import axis_within

_ARITY = {"uniform": 2, "normal": 2, "gumbel": 2, "bernoulli": 1}
_WORD, _STEPS = 2**31, 2**23
"""How many places an index can count, and how many values a uniform number can take."""


@dataclass(frozen=True)
class RandomDistribution(Operation):
    """The draws are like the operand, or without one have `new_shape` and `new_dtype`."""

    distribution: str
    arguments: tuple[float, ...]
    seed: int
    new_shape: Dims = ()
    new_dtype: DType = FLOAT32
    settable: ClassVar = {"rngSeed": "seed"}

    def __post_init__(self) -> None:
        match self.distribution, self.arguments:
            case kind, arguments if _ARITY.get(kind) != len(arguments):
                raise ArgumentError(f"there is no distribution {kind!r} with {len(arguments)} arguments")
            case "uniform", (low, high) if not low < high:
                raise ArgumentError(f"a uniform distribution needs low below high, not {low} and {high}")
            case "normal" | "gumbel", (_, scale) if not scale >= 0:
                raise ArgumentError(f"the scale of a {self.distribution} distribution cannot be {scale}")
            case "bernoulli", (mean,) if not 0 <= mean <= 1:
                raise ArgumentError(f"the mean of a Bernoulli distribution must be from 0 to 1, not {mean}")
        if min(self.new_shape, default=0) < 0:
            raise ShapeError(
                f"{self.title} needs every size of its shape, not {self.new_shape}",
                hint=f"To take the shape from a variable, use {self.title}_like.",
            )

    @property
    def title(self) -> str:
        return f"random.{self.distribution}"

    def shape(self, *operands: Operand) -> Dims:
        return operands[0].shape if operands else self.new_shape

    def dtype(self, *operands: Variable) -> DType | None:
        return super().dtype(*operands) if operands else self.new_dtype

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def attributes(self) -> dict[str, Any]:
        settings = {"randomDistributionType": self.distribution, "randomDistributionArgs": list(self.arguments)}
        return {**settings, "rngSeed": self.seed, "rngOffset": 0}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        key, (first, *rest) = context.random_key(self.seed), self.arguments

        def uniform(stream: int) -> Value:
            if operands:
                return random.uniform(key.map("mix", stream), operands[0].type)
            return self._next_in_series(context, stream)

        match self.distribution:
            case "normal":  # The Box-Muller transform.
                radius, angle = (uniform(0).map("log") * -2).map("sqrt"), uniform(1) * math.tau
                return radius * angle.map("cos") * rest[0] + first
            case "gumbel":
                return first - (-uniform(0).map("log")).map("log") * rest[0]
            case "uniform":
                return uniform(0) * (rest[0] - first) + first
        return uniform(0).map("less", first)

    def _next_in_series(self, context: Lowering, stream: int) -> Value:
        """Each number depends only on its place in the seed's series, so two draws of n are one draw of 2n."""
        calls, size = context.array_input(draws_made(context.node)), math.prod(self.new_shape)
        places = calls.cast(FLOAT64) * size + context.build.apply(Iota((size,), 0)).cast(FLOAT64)
        high = (places * (1 / _WORD)).map("floor")
        key = random.random_key(self.seed, calls.full(stream)).map("mix", high.cast(INDEX))
        bits = key.map("mix", (places - high * _WORD).cast(INDEX))
        return ((bits.map("and", _STEPS - 1).cast(self.new_dtype) + 0.5) * (1 / _STEPS)).reshape(self.new_shape)


@dataclass(frozen=True)
class Categorical(Operation):
    seed: int
    axis: int = -1
    settable: ClassVar = {"rngSeed": "seed"}

    @property
    def title(self) -> str:
        return "random.categorical"

    def shape(self, *operands: Operand) -> Dims:
        shape = operands[0].shape
        axis = axis_within(self.title, self.axis, shape)
        return (*shape[:axis], *shape[axis + 1 :])

    def dtype(self, *operands: Variable) -> DType:
        return INT64

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        return [None]

    def attributes(self) -> dict[str, Any]:
        return {"axis": self.axis, "rngSeed": self.seed, "rngOffset": 0}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return tensor.categorical(context.random_key(self.seed), operands[0], self.axis)
