"""Frames chosen by a condition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, AxisError, ShapeError, UnsupportedError, entry_point
from plait._src.engine.ir.primitives.maps import Cast
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.selections import OnlyOrigin, StepOf, repeat_frames
from plait._src.engine.ir.tables import Origin, RowMap
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.facts import known_axes, known_dtype
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.rules import KeepsElements, expect_sequence, scaled_axes
from plait._src.tensor.operands import number


@dataclass(frozen=True)
class _Conditioned(Operation):
    """An operation whose last operand says how often each frame is kept.

    `scaling` is the factor and the offset that give the new lengths from the old, if the user knows them.
    """

    scaling: tuple[int, int] | None = None

    def attributes(self) -> dict[str, Any]:
        return {}

    def shape(self, *operands: Operand) -> Dims:
        if any(size >= 0 and size != 1 for size in operands[-1].shape):
            raise ShapeError(f"{self.title} needs one number for each frame as its condition, not {operands[-1].shape}")
        return operands[0].shape

    def kept_axes(self, condition: Variable) -> Axes:
        axes = known_axes(condition) or ()
        expect_sequence(self.title, axes, "condition")
        if self.scaling is not None:
            return scaled_axes(axes, *self.scaling)
        return axes[0], Axis(f"whereNodeDynamicAxis_conditionVar_{source_of(condition).uid}")

    def kept_frames(self, condition: Value, single: bool) -> RowMap:
        axis = repeat_frames(condition.reshape(()))
        return OnlyOrigin(axis, condition.build.location) if single else Origin(axis)


@dataclass(frozen=True)
class Where(_Conditioned):
    """`new_axes` is for model files, which record the axes of the result."""

    new_axes: Axes | None = None

    @property
    def title(self) -> str:
        return "sequence.where"

    def shape(self, *operands: Operand) -> Dims:
        super().shape(*operands)
        return ()

    def guess_shape(self, *shapes: Dims | None) -> Dims:
        return ()

    def dynamic_axes(self, *operands: Variable) -> Axes:
        inferred = self.kept_axes(operands[0])
        return self.new_axes or inferred

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        frames = self.kept_frames(operands[0], single=not context.node.outputs[0].has_sequence_axis())
        return context.build.apply(RowIndex(StepOf(frames))).cast(operands[0].dtype)


def _gathered(x: Value, frames: RowMap) -> Value:
    return x.broadcast_rows(frames.source).gather_rows(frames)


def _scattered(x: Value, frames: RowMap) -> Value:
    x, inverse = x.broadcast_rows(frames.target), frames.inverse()
    return x.gather_rows(inverse) if inverse else number(x).reduce_rows("add", frames).cast(x.dtype)


@dataclass(frozen=True)
class SequenceGather(_Conditioned, KeepsElements):
    @property
    def op_name(self) -> str:
        return "Sequence::Gather"

    @property
    def title(self) -> str:
        return "sequence.gather"

    def dynamic_axes(self, *operands: Variable) -> Axes:
        return self.kept_axes(operands[1])

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return _gathered(operands[0], self.kept_frames(operands[1], self.scaling == (0, 1)))


@dataclass(frozen=True)
class SequenceScatter(_Conditioned, KeepsElements):
    @property
    def op_name(self) -> str:
        return "Sequence::Scatter"

    @property
    def title(self) -> str:
        return "sequence.scatter"

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[1], "condition")
        return operands[1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, condition = operands
        return _scattered(x, self.kept_frames(condition, self.scaling == (0, 1) and not x.space.is_sequence))


# Model files spell gathering and scattering with the three operations below. An index there always comes straight
# from Where, so its table is known before the program runs, and no number in the data can name a row.


def _frames_named_by(index: Value) -> RowMap:
    primitive = (index.operands[0] if isinstance(index.primitive, Cast) else index).primitive
    if not (isinstance(primitive, RowIndex) and isinstance(primitive.table, StepOf)):
        raise UnsupportedError("a packed index must come straight from Where")
    return primitive.table.frames


@dataclass(frozen=True)
class PackedIndex(Operation):
    """Of a sequence and the result of `Where`. Only `GatherPacked` and `ScatterPacked` give it a meaning."""

    def shape(self, *operands: Operand) -> Dims:
        return operands[1].shape

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[1]

    def axes(self, *operands: Axes) -> Axes:
        return operands[1]

    def dtype(self, *operands: Variable) -> Any:
        return known_dtype(operands[1])

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[1]


@dataclass(frozen=True)
class GatherPacked(KeepsElements):
    """Of a sequence and a `PackedIndex`."""

    def axes(self, *operands: Axes) -> Axes:
        return operands[1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return _gathered(operands[0], _frames_named_by(operands[1]))


@dataclass(frozen=True)
class ScatterPacked(KeepsElements):
    """Of a sequence, a `PackedIndex`, and a sequence that has the axes of the result."""

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[2], "third operand")
        return operands[2]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, index, like = operands
        if x.space.is_sequence and not index.space.is_sequence:
            raise AxisError("cannot scatter a whole sequence to a single frame")
        return _scattered(x, _frames_named_by(index)).broadcast_rows(like.space)


def _scaling(typeinfo: Any) -> tuple[int, int] | None:
    if typeinfo is None:
        return None
    if not isinstance(typeinfo, tuple | list) or len(typeinfo) != 2:
        raise ArgumentError(f"new_sequence_axis_typeinfo must be a pair (factor, offset), not {typeinfo!r}")
    return whole_number(typeinfo[0], "the factor of the lengths", 0), whole_number(typeinfo[1], "their offset")


@entry_point
def where(condition: TensorLike, name: str = "") -> Function:
    """The steps at which `condition`, which has one number for each frame, is 1. They are a sequence on a new axis.

    Any other value says how often its step is repeated. A fraction is rounded up, and the following frames make up for
    the excess: 1.5, 1.5, 0, 2 gives the steps 0, 0, 1, 3, 3.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> [each.tolist() for each in P.sequence.where(x).eval([[0, 1, 0, 1], [2, 1]])]
        [[1.0, 3.0], [0.0, 0.0, 1.0]]
    """
    return apply(Where(), condition, name=name)


@entry_point
def gather(
    seq: TensorLike, condition: TensorLike, new_sequence_axis_typeinfo: tuple[int, int] | None = None, name: str = ""
) -> Function:
    """The frames of `seq` at the steps that `where(condition)` gives, as a sequence on a new axis.

    Args:
        seq: The sequence to choose from.
        condition: A number for each of its frames: 0 drops the frame, 1 keeps it, and more repeats it. What is gathered
            by one condition shares an axis.
        new_sequence_axis_typeinfo: A pair (factor, offset) that promises new lengths of `factor * length + offset`.
            What is given one pair shares an axis. With (0, 1) the result has no sequence axis.
        name: The name of the result.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.gather(x, P.greater(x, 0)).eval([[3, -1, 0, 5]])[0].tolist()
        [3.0, 5.0]
    """
    return apply(SequenceGather(_scaling(new_sequence_axis_typeinfo)), seq, condition, name=name)


@entry_point
def scatter(
    seq: TensorLike, condition: TensorLike, new_sequence_axis_typeinfo: tuple[int, int] | None = None, name: str = ""
) -> Function:
    """The reverse of `gather`: the frames of `seq` at the steps where `condition` holds, and zeros at the others.

    Args:
        seq: A frame for each step that `where(condition)` gives. Frames that go to one step are added. An operand with
            no sequence axis goes to every such step.
        condition: A number for each frame of the result, which has its axis.
        new_sequence_axis_typeinfo: The pair that `gather` was given, if any. Only (0, 1) has an effect: for an operand
            with no sequence axis, the condition must then hold exactly once in each sequence.
        name: The name of the result.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> is_positive = P.greater(x, 0)
        >>> roots = P.sqrt(P.sequence.gather(x, is_positive))
        >>> P.sequence.scatter(roots, is_positive).eval([[4, -1, 9]])[0].tolist()
        [2.0, 0.0, 3.0]
    """
    return apply(SequenceScatter(_scaling(new_sequence_axis_typeinfo)), seq, condition, name=name)
