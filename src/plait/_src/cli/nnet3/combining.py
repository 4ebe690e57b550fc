"""Averaging networks: all that are given, or as many as score best."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import click

from plait._src.base.errors import ArgumentError, DataError
from plait._src.cli.nnet3.models import is_same_file, read_network, use_test_modes, write_network
from plait._src.cli.nnet3.objectives import PLAIN, Examples, chain_examples, chain_options
from plait._src.cli.nnet3.options import KaldiCommand, binary_option, computation_options, hints, log, option, together
from plait._src.cli.nnet3.scoring import mode_options, report_chain, report_plain
from plait._src.kaldi import averaging
from plait._src.kaldi.components import BatchNorm
from plait._src.kaldi.components.dropout import Masking
from plait._src.kaldi.network import Network
from plait._src.kaldi.parts import leaves_of, parts_of, set_acoustic
from plait._src.kaldi.training.minibatches import Objective, Objectives
from plait._src.kaldi.training.scoring import recompute_statistics, score


def _expect_arguments(locations: Sequence[str], least: int) -> None:
    if len(locations) < least:
        raise click.UsageError(f"Expected at least {least} arguments, and got {len(locations)}.")


def _add(total: Network, location: str, weight: float) -> None:
    network = read_network(location)
    if reason := averaging.mismatch(total, network):
        raise DataError(f"cannot average {location!r}: {reason}")
    averaging.absorb(total, network, weight)


def _write(network: Network, models: Sequence[str], model_out: str, binary: bool) -> None:
    """Written over one of the models, it keeps that one's transition model and priors."""
    if any(is_same_file(model, model_out) for model in models):
        set_acoustic(network, parts_of(read_network(model_out, keeps_acoustic=True)).acoustic)
    write_network(network, model_out, binary)


def _shares(weights: str, count: int) -> list[float]:
    try:
        numbers = [float(word) for word in weights.split(":") if word] if weights else [1.0] * count
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(0 <= x < math.inf for x in numbers) or not sum(numbers):
        raise ArgumentError(
            f"--weights={weights} must have a number for each of the {count} models, with colons between them",
            hint="None may be negative, and not all may be 0.",
        )
    return [x / sum(numbers) for x in numbers]


@click.command("nnet3-average", cls=KaldiCommand)
@click.argument("locations", nargs=-1, metavar="MODEL... MODEL_OUT")
@binary_option
@option("weights", "", "A weight for each model, with colons between them. They are scaled to add up to 1.")
@hints({"num-threads": int})
def average(locations: tuple[str, ...], binary: bool, weights: str) -> None:
    """Average the parameters and the statistics of raw Kaldi networks."""
    _expect_arguments(locations, 2)
    *models, model_out = locations
    shares, total = _shares(weights, len(models)), read_network(models[0])
    averaging.scale(total, shares[0])
    for model, share in zip(models[1:], shares[1:], strict=True):
        _add(total, model, share)
    _write(total, models, model_out, binary)


def _mean_objective(network: Network, kind: Examples, examples: list[Any]) -> float:
    """Of all outputs together. A model that has diverged is the worst of all."""
    total = Objective()
    for example in examples:
        for objective in score(network, kind.minibatch(network, example)).values():
            total = total.plus(objective)
    mean = total.per_frame(total.total + total.penalty)
    return mean if math.isfinite(mean) else -math.inf


def _combine(
    kind: Examples,
    report: Callable[[Network, Objectives], None],
    locations: Sequence[str],
    *,
    binary: bool,
    max_objective_evaluations: int,
    batchnorm_test_mode: bool,
    dropout_test_mode: bool,
) -> None:
    *models, table, model_out = locations
    running, examples = read_network(models[0]), kind.all(table)
    modes = [leaf.test_mode for leaf in leaves_of(running) if isinstance(leaf, BatchNorm | Masking)]
    use_test_modes(running, batchnorm_test_mode, dropout_test_mode)
    best, best_count = copy.deepcopy(running), 1
    first_objective = best_objective = _mean_objective(running, kind, examples)
    log(f"objective function using the last model is {first_objective:g}")
    stride = math.ceil(len(models) / max_objective_evaluations)
    for count, model in enumerate(models[1:], 2):
        averaging.scale(running, 1 - 1 / count)
        _add(running, model, 1 / count)
        if (count - 1) % stride == 0 or count == len(models):
            objective = _mean_objective(running, kind, examples)
            log(f"Combining last {count} models, objective function is {objective:g}")
            if objective > best_objective:
                best, best_count, best_objective = copy.deepcopy(running), count, objective
    if best_objective == -math.inf:
        raise DataError("no average of the models has a finite objective")
    log(f"Combining {best_count} nnets, objective function changed from {first_objective:g} to {best_objective:g}")
    for leaf, mode in zip((x for x in leaves_of(best) if isinstance(x, BatchNorm | Masking)), modes, strict=True):
        leaf.test_mode = mode
    if any(isinstance(leaf, BatchNorm) for leaf in leaves_of(best)):
        report(best, recompute_statistics(best, (kind.with_every_branch(best, example) for example in examples)))
    _write(best, models, model_out, binary)


_combining_options = together(
    binary_option,
    option("max-objective-evaluations", 30, "With more models than this, several are added at a time.", least=1),
    mode_options(batchnorm=False),
    computation_options,
)


@click.command("nnet3-combine", cls=KaldiCommand)
@click.argument("locations", nargs=-1, metavar="MODEL... EXAMPLES MODEL_OUT")
@_combining_options
def combine(locations: tuple[str, ...], **options: Any) -> None:
    """Average the first so many raw Kaldi networks as score best on examples. Give the newest first."""
    _expect_arguments(locations, 3)
    _combine(PLAIN, report_plain, locations, **options)


@click.command("nnet3-chain-combine", cls=KaldiCommand)
@click.argument("locations", nargs=-1, metavar="DENOMINATOR MODEL... EXAMPLES MODEL_OUT")
@_combining_options
@chain_options
def chain_combine(locations: tuple[str, ...], **options: Any) -> None:
    """Average the first so many raw Kaldi networks as have the best chain (LF-MMI) objective. Give the newest first."""
    _expect_arguments(locations, 4)
    kind = chain_examples(locations[0], options)
    _combine(kind, report_chain, locations[1:], **options)
