"""One pass over a reader that measures criteria: for `test`, `cv` and validation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.readers import DataReader
from plait._src.cntk.brainscript.running.figures import Figure, Meter, Pace, over_workers
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.traces import Tracer
from plait._src.engine.runtime.world import world
from plait._src.model import ops
from plait._src.model.graph.variable import Variable


class Measurement:
    def __init__(self, network: Network, nodes: Sequence[Variable], block: Block, pace: Pace) -> None:
        self._meter, self._tracer, self._pace = Meter(network, nodes), Tracer(network, nodes, block), pace
        self._function = ops.combine([self._meter.sums, *self._tracer.nodes])

    def run(self, reader: DataReader, minibatch_size: int, epoch_size: int) -> list[Figure]:
        meter, count, shown = self._meter, 0, 0
        sums, sums_shown = meter.zeros(), meter.zeros()
        # A figure for a whole minibatch, such as one with a penalty on the weights, is no sum of the workers' figures.
        is_shared = all(node.dynamic_axes for node in meter.nodes)
        workers, worker, total = (world().size, world().rank, over_workers) if is_shared else (1, 0, np.copy)
        reader.rewind()
        for minibatch in reader.epoch(minibatch_size, epoch_size, workers=workers, worker=worker):
            count += 1
            if minibatch.data:
                values = self._function.forward(minibatch.data, self._function.outputs)[1]
                sums += values[meter.sums]
                self._tracer.show(values)
            if self._pace.is_due(count):
                so_far = total(sums)
                log(f"Minibatch[{shown + 1}-{count}]: {_with_perplexities(meter.figures(so_far - sums_shown))}")
                shown, sums_shown = count, so_far
        figures = meter.figures(total(sums))
        log(f"Final Results: Minibatch[1-{count}]: {_with_perplexities(figures)}")
        return figures


def _with_perplexities(figures: Sequence[Figure]) -> str:
    return "; ".join(figure.with_perplexity() for figure in figures)
