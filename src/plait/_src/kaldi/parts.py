"""A network's insides, for the commands that describe and edit models."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.kaldi import files
from plait._src.kaldi.components.base import Component
from plait._src.kaldi.network import Network
from plait._src.kaldi.nodes import Node


class Parts(NamedTuple):
    nodes: dict[str, Node]
    components: dict[str, Component]
    acoustic: files.Acoustic | None
    """The transition model and the priors, which a raw network lacks."""


def parts_of(network: Network) -> Parts:
    """The dicts are copies. What is in them is the network's own."""
    return Parts(dict(network._nodes), dict(network._components), network._acoustic)


def leaves_of(network: Network) -> list[Component]:
    """Its components, with each composite's parts in its place."""
    return network._leaves()


def rewire(network: Network, nodes: dict[str, Node], components: dict[str, Component], source: str) -> None:
    """After an error, which cites `source`, the network is as it was."""
    network._replace(nodes, components, source)


def set_acoustic(network: Network, acoustic: files.Acoustic | None) -> None:
    network._acoustic = acoustic


def described_nodes(network: Network) -> list[str]:
    """Their config lines, with dimensions."""
    return network._node_lines(with_dims=True)


def model_file_of(network: Network) -> files.ModelFile:
    """The inverse of `network_of`."""
    return network._model_file()
