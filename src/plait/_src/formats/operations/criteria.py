"""Losses, metrics and similarities."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plait._src.base.errors import GraphError
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Float32, Int32, Shape
from plait._src.formats.operations.arithmetic import reduced, transpose_times
from plait._src.formats.operations.table import Rewired, Stored, Table, from_end, index_of, primitive
from plait._src.formats.records import FunctionRecord, Leaf, StoredModel, output_uid
from plait._src.formats.terms import Expansion, Term, term
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.operation import Operation
from plait._src.model.ops.criteria import (
    ClassificationError,
    CrossEntropyWithSoftmax,
    LegacyCrossEntropy,
    Logistic,
    SquaredError,
    TopNError,
)
from plait._src.model.ops.recurrent.ctc import CTCLoss, ForwardBackward, LabelsToGraph
from plait._src.model.ops.recurrent.edit_distance import EditDistanceError
from plait._src.model.ops.recurrent.paths import GraphLogLikelihood
from plait._src.model.ops.recurrent.ranking import NDCG, LambdaRank
from plait._src.model.ops.recurrent.transducer import TransducerLoss
from plait._src.model.ops.similarities import CosDistance, CosDistanceWithNegativeSamples

_OfClasses = CrossEntropyWithSoftmax | ClassificationError | TopNError
_PENALTIES = "SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty"


def with_sums_apart(model: StoredModel) -> StoredModel:
    """Two primitives from version 1 sum their loss over the minibatch. Each becomes the loss, and then the sum."""
    calls = dict(model.calls)
    for uid, call in model.calls.items():
        if call.op in (Op.SquaredError, Op.CrossEntropyWithSoftmax):
            calls[f"{uid}_each"] = FunctionRecord(f"{uid}_each", call.op, call.inputs)
            calls[uid] = replace(call, op=Op.SumAll, inputs=[output_uid(f"{uid}_each")])
    return replace(model, calls=calls)


def _class_axis(axis: int | None, scores: Leaf) -> Axis:
    return Axis.all_static_axes() if axis is None else from_end(axis, scores)


def _distribution(operation: _OfClasses, scores: Leaf, targets: Leaf) -> Term | Leaf:
    """CNTK takes no ids as targets."""
    are_whole = (targets.dtype is not None and targets.dtype.kind == "i") or (
        targets.literal == "whole" and not targets.dialect.is_cntk
    )
    if (axis := operation.axis_of_ids(scores.shape, targets.shape, are_whole)) is None or scores.shape is None:
        return targets
    if min(scores.shape) < 0:
        return targets  # Plait reads them as ids again.
    ids = term(Op.Reshape, targets, newShape=Shape((*scores.shape[:axis], *scores.shape[axis + 1 :])))
    return term(
        Op.OneHot, ids, numClass=scores.shape[axis], oneHotOutputSparse=False, onehotAxis=from_end(axis, scores)
    )


def _of_targets(x: Term | Leaf, scores: Leaf, targets: Term | Leaf, axis: int | None) -> Term:
    """The sum of `x * targets` over the classes. CNTK takes sparse targets only in the form of a product."""
    shapes = scores.shape, targets.shape if isinstance(targets, Leaf) else scores.shape
    ranks = [1 if shape is None else len(shape) for shape in shapes]
    if axis == -1 and min(ranks) == 1 and ranks[1] <= 2:
        return transpose_times(x, targets)
    return reduced("Sum", term(Op.ElementTimes, targets, x), _class_axis(axis, scores))


def _write_cross_entropy(operation: CrossEntropyWithSoftmax, scores: Leaf, labels: Leaf) -> Expansion:
    targets = _distribution(operation, scores, labels)
    normaliser = reduced("LogSum", scores, _class_axis(operation.axis, scores))
    if not operation.as_cntk:
        surprises = term(Op.Minus, normaliser, scores)
        return Expansion(operation.op_name, _of_targets(surprises, scores, targets, operation.axis))
    return Expansion(
        operation.op_name, term(Op.Minus, normaliser, _of_targets(scores, scores, targets, operation.axis))
    )


def _write_legacy_cross_entropy(operation: LegacyCrossEntropy, scores: Leaf, targets: Leaf) -> Expansion:
    normaliser = reduced("LogSum", scores, _class_axis(operation.axis, scores))
    fixed = term(Op.StopGradient, normaliser)
    gains = _of_targets(term(Op.Minus, scores, fixed), scores, targets, operation.axis)
    return Expansion(operation.op_name, term(Op.Minus, term(Op.Minus, normaliser, fixed), gains))


def _stored_axes(block: Stored) -> Iterator[int | None]:
    for stored in block.inner(Op.ReduceElements):
        yield index_of(stored["axis"]) if stored["axis"].is_static_axis else None


def _guess_cross_entropy(block: Stored) -> Iterator[Operation]:
    # Plait refuses a softmax over one class when it is written, but a file that has one must still load.
    assert block.call.body is not None
    shape = block.model.leaves[block.call.body.placeholders[0]].shape
    for axis in _stored_axes(block):
        if shape is None or (math.prod(shape) if axis is None else shape[axis]) != 1:
            yield CrossEntropyWithSoftmax(axis)
            yield CrossEntropyWithSoftmax(axis, as_cntk=False)
            yield LegacyCrossEntropy(axis)


def _best_class(scores: Leaf) -> Term:
    if scores.shape is None or math.prod(scores.shape[:-1]) == 1:
        return term(Op.Hardmax, scores)
    if scores.shape[-1] < 0:
        raise GraphError("classification_error over a free dimension can be saved only for vectors")
    return term(Op.Equal, reduced("Argmax", scores, Axis(-1)), np.arange(scores.shape[-1]))


def _write_classification_error(operation: ClassificationError, scores: Leaf, labels: Leaf) -> Expansion:
    targets = _distribution(operation, scores, labels)
    if operation.axis == -1:
        return Expansion(operation.op_name, term(Op.Minus, 1.0, _of_targets(_best_class(scores), scores, targets, -1)))
    axis = _class_axis(operation.axis, scores)
    differences = term(Op.NotEqual, targets, term(Op.Equal, scores, reduced("Max", scores, axis)))
    return Expansion(operation.op_name, reduced("Mean", term(Op.GreaterEqual, reduced("Sum", differences, axis), 1.0)))


def _guess_classification_error(block: Stored) -> Iterator[Operation]:
    assert block.call.body is not None
    rank = len(block.model.leaves[block.call.body.placeholders[0]].shape or ())
    yield ClassificationError()
    for axis in _stored_axes(block):  # The last axis has this form only when it is counted from the front.
        yield ClassificationError(rank - 1 if axis == -1 else axis)


def _write_squared_error(operation: SquaredError, output: Leaf, target: Leaf) -> Expansion:
    difference = term(Op.Minus, output, target)
    return Expansion(operation.op_name, reduced("Sum", term(Op.ElementTimes, difference, difference)))


def _read_edit_distance(stored: Stored) -> EditDistanceError:
    substitution, deletion, insertion = (float(stored[key]) for key in _PENALTIES)
    ignored = tuple(map(int, stored["TokensToIgnore"]))
    return EditDistanceError(substitution, deletion, insertion, ignored, bool(stored["SquashInputs"]))


def _write_edit_distance(operation: EditDistanceError, *operands: Leaf) -> Term:
    attributes = operation.attributes()
    return term(Op.EditDistanceError, *operands, **attributes | {key: Float32(attributes[key]) for key in _PENALTIES})


def _write_forward_backward(operation: ForwardBackward, labels: Leaf, scores: Leaf) -> Term | Expansion:
    settings = {"BlankTokenId": operation.blank, "DelayConstraint": Int32(operation.delay_constraint)}
    are_ids = labels.dtype is not None and labels.dtype.kind == "i" and labels.shape in ((), (1,))
    if not are_ids or scores.shape is None or min(scores.shape, default=0) < 0:
        return term(Op.ForwardBackward, labels, scores, **settings)
    ids = term(Op.Reshape, labels, newShape=Shape(()))
    marks = term(Op.OneHot, ids, numClass=math.prod(scores.shape), oneHotOutputSparse=False, onehotAxis=Axis(-1))
    graph = term(Op.LabelsToGraph, term(Op.ElementTimes, marks, 2.0))
    return Expansion(operation.op_name, term(Op.ForwardBackward, graph, scores, **settings))


def _read_forward_backward(stored: Stored) -> ForwardBackward:
    delay = int(stored["DelayConstraint"])
    return ForwardBackward(int(stored["BlankTokenId"]), -1 if delay >= 2**31 else delay)


TABLE = Table(
    readers={
        Op.SquaredError: lambda _: SquaredError(),
        Op.CrossEntropyWithSoftmax: lambda _: LegacyCrossEntropy(None),
        Op.ClassificationError: lambda stored: Rewired(
            TopNError(int(stored.number(2)) if len(stored.call.inputs) > 2 else 1), (0, 1)
        ),
        Op.Logistic: lambda _: Logistic(),
        Op.CosDistance: lambda _: CosDistance(),
        Op.CosDistanceWithNegativeSamples: lambda stored: Rewired(
            CosDistanceWithNegativeSamples(int(stored.number(2)), int(stored.number(3))), (0, 1)
        ),
        Op.LabelsToGraph: lambda _: LabelsToGraph(),
        Op.ForwardBackward: _read_forward_backward,
        Op.CTCLoss: lambda stored: CTCLoss(int(stored["blank"]), stored.text("ifTooShort")),
        Op.TransducerLoss: lambda stored: TransducerLoss(int(stored["blank"])),
        Op.GraphLogLikelihood: lambda stored: GraphLogLikelihood(float(stored["leak"])),
        Op.EditDistanceError: _read_edit_distance,
        Op.LambdaRank: lambda _: LambdaRank(),
        Op.NDCG: lambda _: NDCG(),
    },
    writers={
        SquaredError: _write_squared_error,
        CrossEntropyWithSoftmax: _write_cross_entropy,
        LegacyCrossEntropy: _write_legacy_cross_entropy,
        ClassificationError: _write_classification_error,
        TopNError: lambda op, scores, labels: term(
            Op.ClassificationError, scores, _distribution(op, scores, labels), op.count
        ),
        Logistic: primitive(Op.Logistic),
        CosDistance: primitive(Op.CosDistance),
        CosDistanceWithNegativeSamples: lambda op, *operands: term(
            Op.CosDistanceWithNegativeSamples, *operands, op.shift, op.negatives
        ),
        LabelsToGraph: primitive(Op.LabelsToGraph),
        ForwardBackward: _write_forward_backward,
        CTCLoss: lambda op, *operands: term(Op.CTCLoss, *operands, blank=Int32(op.blank), ifTooShort=op.if_too_short),
        TransducerLoss: lambda op, *operands: term(Op.TransducerLoss, *operands, blank=Int32(op.blank)),
        GraphLogLikelihood: lambda op, *operands: term(Op.GraphLogLikelihood, *operands, leak=op.leak),
        EditDistanceError: _write_edit_distance,
        LambdaRank: primitive(Op.LambdaRank),
        NDCG: primitive(Op.NDCG),
    },
    blocks={
        "SquaredError": lambda _: [SquaredError()],
        "CrossEntropyWithSoftmax": _guess_cross_entropy,
        "ForwardBackward": lambda block: map(_read_forward_backward, block.inner(Op.ForwardBackward)),
        "ClassificationError": _guess_classification_error,
    },
)
