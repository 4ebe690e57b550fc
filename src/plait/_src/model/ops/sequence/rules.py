"""What the operations on sequences share: checks, and the names of derived axes."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.base.errors import AxisError
from plait._src.engine.ir.types import FLOAT32, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.variable import Variable


class KeepsElements(Operation):
    """An operation that only moves the rows of its first operand. The others say where to."""

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def dtype(self, *operands: Variable) -> DType | None:
        return known_dtype(operands[0])

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        real = result if result is not None and result.kind == "f" else FLOAT32
        return [*super().operand_dtypes(result, operands[0]), *super().operand_dtypes(real, *operands[1:])]

    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[0].needs_gradient


def expect_sequence(title: str, axes: Axes, role: str = "operand") -> None:
    if len(axes) < 2:
        raise AxisError(
            f"{title} needs a sequence, and its {role} has no sequence axis",
            hint="Declare the input with sequence.input_variable, and keep its frames (Recurrence, not Fold).",
        )


def scaled_axes(axes: Axes, factor: int, offset: int) -> Axes:
    """The axes of sequences whose lengths are `factor * length + offset`. Equal relations give the same axis.

    The names are CNTK's, because model files hold them.
    """
    batch, sequence = axes
    if (factor, offset) == (0, 1):
        return (batch,)
    if (factor, offset) == (1, 0):
        return axes
    if factor == 0:
        return batch, Axis(f"{sequence.name}_fixedSliceOf_{offset}")
    return batch, Axis(f"{sequence.name}_times_{factor}_{'plus' if offset > 0 else 'minus'}_{abs(offset)}")
