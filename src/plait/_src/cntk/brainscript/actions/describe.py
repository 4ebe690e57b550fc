"""The `dumpnode` and `plot` actions."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator

from plait._src.base.outputs import replacing
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.formatting import column_major
from plait._src.cntk.brainscript.running.log import log, warn
from plait._src.cntk.brainscript.running.nodes import unknown_node
from plait._src.engine.runtime.world import world
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

_ALL_NODES = "__AllNodes__"
_RULE = "#" * 68


def _write_lines(path: str, lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(encoded(f"{line}\n") for line in lines)


def _dimensions(node: Variable, separator: str) -> str:
    return separator.join(map(str, column_major(node.shape)))


class DumpNode(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        self._network, name = self.described_network(), block.text("nodeName", _ALL_NODES)
        output = block.find("outputFile")
        self._path = output.new_file() if output else f"{self.model_path()}.{name}.txt"
        self._has_values, self._has_metadata = block.flag("printValues", True), block.flag("printMetadata", True)
        if not (self._has_values or self._has_metadata):
            raise block.value("printValues").error("printMetadata is false too, which leaves nothing to write")
        self._nodes = _chosen(self._network, block, name)
        self.summary = f"Dumping {len(self._nodes)} nodes to {self._path}."

    def run(self) -> None:
        log(self.summary)
        lines = (line for name, node in self._nodes.items() for line in self._lines(name, node))
        world().on_main("dumping nodes", lambda: _write_lines(self._path, lines))

    def _lines(self, name: str, node: Variable) -> Iterator[str]:
        network, operation = self._network, self._network.operation(node)
        if self._has_metadata:
            operands = ",".join(operand.name for operand in network.operands(node))
            line = f"{name}={operation}{f'({operands})' if operands else ''} [{_dimensions(node, ',')}]"
            if operation == "LearnableParameter":
                line += f"   learningRateMultiplier={network.multiplier(node):f}"
                line += f"  NeedsGradient={str(node.is_parameter).lower()}"
            yield from ("", line)
        if self._has_values and isinstance(node, Stored):
            # A line for each index of the first axis, which is the last in Python's order.
            for row in store_of(node).read().reshape(-1, column_major(node.shape)[0]).T:
                yield " ".join(f"{value:.9g}" if 0 < abs(value) < 1e-4 else f"{value:.9f}" for value in row.tolist())
            if self._has_metadata:
                yield _RULE


def _chosen(network: Network, block: Block, name: str) -> dict[str, Variable]:
    everything = dict(sorted(network.nodes.items()))
    if (pattern := block.find("nodeNameRegex")) and pattern.text():
        try:
            matches = re.compile(pattern.text()).fullmatch
        except (re.error, RecursionError, OverflowError) as error:
            raise pattern.error(f"that is not a regular expression: {error}") from None
        if not (found := {name: node for name, node in everything.items() if matches(name)}):
            raise pattern.error("no node's whole name matches it")
        return found
    if name == _ALL_NODES:
        return everything
    if (node := network.find(name)) is None:
        raise unknown_node(network, block.value("nodeName"), name)
    return {name: node}


class Plot(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        self._network, output = self.described_network(), block.find("outputDotFile")
        self._path = output.new_file() if output else f"{self.model_path()}.dot"
        self.summary = f"Drawing {len(self._network.nodes)} nodes in {self._path}."
        self._render, picture = block.find("renderCmd"), block.find("outputFile")
        self._command = ""
        if self._render and self._render.text() and picture and picture.text():
            if context.allows_shell:
                paths = {"<IN>": self._path, "<OUT>": picture.file_name()}
                self._command = _with_paths(self._render.text(), paths)
            else:
                warn(f"{self._render.position}: renderCmd is a shell command, and only runs with --allow-shell")

    def run(self) -> None:
        log(self.summary)
        world().on_main("drawing the network", self._draw)

    def _draw(self) -> None:
        _write_lines(self._path, _graphviz(self._network))
        if self._render and self._command:
            log(f"Running: {self._command}")
            if status := subprocess.run(self._command, shell=True, check=False).returncode:
                raise self._render.error(f"that command failed with status {status}")


def _with_paths(command: str, paths: dict[str, str]) -> str:
    """Each path becomes one quoted word, in place of any quotes around its mark."""
    quote = shlex.quote if os.name == "posix" else lambda path: f'"{path}"'
    return re.sub(r"""(["']?)(<IN>|<OUT>)\1""", lambda mark: quote(paths[mark[2]]), command)


def _quoted(*lines: str) -> str:
    escaped = (re.sub(r'["\\]', r"\\\g<0>", line.replace("&", "&amp;")).replace("\n", " ") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _graphviz(network: Network) -> Iterator[str]:
    colours = dict.fromkeys(network.inputs, "palegreen") | dict.fromkeys(network.outputs, "lightblue")
    colours |= dict.fromkeys([*network.evaluations, *network.criteria], "salmon")
    yield "digraph network {\n  rankdir = BT;\n  node [style = filled];"
    for name, node in network.nodes.items():
        label = _quoted(name, f"{network.operation(node)} [{_dimensions(node, ' x ')}]")
        shape, colour = ("box", "lightgrey") if isinstance(node, Stored) else ("ellipse", colours.get(node, "white"))
        yield f"  {_quoted(name)} [label = {label}, shape = {shape}, fillcolor = {colour}];"
    for name, node in network.nodes.items():
        style = " [style = dashed]" if network.operation(node) in ("PastValue", "FutureValue") else ""
        yield from (f"  {_quoted(operand.name)} -> {_quoted(name)}{style};" for operand in network.operands(node))
    yield "}"
