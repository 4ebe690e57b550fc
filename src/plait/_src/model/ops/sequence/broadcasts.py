"""Giving a value the dynamic axes of another."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.base.errors import AxisError, entry_point
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.promotion import is_discrete, is_real
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.rules import KeepsElements


@dataclass(frozen=True)
class ReconcileDynamicAxis(KeepsElements):
    """The first operand on the dynamic axes of the second."""

    @property
    def title(self) -> str:
        return "broadcast_as"

    def axes(self, *operands: Axes) -> Axes:
        ours, theirs = operands
        if not theirs:
            raise AxisError("cannot take dynamic axes from an operand that has none")
        if len(ours) > len(theirs):
            raise AxisError(
                "cannot give a sequence the dynamic axes of an operand that is no sequence",
                hint="The value to repeat comes first. To drop a sequence axis, use sequence.last or a reduction.",
            )
        return theirs

    def dtype(self, *operands: Variable) -> DType | None:
        x, like = operands
        adapts = source_of(x).is_constant and is_real(x) and not is_discrete(like)
        return known_dtype(like) if adapts else known_dtype(x)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, like = operands
        return x.broadcast_rows(like.space)


@entry_point
def broadcast_as(operand: TensorLike, broadcast_as_operand: TensorLike, name: str = "") -> Function:
    """Repeat `operand`, which has one value for each sequence, for every frame of `broadcast_as_operand`.

    No memory is spent on the copies.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> y = P.sequence.broadcast_as(P.sequence.last(x), x)
        >>> [each.tolist() for each in y.eval([[1, 2, 3], [4, 5]])]
        [[3.0, 3.0, 3.0], [5.0, 5.0]]
    """
    return apply(ReconcileDynamicAxis(), operand, broadcast_as_operand, name=name)


@entry_point
def reconcile_dynamic_axes(x: TensorLike, dynamic_axes_as: TensorLike, name: str = "") -> Function:
    """`x` on the dynamic axes of `dynamic_axes_as`, so that the two can be paired frame by frame.

    If `x` is a sequence, each call checks that the lengths agree. Otherwise it is repeated.

    Example:
        >>> a, b = (P.sequence.input_variable((), sequence_axis=P.Axis(name)) for name in "ab")
        >>> total = a + P.reconcile_dynamic_axes(b, a)
        >>> total.eval({a: [[1, 2]], b: [[10, 20]]})[0].tolist()
        [11.0, 22.0]
    """
    return apply(ReconcileDynamicAxis(), x, dynamic_axes_as, name=name)
