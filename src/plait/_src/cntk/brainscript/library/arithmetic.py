"""Arithmetic by element, products, softmaxes and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from plait._src.cntk.brainscript.descriptions import minibatch_total
from plait._src.cntk.brainscript.language.builtins import Size
from plait._src.cntk.brainscript.library.nodes import operation
from plait._src.cntk.brainscript.library.shapes import (
    Misfit,
    along,
    flat,
    like_first,
    like_largest,
    on_one_axis,
    reshaped,
    with_rank,
    written,
)
from plait._src.engine.runtime.batches import Dims
from plait._src.model import ops
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import apply
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import sequence
from plait._src.model.ops.softmaxes import LogSoftmax

_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": ops.abs,
    "Acos": ops.acos,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "Ceil": ops.ceil,
    "Cosh": ops.cosh,
    "Cosine Cos": ops.cos,
    "Dropout": ops.dropout,
    "Exp": ops.exp,
    "ExponentialLinearUnit ELU": ops.elu,
    "Floor": ops.floor,
    "Hardmax": ops.hardmax,
    "Log": ops.log,
    "Negate": ops.negate,
    "Pass": ops.alias,
    "Reciprocal": ops.reciprocal,
    "RectifiedLinear ReLU Relu": ops.relu,
    "Round": lambda x: ops.floor(x + 0.5),
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Square": ops.square,
    "StopGradient": ops.stop_gradient,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
    "_Not": lambda x: 1 - x,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "ElementDivide": ops.element_divide,
    "ElementTimes Scale DiagTimes ColumnElementTimes RowElementTimes": ops.element_times,
    "Equal": ops.equal,
    "Greater": ops.greater,
    "GreaterEqual": ops.greater_equal,
    "Less": ops.less,
    "LessEqual": ops.less_equal,
    "LogPlus": ops.log_add_exp,
    "Minus": ops.minus,
    "NotEqual": ops.not_equal,
    "Plus": ops.plus,
    "Pow": ops.pow,
    "_Or": lambda a, b: a + b - a * b,
    "_Xor": lambda a, b: a + b - 2 * a * b,
}
_REDUCTIONS = {
    "ReduceLogSum": ops.reduce_log_sum_exp,
    "ReduceMax": ops.reduce_max,
    "ReduceMean": ops.reduce_mean,
    "ReduceMin": ops.reduce_min,
    "ReduceProd": ops.reduce_prod,
    "ReduceSum": ops.reduce_sum,
}


def _register_unary(names: list[str], function: Callable[..., Any]) -> None:
    @operation(*names, kind=names[0].lstrip("_"), guess=like_first)
    def unary(_: Variable) -> Any:
        return function(_)


def _register_binary(names: list[str], function: Callable[..., Any]) -> None:
    @operation(*names, kind=names[0].lstrip("_"), guess=like_largest)
    def binary(a: Variable, b: Variable) -> Any:
        return function(*on_one_axis(a, b))


def _register_reduction(name: str) -> None:
    @operation(name, kind="ReduceElements")
    def reduction(_: Variable, *, axis: int | None = None) -> Any:
        return reduce_elements(_, name.removeprefix("Reduce"), axis=axis or 0)


for _names, _function in _UNARY.items():
    _register_unary(_names.split(), _function)
for _names, _function in _BINARY.items():
    _register_binary(_names.split(), _function)
for _names in _REDUCTIONS:
    _register_reduction(_names)


@operation("_ReduceElements", kind="ReduceElements")
def reduce_elements(_: Variable, reductionOp: str, *, axis: int = 0) -> Any:
    """Axis 0 is the whole of each step, -1 the whole minibatch, and -2 the steps of each sequence."""
    function = _REDUCTIONS.get("ReduceSum" if reductionOp == "Plus" else f"Reduce{reductionOp}")
    if function is None:
        kinds = ", ".join(name.removeprefix("Reduce") for name in _REDUCTIONS)
        raise Misfit(f"reductionOp is {reductionOp!r}, but it must be one of {kinds}")
    if axis == -1:
        return reshaped(function(_, Axis.all_axes()), (1,))
    if axis == -2 and function is ops.reduce_sum:
        return sequence.reduce_sum(_)
    return function(*along(_, axis)) if axis else function(flat(_), -1)


@operation("_If", kind="If", guess=like_largest)
def select(condition: Variable, if_true: Variable, if_false: Variable) -> Any:
    return ops.element_select(*on_one_axis(condition, if_true, if_false))


@operation("Clip", guess=like_largest)
def clip(minValue: Variable, maxValue: Variable, x: Variable) -> Any:
    return ops.clip(*on_one_axis(x, minValue, maxValue))


@operation("PerDimMeanVarNormalization", guess=like_first)
def normalization(x: Variable, mean: Variable, invStdDev: Variable) -> Any:
    return (x - _shaped_like(mean, x)) * _shaped_like(invStdDev, x)


@operation("PerDimMeanVarDeNormalization", guess=like_first)
def denormalization(x: Variable, mean: Variable, invStdDev: Variable) -> Any:
    return x / _shaped_like(invStdDev, x) + _shaped_like(mean, x)


def _shaped_like(statistic: Variable, x: Variable) -> Variable:
    return reshaped(statistic, x.shape) if math.prod(statistic.shape) == math.prod(x.shape) else statistic


@operation("Softmax", guess=like_first)
def softmax(z: Variable, *, axis: int = 0) -> Any:
    return ops.softmax(*along(z, axis)) if axis else ops.softmax(z)


@operation("LogSoftmax", guess=like_first)
def log_softmax(z: Variable, *, axis: int = 0) -> Any:
    return ops.log_softmax(*along(z, axis)) if axis else apply(LogSoftmax(), z)


@operation("SumColumnElements")
def sum_column_elements(x: Variable) -> Any:
    return ops.reduce_sum(flat(x), -1)


@operation("SumElements")
def sum_elements(x: Variable) -> Any:
    return minibatch_total(x)


@operation("MatrixL1Reg")
def l1_norm(x: Variable) -> Any:
    return minibatch_total(ops.abs(x))


@operation("MatrixL2Reg")
def l2_norm(x: Variable) -> Any:
    """At 0, where a bias starts, its gradient is 0."""
    squares = minibatch_total(ops.square(x))
    return ops.element_select(squares, ops.sqrt(ops.element_select(squares, squares, 1)), 0)


def _outputs_of_matrix(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    left = shapes[0]
    return left and left[max(len(left) - settings.get("outputRank", 1), 0) :]


@operation("Times", guess=_outputs_of_matrix)
def times(A: Variable, B: Variable, *, outputRank: Size = 1, inferInputRankToMap: int = -1) -> Any:
    """A's axes beyond `outputRank` are summed against B's first ones. In Python's order that is `times(B, A)`."""
    A, B = on_one_axis(A, B)
    summed = A.shape[: max(len(A.shape) - outputRank, 0)]
    is_scaling = outputRank == 1 and math.prod(summed) == 1 and INFERRED not in A.shape and len(summed) < 2
    if not A.shape or not B.shape or (is_scaling and (B.shape == (1, 1) or (A.shape[-1] == 1 and B.shape[-1] > 1))):
        return ops.element_times(A, B)
    if outputRank == 1 and not summed and B.shape[-1] == 1:
        A, summed = with_rank(A, 2), (1,)
    if INFERRED not in (*summed, *B.shape):
        B = _paired_with(summed, A, B)
    return ops.times(B, A, outputRank, max(inferInputRankToMap, -1))


