"""A cell's assertions about its data, such as the range of `one_hot`'s classes. They are checked after the loop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from plait._src.base.errors import DataError
from plait._src.base.location import Location
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.types import Array, Type
from plait._src.engine.ir.value import Value

_aten = torch.ops.aten


class Assertion(NamedTuple):
    """`failures` counts, for each row, the elements that break it."""

    failures: Value
    message: str
    location: Location

    def checked(self) -> Value:
        """A value that cannot be computed unless the assertion holds."""
        with self.failures.build.at(self.location):
            return self.failures.apply(_Absent(self.message))


@dataclass(frozen=True)
class _Absent(Primitive):
    """Zeros, which its operand must be too."""

    message: str

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, at: Site, *operands: Array) -> Array:
        if operands[0].any():
            raise DataError(f"an assertion in the cell failed: {self.message}", at=at.location)
        return operands[0].copy()

    def is_differentiable(self, position: int) -> bool:
        return False


def subject_of(assertion: fx.Node) -> tuple[fx.Node, bool]:
    """The tensor that an assertion is about, and whether all its elements must be true, or else all false.

    This looks through `all`, which PyTorch writes with `any`: what holds for the batch holds for each sequence.
    """
    node: Any = assertion.args[0]
    wanted = True
    while (operator := getattr(node.target, "overloadpacket", None)) is _aten.logical_not or (
        not wanted and operator is _aten.any
    ):
        node, wanted = node.args[0], operator is _aten.logical_not and not wanted
    return node, wanted
