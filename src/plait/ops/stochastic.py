"""Operations that draw random numbers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait.graph.function import Function, apply
from plait.graph.initializers import next_seed
from plait.graph.lowering import Lowering
from plait.graph.operation import Operation
from plait.ir import random
from plait.ir.errors import ArgumentError, entry_point
from plait.ir.value import Value


@dataclass(frozen=True)
class Dropout(Operation):
    rate: float
    seed: int

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        if not context.training or self.rate == 0:
            return x
        kept = random.uniform(context.random_key(self.seed), x.type).map("greater", self.rate)
        return kept.select(x * (1 / (1 - self.rate)), 0)


@entry_point
def dropout(x: Any, dropout_rate: float = 0.0, seed: int | None = None, name: str = "") -> Function:
    """In training, zero each element with this probability and scale up the rest. Otherwise, `x`."""
    if not 0 <= dropout_rate < 1:
        raise ArgumentError(f"the dropout rate must be at least 0 and below 1, not {dropout_rate}")
    return apply(Dropout(dropout_rate, next_seed() if seed is None else seed), x, name=name)
