"""Earlier and later frames, and the ends of a sequence."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from plait._src.base.arguments import whole_number
from plait._src.base.errors import GraphError, ShapeError, entry_point
from plait._src.engine.ir.selections import Adjoining
from plait._src.engine.ir.types import check_same_batch
from plait._src.engine.ir.value import Value, common_shape
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import NoOp, Operand, Operation
from plait._src.model.graph.promotion import Keeps
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import broadcast_dims
from plait._src.model.ops.leaves import alias
from plait._src.model.ops.sequence.rules import expect_sequence


@dataclass(frozen=True)
class Delay(Operation):
    """The first operand `steps` frames earlier (later, if negative), and the second outside the sequence."""

    steps: int
    delays = True

    keeps = Keeps.ELEMENTS

    @property
    def op_name(self) -> str:
        return "PastValue" if self.steps > 0 else "FutureValue"

    def attributes(self) -> dict[str, Any]:
        return {"offset": abs(self.steps)}

    def shape(self, *operands: Operand) -> Dims:
        x, initial = operands
        initial.settle(x.shape)
        pairs = zip_longest(reversed(initial.shape), reversed(x.shape), fillvalue=1)
        if any(given != needed and min(given, needed) > 1 for given, needed in pairs):
            bridge = f", or put a Dense({x.shape[0]}) between them" if len(x.shape) == 1 else ""
            raise ShapeError(
                f"the initial state has shape {initial.shape}, but the state has shape {x.shape}",
                hint=f"Make their sizes equal{bridge}.",
            )
        return broadcast_dims(self.title, [x.shape, initial.shape])

    def seed_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[1]

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(f"{self.title} or a recurrence", operands[0])
        return operands[0]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, initial = operands
        if initial.space.is_sequence:
            check_same_batch(x.space, initial.space)
            initial = initial.gather_rows(Adjoining(x.space, initial.space, self.steps, x.build.location))
        if carried := context.carried(x, self.steps):
            is_continued, frame = carried
            initial = is_continued.select(frame, initial)
        if initial.constant == 0:
            return x.shift(self.steps).broadcast_to(common_shape([x.shape, initial.shape]))
        return x.has_frame(self.steps).select(x.shift(self.steps), initial)


@dataclass(frozen=True)
class IsBoundary(Operation):
    first: bool

    @property
    def op_name(self) -> str:
        return "Sequence::IsFirst" if self.first else "Sequence::IsLast"

    @property
    def title(self) -> str:
        return "sequence.is_first" if self.first else "sequence.is_last"

    def attributes(self) -> dict[str, Any]:
        return {}

    def shape(self, *operands: Operand) -> Dims:
        return ()

    def guess_shape(self, *shapes: Dims | None) -> Dims:
        return ()

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        return operands[0]

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, steps = operands[0], 1 if self.first else -1
        carried = context.carried(x.build.fill(0, x.type.with_shape(())), steps)
        return 1 - x.has_frame(steps) - (carried[0] if carried else 0)


@dataclass(frozen=True)
class NestedRecurrence(NoOp):
    """The input of a layer whose step holds a recurrence of its own. Only CNTK's dialect allows that."""

    layer: str
    inner: str
    """What the inner one is, and where it was written."""

    def refuse_mistakes(self, *operands: Variable) -> None:
        raise GraphError(
            f"the step function of {self.layer} holds a recurrence, {self.inner}, and recurrences do not nest",
            hint="The inner one would run along the outer sequence: to stack the two, apply one after the other."
            " Within a frame, use a Python loop or cumsum.",
        )


def _delay(x: Any, initial_state: Any, steps: int, name: str) -> Function:
    return apply(Delay(steps), x, 0 if initial_state is None else initial_state, name=name)


@entry_point
def past_value(x: TensorLike, initial_state: TensorLike | None = None, time_step: int = 1, name: str = "") -> Function:
    """`x` as it was `time_step` frames earlier. A cycle through it is a recurrence.

    Args:
        x: A sequence, or a placeholder for one that is computed from the result.
        initial_state: What lies before the sequence begins: a number, a tensor or a value for each sequence. None is 0.
            One that is itself a sequence is taken to come just before `x`, so its last frames are read.
        time_step: How many frames back to look: 1 or more.
        name: The name of the result.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.past_value(x, initial_state=9).eval([[1, 2, 3]])[0].tolist()
        [9.0, 1.0, 2.0]
    """
    return _delay(x, initial_state, whole_number(time_step, "time_step", 1), name)


@entry_point
def future_value(
    x: TensorLike, initial_state: TensorLike | None = None, time_step: int = 1, name: str = ""
) -> Function:
    """`x` as it is `time_step` frames later. A cycle through it is a recurrence that runs backwards.

    Args:
        x: A sequence, or a placeholder for one that is computed from the result.
        initial_state: What lies after the sequence ends: a number, a tensor or a value for each sequence. None is 0.
            One that is itself a sequence is taken to come just after `x`, so its first frames are read.
        time_step: How many frames ahead to look: 1 or more.
        name: The name of the result.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.future_value(x, time_step=2).eval([[1, 2, 3]])[0].tolist()
        [3.0, 0.0, 0.0]
    """
    return _delay(x, initial_state, -whole_number(time_step, "time_step", 1), name)


@entry_point
def delay(x: TensorLike, initial_state: TensorLike | None = None, time_step: int = 1, name: str = "") -> Function | Any:
    """`past_value` for a positive `time_step`, `future_value` for a negative one, and `x` itself for 0.

    Args:
        x: A sequence.
        initial_state: What lies outside it: a number, a tensor, a value for each sequence, or an adjoining sequence.
            None is 0.
        time_step: By how many frames `x` is delayed.
        name: The name of the result.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> [P.sequence.delay(x, time_step=n).eval([[1, 2, 3]])[0].tolist() for n in (1, -1)]
        [[0.0, 1.0, 2.0], [2.0, 3.0, 0.0]]
    """
    if steps := whole_number(time_step, "time_step"):
        return _delay(x, initial_state, steps, name)
    return alias(x, name) if name else x


@entry_point
def is_first(seq: TensorLike, name: str = "") -> Function:
    """A scalar for each frame of `seq`: 1 at the first of each sequence, and 0 at the others.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> [each.tolist() for each in P.sequence.is_first(x).eval([[7, 8, 9], [5]])]
        [[1.0, 0.0, 0.0], [1.0]]
    """
    return apply(IsBoundary(first=True), seq, name=name)


@entry_point
def is_last(seq: TensorLike, name: str = "") -> Function:
    """A scalar for each frame of `seq`: 1 at the last of each sequence, and 0 at the others.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> [each.tolist() for each in P.sequence.is_last(x).eval([[7, 8, 9], [5]])]
        [[0.0, 0.0, 1.0], [1.0]]
    """
    return apply(IsBoundary(first=False), seq, name=name)
