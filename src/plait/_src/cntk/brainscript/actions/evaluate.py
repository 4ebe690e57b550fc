"""The `test`, `eval` and `cv` actions."""

from __future__ import annotations

import os

from plait._src.base.files import MissingFileError
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.epoch_files import existing_epochs
from plait._src.cntk.brainscript.running.figures import Figure, Pace
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.measuring import Measurement
from plait._src.cntk.brainscript.running.nodes import named_nodes
from plait._src.cntk.brainscript.sgd.saved_models import SavedModels


class _Measuring(Action):
    def _prepare(self, network: Network) -> None:
        block = self.block
        nodes = named_nodes(network, block, "evalNodeNames") or [*network.evaluations, *network.criteria]
        if not nodes:
            raise block.error("the network has no evaluation node and no criterion", hint="Name some in evalNodeNames.")
        self._size, self._samples = self.minibatch_size(40960), block.integer("epochSize", 0, minimum=0)
        first, period = block.integer("firstMBsToShowResult", 0), block.integer("numMBsToShowResult", 100)
        block.ignore("maxSamplesInRAM", "numSubminibatches", "distributedMBReading")
        self.require_statistics(network, nodes)
        self._reader = self.open("reader", network, nodes)
        self._measurement = Measurement(network, nodes, block, Pace(first, period))
        self.summary = f"Measuring {', '.join(dict.fromkeys(node.name for node in nodes))}."

    def _measure(self) -> list[Figure]:
        figures = self._measurement.run(self._reader, self._size, self._samples)
        log(f"Total Samples Evaluated = {figures[0].count}")
        return figures


class Test(_Measuring):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        self._prepare(self.trained_network())

    def run(self) -> None:
        self._measure()


class CrossValidate(_Measuring):
    """Tests the models of several epochs."""

    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        interval, base = block.value("crossValidationInterval"), self.model_path()
        if len(interval.items()) != 3:
            raise interval.error("it must be first:step:last")
        first, step, last = (item.integer(minimum=n == 1, maximum=2**31) for n, item in enumerate(interval.items()))
        block.ignore("sleepTimeBetweenRuns")
        epochs = range(first, last + 1, step)
        saved = SavedModels(base).latest_run
        self._paths = [x.path for x in saved if not x.is_final and x.epoch in epochs]
        # The last epoch's model has no number.
        has_final = any(x.is_final for x in saved) or os.path.abspath(base) in context.planned
        if has_final and len(self._paths) < len(epochs):
            self._paths.append(base)
        if not self._paths:
            raise MissingFileError(f"there is no model for the epochs {interval.text()}", hint=existing_epochs(base))
        self._prepare(self.load(self._paths[0]))

    def run(self) -> None:
        results: dict[str, list[Figure]] = {}
        for path in self._paths:
            if results:
                self._prepare(self.load(path))
            log(f"Model {path} --> ")
            results[path] = self._measure()
        log("Best models:\n------------")
        for n, column in enumerate(zip(*results.values(), strict=False)):
            error, path = min(zip((figure.mean for figure in column), results, strict=True), key=_worst_if_undefined)
            log(f"Based on Err[{n}]: Best model = {path} with min err {error:.8g}")


def _worst_if_undefined(result: tuple[float, str]) -> tuple[bool, float]:
    return result[0] != result[0], result[0]
