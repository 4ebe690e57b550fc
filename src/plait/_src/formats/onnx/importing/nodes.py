"""The graph's nodes that the importer builds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait._src.engine.ir.sizes import Extent, Shape
from plait._src.engine.ir.types import DType
from plait._src.formats.onnx.importing import sizes
from plait._src.model.graph.function import apply
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.copies import Cast
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.library import call
from plait._src.model.ops.reductions import ReduceElements
from plait._src.model.ops.shapes import Reshape, Transpose
from plait._src.model.ops.sized import ReshapeTo, Sized
from plait._src.model.ops.softmaxes import LogSoftmax, Softmax

_ARITHMETIC = {
    "add": "Plus",
    "subtract": "Minus",
    "multiply": "ElementTimes",
    "negative": "Negate",
    "relu": "ReLU",
    "sigmoid": "StableSigmoid",
    "absolute": "Abs",
    **{name: name.capitalize() for name in ("exp", "floor", "sin", "cos", "tanh")},
}
_IN_CNTK: dict[str, Callable[..., Operation]] = {
    **{function: partial(Arithmetic, kind) for function, kind in _ARITHMETIC.items()},
    "softmax": Softmax,
    "log_softmax": LogSoftmax,
    "sum": lambda axis, keepdims: ReduceElements("Sum", axis, keepdims),
    "mean": lambda axis, keepdims: ReduceElements("Mean", axis, keepdims),
}


def output(operation: Operation, *operands: Variable) -> Variable:
    return apply(operation, *operands).output


def library_call(function: str, *arguments: Any, **settings: Any) -> Sequence[Variable]:
    """Where CNTK has the very same operation, its node is built, so that CNTK can still open the saved model."""
    if function in _IN_CNTK and all(np.dtype(x.dtype).kind == "f" for x in arguments) and settings.get("axis") != ():
        return [output(_IN_CNTK[function](**settings), *arguments)]
    return call(function, *arguments, **settings).outputs


def converted(variable: Variable, dtype: DType) -> Variable:
    return variable if variable.dtype == dtype else output(Cast(dtype), variable)


def sized(kind: type[Sized], extents: Sequence[Extent], *operand: Variable, **settings: int) -> Variable:
    formulas, sources = sizes.formulas_for(extents)
    # A node needs an operand, even if its sizes are numbers.
    return output(kind(formulas, **settings), *([*sources, *operand] or [Constant(0.0)]))


def with_shape(variable: Variable, shape: Shape) -> Variable:
    """The same elements. Each call checks that the free dimensions allow it."""
    if min(dims := sizes.declared(shape), default=1) > 0 and min(variable.shape, default=1) > 0:
        return variable if variable.shape == dims else output(Reshape(dims), variable)
    return sized(ReshapeTo, shape, variable)


def permuted(variable: Variable, order: Sequence[int]) -> Variable:
    return variable if list(order) == sorted(order) else output(Transpose(tuple(order)), variable)
