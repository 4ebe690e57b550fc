"""Between dynamic axes and static ones: sequences as padded tensors, and the batch as one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, AxisError, ShapeError, entry_point
from plait._src.engine.ir.axis_rules import Measured, Uniform
from plait._src.engine.ir.geometry import BATCH_SIZE
from plait._src.engine.ir.primitives.rows import DefineAxis
from plait._src.engine.ir.selections import Unpadded
from plait._src.engine.ir.sizes import atoms_in
from plait._src.engine.ir.tables import Padded
from plait._src.engine.ir.types import BATCH, NONE, DType, ResizedBatch, Space, check_same_batch, new_axis
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.dimensions import FREE
from plait._src.model.graph.facts import known_axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.promotion import keeps_beside, promoted
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.rules import KeepsElements, expect_sequence


def padded(x: Value) -> Value:
    """Each sequence as one row, with zeros after its end."""
    return x.gather_rows(Padded(x.space)).regroup(x.space.batch, (x.space.longest, *x.shape))


@dataclass(frozen=True)
class UnpackSequence(Operation):
    padding: float
    with_mask: bool

    @property
    def op_name(self) -> str:
        return "UnpackSequenceOp"

    @property
    def title(self) -> str:
        return "sequence.unpack"

    @property
    def output_count(self) -> int:  # type: ignore[override]
        return 1 + self.with_mask

    def attributes(self) -> dict[str, Any]:
        return {"sequenceUnpackPaddingValue": self.padding, "sequenceUnpackSuppressMaskOutput": not self.with_mask}

    def dtype(self, *operands: Variable) -> DType | None:
        return promoted(self, operands, keeps_beside(self.padding))

    def shapes(self, *operands: Operand) -> Sequence[Dims]:
        return [(FREE, *operands[0].shape), (FREE,)][: self.output_count]

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        return operands[0][:1]

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        (x,) = operands
        frames, mask = (v.gather_rows(Padded(x.space)) for v in (x, x.build.fill(1, x.type.with_shape(()))))
        if self.padding != 0:
            frames = mask.select(frames, self.padding)
        return [v.regroup(x.space.batch, (x.space.longest, *v.shape)) for v in (frames, mask)][: self.output_count]


class _SplitsFirstAxis(KeepsElements):
    def shape(self, *operands: Operand) -> Dims:
        if not operands[0].shape:
            raise ShapeError(f"{self.title} needs an operand with a static axis, and this one is a scalar")
        return operands[0].shape[1:]

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0][1:] if shapes[0] else None


def _expect_batch(title: str, axes: Axes, role: str = "operand") -> None:
    if len(axes) != 1:
        problem = "is a sequence" if axes else "has no batch axis"
        raise AxisError(f"{title} needs one tensor for each sample, and its {role} {problem}")


def _whole_axis(x: Value) -> Space:
    return new_axis(f"{x.shape[0]} steps", Uniform(x.shape[0]), x.space)


def _as_frames(x: Value, axis: Space) -> Value:
    check_same_batch(x.space, axis)
    whole = _whole_axis(x)
    return x.regroup(whole.grid, x.shape[1:]).gather_rows(Unpadded(axis, whole))


def as_sequences(x: Value) -> Value:
    """The first axis of each row as a sequence."""
    return _as_frames(x, _whole_axis(x))


@dataclass(frozen=True)
class ToSequence(_SplitsFirstAxis):
    """Of a tensor and perhaps the lengths. `new_axes` is for model files, which record the axes of the result."""

    prefix: str = "toSequence_"
    new_axes: Axes | None = None

    @property
    def op_name(self) -> str:
        return "ToSequenceOp"

    @property
    def title(self) -> str:
        return "to_sequence"

    def attributes(self) -> dict[str, Any]:
        return {"sequenceAxis": self.prefix}

    def shape(self, *operands: Operand) -> Dims:
        for lengths in operands[1:]:
            if any(size >= 0 and size != 1 for size in lengths.shape):
                raise ShapeError(f"to_sequence needs one length for each sequence, not shape {lengths.shape}")
        return super().shape(*operands)

    def dynamic_axes(self, *operands: Variable) -> Axes:
        for x, role in zip(operands, ("operand", "argument sequence_lengths"), strict=False):
            _expect_batch(self.title, known_axes(x) or (), role)
        return self.new_axes or (Axis.default_batch_axis(), Axis(self.prefix + source_of(operands[0]).uid))

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, axis = operands[0], _whole_axis(operands[0])
        if len(operands) > 1:
            lengths = operands[1].reshape(())
            name = f"%{x.build.resolve(lengths.number)} of {axis}"
            axis = new_axis(name, Measured(x.shape[0], x.build.location), lengths.space)
            lengths.apply(DefineAxis(axis))
        return _as_frames(x, axis)


@dataclass(frozen=True)
class ToSequenceLike(_SplitsFirstAxis):
    @property
    def op_name(self) -> str:
        return "ToSequenceLikeOp"

    @property
    def title(self) -> str:
        return "to_sequence_like"

    def axes(self, *operands: Axes) -> Axes:
        _expect_batch(self.title, operands[0], "first operand")
        expect_sequence(self.title, operands[1], "second operand")
        return operands[1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, like = operands
        problem = "to_sequence_like cannot take a sequence of {} frames from an axis of {} elements"
        x.build.require(like.space.longest, x.shape[0], problem, at_most=True)
        return _as_frames(x, like.space)


@dataclass(frozen=True)
class ToBatch(_SplitsFirstAxis):
    @property
    def op_name(self) -> str:
        return "ToBatchAxis"

    @property
    def title(self) -> str:
        return "to_batch"

    def axes(self, *operands: Axes) -> Axes:
        if operands[0]:
            raise AxisError("to_batch makes a batch axis, and its operand already has one")
        return (Axis.default_batch_axis(),)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        if x.shape[0] != BATCH.rows and BATCH_SIZE in atoms_in(x.shape[0]):
            return x.regroup(ResizedBatch.of(x.shape[0]), x.shape[1:])
        x.build.require(BATCH.rows, x.shape[0], "the batch has {} samples, so to_batch cannot make one of {}")
        return x.regroup(BATCH, x.shape[1:])


@dataclass(frozen=True)
class UnpackBatch(KeepsElements):
    @property
    def op_name(self) -> str:
        return "UnpackBatchAxis"

    @property
    def title(self) -> str:
        return "unpack_batch"

    def shape(self, *operands: Operand) -> Dims:
        return (FREE, *operands[0].shape)

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return None if shapes[0] is None else (FREE, *shapes[0])

    def axes(self, *operands: Axes) -> Axes:
        _expect_batch(self.title, operands[0])
        return ()

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0].regroup(NONE, (operands[0].space.rows, *operands[0].shape))


@entry_point
def unpack(x: TensorLike, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Each sequence as one tensor, padded to the longest in the batch. A second output marks the real frames with 1.

    Args:
        x: A sequence. Its sequence axis becomes a leading static axis, whose size is free.
        padding_value: The number that fills the frames after a sequence's end.
        no_mask_output: Whether to leave out the second output.
        name: The name of the result.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> unpacked = P.sequence.unpack(x, padding_value=-1)
        >>> results = unpacked.eval([[1, 2, 3], [4]])
        >>> [results[output].tolist() for output in unpacked.outputs]
        [[[1.0, 2.0, 3.0], [4.0, -1.0, -1.0]], [[1.0, 1.0, 1.0], [1.0, 0.0, 0.0]]]
    """
    return apply(UnpackSequence(real_number(padding_value, "padding_value"), not no_mask_output), x, name=name)


