"""Finding the nodes that a configuration names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from plait._src.cntk.brainscript.config import Block, Value
from plait._src.cntk.brainscript.config.values import nearest
from plait._src.cntk.brainscript.network import Network
from plait._src.model.graph.variable import Variable

_KEY = re.compile(r"(?<![\w.])([\w.]+)[ \t]*=")


def names_in(value: Value) -> list[str]:
    """The names of `a:b` or `(a, b)`."""
    return [name for item in value.items() for name in re.split(r"[,\s]+", item.text()) if name]


def unknown_node(network: Network, value: Value, name: str) -> Exception:
    close = nearest(name, network.nodes, 0.6)
    return value.error(f"the network has no node {name!r}", hint=f"Did you mean {close!r}?" if close else "")


def named_nodes(network: Network, block: Block, key: str) -> list[Variable]:
    """The nodes that a key lists, if it is set."""
    nodes = []
    if value := block.find(key):
        for name in names_in(value):
            if (node := network.find(name)) is None:
                raise unknown_node(network, value, name)
            nodes.append(node)
    return nodes


def inputs_by_name(network: Network, roots: Sequence[Variable], reader: Value) -> dict[str, Variable]:
    """The inputs under `roots`. One with several names goes by the first that the reader has as a key."""
    keys = {word.lower() for layer in reader.layers for word in _KEY.findall(layer.string)}
    return {min(network.names_of(x), key=lambda name: name.lower() not in keys): x for x in network.inputs_of(roots)}


def in_file_name(node_name: str) -> str:
    """A model's names may come from anyone, and must not lead to another folder."""
    return re.sub(r"[/\\:\0]", "_", node_name)
