"""What the criteria over whole minibatches share."""

from __future__ import annotations

from plait._src import tensor
from plait._src.base.errors import AxisError, ShapeError
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.operation import Operand, Operation


class MinibatchScalar(Operation):
    """An operation that gives one number for the whole minibatch."""

    def guess_shape(self, *shapes: Dims | None) -> Dims:
        return ()

    def axes(self, *operands: Axes) -> Axes:
        if not all(operands):
            raise AxisError(f"{self.title} needs a batch axis on each of its operands")
        return ()


def count_classes(title: str, *operands: Operand) -> int | None:
    """The length of the operands' vectors, unless that is free."""
    sizes = [[size for size in x.shape if size != 1] or [1] for x in operands]
    known = {found[0] for found in sizes if found[0] >= 0}
    if len(known) > 1 or 0 in known or any(len(found) > 1 for found in sizes):
        shapes = " and ".join(str(x.shape) for x in operands)
        raise ShapeError(f"{title} needs two vectors with an element for each class, not shapes {shapes}")
    return known.pop() if known else None


def as_vectors(left: Value, right: Value) -> tuple[Value, Value]:
    left.build.require(left.type.size, right.type.size, "one operand has {} classes, and the other has {}")
    left.build.require(1, left.type.size, "there must be at least {} class, not {}", at_most=True)
    return left.reshape([left.type.size]), right.reshape([right.type.size])


def likeliest(scores: Value) -> Value:
    """The index of a vector's first largest element, as a scalar."""
    return tensor.argmax(scores).cast(scores.dtype)
