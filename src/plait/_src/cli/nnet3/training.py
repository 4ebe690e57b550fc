"""Training a network on a table of minibatches."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import click

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.cli.nnet3.computing import about
from plait._src.cli.nnet3.models import is_same_file, read_network, write_network
from plait._src.cli.nnet3.options import KaldiCommand, binary_option, computation_options, hints, log, option
from plait._src.kaldi.files.examples import read_example
from plait._src.kaldi.files.tables import in_order
from plait._src.kaldi.training import Objective, Options, Trainer

_LATEST_TIME = 2**31 - 1
"""Kaldi's way to say that there is no limit."""


def _mean(objective: Objective) -> float:
    return objective.total / objective.weight if objective.weight else math.nan


# Kaldi's scripts search the logs for lines of these forms.


def _report_phase(objectives: dict[str, Objective], first: int, last: int) -> None:
    for name, objective in sorted(objectives.items()):
        result = f"{_mean(objective):g} over {objective.weight:g} frames"
        log(f"Average objective function for '{name}' for minibatches {first}-{last} is {result}.")


def _report_totals(objectives: dict[str, Objective], trainer: Trainer) -> None:
    for name, objective in sorted(objectives.items()):
        log(
            f"Overall average objective function for '{name}' is {_mean(objective):g} over {objective.weight:g} frames."
        )
        log(f"[this line is to be parsed by a script:] log-prob-per-frame={_mean(objective):g}")
    changes = trainer.changes
    limits = [(f"For {name}, per-component", changes.times_limited[name]) for name in changes.pending]
    for subject, count in [*limits, ("The global", changes.times_limited_globally)]:
        if count:
            log(f"{subject} max-change was enforced {100 * count / changes.times_applied:g} % of the time.")


@click.command("nnet3-train", cls=KaldiCommand)
@click.argument("model_in")
@click.argument("examples")
@click.argument("model_out")
@binary_option
@option("momentum", 0.0, "The share of each change that carries over to the next.", least=0, most=1)
@option("max-param-change", 2.0, "The largest norm of one minibatch's change to all parameters; 0 for any.", least=0)
@option("l2-regularize-factor", 1.0, "A factor for each component's l2-regularize.", least=0)
@option("backstitch-training-scale", 0.0, "The size of a step backwards that precedes the step forwards.", least=0)
@option("backstitch-training-interval", 1, "Use backstitch once in so many minibatches.", least=1)
@option(
    "batchnorm-stats-scale", 0.8, "How much of batch normalisation's statistics each minibatch keeps.", least=0, most=1
)
@option("store-component-stats", True, "Gather the components' statistics.")
@option("zero-component-stats", True, "Forget the components' statistics first.")
@option("optimization.min-deriv-time", None, "Derivatives are zero before this time.")
@option("optimization.max-deriv-time", None, "Derivatives are zero after this time.")
@option("optimization.max-deriv-time-relative", None, "The same, counted from the time of the last output.")
@option("print-interval", 100, "Report the objective once in so many minibatches.", least=1)
@option("srand", 0, "The seed for dropout, self-repair and constraints.")
@computation_options
@hints(
    {
        "read-cache": str,
        "write-cache": str,
        "binary-write-cache": bool,
        "compiler.cache-capacity": int,
        "compiler.use-shortcut": bool,
        "cuda-cache-memory": bool,
        "cuda-memory-proportion": float,
    }
)
def train(*, model_in: str, examples: str, model_out: str, binary: bool, print_interval: int, **options: Any) -> None:
    """Train a raw Kaldi network. Each entry of the table of examples is one minibatch."""
    if options["max_deriv_time_relative"] == _LATEST_TIME:
        options["max_deriv_time_relative"] = None
    network = read_network(model_in, keeps_acoustic=is_same_file(model_in, model_out))
    trainer = Trainer(network, Options(**options))
    totals: dict[str, Objective] = defaultdict(Objective)
    recent: dict[str, Objective] = defaultdict(Objective)
    # The keys of examples mean nothing, and an archive that is given once for each epoch repeats them.
    with in_order(examples, read_example, may_repeat_keys=True) as minibatches:
        for count, (key, example) in enumerate(minibatches, 1):
            with about(f"example {excerpt(key)}"):
                for name, objective in trainer.train(example).items():
                    totals[name], recent[name] = totals[name].plus(objective), recent[name].plus(objective)
            if count % print_interval == 0:
                _report_phase(recent, count - print_interval, count - 1)
                recent.clear()
    if not totals:
        raise DataError(f"{examples!r} has no examples")
    _report_totals(totals, trainer)
    write_network(network, model_out, binary)
