"""Scoring a network on examples, and reporting what training has changed."""

from __future__ import annotations

import copy
import warnings
from typing import Any

import click
import numpy as np

from plait._src.base.errors import DataError
from plait._src.cli.nnet3.models import read_network, use_test_modes
from plait._src.cli.nnet3.objectives import PLAIN, chain_examples, chain_options, per_frame
from plait._src.cli.nnet3.options import (
    Decorator,
    KaldiCommand,
    compiler_hints,
    computation_options,
    hints,
    log,
    option,
    refused,
    together,
    without_derivatives,
)
from plait._src.kaldi import averaging
from plait._src.kaldi.files.examples import Example
from plait._src.kaldi.files.table_writing import for_writing
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Array, Writer
from plait._src.kaldi.training.minibatches import Objective, Objectives, add_objectives, is_quadratic
from plait._src.kaldi.training.scoring import Accuracy, output_for, score, score_with_gradients, with_accuracy

_ORIGIN_OF_SCORES = ":PrintTotalStats():nnet-diagnostics.cc:0"
"""Kaldi's scripts make their reports only from lines that name this place."""


def mode_options(batchnorm: bool) -> Decorator[Any]:
    return together(
        option("batchnorm-test-mode", batchnorm, "Score with batch normalisation's stored statistics."),
        option("dropout-test-mode", True, "Score without dropout."),
    )


_scoring_options = together(computation_options, compiler_hints, without_derivatives)
_accuracy_options = together(
    option("compute-accuracy", True, "Report the share of frames whose best output is their largest target."),
    option("compute-per-dim-accuracy", False, "Report that for each class too."),
)


def _report(what: str, name: str, value: str, frames: float) -> None:
    log(f"Overall {what} for '{name}' is {value} per frame, over {frames:g} frames.", _ORIGIN_OF_SCORES)


def report_plain(network: Network, totals: Objectives) -> None:
    for name, objective in sorted(totals.items()):
        what = "objective" if is_quadratic(network, name) else "log-likelihood"
        _report(what, name, per_frame(objective), objective.weight)


def report_chain(network: Network, totals: Objectives) -> None:
    for name, objective in sorted(totals.items()):
        _report("log-probability", name, per_frame(objective), objective.weight)


def _report_accuracies(accuracies: dict[str, Accuracy], compute_accuracy: bool, compute_per_dim_accuracy: bool) -> None:
    for name, accuracy in sorted(accuracies.items()) if compute_accuracy else ():
        frames = float(accuracy.weights.sum())
        _report("accuracy", name, per_frame(Objective(float(accuracy.hits.sum()), frames)), frames)
        if compute_per_dim_accuracy:
            pairs = zip(accuracy.hits, accuracy.weights, strict=True)
            shares = "".join(f"{hits / weight if weight else -1:g} " for hits, weight in pairs)
            _report("per-dim accuracy vector", name, f" [ {shares}]", frames)


@click.command("nnet3-compute-prob", cls=KaldiCommand)
@click.argument("model")
@click.argument("examples")
@mode_options(batchnorm=True)
@_accuracy_options
@_scoring_options
@hints({"collapse-model": bool})
def compute_prob(
    *, model: str, examples: str, batchnorm_test_mode: bool, dropout_test_mode: bool, **shown: bool
) -> None:
    """Report a Kaldi network's objectives and accuracy on a table of examples."""
    network = read_network(model)
    use_test_modes(network, batchnorm_test_mode, dropout_test_mode)
    totals: Objectives = {}
    accuracies: dict[str, Accuracy] = {}
    PLAIN.each(examples, lambda x: add_objectives(totals, score(network, with_accuracy(network, x, accuracies))))
    report_plain(network, totals)
    _report_accuracies(accuracies, **shown)


@click.command("nnet3-chain-compute-prob", cls=KaldiCommand)
@click.argument("model")
@click.argument("denominator")
@click.argument("examples")
@mode_options(batchnorm=True)
@chain_options
@_scoring_options
@refused({"compute-accuracy": False, "compute-per-dim-accuracy": False}, "the chain objective has no accuracy")
def chain_compute_prob(
    *, model: str, denominator: str, examples: str, batchnorm_test_mode: bool, dropout_test_mode: bool, **options: Any
) -> None:
    """Report a Kaldi network's chain (LF-MMI) objective on a table of examples."""
    network, kind = read_network(model), chain_examples(denominator, options)
    use_test_modes(network, batchnorm_test_mode, dropout_test_mode)
    totals: Objectives = {}
    kind.each(examples, lambda x: add_objectives(totals, score(network, kind.minibatch(network, x))))
    report_chain(network, totals)


