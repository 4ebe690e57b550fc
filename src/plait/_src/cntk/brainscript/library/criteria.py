"""Losses, metrics and sampling. Labels come first, and each sample gets one number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait._src.cntk.brainscript.language.builtins import Size
from plait._src.cntk.brainscript.library.nodes import operation
from plait._src.cntk.brainscript.library.shapes import Misfit, along, flat, on_one_axis, reshaped, with_rank, written
from plait._src.model import ops
from plait._src.model.graph.facts import known_axes, number_of
from plait._src.model.graph.function import apply
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import criteria, sequence, similarities
from plait._src.model.ops.recurrent import edit_distance, ranking


def _per_step(*operands: Variable) -> list[Any]:
    """On one axis. The single step that First or Last gives is paired with each of a sequence's."""
    like = next((x for x in operands if x.has_sequence_axis()), None)
    return on_one_axis(
        *(sequence.broadcast_as(x, like).output if like and len(known_axes(x) or ()) == 1 else x for x in operands)
    )


def _vectors(labels: Variable, outputs: Variable) -> list[Any]:
    if math.prod(labels.shape) != math.prod(outputs.shape):
        raise Misfit(f"it cannot compare {written(labels.shape)} with {written(outputs.shape)}, as their sizes differ")
    return _per_step(flat(labels), flat(outputs))


@operation("CrossEntropyWithSoftmax")
def cross_entropy_with_softmax(labels: Variable, z: Variable, *, axis: int = 0) -> Any:
    if axis:
        labels, z = _per_step(*(along(x, axis)[0] for x in (labels, z)))
        return ops.reduce_log_sum_exp(z, -axis) - ops.reduce_sum(labels * z, -axis)
    labels, z = _vectors(labels, z)
    if z.shape == (1,):
        raise Misfit("a softmax over 1 output is always 1", hint="Give each class an output, or use Logistic.")
    return apply(criteria.LegacyCrossEntropy(), z, labels)


@operation("CrossEntropy")
def cross_entropy(labels: Variable, p: Variable) -> Any:
    labels, p = _vectors(labels, p)
    return -ops.reduce_sum(labels * ops.log(p), -1)


@operation("ClassificationError", "ErrorPrediction")
def classification_error(labels: Variable, z: Variable, *, topN: Size = 1, axis: int = 0) -> Any:
    if topN < 1 or (axis and topN != 1):
        raise Misfit(f"topN is {topN}, but it must be {'1 when an axis is given' if axis else 'at least 1'}")
    if axis:
        labels, z = _per_step(*(along(x, axis)[0] for x in (labels, z)))
        wrong = ops.reduce_max(ops.not_equal(labels, ops.equal(z, ops.reduce_max(z, -axis))), -axis)
        return ops.reduce_mean(flat(wrong.output), -1)
    labels, z = _vectors(labels, z)
    is_label = ops.hardmax(labels)
    if topN == 1:
        return criteria.classification_error(z, is_label)
    classes = Constant(np.arange(z.shape[0]))
    score, label = (ops.reduce_sum(is_label * x, -1) for x in (z, classes))
    is_ahead = ops.element_select(ops.equal(z, score), ops.less(classes, label), 1 - ops.less(z, score))
    return ops.greater_equal(ops.reduce_sum(is_ahead, -1), topN)


@operation("SquareError")
def square_error(a: Variable, b: Variable) -> Any:
    return reshaped(criteria.squared_error(*_vectors(a, b)), (1,))


@operation("Logistic")
def logistic(label: Variable, probability: Variable) -> Any:
    """It is the binary cross entropy only for labels of 0 and 1."""
    y, p = _vectors(label, probability)
    return -ops.reduce_sum(ops.log(y * p + (1 - y) * (1 - p)), -1)


@operation("WeightedLogistic", kind="Logistic")
def weighted_logistic(label: Variable, probability: Variable, instanceWeight: Variable) -> Any:
    label, probability, weight = _per_step(*_vectors(label, probability), flat(instanceWeight))
    return criteria.weighted_binary_cross_entropy(probability, label, weight)


