"""Frames chosen by their position."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.tables import Frame, Origin
from plait._src.engine.ir.types import Space
from plait._src.engine.ir.value import Value
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Combine
from plait._src.model.ops.sequence.rules import KeepsElements, expect_sequence, scaled_axes


@dataclass(frozen=True)
class SequenceSlice(KeepsElements):
    """The frames from `begin` up to `end`, where an `end` of 0 is the sequence's. One frame is no sequence."""

    begin: int
    end: int

    @property
    def op_name(self) -> str:
        return "Sequence::Slice"

    @property
    def title(self) -> str:
        return "sequence." + {(0, 1): "first", (-1, 0): "last"}.get((self.begin, self.end), "slice")

    @property
    def scaling(self) -> tuple[int, int]:
        """The factor and the offset that give the new lengths."""
        return int(self.end <= self.begin), self.end - self.begin

    def attributes(self) -> dict[str, Any]:
        return {}

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        return scaled_axes(operands[0], *self.scaling)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        if self.scaling == (0, 1):
            return x.gather_rows(Frame(x.space, self.begin))
        name = f"{x.space}[{self.begin}:{self.end or ''}]"
        return x.gather_rows(Origin(Space(name, parent=x.space, rule=Sliced(self.begin, self.end or None))))


@dataclass(frozen=True)
class EndOrWhole(SequenceSlice):
    """A sequence's first or last frame, and any other value as it is. A placeholder may turn out to be either."""

    def axes(self, *operands: Axes) -> Axes:
        return operands[0][:1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return super().lower(context, *operands) if operands[0].space.is_sequence else operands[0]


@entry_point
def slice(seq: TensorLike, begin_index: int, end_index: int, name: str = "") -> Function:
    """The frames `begin_index:end_index` of each sequence in `seq`.

    Negative indices count from the end, and an end of 0 is the end. A slice of one frame has no sequence axis, and is
    zero for a sequence that lacks the frame. Slices that drop equally many frames, or keep equally many, share an axis.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> steps = P.sequence.slice(x, 1, 0) - P.sequence.slice(x, 0, -1)
        >>> steps.eval([[1, 4, 9, 16]])[0].tolist()
        [3.0, 5.0, 7.0]
    """
    begin, end = whole_number(begin_index, "begin_index"), whole_number(end_index, "end_index")
    if end <= begin and (begin < 0 or end > 0):
        raise ArgumentError(f"sequence.slice from {begin} to {end} would keep no frame of any sequence")
    return apply(SequenceSlice(begin, end) if begin or end else Combine(), seq, name=name)


@entry_point
def first(seq: TensorLike, name: str = "") -> Function:
    """The first frame of each sequence in `seq`, and zeros for an empty one. The result has no sequence axis.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.first(x).eval([[1, 2, 3], [4, 5]]).tolist()
        [1.0, 4.0]
    """
    return apply(SequenceSlice(0, 1), seq, name=name)


@entry_point
def last(seq: TensorLike, name: str = "") -> Function:
    """The last frame of each sequence in `seq`, and zeros for an empty one. The result has no sequence axis.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.last(x).eval([[1, 2, 3], [4, 5]]).tolist()
        [3.0, 5.0]
    """
    return apply(SequenceSlice(-1, 0), seq, name=name)
