"""What an acoustic model has besides its network: the transition model and the priors."""

from __future__ import annotations

import warnings
from dataclasses import replace

import click
import numpy as np

from plait._src.base.errors import DataError
from plait._src.cli.nnet3.models import describe, read_acoustic_model, read_network, write_network
from plait._src.cli.nnet3.options import KaldiCommand, binary_option, log, option
from plait._src.kaldi.files import Acoustic
from plait._src.kaldi.files.transitions import TransitionModel, read_topology, read_transitions
from plait._src.kaldi.files.trees import initial_transitions, read_tree
from plait._src.kaldi.locations import reader_of
from plait._src.kaldi.parts import set_acoustic
from plait._src.kaldi.tokens import Array


def _transitions(locations: list[str]) -> TransitionModel:
    """From a file that starts with them, or from a tree and a topology."""
    with reader_of(locations[0], may_run=True) as reader:
        if len(locations) == 1:
            return read_transitions(reader)
        tree = read_tree(reader)
    with reader_of(locations[1], may_run=True) as reader:
        return initial_transitions(tree, read_topology(reader))


@click.command("nnet3-am-init", cls=KaldiCommand)
@click.argument("locations", nargs=-1, metavar="(TRANSITION_MODEL | TREE TOPOLOGY) MODEL_IN MODEL_OUT")
@binary_option
def am_init(locations: tuple[str, ...], binary: bool) -> None:
    """Make a Kaldi acoustic model (.mdl) from a raw network, and a transition model or else a tree and a topology."""
    if len(locations) not in (3, 4):
        raise click.UsageError(f"Expected 3 or 4 arguments, and got {len(locations)}.")
    *sources, model_in, model_out = locations
    transitions, network = _transitions(sources), read_network(model_in)
    pdfs = 1 + max((max(row[2:]) for row in transitions.rows), default=-1)
    if (dim := network.outputs.get("output", pdfs)) != pdfs:
        warnings.warn(f"{sources[0]!r} has {pdfs} pdfs, and the network's output has {dim} elements", stacklevel=1)
    set_acoustic(network, Acoustic(transitions, np.zeros(0, np.float32)))
    write_network(network, model_out, binary)


@click.command("nnet3-am-info", cls=KaldiCommand)
@click.argument("model")
def am_info(model: str) -> None:
    """Describe a Kaldi acoustic model's dimensions, priors and network."""
    network, acoustic = read_acoustic_model(model)
    priors, inputs = acoustic.priors, network.inputs
    click.echo(f"input-dim: {inputs.get('input', -1)}\nivector-dim: {inputs.get('ivector', -1)}")
    click.echo(f"num-pdfs: {network.outputs.get('output', -1)}\nprior-dimension: {priors.size}")
    if priors.size:
        click.echo(f"prior-sum: {priors.sum():g}\nprior-min: {priors.min():g}\nprior-max: {priors.max():g}")
    click.echo("# Nnet info follows.")
    describe(network)


def _report_change(old: Array, new: Array) -> None:
    if old.shape != new.shape:
        log("The model had no priors.")
        return
    pdf = np.abs(new - old).argmax()
    log(f"Adjusting priors: largest absolute difference was for pdf {pdf}, {old[pdf]:g} -> {new[pdf]:g}")
    with np.errstate(all="ignore"):
        shares = old / old.sum(dtype=np.float64)
        divergence = (shares * np.log(shares / new))[shares > 0].sum()
    log(f"Adjusting priors: K-L divergence from old to new is {divergence:g}")


@click.command("nnet3-am-adjust-priors", cls=KaldiCommand)
@click.argument("model_in")
@click.argument("counts")
@click.argument("model_out")
@binary_option
@option(
    "prior-floor", 1e-15, "The smallest prior. A pdf whose prior is 0 would get an infinite score.", least=0, most=1
)
def am_adjust_priors(*, model_in: str, counts: str, model_out: str, binary: bool, prior_floor: float) -> None:
    """Set a Kaldi acoustic model's priors from a vector of summed posteriors."""
    network, acoustic = read_acoustic_model(model_in)
    with reader_of(counts, may_run=True) as reader:
        sums = reader.vector().astype(np.float64)
    if len(sums) != (dim := network.outputs.get("output", 0)):
        raise DataError(f"{counts!r} has {len(sums)} numbers, and the network's output has {dim} elements")
    if not (np.isfinite(sums).all() and (sums >= 0).all() and sums.any()):
        raise DataError(f"{counts!r} must have finite counts that are not negative, and not all 0")
    priors = np.maximum(sums / sums.sum(), prior_floor).astype(np.float32)
    _report_change(acoustic.priors, priors)
    set_acoustic(network, replace(acoustic, priors=priors))
    write_network(network, model_out, binary)