@entry_point
def to_sequence(
    x: TensorLike,
    sequence_lengths: TensorLike | None = None,
    sequence_axis_name_prefix: str = "toSequence_",
    name: str = "",
) -> Function:
    """Turn the first static axis into a new sequence axis.

    Args:
        x: One tensor for each sample, such as a padded sequence.
        sequence_lengths: A number for each sample: how many frames to keep, from 0 to the size of that axis. None keeps
            all.
        sequence_axis_name_prefix: The start of the new axis's name.
        name: The name of the result.

    Example:
        >>> x, lengths = P.input_variable(3), P.input_variable(())
        >>> y = P.to_sequence(x, lengths)
        >>> [each.tolist() for each in y.eval({x: [[1, 2, 3], [4, 0, 0]], lengths: [3, 1]})]
        [[1.0, 2.0, 3.0], [4.0]]
    """
    if not isinstance(sequence_axis_name_prefix, str):
        raise ArgumentError(f"sequence_axis_name_prefix must be a string, not {sequence_axis_name_prefix!r}")
    lengths = [] if sequence_lengths is None else [sequence_lengths]
    return apply(ToSequence(sequence_axis_name_prefix), x, *lengths, name=name)


@entry_point
def to_sequence_like(x: TensorLike, dynamic_axes_like: TensorLike, name: str = "") -> Function:
    """Turn the first static axis of `x` into the sequence axis of `dynamic_axes_like`.

    What lies past the lengths of those sequences is dropped, so it undoes `sequence.unpack`.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> padded = P.sequence.unpack(x, 0, no_mask_output=True)
        >>> [each.tolist() for each in P.to_sequence_like(padded + 10, x).eval([[1, 2, 3], [4]])]
        [[11.0, 12.0, 13.0], [14.0]]
    """
    return apply(ToSequenceLike(), x, dynamic_axes_like, name=name)


@entry_point
def to_batch(x: TensorLike, name: str = "") -> Function:
    """Turn the first static axis of `x`, which has no dynamic axes, into the batch axis.

    Its size must be that of the inputs' batch, if they have one. The exception is a reshaped `unpack_batch`, which
    gives a batch that cannot be paired with the inputs'.

    Example:
        >>> rows = P.to_batch([[1, 2], [3, 4], [5, 6]])
        >>> rows.shape, P.reduce_sum(rows).eval().tolist()
        ((2,), [3.0, 7.0, 11.0])
    """
    return apply(ToBatch(), x, name=name)


@entry_point
def unpack_batch(x: TensorLike, name: str = "") -> Function:
    """Turn the batch axis of `x` into a leading static axis, whose size is free. `x` cannot be a sequence.

    Example:
        >>> x = P.input_variable(2)
        >>> all_samples = P.unpack_batch(x)
        >>> P.times_transpose(x, all_samples).eval([[1, 0], [1, 2]]).tolist()  # Each sample with each.
        [[1.0, 1.0], [1.0, 5.0]]
    """
    return apply(UnpackBatch(), x, name=name)