@click.command("nnet3-compute-from-egs", cls=KaldiCommand)
@click.argument("model")
@click.argument("examples")
@click.argument("outputs")
@option("apply-exp", False, "Write the exponentials of the outputs.")
@option("output-name", "output", "The output to write.")
@computation_options
@refused({"binary": True}, "for text, write the table as ark,t:")
def compute_from_egs(*, model: str, examples: str, outputs: str, apply_exp: bool, output_name: str) -> None:
    """Write a Kaldi network's output for each example, at the frames of its targets."""
    network = read_network(model)
    with for_writing(outputs, Writer.matrix) as put:

        def write(key: str, example: Example) -> None:
            with np.errstate(over="ignore"):
                output = output_for(network, example, output_name)
                put(key, np.exp(output) if apply_exp else output)

        count = PLAIN.each_with_key(examples, write)
    log(f"Processed {count} examples.")


def _listed(values: dict[str, Any]) -> str:
    return "[ " + "".join(f"{name}:{value:g} " for name, value in values.items()) + "]"


def _gradients_between(
    old: Network, new: Network, position: float, examples: list[Example], shown: dict[str, bool]
) -> dict[str, Array]:
    """The gradient for each frame of `output`, at a position between the two networks."""
    between = copy.deepcopy(new)
    averaging.scale(between, position)
    averaging.absorb(between, copy.deepcopy(old), 1 - position)
    totals: Objectives = {}
    accuracies: dict[str, Accuracy] = {}
    gradients: dict[str, Array] = {}
    for example in examples:
        add_objectives(totals, score_with_gradients(between, with_accuracy(between, example, accuracies), gradients))
    if "output" not in totals:
        raise DataError("the examples have no targets for 'output'")
    report_plain(between, totals)
    _report_accuracies(accuracies, **shown)
    log(f"At position {position:g}, objf per frame is {per_frame(totals['output'])}")
    return {name: gradient * totals["output"].per_frame(1) for name, gradient in gradients.items()}


@click.command("nnet3-show-progress", cls=KaldiCommand)
@click.argument("old_model")
@click.argument("new_model")
@click.argument("examples", required=False)
@option("num-segments", 1, "The places between the models at which the gradient is taken.", least=1)
@_accuracy_options
@_scoring_options
def show_progress(*, old_model: str, new_model: str, examples: str | None, num_segments: int, **shown: bool) -> None:
    """Report how far each component has moved between two Kaldi networks, and with examples what that gained."""
    old, new = read_network(old_model), read_network(new_model)
    if reason := averaging.mismatch(old, new):
        # Kaldi's scripts call this after adding a layer too, and stop if it fails.
        warnings.warn(f"no progress can be shown for {new_model!r}: {reason}", stacklevel=1)
        return
    before, after = (averaging.parameters_by_component(x) for x in (old, new))
    changes = {name: end - start for (name, start), end in zip(before.items(), after.values(), strict=True)}
    if examples:
        read, gains = PLAIN.all(examples), dict.fromkeys(changes, 0.0)
        for segment in range(num_segments):
            gradients = _gradients_between(old, new, (segment + 0.5) / num_segments, read, shown)
            for (name, change), new_name in zip(changes.items(), after, strict=True):
                gains[name] += gradients[new_name] @ change / num_segments
        log(f"Total objf change per component is {_listed(gains)}")
    distances, old_norms, new_norms = (
        {name: np.linalg.norm(vector) for name, vector in vectors.items()} for vectors in (changes, before, after)
    )
    log(f"Parameter differences per layer are {_listed(distances)}")
    log(f"Norms of parameter matrices from <new-nnet-in> are {_listed(new_norms)}")
    with np.errstate(all="ignore"):
        log(
            f"Relative parameter differences per layer are {_listed({x: distances[x] / old_norms[x] for x in changes})}"
        )
