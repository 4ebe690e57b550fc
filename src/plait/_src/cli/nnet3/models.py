"""Making, describing, converting and editing models."""

from __future__ import annotations

import os
from dataclasses import replace

import click
import numpy as np

from plait._src.base.errors import DataError
from plait._src.cli.nnet3.edits import apply_edits
from plait._src.cli.nnet3.options import KaldiCommand, binary_option, log, option, read_text, together
from plait._src.kaldi import averaging, files
from plait._src.kaldi.components import BatchNorm, Component, Composite, Updatable
from plait._src.kaldi.components.blocks import RepeatedAffine
from plait._src.kaldi.components.dropout import Masking
from plait._src.kaldi.network import Network, network_of
from plait._src.kaldi.parts import described_nodes, leaves_of, model_file_of, parts_of, rewire, set_acoustic


def read_network(location: str, seed: int = 0, keeps_acoustic: bool = False) -> Network:
    """Of an acoustic model, only the network is kept unless `keeps_acoustic`."""
    model = files.read_model(location, may_run=True)
    return network_of(model if keeps_acoustic else replace(model, acoustic=None), location, seed % 2**32)


def read_acoustic_model(location: str) -> tuple[Network, files.Acoustic]:
    network = read_network(location, keeps_acoustic=True)
    if not (acoustic := parts_of(network).acoustic):
        raise DataError(f"{location!r} is a raw network, with no transition model or priors", hint="Use a .mdl file.")
    return network, acoustic


def is_same_file(model_in: str, model_out: str) -> bool:
    """If so, a raw network must not be written, or an acoustic model would lose its transition model and priors."""
    return os.path.isfile(model_in) and os.path.isfile(model_out) and os.path.samefile(model_in, model_out)


def write_network(network: Network, location: str, binary: bool) -> None:
    files.write_model(model_file_of(network), location, binary, may_run=True)
    log(f"Wrote the model to {location}")


def _read_config(network: Network, location: str) -> None:
    network.read_config(read_text(location), location)


def _adjust(network: Network, learning_rate: float, edits_config: str, edits: str, scale: float = 1) -> None:
    for component in parts_of(network).components.values():
        if learning_rate >= 0 and isinstance(component, Updatable) and component.is_updatable:
            component.set_learning_rate(learning_rate)
    averaging.scale(network, scale)
    if edits_config:
        apply_edits(network, read_text(edits_config), edits_config)
    apply_edits(network, edits.replace(";", "\n"), "--edits")


def _set_test_mode(network: Network, kind: type[BatchNorm | Masking], mode: bool) -> None:
    for leaf in leaves_of(network):
        if isinstance(leaf, kind):
            leaf.test_mode = mode


def use_test_modes(network: Network, batchnorm: bool, dropout: bool) -> None:
    """For a network that has not run yet. False leaves a mode as it is."""
    if batchnorm:
        _set_test_mode(network, BatchNorm, True)
    if dropout:
        _set_test_mode(network, Masking, True)


def _as_blocks(component: Component) -> Component:
    if isinstance(component, Composite):
        component.parts = [_as_blocks(part) for part in component.parts]
    return component.as_blocks() if isinstance(component, RepeatedAffine) else component


@click.command("nnet3-info", cls=KaldiCommand)
@click.argument("model")
def info(model: str) -> None:
    """Describe a Kaldi network's context, nodes and components."""
    describe(read_network(model))


def describe(network: Network) -> None:
    if "output" in network.outputs and network.inputs.keys() - {"ivector"} == {"input"}:
        left, right = network.context
        click.echo(f"left-context: {left}\nright-context: {right}")
    count = sum(parameter.size for leaf in leaves_of(network) for parameter in leaf.parameters())
    click.echo("\n".join([f"num-parameters: {count}", f"modulus: {network.modulus}", *described_nodes(network)]))
    with np.errstate(all="ignore"):
        for name, component in parts_of(network).components.items():
            click.echo(f"component name={name} type={component.info()}")


