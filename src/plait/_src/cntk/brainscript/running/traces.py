"""Logging the values of `Trace` nodes, and of those that `traceNodeNames...` lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.figures import Pace
from plait._src.cntk.brainscript.running.formatting import Format, Place, as_sequences, column_major
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.nodes import named_nodes
from plait._src.model.graph.variable import Variable

_EVERY_MINIBATCH = Pace(0, 1)


@dataclass(frozen=True)
class _Trace:
    node: Variable
    title: str
    pace: Pace
    format: Format
    most_steps: int | None = None
    most_rows: int | None = None


class Tracer:
    """The traces under `roots`. Evaluate `nodes` with every minibatch, and pass the values to `show`."""

    def __init__(self, network: Network, roots: Sequence[Variable], block: Block) -> None:
        computed = set(network.under(roots))
        self._traces = [_of_node(node, settings) for node, settings in network.traces if node in computed]
        for kind in ("Real", "Category", "Sparse"):
            self._traces += [
                _Trace(node, node.name, _EVERY_MINIBATCH, Format(kind.lower(), transpose=False))
                for node in named_nodes(network, block, f"traceNodeNames{kind}")
                if node in computed
            ]
        self.nodes = list(dict.fromkeys(trace.node for trace in self._traces))
        self._minibatches = 0

    def show(self, values: Mapping[Variable, Any]) -> None:
        self._minibatches += 1
        for trace in self._traces:
            if trace.pace.is_due(self._minibatches):
                shape = column_major(trace.node.shape)
                lines = [f"------- Trace[{self._minibatches}] {trace.title} --> [{' x '.join(map(str, shape))}]\n"]
                rows = trace.most_rows if trace.format.type == "real" else None
                for number, samples in enumerate(as_sequences(trace.node, values[trace.node])):
                    place = Place(trace.node.name, shape, self._minibatches - 1, number)
                    lines.append(trace.format.sequence(samples[: trace.most_steps, :rows], place))
                log("".join(lines).rstrip("\n"))


def _of_node(node: Variable, settings: Mapping[str, Any]) -> _Trace:
    steps, rows = (int(min(settings.get(key, 2**31), 2**31)) for key in ("onlyUpToT", "onlyUpToRow"))
    pace = Pace(int(settings.get("logFirst", 10)), int(settings.get("logFrequency", 100)))
    return _Trace(
        node, settings.get("say") or node.name, pace, Format.of_record(settings.get("format") or {}), steps, rows
    )
