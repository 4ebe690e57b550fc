"""A cell's assertions about its data, such as the range of `one_hot`'s classes. They are checked after the loop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import fx

from plait._src.base.errors import DataError
from plait._src.base.location import Location
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.types import Array, Type
from plait._src.engine.ir.value import Value
from plait._src.torch.traces import operator_of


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

    def evaluate(self, site: Site, *operands: Array) -> Array:
        if operands[0].any():
            raise DataError(f"an assertion in the cell failed: {self.message}", at=site.location)
        return operands[0].copy()

    def is_differentiable(self, position: int) -> bool:
        return False


class Claim(NamedTuple):
    """That the elements of `subject` are all true, or unless `truth` all false."""

    subject: fx.Node
    truth: bool
    message: str


def claim_of(node: fx.Node) -> Claim:
    """What an assertion about data says.

    This looks through `all`, which PyTorch writes with `any`: what holds for the batch holds for each sequence.
    """
    arguments: Any = node.args
    if operator_of(node) == "_linalg_check_errors":
        fault = "not positive definite" if "cholesky" in arguments[1] else "singular"
        return Claim(arguments[0], False, f"{arguments[1]} is given a matrix that is {fault}")
    subject, truth = arguments[0], True
    while operator_of(subject) == "logical_not" or (not truth and operator_of(subject) == "any"):
        if operator_of(subject) == "logical_not":
            truth = not truth
        subject = subject.args[0]
    return Claim(subject, truth, arguments[1] if arguments[1:] else "it is false")
