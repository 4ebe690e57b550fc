"""Operations that pass a value on, or copy only its shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from plait._src.base.errors import AxisError, GraphError, ShapeError, entry_point
from plait._src.engine.ir.primitives.indices import Indicator
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.tables import Counting
from plait._src.engine.ir.types import NONE, DType, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.dimensions import as_dtype_in
from plait._src.model.graph.facts import known_axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.promotion import Keeps, is_discrete, is_whole_literal
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import same_dims
from plait._src.model.ops.composing import unary
from plait._src.model.ops.elementwise import Arithmetic


@dataclass(frozen=True)
class Cast(Operation):
    to: DType

    def dtype(self, *operands: Variable) -> DType:
        return self.to

    def attributes(self) -> dict[str, Any]:
        return {"newDataType": {"float32": 1, "float64": 2}.get(self.to.name, self.to.name)}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0].cast(self.to)


@dataclass(frozen=True)
class Assign(Operation):
    assigns = (0,)
    assigns_last = True

    keeps = Keeps.ELEMENTS

    def shape(self, *operands: Operand) -> Dims:
        target, value = operands
        if (source := source_of(target.variable)).is_input or source.is_output:
            raise GraphError("assign can overwrite only a parameter or a constant")
        if not same_dims(target.shape, value.shape):
            raise ShapeError(f"assign cannot put a value of shape {value.shape} into one of shape {target.shape}")
        target.settle(value.shape)
        return target.shape

    def axes(self, *operands: Axes) -> Axes:
        if any(operands):
            raise AxisError(
                "assign stores one value, not one for each sample",
                hint="Reduce over the batch first, as in reduce_mean(x, axis=Axis.default_batch_axis()).",
            )
        return ()

    def refuse_mistakes(self, *operands: Variable) -> None:
        target, value = operands
        if is_discrete(target) and not is_whole_literal(value) and not np.can_cast(value.dtype, target.dtype):
            raise ShapeError(
                f"assign cannot put {np.dtype(value.dtype)} into a constant of {np.dtype(target.dtype)}",
                hint="Convert the value with cast.",
            )

    def lower(self, context: Lowering, *operands: Value) -> Value:
        context.assign(context.node.inputs[0], operands[1])
        return operands[1].apply(StopGradient())


@dataclass(frozen=True)
class ConstantOp(Operation):
    fill_value: float

    keeps = Keeps.ELEMENTS

    @property
    def title(self) -> str:
        return "ones_like" if self.fill_value else "zeros_like"

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def attributes(self) -> dict[str, Any]:
        return {"fillValue": self.fill_value}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0].full(self.fill_value)


@dataclass(frozen=True)
class EyeLikeOp(Operation):
    sparse: bool

    @property
    def title(self) -> str:
        return "eye_like"

    def shape(self, *operands: Operand) -> Dims:
        (x,) = operands
        axes = known_axes(x.variable)
        if axes is not None and (len(axes) > 1 or len(axes) + len(x.shape) != 2):
            raise ShapeError("eye_like needs a matrix, or a batch of vectors")
        return x.shape

    def is_sparse(self, *operands: Variable) -> bool:
        return self.sparse

    def attributes(self) -> dict[str, Any]:
        return {"OutputSparse": self.sparse}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,), build = operands, context.build
        if x.space == NONE:
            rows = build.fill(0, Type(x.dtype, NONE, x.shape[:1])).iota(0)
        else:
            rows = build.apply(RowIndex(Counting(x.space))).cast(x.dtype)
        return rows.apply(Indicator(x.shape[-1], None)).apply(Densify())


@entry_point
def cast(node_input: TensorLike, dtype: DTypeLike, name: str = "") -> Function:
    """The values of `node_input` in the element type `dtype`: float32, float64, int32, int64 or bool.

    To an integer they are rounded towards zero, and have no gradient.

    Example:
        >>> x = P.input_variable(2)
        >>> P.cast(x, np.float64).eval([[1, 2]]).dtype
        dtype('float64')
    """
    return apply(Cast(as_dtype_in(spoken_dialect(), dtype)), node_input, name=name)


@entry_point
def stop_gradient(input: TensorLike, name: str = "") -> Function:
    """The value of `input`, through which no gradient flows.

    Example:
        >>> x = P.input_variable(1, needs_gradient=True)
        >>> (x * P.stop_gradient(x)).grad({x: [[3]]}).tolist()
        [[3.0]]
    """
    return apply(Arithmetic("StopGradient"), input, name=name)


@entry_point
def assign(ref: Variable | Function, input: TensorLike, name: str = "") -> Function:
    """`input`, which also overwrites the parameter or constant `ref` once the call has finished reading it.

    `input` must have the shape of `ref`, and no batch or sequence axis. No gradient flows through the result.

    Example:
        >>> count = P.constant(0)
        >>> step = P.assign(count, count + 1)
        >>> step.eval().item(), step.eval().item(), count.value.item()
        (1.0, 2.0, 2.0)
    """
    return apply(Assign(), ref, input, name=name)


@entry_point
def zeros_like(x: TensorLike, name: str = "") -> Function:
    """Zeros with the shape, the element type and the dynamic axes of `x`.

    Example:
        >>> x = P.input_variable(2)
        >>> P.zeros_like(x).eval([[1, 2], [3, 4]]).tolist()
        [[0.0, 0.0], [0.0, 0.0]]
    """
    return unary(ConstantOp(0.0), x, name)


@entry_point
def ones_like(x: TensorLike, name: str = "") -> Function:
    """Ones with the shape, the element type and the dynamic axes of `x`.

    Example:
        >>> x = P.sequence.input_variable(())
        >>> P.sequence.reduce_sum(P.ones_like(x)).eval([[7, 8, 9], [5]]).tolist()  # The lengths.
        [3.0, 1.0]
    """
    return unary(ConstantOp(1.0), x, name)


@entry_point
def eye_like(x: TensorLike, sparse_output: bool = True, name: str = "") -> Function:
    """Ones on the diagonal and zeros elsewhere, in the form of `x`.

    Args:
        x: A matrix without dynamic axes, or a batch of vectors, whose samples are then the rows.
        sparse_output: Whether `eval` returns a sparse matrix.
        name: The name of the result.

    Example:
        >>> P.eye_like(np.zeros((2, 3)), sparse_output=False).eval().tolist()
        [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    return unary(EyeLikeOp(bool(sparse_output)), x, name)


__all__ = ["assign", "cast", "eye_like", "ones_like", "stop_gradient", "zeros_like"]
