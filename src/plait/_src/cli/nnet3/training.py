"""Training a network on a table of minibatches."""

from __future__ import annotations

from typing import Any

import click
from threadpoolctl import threadpool_limits

from plait._src.cli.nnet3.models import is_same_file, read_network, write_network
from plait._src.cli.nnet3.objectives import PLAIN, Examples, chain_examples, chain_options, per_frame
from plait._src.cli.nnet3.options import (
    KaldiCommand,
    binary_option,
    compiler_hints,
    computation_options,
    hints,
    log,
    option,
    together,
)
from plait._src.kaldi.training.minibatches import Objectives, add_objectives
from plait._src.kaldi.training.trainer import Options, Trainer

_LATEST_TIME = 2**31 - 1
"""Kaldi's way to say that there is no limit."""


def _report_phase(objectives: Objectives, first: int, last: int) -> None:
    for name, objective in sorted(objectives.items()):
        result = f"{per_frame(objective)} over {objective.weight:g} frames"
        log(f"Average objective function for '{name}' for minibatches {first}-{last} is {result}.")


def _report_totals(objectives: Objectives, trainer: Trainer) -> None:
    for name, objective in sorted(objectives.items()):
        result = f"{per_frame(objective)} over {objective.weight:g} frames"
        log(f"Overall average objective function for '{name}' is {result}.")
        log(f"[this line is to be parsed by a script:] log-prob-per-frame={objective.per_frame(objective.total):g}")
    changes = trainer.changes
    limits = [(f"For {name}, per-component", changes.times_limited[name]) for name in changes.pending]
    for subject, count in [*limits, ("The global", changes.times_limited_globally)]:
        if count:
            log(f"{subject} max-change was enforced {100 * count / changes.times_applied:g} % of the time.")


_training_options = together(
    binary_option,
    option("momentum", 0.0, "The share of each change that carries over to the next.", least=0, most=1),
    option(
        "max-param-change", 2.0, "The largest norm of one minibatch's change to all parameters; 0 for any.", least=0
    ),
    option("l2-regularize-factor", 1.0, "A factor for each component's l2-regularize.", least=0),
    option("backstitch-training-scale", 0.0, "The size of a step backwards that precedes the step forwards.", least=0),
    option("backstitch-training-interval", 1, "Use backstitch once in so many minibatches.", least=1),
    option(
        "batchnorm-stats-scale",
        0.8,
        "How much of batch normalisation's statistics each minibatch keeps.",
        least=0,
        most=1,
    ),
    option("store-component-stats", True, "Gather the components' statistics."),
    option("zero-component-stats", True, "Forget the components' statistics first."),
    option("optimization.min-deriv-time", None, "Derivatives are zero before this time."),
    option("optimization.max-deriv-time", None, "Derivatives are zero after this time."),
    option("optimization.max-deriv-time-relative", None, "The same, counted from the time of the last output."),
    option("print-interval", 100, "Report the objective once in so many minibatches.", least=1),
    option("srand", 0, "The seed for dropout, self-repair and constraints."),
    computation_options,
    compiler_hints,
    hints(
        {
            "read-cache": str,
            "write-cache": str,
            "binary-write-cache": bool,
            "cuda-cache-memory": bool,
            "cuda-memory-proportion": float,
        }
    ),
)


def _train(
    kind: Examples, *, model_in: str, examples: str, model_out: str, binary: bool, print_interval: int, **options: Any
) -> None:
    if options["max_deriv_time_relative"] == _LATEST_TIME:
        options["max_deriv_time_relative"] = None
    network = read_network(model_in, keeps_acoustic=is_same_file(model_in, model_out))
    trainer, count = Trainer(network, Options(**options)), 0
    totals: Objectives = {}
    recent: Objectives = {}

    def step(example: Any) -> None:
        nonlocal count
        objectives = trainer.train(kind.minibatch(network, example))
        add_objectives(totals, objectives)
        add_objectives(recent, objectives)
        count += 1
        if count % print_interval == 0:
            _report_phase(recent, count - print_interval, count - 1)
            recent.clear()

    # After each of NumPy's small products, its threads would spin on the cores that Plait's need.
    with threadpool_limits(1, "blas"):
        kind.each(examples, step)
    _report_totals(totals, trainer)
    write_network(network, model_out, binary)


@click.command("nnet3-train", cls=KaldiCommand)
@click.argument("model_in")
@click.argument("examples")
@click.argument("model_out")
@_training_options
def train(**options: Any) -> None:
    """Train a raw Kaldi network. Each entry of the table of examples is one minibatch."""
    _train(PLAIN, **options)


@click.command("nnet3-chain-train", cls=KaldiCommand)
@click.argument("model_in")
@click.argument("denominator")
@click.argument("examples")
@click.argument("model_out")
@chain_options
@option("apply-deriv-weights", True, "Weight each frame's derivative as its example says.")
@_training_options
def chain_train(denominator: str, **options: Any) -> None:
    """Train a raw Kaldi network by LF-MMI. Each entry of the table of chain examples is one minibatch."""
    kind = chain_examples(denominator, options)
    _train(kind, **options)
