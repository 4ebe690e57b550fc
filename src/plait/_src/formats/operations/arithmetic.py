"""Operations on elements, products, reductions and the softmax."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from plait._src.base.errors import UnsupportedError
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Int32, Shape
from plait._src.formats.operations.table import Stored, Table, from_end, index_of, primitive
from plait._src.formats.records import DTYPE_CODES, Leaf, dtype_of
from plait._src.formats.terms import Expansion, Input, Term, term
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import as_dims, as_dtype
from plait._src.model.graph.operation import NoOp, Operation
from plait._src.model.ops.copies import Assign, Cast, ConstantOp, EyeLikeOp
from plait._src.model.ops.elementwise import Arithmetic
from plait._src.model.ops.embedding import Embed
from plait._src.model.ops.leaves import CustomProxyOp
from plait._src.model.ops.library import LibraryCall, operation_of
from plait._src.model.ops.pairing import Probabilities
from plait._src.model.ops.products import MATMUL, TIMES_NO_INFERRED_INPUT_RANK, Times, TransposeTimes
from plait._src.model.ops.reductions import ReduceElements
from plait._src.model.ops.sequence.delays import NestedRecurrence
from plait._src.model.ops.softmaxes import Hardmax, LogSoftmax, Softmax

_ELEMENTWISE = """
    Abs Acos Asin Asinh Atan Atanh Clip Cos Cosh ElementTimes ELU Equal Exp Floor Greater GreaterEqual Less LessEqual
    Log LogPlus Minus Negate NotEqual Plus Pow Reciprocal ReLU Select Sigmoid Sin Sinh StableSigmoid
    StopGradient StraightThrough Tan Tanh
