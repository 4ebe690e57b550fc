"""Convolution along a sequence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from plait._src.base.errors import AxisError, ShapeError
from plait._src.engine.ir.axis_rules import AxisRule, Sliced
from plait._src.engine.ir.striding import Centred
from plait._src.engine.ir.tables import Origin, Owner
from plait._src.engine.ir.types import Space
from plait._src.engine.ir.value import Value, add_all
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.dimensions import FREE
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.filters import Convolution
from plait._src.model.ops.spatial.windows import Sliding


def _expect_sequence(kernel: Axes, image: Axes) -> None:
    if len(image) < 2:
        raise AxisError(
            "a sequential convolution needs a sequence, and its second operand has no sequence axis",
            hint="Declare the input with sequence.input_variable, or pass sequential=False.",
        )
    if len(kernel) > 1:
        raise AxisError("a sequential convolution needs one kernel for all steps, and this one is a sequence")


def _with_time(frame: Dims) -> Dims:
    """The shape of a whole sequence as an image."""
    if not frame:
        raise ShapeError("a sequential convolution needs an axis of channels", hint="Pass reduction_rank=0.")
    return (frame[0], FREE, *frame[1:])


@dataclass(frozen=True)
class SequenceConvolution(Operation):
    """`whole` applied to each sequence as an image (channels, time, *lengths), without padding the batch.

    `whole` has settings for every axis, and `steps` is the kernel's size along time.
    """

    whole: Convolution
    steps: int

    @property
    def op_name(self) -> str:
        return "Convolution"

    def axis_rule(self) -> tuple[AxisRule, str] | None:
        """Which frames have a result, and a suffix for the name of their axis. None means all of them."""
        sliding = self.whole.sliding
        stride, reach = sliding.strides[1], (self.steps - 1) * sliding.dilation[1]
        if stride == 1 and (sliding.auto_padding[1] or not reach):
            return None
        if sliding.auto_padding[1]:
            # At most one frame is left over by a stride of 2, and it goes to the end. So the start is fixed.
            return Sliced(0, None, 2) if stride == 2 else Centred(stride), f"[centred by {stride}]"
        return Sliced(0, -reach or None, stride), f"[windows of {reach + 1} by {stride}]"

    def shape(self, *operands: Operand) -> Dims:
        kernel, frame = operands
        channels, _, *lengths = self.whole.result_shape(kernel, _with_time(frame.shape))
        return (channels, *lengths)

    def axes(self, *operands: Axes) -> Axes:
        _expect_sequence(*operands)
        (batch, time), rule = operands[1], self.axis_rule()
        return (batch, Axis(time.name + rule[1]) if rule else time)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        self.whole.refuse_unasked_padding()
        (kernel, x), sliding, rule = operands, self.whole.sliding, self.axis_rule()
        time = len(kernel.shape) - len(x.shape)
        each_step = Convolution(Sliding(*((each[0], *each[2:]) for each in vars(sliding).values())), self.whole.groups)
        before = (self.steps - 1) * sliding.dilation[1] // 2 if sliding.auto_padding[1] else 0
        terms = []
        for tap in range(self.steps):
            frames = x.shift(before - tap * sliding.dilation[1])
            if rule:
                frames = frames.gather_rows(Origin(Space(x.space.name + rule[1], parent=x.space, rule=rule[0])))
            part = kernel.slice(time, tap, tap + 1).reshape(kernel.shape[:time] + kernel.shape[time + 1 :])
            terms.append(each_step.lower(context, part, frames))
        return add_all(terms)

    def attributes(self) -> dict[str, Any]:
        return self.whole.attributes() | {"sequential": True}


@dataclass(frozen=True)
class ConvolutionSequenceShape(Operation):
    """The length of each sequence after `whole`. Files spell a sequential convolution with this and a padded batch."""

    whole: Convolution

    def shape(self, *operands: Operand) -> Dims:
        kernel, frame = operands
        self.whole.result_shape(kernel, _with_time(frame.shape))
        return (1,)

    def axes(self, *operands: Axes) -> Axes:
        _expect_sequence(*operands)
        return operands[1][:1]

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        kernel, x = operands
        rank = len(x.shape) + 1
        sliding, steps = self.whole.sliding.spread(rank, rank), cast(int, kernel.shape[1 - rank])
        lengths = x.build.fill(1, x.type.with_shape((1,))).reduce_rows("add", Owner(x.space))
        if not sliding.auto_padding[1]:
            lengths += sliding.lower_pad[1] + sliding.upper_pad[1] - (steps - 1) * sliding.dilation[1]
        # Half a frame keeps the quotient clear of whole numbers, where rounding could tip it.
        return (((lengths - 0.5) / sliding.strides[1]).map("floor") + 1).map("max", 0)

    def attributes(self) -> dict[str, Any]:
        return self.whole.attributes() | {"sequential": True}
