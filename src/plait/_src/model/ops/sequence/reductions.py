"""Reductions and the softmax over the frames of each sequence."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.base.errors import entry_point
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import INT32, INT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.promotion import Keeps
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.reductions import sharing_ties
from plait._src.model.ops.sequence.rules import expect_sequence


def over_time(function: str, x: Value) -> Value:
    """Combine the frames of each sequence with "add", "max" or "min"."""
    return x.reduce_rows(function, Owner(x.space))


def length_of(x: Value) -> Value:
    return over_time("add", x.build.fill(1, x.type.with_shape(())))


@dataclass(frozen=True)
class SequenceReduce(Operation):
    reduction: str
    """Sum or Max."""

    keeps = Keeps.INTEGERS

    @property
    def op_name(self) -> str:
        return "Sequence::ReduceElements"

    @property
    def title(self) -> str:
        return f"sequence.reduce_{self.reduction.lower()}"

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def dtype(self, *operands: Variable) -> DType | None:
        dtype = super().dtype(*operands)
        return INT64 if dtype == INT32 and self.reduction == "Sum" else dtype

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        return operands[0][:1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        if self.reduction == "Sum":
            return over_time("add", x)
        largest = over_time("max", x)
        return largest if context.node.is_cntk else sharing_ties(largest, x, lambda terms: over_time("add", terms))


@dataclass(frozen=True)
class SequenceSoftmax(Operation):
    @property
    def op_name(self) -> str:
        return "Sequence::Softmax"

    @property
    def title(self) -> str:
        return "sequence.softmax"

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        return operands[0]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        exponentials = (x - over_time("max", x).apply(StopGradient())).map("exp")
        # The largest term is 1, so the floor only keeps an empty sequence from dividing by zero.
        return exponentials * (1 / over_time("add", exponentials).map("max", 0.5))


@entry_point
def reduce_sum(seq: TensorLike, name: str = "") -> Function:
    """The sum of the frames of each sequence in `seq`, and zeros for an empty one. It has the shape of a frame.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.reduce_sum(x).eval([[1, 2, 3], [4]]).tolist()
        [6.0, 4.0]
    """
    return apply(SequenceReduce("Sum"), seq, name=name)


@entry_point
def reduce_max(seq: TensorLike, name: str = "") -> Function:
    """Each element's largest value over the frames of each sequence in `seq`, and minus infinity for an empty one.

    Tied frames share the derivative.

    Example:
        >>> x = P.sequence.input_variable(2)
        >>> P.sequence.reduce_max(x).eval([[[1, 8], [5, 2], [3, 3]]]).tolist()
        [[5.0, 8.0]]
    """
    return apply(SequenceReduce("Max"), seq, name=name)


@entry_point
def softmax(seq: TensorLike, name: str = "") -> Function:
    """For each element of `seq`, exponentials that sum to one over the frames of each sequence, as in attention.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> [each.round(3).tolist() for each in P.sequence.softmax(x).eval([[0, np.log(3)], [7]])]
        [[0.25, 0.75], [1.0]]
    """
    return apply(SequenceSoftmax(), seq, name=name)
