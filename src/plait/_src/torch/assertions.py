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
    """`failures` says, for each row, whether it is broken there."""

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


class Claim(NamedTuple):
    """That the elements of `subject` are all true, or unless `truth` all false."""

    subject: fx.Node
    truth: bool
    message: str


def claim_of(node: fx.Node) -> Claim | None:
    """What a node asserts, if it is an assertion about data.

    This looks through `all`, which PyTorch writes with `any`: what holds for the batch holds for each sequence.
    """
    arguments: Any = node.args
    if _packet(node) is not _aten._assert_async:
        return None
    subject, truth = arguments[0], True
    while _packet(subject) is _aten.logical_not or (not truth and _packet(subject) is _aten.any):
        if _packet(subject) is _aten.logical_not:
            truth = not truth
        subject = subject.args[0]
    return Claim(subject, truth, arguments[1] if arguments[1:] else "it is false")


def _packet(node: fx.Node) -> object:
    return getattr(node.target, "overloadpacket", None)
