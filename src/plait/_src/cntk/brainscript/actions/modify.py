"""The actions that save a changed model without training it: `edit` and `bnstat`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from plait._src.base.errors import DataError
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.builders import build_network
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers import Minibatch
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.moments import moments_of
from plait._src.cntk.brainscript.running.nodes import named_nodes
from plait._src.engine.runtime.world import world
from plait._src.model.graph.facts import nodes_behind
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Stored
from plait._src.model.ops.spatial.batch_norm import BatchNormalization


class Edit(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        if script := block.find("editPath"):
            raise script.error(
                "Plait does not run MEL, the Model Editing Language",
                hint="Use a BrainScriptNetworkBuilder with BS.Network.Load and BS.Network.Edit, and outputModelPath.",
            )
        self._path, self._network = block.value("outputModelPath").new_file(), build_network(self.block)
        self.products = {self._path: self._network}
        self.summary = f"Saving a model with {len(self._network.nodes)} nodes as '{self._path}'."

    def run(self) -> None:
        log(self.summary)
        world().on_main("saving the model", partial(self._network.save, self._path))


class BatchNormStatistics(Action):
    """Estimates each normalisation's statistics anew, from the input up, so that each sees the final ones below it."""

    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        self._network = network = self.trained_network()
        target = block.find("newModelPath")
        self._path = target.new_file() if target else f"{self.model_path()}.PBN"
        self._size, self._samples = self.minibatch_size(40960), block.integer("epochSize", 0, minimum=0)
        self._count = block.integer("itersPerNode", 30, minimum=1, maximum=2**31)
        block.ignore("enableDistributedMBReading", "distributedMBReading")
        roots = named_nodes(network, block, "evalNodeNames") or network.function.outputs
        self._nodes = [node for node in nodes_behind(roots) if isinstance(node.operation, BatchNormalization)]
        if not self._nodes:
            raise block.error("the network has no batch normalisation")
        self.require_statistics(network, roots)
        self._reader = self.open("reader", network, [node.inputs[0] for node in self._nodes], training=True)
        self.products = {self._path: network}
        self.summary = f"Estimating the statistics of {len(self._nodes)} batch normalisations."

    def run(self) -> None:
        world().on_main("estimating statistics", self._estimate_all)

    def _estimate_all(self) -> None:
        minibatches = self._endless()
        for node in self._nodes:
            log(f"Estimating Statistics --> {node.outputs[0].name}")
            _estimate(node, islice(minibatches, self._count))
        self._network.save(self._path)
        log(f"Saved the model as '{self._path}'.")

    def _endless(self) -> Iterator[Minibatch]:
        while True:
            is_empty = True
            for minibatch in self._reader.epoch(self._size, self._samples):
                is_empty = False
                yield minibatch
            if is_empty:
                raise DataError(f"{self.readers[0][0]} has no data")


def _estimate(node: Node, minibatches: Iterator[Minibatch]) -> None:
    assert isinstance(node.operation, BatchNormalization)
    data = node.inputs[0]
    [moments] = moments_of([data], minibatches, by_channel=node.operation.spatial)
    variance = moments.squared_deviations / max(moments.count - 1, 1)
    samples = moments.count * moments.mean.size / np.prod(data.shape)
    for target, value in zip(map(source_of, node.inputs[3:]), (moments.mean, variance, samples), strict=True):
        assert isinstance(target, Stored)
        target.value = np.asarray(value, target.dtype).reshape(target.shape)
