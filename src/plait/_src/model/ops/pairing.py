"""What the losses and metrics share: the mistakes that they refuse, and labels that are ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.errors import AxisError, ShapeError
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.facts import known_shape
from plait._src.model.graph.function import apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand
from plait._src.model.graph.promotion import is_of_integers
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import Elementwise

MARGIN = 1e-6
"""How far rounding may take a probability past 0 or 1."""


def refuse_crossed(title: str, shapes: Sequence[Dims]) -> None:
    """One of the shapes must span every axis that any does. Otherwise each element would meet all of another's."""
    spans = [{axis for axis, size in enumerate(reversed(shape)) if size != 1} for shape in shapes]
    if set().union(*spans) not in spans:
        listed = " and ".join(dict.fromkeys(map(str, shapes)))
        raise ShapeError(
            f"{title} is given shapes {listed}, and would pair each element of one with all of the other",
            hint="Give them one shape, with reshape or squeeze.",
        )


class Criterion(Elementwise):
    """Unlike arithmetic, it does not repeat a sequence's one value for each step: here that is a mistake."""

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return None

    def axes(self, *operands: Axes) -> Axes:
        if {1, 2} <= {len(axes) for axes in operands}:
            raise AxisError(
                f"{self.title} cannot compare one value for each sequence with one for each step",
                hint="Declare a label for a whole sequence with input_variable, not sequence.input_variable; "
                "or repeat the one value with sequence.broadcast_as.",
            )
        return super().axes(*operands)

    def refuse_mistakes(self, *operands: Variable) -> None:
        refuse_crossed(self.title, [x.shape for x in operands])


def checked_probabilities(title: str, x: Value) -> Value:
    """The same value, from a program that fails if any element is outside 0 to 1. A NaN passes, and spreads."""
    if x.primitive == Map("sigmoid"):
        return x
    is_outside = tensor.logical_or(tensor.less(x, -MARGIN), tensor.greater(x, 1 + MARGIN))
    complaint = f"{title} takes probabilities, and is given a number outside 0 to 1: end the model with a sigmoid"
    zero = tensor.checked_indices(tensor.any(is_outside).cast(x.dtype), 1, from_end=False, complaint=complaint)
    return tensor.add(x, zero)


@dataclass(frozen=True)
class Probabilities(Elementwise):
    """Its first operand, checked for the loss `of`. Any other is what that will be compared with."""

    of: str

    @property
    def title(self) -> str:
        return self.of

    def shape(self, *operands: Operand) -> Dims:
        return operands[0].shape

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def axes(self, *operands: Axes) -> Axes:
        return operands[0]

    def refuse_mistakes(self, *operands: Variable) -> None:
        refuse_crossed(self.title, [x.shape for x in operands])

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return checked_probabilities(self.of, operands[0])


def as_probabilities(title: str, output: Variable, target: Variable) -> Any:
    """For a loss that is composed of other operations. CNTK checks nothing."""
    return output if spoken_dialect().is_cntk else apply(Probabilities(title), output, target)


def is_one_id(x: Variable) -> bool:
    return is_of_integers(x) and known_shape(x) in ((), (1,))


def are_ids(labels: Sequence[Any], scores: Sequence[Any], axis: int) -> bool:
    """Whether labels of whole numbers have the shape of ids: that of the scores, without the axis of the classes."""
    others = [*scores[:axis], *scores[axis + 1 :]]
    if len(labels) == len(scores) and labels[axis] == 1:
        labels = [*labels[:axis], *labels[axis + 1 :]]
    return len(labels) == len(others) and all(a == b or min(a, b) < 0 for a, b in zip(labels, others, strict=True))


def marks_of_ids(title: str, ids: Value, scores: Value, axis: int) -> Value:
    """Bools in the shape of the scores. They are never stored, so they cost no more than the ids."""
    others = (*scores.shape[:axis], *scores.shape[axis + 1 :])
    complaint = f"{title} is given the label {{}}, but there are only {{}} classes"
    return tensor.moveaxis(tensor.one_hot(ids.reshape(others), scores.shape[axis], complaint), -1, axis)
