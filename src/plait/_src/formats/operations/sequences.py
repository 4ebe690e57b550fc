"""Operations along dynamic axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Int32
from plait._src.formats.operations.table import Stored, Table, from_end, primitive
from plait._src.formats.records import Leaf
from plait._src.formats.terms import Expansion, Term, term
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.variable import as_axes
from plait._src.model.ops.recurrent.stacks import OptimizedRNNStack
from plait._src.model.ops.sequence.broadcasts import ReconcileDynamicAxis
from plait._src.model.ops.sequence.delays import Delay, IsBoundary
from plait._src.model.ops.sequence.padding import ToBatch, ToSequence, ToSequenceLike, UnpackBatch, UnpackSequence
from plait._src.model.ops.sequence.reductions import SequenceReduce, SequenceSoftmax
from plait._src.model.ops.sequence.rules import scaled_axes
from plait._src.model.ops.sequence.selecting import (
    GatherPacked,
    PackedIndex,
    ScatterPacked,
    SequenceGather,
    SequenceScatter,
    Where,
)
from plait._src.model.ops.sequence.slicing import EndOrWhole, SequenceSlice

_NEW_AXES, _FACTOR, _OFFSET = (
    "newDynamicAxes",
    "newSequenceAxisLengthScalingFactor",
    "newSequenceAxisLengthAdditiveFactor",
)
_PADDING, _NO_MASK = "sequenceUnpackPaddingValue", "sequenceUnpackSuppressMaskOutput"


def _delay(x: Term | Leaf, initial: Leaf | float, steps: int) -> Term:
    return term(Op.PastValue if steps > 0 else Op.FutureValue, x, initial, offset=abs(steps))


def _near_edge(x: Leaf, frames: int) -> Term:
    """1 at the first `frames` frames, or with a negative number at the last."""
    return _delay(term(Op.ReconcileDynamicAxis, 0.0, x), 1.0, frames)


def _new_axes(stored: Stored) -> Axes | None:
    return as_axes(stored[_NEW_AXES][::-1]) if stored.get(_NEW_AXES) else None


def _scaling(stored: Stored) -> tuple[int, int] | None:
    return None if stored.get(_FACTOR) is None else (int(stored[_FACTOR]), int(stored[_OFFSET]))


def _where(condition: Term | Leaf, scaling: tuple[int, int] | None, axes: Axes | None = None) -> Term:
    attributes: dict[str, Any] = {_NEW_AXES: list(axes[::-1])} if axes else {}
    if scaling is not None:
        attributes |= {_FACTOR: scaling[0], _OFFSET: Int32(scaling[1])}
    return term(Op.Where, condition, **attributes)


def _gather(x: Leaf, where: Term) -> Term:
    return term(Op.GatherPacked, x, term(Op.PackedIndex, x, where))


def _inferred(rule: Callable[..., Axes], *operands: Leaf) -> Axes | None:
    """The axes that a rule makes up, which are named after variables of the graph."""
    return rule(*(x.variable for x in operands)) if all(x.axes for x in operands) else None


def _kept(operation: SequenceGather | SequenceScatter, condition: Leaf) -> Term:
    return _where(condition, operation.scaling, _inferred(operation.kept_axes, condition))


def _scatter(operation: SequenceScatter, x: Leaf, condition: Leaf) -> Expansion:
    index = term(Op.PackedIndex, condition, _kept(operation, condition))
    return Expansion(operation.op_name, term(Op.ScatterPacked, x, index, condition))


def to_sequence(prefix: str, axes: Axes | None, *operands: Term | Leaf) -> Term:
    return term(Op.ToSequence, *operands, sequenceAxis=prefix, **({_NEW_AXES: list(axes[::-1])} if axes else {}))


def unpack(x: Term | Leaf, padding: float, with_mask: bool = False) -> Term:
    return term(Op.UnpackSequence, x, **{_PADDING: float(padding), _NO_MASK: not with_mask})


def _slice(operation: SequenceSlice, x: Leaf) -> Expansion:
    begin, end = operation.begin, operation.end
    conditions = []
    if begin:
        conditions.append(term(Op.Minus, 1.0, _near_edge(x, begin)) if begin > 0 else _near_edge(x, begin))
    if end:
        conditions.append(term(Op.Minus, 1.0, _near_edge(x, end)) if end < 0 else _near_edge(x, end))
    kept = term(Op.ElementTimes, *conditions) if len(conditions) > 1 else conditions[0]
    axes = scaled_axes(x.axes, *operation.scaling) if x.axes else None
    return Expansion(operation.op_name, _gather(x, _where(kept, operation.scaling, axes)))


def _end_or_whole(operation: EndOrWhole, x: Leaf) -> Expansion | Term:
    is_sequence = x.axes is not None and len(x.axes) == 2
    return _slice(operation, x) if is_sequence else term(Op.NoOp, x)


def _guess_slice(block: Stored) -> Iterator[Operation]:
    edges = [int(delay["offset"]) for delay in block.inner(Op.PastValue)]
    edges += [-int(delay["offset"]) for delay in block.inner(Op.FutureValue)]
    if len(edges) in (1, 2):
        first, second = (*edges, 0)[:2]
        yield from (SequenceSlice(first, second), SequenceSlice(second, first))


def _over_time(reduction: str, x: Term | Leaf, like: Leaf) -> Term:
    neutral = {"Sum": 0.0, "Max": -float("inf")}[reduction]
    padded = unpack(x, neutral)
    return term(
        Op.ReduceElements, padded, axis=from_end(0, like, 1), reductionKeepDimensions=False, reductionOpName=reduction
    )


def _softmax(operation: SequenceSoftmax, x: Leaf) -> Expansion:
    exponentials = term(Op.Exp, term(Op.Minus, x, term(Op.ReconcileDynamicAxis, _over_time("Max", x, x), x)))
    total = term(Op.ReconcileDynamicAxis, _over_time("Sum", exponentials, x), x)
    return Expansion(operation.op_name, term(Op.ElementTimes, exponentials, term(Op.Reciprocal, total)))


TABLE = Table(
    readers={
        Op.PastValue: lambda stored: Delay(int(stored["offset"])),
        Op.FutureValue: lambda stored: Delay(-int(stored["offset"])),
        Op.ReconcileDynamicAxis: lambda _: ReconcileDynamicAxis(),
        Op.Where: lambda stored: Where(_scaling(stored), _new_axes(stored)),
        Op.PackedIndex: lambda _: PackedIndex(),
        Op.GatherPacked: lambda _: GatherPacked(),
        Op.ScatterPacked: lambda _: ScatterPacked(),
        Op.UnpackSequence: lambda stored: UnpackSequence(float(stored[_PADDING]), not stored[_NO_MASK]),
        Op.ToSequence: lambda stored: ToSequence(stored.text("sequenceAxis"), _new_axes(stored)),
        Op.ToSequenceLike: lambda _: ToSequenceLike(),
        Op.OptimizedRNNStack: lambda stored: OptimizedRNNStack(
            int(stored["hiddenSize"]),
            int(stored["numLayers"]),
            bool(stored["bidirectional"]),
            stored.text("recurrentOp"),
        ),
        Op.ToBatch: lambda _: ToBatch(),
        Op.UnpackBatch: lambda _: UnpackBatch(),
    },
    writers={
        Delay: lambda op, x, initial: _delay(x, initial, op.steps),
        IsBoundary: lambda op, x: Expansion(op.op_name, _near_edge(x, 1 if op.first else -1)),
        ReconcileDynamicAxis: primitive(Op.ReconcileDynamicAxis),
        Where: lambda op, condition: _where(condition, op.scaling, _inferred(op.dynamic_axes, condition)),
        SequenceGather: lambda op, x, condition: Expansion(op.op_name, _gather(x, _kept(op, condition))),
        SequenceScatter: _scatter,
        PackedIndex: primitive(Op.PackedIndex),
        GatherPacked: primitive(Op.GatherPacked),
        ScatterPacked: primitive(Op.ScatterPacked),
        SequenceSlice: _slice,
        EndOrWhole: _end_or_whole,
        SequenceReduce: lambda op, x: Expansion(op.op_name, _over_time(op.reduction, x, x)),
        SequenceSoftmax: _softmax,
        UnpackSequence: lambda op, x: unpack(x, op.padding, op.with_mask),
        ToSequence: lambda op, *operands: to_sequence(op.prefix, _inferred(op.dynamic_axes, *operands), *operands),
        ToSequenceLike: primitive(Op.ToSequenceLike),
        OptimizedRNNStack: lambda op, *operands: term(Op.OptimizedRNNStack, *operands, **op.attributes()),
        ToBatch: primitive(Op.ToBatch),
        UnpackBatch: primitive(Op.UnpackBatch),
    },
    blocks={
        "Sequence::Slice": _guess_slice,
        "Sequence::IsFirst": lambda _: [IsBoundary(first=True)],
        "Sequence::IsLast": lambda _: [IsBoundary(first=False)],
        "Sequence::ReduceElements": lambda _: [SequenceReduce("Sum"), SequenceReduce("Max")],
        "Sequence::Softmax": lambda _: [SequenceSoftmax()],
    },
)
