"""Running a network over minibatches without training it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.kaldi.files.examples import Example
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Array
from plait._src.kaldi.training.minibatches import (
    Minibatch,
    Objectives,
    Run,
    Verdict,
    add_objectives,
    dense,
    expect_columns,
    plain_minibatch,
)
from plait._src.kaldi.training.passes import Shown
from plait._src.kaldi.training.seen import SeenInMinibatch, Times


def score(network: Network, minibatch: Minibatch) -> Objectives:
    return Run(network, minibatch, Times(), records=False, goes_back=False)(network._rng)


def score_with_gradients(network: Network, minibatch: Minibatch, gradients: dict[str, Array]) -> Objectives:
    """Adds each component's gradient, as one vector, to `gradients`."""

    def observe(name: str, arrays: list[Array], shown: list[Shown]) -> None:
        gradients[name] = gradients.get(name, 0) + np.concatenate([x.ravel() for x in arrays], dtype=np.float64)

    return Run(network, minibatch, Times(), records=False, goes_back=True)(network._rng, observe)


def recompute_statistics(network: Network, minibatches: Iterable[Minibatch]) -> Objectives:
    """Replace the components' statistics by those of forward passes, as batch normalisation needs after averaging."""

    def observe(run: Run, name: str, gradients: list[Array], shown: list[Shown]) -> None:
        for leaf in network._components[name].leaves():
            if not leaf.counts_going_back:
                leaf.add_statistics(SeenInMinibatch(run.plan, shown, leaf, Times(), {}, False), network._rng)

    for leaf in network._leaves():
        leaf.zero_statistics()
    totals: Objectives = {}
    for minibatch in minibatches:
        run = Run(network, minibatch, Times(), records=True, goes_back=False)
        add_objectives(totals, run(network._rng, partial(observe, run)))
    network._changed()
    return totals


def output_for(network: Network, example: Example, name: str) -> Array:
    """One output, at the rows for which the example has targets. The targets themselves are not read."""
    if name not in network.outputs or name not in example:
        raise DataError(f"the {'example' if name in network.outputs else 'network'} has no output {excerpt(name)}")
    inputs = {key: rows for key, rows in example.items() if key not in network.outputs}
    for key, rows in inputs.items():
        expect_columns(key, rows.features.shape[1], network.inputs, "input or output")
    kept = []

    def keep(results: Mapping[str, Array], wants_slopes: bool) -> Verdict:
        kept.append(results[name].copy())
        return Verdict({}, {})

    score(network, Minibatch(inputs, {key: rows.indexes for key, rows in example.items() if key not in inputs}, keep))
    return kept[0]


@dataclass
class Accuracy:
    """For each class, the weight of the frames whose largest target it is, and of those where it is the best output."""

    weights: Array
    hits: Array


def with_accuracy(network: Network, example: Example, accuracies: dict[str, Accuracy]) -> Minibatch:
    """A minibatch that adds to each output's accuracy when it runs."""
    minibatch = plain_minibatch(network, example)

    def judge(results: Mapping[str, Array], wants_slopes: bool) -> Verdict:
        for name, output in results.items():
            targets, classes = dense(example[name].features), output.shape[1]
            wanted, weights = targets.argmax(1), targets.sum(1)
            accuracy = accuracies.setdefault(name, Accuracy(np.zeros(classes), np.zeros(classes)))
            accuracy.weights += np.bincount(wanted, weights, classes)
            accuracy.hits += np.bincount(wanted, weights * (output.argmax(1) == wanted), classes)
        return minibatch.judge(results, wants_slopes)

    return replace(minibatch, judge=judge)