"""
_LOOK_UP = "LookUp"
# Attributes that CNTK ignores.
_OF_SQUARES, _CHECKED_FOR = "plaitOfSquares", "plaitCheckedFor"
_COUNTS_IDS, _MAY_PAIR_STACKS = "plaitCountsIds", "plaitMayPairStacks"
_BATCH, _EVERYTHING, _WHOLE_SHAPE = Axis.default_batch_axis(), Axis.all_axes(), Axis.all_static_axes()


def _elementwise_reader(kind: str) -> Callable[[Stored], Operation]:
    return lambda _: Arithmetic(kind)


def divided(left: Input, right: Input) -> Term:
    return term(Op.ElementTimes, left, term(Op.Reciprocal, right))


_COMPOSED: dict[str, Callable[..., Term]] = {
    "ElementDivide": divided,
    "ElementMax": lambda a, b: term(Op.Select, term(Op.Greater, a, b), a, b),
    "ElementMin": lambda a, b: term(Op.Select, term(Op.Less, a, b), a, b),
    "Round": lambda x: term(Op.Floor, term(Op.Plus, x, 0.5)),
}
"""The kinds of `Arithmetic` that CNTK has no primitive for."""


def _write_arithmetic(operation: Arithmetic, *operands: Leaf) -> Term | Expansion:
    if operation.kind in _COMPOSED:
        return Expansion(operation.kind, _COMPOSED[operation.kind](*operands))
    if operation.kind == "RootOfSquares":
        return term(Op.Sqrt, *operands, **{_OF_SQUARES: True})
    return term(Op[operation.kind], *operands)


def _read_sqrt(stored: Stored) -> Arithmetic:
    return Arithmetic("RootOfSquares" if stored.get(_OF_SQUARES) else "Sqrt")


def _read_pass(stored: Stored) -> Operation:
    return Probabilities(stored.text(_CHECKED_FOR)) if stored.get(_CHECKED_FOR) else Arithmetic("Pass")


def _composed_reader(kind: str) -> Callable[[Stored], list[Operation]]:
    return lambda _: [Arithmetic(kind)]


def _write_library_call(operation: LibraryCall, *operands: Leaf) -> Term:
    return term(Op.LibraryCall, *operands, **operation.attributes())


def _write_cast(operation: Cast, x: Leaf) -> Term:
    if operation.to.kind == "f":
        return term(Op.Cast, x, newDataType=Int32(DTYPE_CODES[operation.to]))
    return _write_library_call(operation_of("astype", None, operation.to), x)


def _read_times(stored: Stored) -> Times:
    ranks = int(stored["outputRank"]), int(stored.get("inferInputRankToMap", TIMES_NO_INFERRED_INPUT_RANK))
    if (counts_ids := stored.get(_COUNTS_IDS)) is not None:
        return Embed(*ranks, counts_ids=bool(counts_ids))
    return Times(*ranks, may_pair_stacks=bool(stored.get(_MAY_PAIR_STACKS)))


def _write_times(operation: Times, left: Leaf, right: Leaf, **marks: bool) -> Term:
    if operation.pairs_stacks(left.shape, right.shape):
        return _write_library_call(MATMUL, left, right)
    if operation.may_pair_stacks:
        marks[_MAY_PAIR_STACKS] = True
    mapped = Int32(operation.infer_input_rank_to_map)
    return term(Op.Times, right, left, outputRank=operation.output_rank, inferInputRankToMap=mapped, **marks)


def _write_embedding(operation: Embed, x: Leaf, table: Leaf) -> Term | Expansion:
    if not operation.takes_ids(x.shape, x.dtype, table.shape):
        return _write_times(operation, x, table, **{_COUNTS_IDS: operation.counts_ids})
    ids = term(Op.Reshape, x, newShape=Shape(())) if x.shape == (1,) else x
    settings = {"outputRank": operation.output_rank, _COUNTS_IDS: operation.counts_ids}
    return Expansion(_LOOK_UP, term(Op.Gather, ids, table), settings)


def _read_transpose_times(stored: Stored) -> TransposeTimes:
    if stored["outputRank"] != 1:
        raise UnsupportedError(f"it has a times_transpose with output rank {stored['outputRank']}; only 1 is supported")
    return TransposeTimes()


def transpose_times(left: Input, right: Input) -> Term:
    return term(Op.TransposeTimes, right, left, outputRank=1)


def reduced(reduction: str, x: Input, axis: Axis = _WHOLE_SHAPE) -> Term:
    """A static axis stays, with one element."""
    keeps = axis not in (_WHOLE_SHAPE, _EVERYTHING)
    return term(Op.ReduceElements, x, axis=axis, reductionKeepDimensions=keeps, reductionOpName=reduction)


def _read_reduction(stored: Stored) -> ReduceElements:
    axes = stored.listed("axis")
    is_whole = _EVERYTHING in axes or _WHOLE_SHAPE in axes
    over = None if is_whole else tuple(index_of(axis) for axis in axes if axis != _BATCH)
    across: Literal["batch", "all"] | None = "all" if _EVERYTHING in axes else "batch" if _BATCH in axes else None
    return ReduceElements(
        stored.text("reductionOpName"), over, bool(stored.get("reductionKeepDimensions", True)), across
    )


def _write_reduction(operation: ReduceElements, x: Leaf) -> Term:
    name = operation.reduction
    if operation.across == "all":
        return reduced(name, x, _EVERYTHING)
    if operation.over == () and operation.across:
        return reduced(name, x, _BATCH)
    within = reduced(name, x)
    if operation.over is not None:
        axes = list(dict.fromkeys(from_end(axis, x) for axis in operation.over))
        where = {"axis": axes[0]} if len(axes) == 1 else {"axisVec": axes}
        within = term(Op.ReduceElements, x, **where, reductionKeepDimensions=True, reductionOpName=name)
        if not operation.keep_dimensions:  # CNTK's primitive can drop only a leading axis.
            within = term(Op.Squeeze, within, axisVec=axes)
    return reduced(name, within, _BATCH) if operation.across else within


def _write_softmax(operation: Softmax | LogSoftmax, x: Leaf) -> Term | Expansion:
    if operation.axis is None:
        return term(Op[operation.op_name], x)
    axis = from_end(operation.axis, x)
    shifted = term(Op.Minus, x, reduced("Max", x, axis))
    exponentials = term(Op.Exp, shifted)
    total = reduced("Sum", exponentials, axis)
    is_plain = isinstance(operation, Softmax)
    result = divided(exponentials, total) if is_plain else term(Op.Minus, shifted, term(Op.Log, total))
    return Expansion(operation.op_name, result, {"axis": Axis(operation.axis)})


def _read_proxy(stored: Stored) -> CustomProxyOp:
    return CustomProxyOp(
        stored.text("customOp"), as_dims(stored["outputShape"]), as_dtype(dtype_of(stored["newDataType"]))
    )


def _write_proxy(operation: CustomProxyOp, *operands: Leaf) -> Term:
    shape, dtype = Shape(operation.output_shape), Int32(DTYPE_CODES[operation.output_dtype])
    return term(Op.CustomProxyOp, *operands, customOp=operation.custom_op, outputShape=shape, newDataType=dtype)


TABLE = Table(
    readers={
        **{Op[kind]: _elementwise_reader(kind) for kind in _ELEMENTWISE.split()},
        Op.LibraryCall: lambda stored: LibraryCall(stored.text("function"), stored.text("arguments")),
        Op.Sqrt: _read_sqrt,
        Op.Pass: _read_pass,
        Op.NoOp: lambda _: NoOp(),
        Op.Times: _read_times,
        Op.TransposeTimes: _read_transpose_times,
        Op.ReduceElements: _read_reduction,
        Op.SumAll: lambda _: ReduceElements("Sum", None, across="all"),
        Op.Softmax: lambda _: Softmax(),
        Op.LogSoftmax: lambda _: LogSoftmax(),
        Op.Hardmax: lambda _: Hardmax(),
        Op.Assign: lambda _: Assign(),
        Op.Cast: lambda stored: Cast(as_dtype(dtype_of(stored["newDataType"]))),
        Op.ConstantOp: lambda stored: ConstantOp(float(stored["fillValue"])),
        Op.EyeLikeOp: lambda stored: EyeLikeOp(bool(stored["OutputSparse"])),
        Op.CustomProxyOp: _read_proxy,
    },
    writers={
        Arithmetic: _write_arithmetic,
        LibraryCall: _write_library_call,
        NoOp: primitive(Op.NoOp),
        NestedRecurrence: primitive(Op.NoOp),
        Probabilities: lambda op, x, *_: term(Op.Pass, x, **{_CHECKED_FOR: op.of}),
        Times: _write_times,
        Embed: _write_embedding,
        TransposeTimes: lambda _, left, right: transpose_times(left, right),
        ReduceElements: _write_reduction,
        Softmax: _write_softmax,
        LogSoftmax: _write_softmax,
        Hardmax: primitive(Op.Hardmax),
        Assign: primitive(Op.Assign),
        Cast: _write_cast,
        ConstantOp: lambda op, x: term(Op.ConstantOp, x, fillValue=float(op.fill_value)),
        EyeLikeOp: lambda op, x: term(Op.EyeLikeOp, x, OutputSparse=op.sparse),
        CustomProxyOp: _write_proxy,
    },
    blocks={
        **{kind: _composed_reader(kind) for kind in _COMPOSED},
        _LOOK_UP: lambda block: [_read_times(block)],
        "Softmax": lambda block: [Softmax(index_of(block["axis"]))],
        "LogSoftmax": lambda block: [LogSoftmax(index_of(block["axis"]))],
    },
)
