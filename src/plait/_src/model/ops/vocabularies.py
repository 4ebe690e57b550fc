"""Output layers and losses that avoid scoring every class of a large vocabulary."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.sampling import expected_counts, probabilities
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function, TensorLike, apply, as_variable
from plait._src.model.graph.initializers import glorot_normal
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.arithmetic import floor, log_add_exp
from plait._src.model.ops.arithmetic import round as rounded
from plait._src.model.ops.composing import block
from plait._src.model.ops.embedding import Embed
from plait._src.model.ops.indexing import gather, one_hot
from plait._src.model.ops.products import times, times_transpose
from plait._src.model.ops.reductions import reduce_sum
from plait._src.model.ops.shapes import reshape
from plait._src.model.ops.softmaxes import softmax
from plait._src.model.ops.stochastic import random_sample

_TINY = 1e-30
"""Stands for the chance of a class that is never drawn, whose logarithm must stay finite."""


def _row(label: Variable, table: Variable) -> Function:
    """For an id or a one-hot vector."""
    return apply(Embed(), label, table)


@entry_point
def nce_loss(
    weights: TensorLike,
    biases: TensorLike,
    inputs: TensorLike,
    labels: TensorLike,
    noise_distribution: TensorLike,
    num_samples: int = 32,
    allow_duplicates: bool = True,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Noise-contrastive estimation: for each sample, the loss of telling its class from classes drawn at random.

    It trains an output layer without scoring every class. After training, the scores are
    `times_transpose(inputs, weights) + reshape(biases, -1)`.

    Args:
        weights: The layer's weights, of shape (classes, inputs).
        biases: Its biases, of shape (classes, 1).
        inputs: The vector that the layer reads.
        labels: The right class, as a one-hot vector, which may be sparse, or as an id of an integer type.
        noise_distribution: A constant or an array with a weight for each class, such as its count. It is read once, by
            this call.
        num_samples: How many classes are drawn. A minibatch shares them.
        allow_duplicates: Whether a class may be drawn more than once.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> hidden, word = P.input_variable(8), P.input_variable(1000, is_sparse=True)
        >>> weights, biases = P.parameter((1000, 8), P.glorot_uniform()), P.parameter((1000, 1))
        >>> P.nce_loss(weights, biases, hidden, word, np.ones(1000), num_samples=16).shape
        ()
    """
    if not isinstance(noise := as_variable(noise_distribution), Constant):
        raise ArgumentError("the noise distribution of nce_loss must be a constant or an array")
    draws, classes = whole_number(num_samples, "the number of samples", 1), noise.value.size
    weights, biases = as_variable(weights), as_variable(biases)
    if len(weights.shape) != 2 or weights.shape[0] != classes or biases.shape not in ((classes, 1), (-1, 1)):
        raise ShapeError(
            f"for {classes} classes, nce_loss needs weights ({classes}, inputs) and biases ({classes}, 1), "
            f"not {weights.shape} and {biases.shape}"
        )
    times_transpose(inputs, weights)  # Settles the weights' inferred dimension, or reports the mismatch.
    chances = probabilities(noise.value.reshape(-1), draws, allow_duplicates)
    log_priors = np.log(draws * np.maximum(chances, _TINY))
    importance = draws * chances / np.maximum(expected_counts(chances, draws, allow_duplicates), _TINY)

    def loss(w: Variable, b: Variable, x: Variable, y: Variable) -> Function:
        drawn = random_sample(Constant(chances, dtype=w.dtype, name="noise"), draws, allow_duplicates, seed)
        priors = Constant(log_priors[:, None], dtype=w.dtype, name="logNoisePrior")
        shares = Constant(importance[:, None], dtype=w.dtype, name="importanceWeights")
        true = reduce_sum(x * _row(y, w)) + reshape(_row(y, b), ())
        false = times_transpose(x, times(drawn, w)) + reshape(times(drawn, b), draws)
        on_true = log_add_exp(true, reshape(_row(y, priors), ())) - true
        on_false = log_add_exp(false, reshape(times(drawn, priors), draws)) * reshape(times(drawn, shares), draws)
        return on_true + (reduce_sum(on_false) - draws * float(chances @ log_priors))

    return block("NCE", loss, weights, biases, inputs, labels, name=name)


@entry_point
def hierarchical_softmax_layer(
    input_var: TensorLike, label_index: TensorLike, label_dim: int, label_classes: int | None = None
) -> tuple[Function, Function, list[Function]]:
    """An output layer with a softmax in two levels: over groups of consecutive labels, and then within a group.

    It makes its own parameters. All groups have one size, `label_dim / label_classes` rounded up. Any spare places
    after the last label have a probability of 0.

    Args:
        input_var: The vector that the layer reads.
        label_index: The number of the right label, counted from 0.
        label_dim: How many labels there are.
        label_classes: How many groups there are. None is the square root of `label_dim`, rounded up.

    Returns:
        The probability of `label_index`; the probabilities of the groups; and a list with those of each group's labels,
        which sum to that of the group.

    Example:
        >>> x, label = P.input_variable(4), P.input_variable(1)
        >>> of_label, of_groups, of_labels = P.hierarchical_softmax_layer(x, label, label_dim=6, label_classes=2)
        >>> of_groups.shape, [each.shape for each in of_labels]
        ((2,), [(3,), (3,)])
        >>> round(float(of_label.eval({x: np.ones((6, 4)), label: np.arange(6)[:, None]}).sum()), 3)
        1.0
    """
    x, labels = as_variable(input_var), whole_number(label_dim, "label_dim", 1)
    groups = whole_number(label_classes or math.ceil(math.sqrt(labels)), "label_classes", 1)
    width, members = x.shape[0], -(-labels // groups)
    shapes = {"w1": (width, groups), "b1": (groups,), "w2s": (groups, width, members), "b2s": (groups, members)}
    w1, b1, w2s, b2s = (
        Parameter(shape, glorot_normal(), x.dtype, name=f"hsoftmax_{part}") for part, shape in shapes.items()
    )
    label = as_variable(label_index, known_dtype(x))
    group_bias: TensorLike = b1
    member_bias: TensorLike = b2s
    if groups * members > labels and not spoken_dialect().is_cntk:
        label = gather(Constant(np.arange(labels), dtype=x.dtype), label).output  # This refuses a spare place.
        is_spare = np.arange(groups * members).reshape(groups, members) >= labels
        is_empty = is_spare[:, 0]
        group_bias = b1 + np.where(is_empty, -np.inf, 0)
        # An empty group keeps its members, since the softmax of none is NaN.
        member_bias = b2s + np.where(is_spare & ~is_empty[:, None], -np.inf, 0)

    def within(group: Any) -> Function:
        bias = reshape(gather(member_bias, group), members)
        return softmax(bias + times(x, reshape(gather(w2s, group), (width, members))))

    of_groups = softmax(group_bias + times(x, w1))
    group = floor((label + 0.5) / members)
    member = rounded(label_index - group * members)
    of_member = times_transpose(one_hot(member, members), within(group))
    of_label = of_member * times_transpose(one_hot(group, groups), of_groups)
    return of_label, of_groups, [within(n) * of_groups[n] for n in range(groups)]