@click.command("nnet3-init", cls=KaldiCommand)
@click.argument("locations", nargs=-1, metavar="[MODEL_IN] CONFIG MODEL_OUT")
@binary_option
@option("srand", 0, "The seed for the initial parameters.")
def init(locations: tuple[str, ...], binary: bool, srand: int) -> None:
    """Make a raw Kaldi network from a config, or add the config to an existing one."""
    if len(locations) not in (2, 3):
        raise click.UsageError(f"Expected 2 or 3 arguments, and got {len(locations)}.")
    *existing, config, model_out = locations
    if existing:
        network = read_network(existing[0], srand, keeps_acoustic=is_same_file(existing[0], model_out))
    else:
        network = Network(srand % 2**32)
    _read_config(network, config)
    write_network(network, model_out, binary)


_copy_options = together(
    click.argument("model_in"),
    click.argument("model_out"),
    binary_option,
    option("nnet-config", "", "A config that adds or replaces nodes and components."),
    option("learning-rate", -1.0, "If not negative, the learning rate of every component, before its factor."),
    option("edits-config", "", "A file of edits, applied after --nnet-config."),
    option("edits", "", "Edits, with semicolons between them."),
    option("scale", 1.0, "A factor for all parameters."),
    option("prepare-for-test", False, "Put batch normalisation and dropout in test mode."),
)


@click.command("nnet3-copy", cls=KaldiCommand)
@_copy_options
@click.option(
    "--batchnorm-test-mode", type=bool, help="A mode for batch normalisation, unless --prepare-for-test is set."
)
def copy(
    *,
    model_in: str,
    model_out: str,
    binary: bool,
    nnet_config: str,
    learning_rate: float,
    edits_config: str,
    edits: str,
    scale: float,
    prepare_for_test: bool,
    batchnorm_test_mode: bool | None,
) -> None:
    """Copy a raw Kaldi network, and convert or edit it on the way."""
    network = read_network(model_in, keeps_acoustic=is_same_file(model_in, model_out))
    if nnet_config:
        _read_config(network, nnet_config)
    _adjust(network, learning_rate, edits_config, edits, scale)
    if batchnorm_test_mode is not None:
        _set_test_mode(network, BatchNorm, batchnorm_test_mode)
    use_test_modes(network, batchnorm=prepare_for_test, dropout=prepare_for_test)
    write_network(network, model_out, binary)


@click.command("nnet3-am-copy", cls=KaldiCommand)
@_copy_options
@option("raw", False, "Write only the network, without the transition model and priors.")
@option("set-raw-nnet", "", "A raw network to put in place of the model's own, before all else.")
@option("convert-repeated-to-block", False, "Turn repeated affine components into block affine ones.")
def am_copy(
    *,
    model_in: str,
    model_out: str,
    binary: bool,
    nnet_config: str,
    learning_rate: float,
    edits_config: str,
    edits: str,
    scale: float,
    prepare_for_test: bool,
    raw: bool,
    set_raw_nnet: str,
    convert_repeated_to_block: bool,
) -> None:
    """Copy a Kaldi acoustic model (.mdl), and convert or edit it on the way."""
    network, acoustic = read_acoustic_model(model_in)
    if set_raw_nnet:
        network = read_network(set_raw_nnet)
    if nnet_config:
        _read_config(network, nnet_config)
    if convert_repeated_to_block:
        nodes, components, _ = parts_of(network)
        rewire(network, nodes, {name: _as_blocks(x) for name, x in components.items()}, model_in)
    _adjust(network, learning_rate, edits_config, edits)
    averaging.scale(network, scale)
    use_test_modes(network, batchnorm=prepare_for_test, dropout=prepare_for_test)
    if not raw and acoustic.priors.size not in (0, dim := network.outputs.get("output", 0)):
        raise DataError(
            f"{model_in!r} has {acoustic.priors.size} priors, and the new network's output has {dim} elements",
            hint="Make a model for the new network with nnet3-am-init, or write it alone with --raw.",
        )
    set_acoustic(network, None if raw else acoustic)
    write_network(network, model_out, binary)
