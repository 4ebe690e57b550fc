"""The operation behind `plait.random`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.graph.variable import Variable
from plait.ir import random
from plait.ir.errors import ArgumentError, ShapeError
from plait.ir.types import FLOAT32, NONE, DType, Type
from plait.ir.value import Value
from plait.runtime.batches import Dims

_ARITY = {"uniform": 2, "normal": 2, "gumbel": 2, "bernoulli": 1}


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
        type = operands[0].type if operands else Type(self.new_dtype, NONE, self.new_shape)
        key, (first, *rest) = context.random_key(self.seed), self.arguments
        if self.distribution == "normal":
            return random.normal(key, type) * rest[0] + first
        draws = random.uniform(key, type)
        if self.distribution == "gumbel":
            return first - (-draws.map("log")).map("log") * rest[0]
        return draws * (rest[0] - first) + first if self.distribution == "uniform" else draws.map("less", first)