@operation("ClassBasedCrossEntropyWithSoftmax")
def class_based_cross_entropy(labels: Variable, hidden: Variable, weights: Variable, classScores: Variable) -> Any:
    """A label is a word, its class, and the first word of that class and of the next."""
    labels, hidden, classScores = _per_step(flat(labels), flat(hidden), flat(classScores))
    if labels.shape != (4,):
        raise Misfit(f"its labels must be a word, a class and the class's two bounds, not {written(labels.shape)}")
    scores = ops.times_transpose(hidden, weights).output
    words, classes = (Constant(np.arange(x.shape[0])) for x in (scores, classScores))
    word, group, first, end = (ops.slice(labels, 0, n, n + 1) for n in range(4))
    within = ops.element_select(ops.greater_equal(words, first) * ops.less(words, end), scores, -1e30)
    of_word = ops.reduce_log_sum_exp(within, -1) - ops.reduce_sum(ops.equal(words, word) * scores, -1)
    return of_word - ops.reduce_sum(ops.equal(classes, group) * ops.log_softmax(classScores), -1)


@operation("CosDistance")
def cosine_distance(a: Variable, b: Variable) -> Any:
    return reshaped(similarities.cosine_distance(*_vectors(a, b)), (1,))


def whole_number_in(x: Variable, name: str) -> int:
    number = number_of(x)
    if number is None or not number.is_integer():
        raise Misfit(f"{name} must be a whole number, or a Constant of one")
    return int(number)


@operation("CosDistanceWithNegativeSamples")
def cosine_distances(a: Variable, b: Variable, numShifts: Variable, numNegSamples: Variable) -> Any:
    a, b = _vectors(a, b)
    return similarities.cosine_distance_with_negative_samples(
        a, b, whole_number_in(numShifts, "numShifts"), whole_number_in(numNegSamples, "numNegSamples")
    )


@operation("LambdaRank")
def lambda_rank(gain: Variable, prediction: Variable, queryId: Variable) -> Any:
    return ranking.lambda_rank(*_per_step(flat(prediction), flat(gain), flat(queryId)))


@operation("NDCG1Eval")
def ndcg(gain: Variable, prediction: Variable, queryId: Variable) -> Any:
    return ranking.ndcg_at_1(*_per_step(flat(prediction), flat(gain), flat(queryId)))


@operation("LabelsToGraph")
def labels_to_graph(labels: Variable) -> Any:
    return ops.labels_to_graph(labels)


@operation("ForwardBackward")
def forward_backward(graph: Variable, features: Variable, blankTokenId: Size, *, delayConstraint: int = -1) -> Any:
    return ops.forward_backward(graph, flat(features), blankTokenId, delayConstraint)


@operation("EditDistanceError")
def edit_distance_error(
    left: Variable,
    right: Variable,
    *,
    subPen: float = 1.0,
    delPen: float = 1.0,
    insPen: float = 1.0,
    squashInputs: bool = False,
    tokensToIgnore: list[Size] | None = None,
) -> Any:
    """The edits are per token of the first operand. In Python it is the second, so they change places."""
    ignored = tokensToIgnore or []
    return edit_distance.edit_distance_error(flat(right), flat(left), subPen, insPen, delPen, squashInputs, ignored)


@operation("_GetRandomSample", kind="RandomSample")
def random_sample(weights: Variable, numSamples: Size, sampleWithReplacement: bool) -> Any:
    return ops.random_sample(with_rank(weights, 1), numSamples, sampleWithReplacement)


@operation("_GetInclusionFrequency", kind="RandomSampleInclusionFrequency")
def inclusion_frequency(weights: Variable, numSamples: Size, sampleWithReplacement: bool) -> Any:
    return ops.random_sample_inclusion_frequency(with_rank(weights, 1), numSamples, sampleWithReplacement)
