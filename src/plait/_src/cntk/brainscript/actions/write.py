"""The `write` action."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import BinaryIO

from plait._src.base.drafts import is_stream
from plait._src.base.outputs import replacing_together
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.actions.htk_writer import HtkWriter
from plait._src.cntk.brainscript.actions.tag_writer import TagWriter
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.readers import Minibatch
from plait._src.cntk.brainscript.running.formatting import Format, Place, as_sequences, column_major
from plait._src.cntk.brainscript.running.log import log, warn
from plait._src.cntk.brainscript.running.nodes import in_file_name, names_in, unknown_node
from plait._src.cntk.brainscript.running.traces import Tracer
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.world import world
from plait._src.model import ops
from plait._src.model.graph.variable import Variable


class Write(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        network = self.trained_network()
        self._nodes = {name: network.descriptions[x].as_read(x) for name, x in _output_nodes(network, block).items()}
        self._size, self._samples = self.minibatch_size(2048), block.integer("epochSize", 0, minimum=0)
        self._writer = _writer(block.block("writer"), self._nodes) if block.has("writer") else None
        if self._writer is None:
            self._path, self._format = (
                block.value("outputPath").new_file(),
                Format.of_block(block.optional_block("format")),
            )
            block.flag("writeSequenceKey", False)  # CNTK needs it for %k, which always works here.
        block.refuse("nodeUnitTest")
        roots = list(dict.fromkeys(self._nodes.values()))
        self.require_statistics(network, roots)
        self._reader = self.open("reader", network, roots, writing=True)
        self._tracer = Tracer(network, roots, block)
        self._roots = list(dict.fromkeys([*roots, *self._tracer.nodes]))
        self._samples_read = 0
        self.summary = f"Writing {', '.join(self._nodes)}."

    def run(self) -> None:
        world().on_main("writing outputs", self._write)

    def _write(self) -> None:
        if self._writer:
            self._writer.write((results for _, results in self._results()), is_all_data=not self._samples)
        else:
            self._write_text()
            log(f"Written to {self._path}*")
        log(f"Total Samples Evaluated = {self._samples_read}")

    def _results(self) -> Iterator[tuple[Minibatch, dict[str, list[Array]]]]:
        function = ops.combine(self._roots)
        for minibatch in self._reader.epoch(self._size, self._samples):
            values = function.forward(minibatch.data, function.outputs)[1]
            self._tracer.show(values)
            self._samples_read += minibatch.samples
            yield minibatch, {name: as_sequences(node, values[node]) for name, node in self._nodes.items()}

    @contextmanager
    def _text_files(self) -> Iterator[dict[str, BinaryIO]]:
        """Each node's file, all to be replaced together. The console or a pipe takes every node."""
        with replacing_together() as files, ExitStack() as stack:
            if self._path == "-":
                yield dict.fromkeys(self._nodes, sys.stdout.buffer)
            elif is_stream(self._path):
                yield dict.fromkeys(self._nodes, stack.enter_context(files.open(self._path)))
            else:
                paths = {name: f"{self._path}.{in_file_name(name)}" for name in self._nodes}
                yield {name: stack.enter_context(files.open(path)) for name, path in paths.items()}

    def _write_text(self) -> None:
        format, started = self._format, set[str]()
        places = {name: Place(name, column_major(node.shape)) for name, node in self._nodes.items()}
        with self._text_files() as files:

            def emit(name: str, parts: Sequence[str]) -> None:
                files[name].write(encoded("".join(parts)))
                files[name].flush()

            for name, place in places.items():
                emit(name, [format.mark("prologue", place)])
            for number, (minibatch, results) in enumerate(self._results()):
                for name, sequences in results.items():
                    parts = []
                    for samples, id, key in zip(sequences, minibatch.ids, minibatch.keys, strict=False):
                        place = replace(places[name], minibatch=number, sequence=id, key=key)
                        if name in started:
                            parts.append(format.mark("sequenceSeparator", place))
                        parts.append(format.sequence(samples, place))
                        started.add(name)
                    emit(name, parts)
            for name, place in places.items():
                emit(name, [format.mark("epilogue", place)])


def _writer(block: Block, nodes: dict[str, Variable]) -> HtkWriter | TagWriter:
    block.ignore("wrecords", "wsize", "wfile")
    block.refuse("unittest")
    kinds = "HTKMLFWriter", "HTKMLFReader", "LUSequenceWriter", "LUSequenceReader"
    kind = block.choice("writerType", kinds, "HTKMLFWriter")
    return HtkWriter(block, nodes) if kind.startswith("HTK") else TagWriter(block, nodes)


def _output_nodes(network: Network, block: Block) -> dict[str, Variable]:
    """One list may serve several decoders, with a node under each of its paths, as in `out:decoder.out`."""
    names = names_in(value) if (value := block.find("outputNodeNames")) else []
    if not (value and names):
        return {node.name: node for node in network.outputs or _loose_ends(network, block)}
    found = {name: node for name in names if (node := network.find(name)) is not None}
    for name in names:
        if name not in found and not any(x.endswith(f".{name}") or name.endswith(f".{x}") for x in found):
            raise unknown_node(network, value, name)
    return found


def _loose_ends(network: Network, block: Block) -> list[Variable]:
    """For a network without output nodes: the results that nothing reads, apart from the criteria."""
    measured = {*network.criteria, *network.evaluations}
    ends = [x for x in network.roots if x.is_output and x.dynamic_axes and x not in measured]
    if not ends:
        raise block.error("the network has no output node", hint="Name some in outputNodeNames.")
    names = ", ".join(node.name for node in ends)
    warn(f"the network has no output node, so {block.name} takes {names}. Set outputNodeNames to choose others.")
    return ends
