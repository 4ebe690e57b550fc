"""Operations along a sequence axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait.graph.axis import Axes, Axis
from plait.graph.dimensions import FREE
from plait.graph.function import Function, apply
from plait.graph.lowering import Lowering
from plait.graph.operation import Operand, Operation
from plait.graph.variable import Variable
from plait.ir.errors import ArgumentError, AxisError, ShapeError, entry_point
from plait.ir.tables import Frame, Padded
from plait.ir.types import BATCH, DType
from plait.ir.value import Value
from plait.ops.broadcasting import broadcast_dims
from plait.runtime.batches import Dims


def expect_sequence(title: str, axes: Axes) -> None:
    if len(axes) < 2:
        raise AxisError(
            f"{title} needs a sequence, and its operand has no sequence axis",
            hint="Declare the input with sequence.input_variable.",
        )


@dataclass(frozen=True)
class Delay(Operation):
    """The first operand `steps` frames earlier (later, if negative), and the second outside the sequence."""

    steps: int
    delays = True

    @property
    def op_name(self) -> str:
        return "PastValue" if self.steps > 0 else "FutureValue"

    def shape(self, *operands: Operand) -> Dims:
        x, initial = operands
        initial.settle(x.shape)
        if FREE not in x.shape and [n for n in broadcast_dims(self.title, [x.shape, initial.shape]) if n != 1] != [
            n for n in x.shape if n != 1
        ]:
            raise ShapeError(f"an initial state of shape {initial.shape} does not fit a state of shape {x.shape}")
        return x.shape

    def seed_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[1]

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        return super().axes(*operands)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, initial = operands
        if initial.constant == 0:
            return x.shift(self.steps)
        inside = x.build.fill(1, x.type.with_shape(())).shift(self.steps)
        return inside.select(x.shift(self.steps), initial).reshape(x.shape)


@dataclass(frozen=True)
class Pick(Operation):
    """One frame of each sequence."""

    step: int

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence("sequence.first" if self.step >= 0 else "sequence.last", operands[0])
        return operands[0][:1]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0].gather_rows(Frame(operands[0].space, self.step))


@dataclass(frozen=True)
class ReconcileDynamicAxis(Operation):
    """The first operand on the dynamic axes of the second."""

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def axes(self, *operands: Axes) -> Axes:
        return operands[1]

    def dtype(self, *operands: Variable) -> DType | None:
        return operands[0]._dtype

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0].broadcast_rows(operands[1].space)


@dataclass(frozen=True)
class UnpackSequence(Operation):
    padding: float
    with_mask: bool

    @property
    def output_count(self) -> int:  # type: ignore[override]
        return 1 + self.with_mask

    def shapes(self, *operands: Operand) -> Sequence[Dims]:
        return [(FREE, *operands[0].shape), (FREE,)][: self.output_count]

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence("sequence.unpack", operands[0])
        return operands[0][:1]

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        (x,) = operands
        padded, mask = (v.gather_rows(Padded(x.space)) for v in (x, x.build.fill(1, x.type.with_shape(()))))
        if self.padding != 0:
            padded = mask.select(padded, self.padding)
        return [v.regroup(BATCH, (x.space.longest, *v.shape)) for v in (padded, mask)][: self.output_count]


@entry_point
def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis | None = None,
    name: str = "",
) -> Variable:
    """An input that takes a batch of sequences of any lengths, whose frames have this shape."""
    axes = Axis.default_batch_axis(), sequence_axis or Axis.default_dynamic_axis()
    return Variable(shape, dtype, needs_gradient, is_sparse, axes, name)


def _delay(x: Any, initial_state: Any, time_step: int, sign: int, name: str) -> Function:
    if time_step != int(time_step) or time_step < 1:
        raise ArgumentError(f"time_step must be a whole number of at least 1, not {time_step!r}")
    return apply(Delay(sign * int(time_step)), x, 0 if initial_state is None else initial_state, name=name)


@entry_point
def past_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """`x` as it was `time_step` frames earlier, and `initial_state` (default 0) before the sequence begins."""
    return _delay(x, initial_state, time_step, 1, name)


@entry_point
def future_value(x: Any, initial_state: Any = None, time_step: int = 1, name: str = "") -> Function:
    """`x` as it is `time_step` frames later, and `initial_state` (default 0) after the sequence ends."""
    return _delay(x, initial_state, time_step, -1, name)


@entry_point
def first(seq: Any, name: str = "") -> Function:
    """The first frame of each sequence."""
    return apply(Pick(0), seq, name=name)


@entry_point
def last(seq: Any, name: str = "") -> Function:
    """The last frame of each sequence."""
    return apply(Pick(-1), seq, name=name)


@entry_point
def broadcast_as(operand: Any, broadcast_as_operand: Any, name: str = "") -> Function:
    """Repeat a value of each sequence for every frame of another operand. No memory is spent on the copies."""
    return apply(ReconcileDynamicAxis(), operand, broadcast_as_operand, name=name)


@entry_point
def unpack(x: Any, padding_value: float, no_mask_output: bool = False, name: str = "") -> Function:
    """Each sequence as one tensor, padded to the longest in the batch. A second output marks the real frames."""
    return apply(UnpackSequence(padding_value, not no_mask_output), x, name=name)