def _paired_with(summed: Dims, A: Variable, B: Variable) -> Variable:
    """B with `summed` as its last axes. A matrix takes in as many of them as fill one of its rows."""
    B = with_rank(B, len(summed))
    if B.shape[len(B.shape) - len(summed) :] == summed:
        return B
    for start in reversed(range(len(B.shape))):
        if (math.prod(B.shape[start:]),) == summed:
            return ops.reshape(B, summed, start - len(B.shape)).output
    raise Misfit(
        f"it cannot multiply {written(A.shape)} by {written(B.shape)}: the second must begin with {written(summed)}",
        hint="To multiply by element, write .* for *." if A.shape == B.shape else "",
    )


def _columns_of_matrix(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    return shapes[0] and (shapes[0][:-1] or (1,))


@operation("TransposeTimes", guess=_columns_of_matrix)
def transpose_times(A: Variable, B: Variable) -> Any:
    A, B = (with_rank(x, 1) for x in on_one_axis(A, B))
    if len(A.shape) > 2 or (A.shape[-1] != B.shape[-1] and INFERRED not in (A.shape[-1], B.shape[-1])):
        raise Misfit(
            f"it cannot multiply the transpose of {written(A.shape)} by {written(B.shape)}: "
            "the first must be a matrix or a vector, and both must begin with the same size"
        )
    return ops.times_transpose(B, A)


@operation("KhatriRaoProduct", "ColumnwiseCrossProduct")
def khatri_rao_product(a: Variable, b: Variable) -> Any:
    a, b = on_one_axis(flat(a), flat(b))
    return flat((reshaped(b, (*b.shape, 1)) * a).output)


@operation("LookupTable")
def lookup_table(table: Variable, words: Variable) -> Any:
    """`words` is one or more one-hot vectors, end to end."""
    if len(table.shape) != 2 or INFERRED in table.shape or words.shape == table.shape[:1]:
        return times(table, words)
    return flat(times(table, ops.reshape(words, (INFERRED, table.shape[0])).output).output)
