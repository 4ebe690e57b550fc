"""Output layers and losses that avoid scoring every class of a large vocabulary."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.sampling import expected_counts, probabilities
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.function import Function, apply, as_variable
from plait._src.model.graph.initializers import glorot_normal
from plait._src.model.graph.variable import Constant, Parameter, Variable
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
    weights: Any,
    biases: Any,
    inputs: Any,
    labels: Any,
    noise_distribution: Any,
    num_samples: int = 32,
    allow_duplicates: bool = True,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Noise-contrastive estimation: the loss of telling each true class from classes drawn at random.

    `weights` is (classes, inputs), `biases` is (classes, 1) and `labels` an id or one-hot. `noise_distribution` has a
    constant weight for each class, and is read once. A minibatch shares its `num_samples` draws. After training, the
    scores are `times_transpose(inputs, weights) + reshape(biases, -1)`.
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
    input_var: Any, label_index: Any, label_dim: int, label_classes: int | None = None
) -> tuple[Function, Function, list[Function]]:
    """A softmax in two levels: over `label_classes` groups of consecutive labels, and then within a group.

    The default number of groups is the root of `label_dim`. Returns the probability of `label_index`, the
    probabilities of the groups, and for each group those of its labels.
    """
    x, labels = as_variable(input_var), whole_number(label_dim, "label_dim", 1)
    groups = whole_number(label_classes or math.ceil(math.sqrt(labels)), "label_classes", 1)
    width, members = x.shape[0], -(-labels // groups)
    shapes = {"w1": (width, groups), "b1": (groups,), "w2s": (groups, width, members), "b2s": (groups, members)}
    w1, b1, w2s, b2s = (
        Parameter(shape, glorot_normal(), x.dtype, name=f"hsoftmax_{part}") for part, shape in shapes.items()
    )

    def within(group: Any) -> Function:
        return softmax(reshape(gather(b2s, group), members) + times(x, reshape(gather(w2s, group), (width, members))))

    of_groups = softmax(b1 + times(x, w1))
    group = floor((as_variable(label_index, known_dtype(x)) + 0.5) / members)
    member = rounded(label_index - group * members)
    of_member = times_transpose(one_hot(member, members), within(group))
    of_label = of_member * times_transpose(one_hot(group, groups), of_groups)
    return of_label, of_groups, [within(n) * of_groups[n] for n in range(groups)]
