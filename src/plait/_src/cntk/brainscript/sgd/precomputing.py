"""The passes over the training data that give `Mean` and `InvStdDev` nodes their values."""

from __future__ import annotations

import numpy as np

from plait._src.base.errors import DataError
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.readers import DataReader
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.moments import moments_of
from plait._src.model.graph.evaluation import leaves_of

_SMALLEST_VARIANCE = 1e-10


def precompute(network: Network, reader: DataReader, minibatch_size: int, samples: int) -> None:
    """`samples` is 0 for a whole sweep. A statistic of a value that needs another one waits for a later pass."""
    pending = network.pending_statistics
    log(f"\nPrecomputing --> {len(pending)} PreCompute nodes found.\n")
    for statistic in pending:
        log(f"\t{statistic.node.name} = {statistic.operation}()")
    while pending := network.pending_statistics:
        waiting = {statistic.node for statistic in pending}
        ready = [each for each in pending if waiting.isdisjoint(leaves_of([each.source]))] or pending
        reader.rewind()
        results = moments_of([statistic.source for statistic in ready], reader.epoch(minibatch_size, samples))
        for statistic, moments in zip(ready, results, strict=True):
            if not moments.count:
                raise DataError(f"the training data has no sample to compute {statistic.node.name!r} from")
            variance = np.maximum(moments.squared_deviations / moments.count, _SMALLEST_VARIANCE)
            network.set_statistic(statistic, moments.mean if statistic.operation == "Mean" else variance**-0.5)
    reader.rewind()
    log("\nPrecomputing --> Completed.\n")
