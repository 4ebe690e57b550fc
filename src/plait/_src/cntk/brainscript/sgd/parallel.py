"""The `ParallelTrain` block, as a choice among the distributed learners."""

from __future__ import annotations

import math

from plait._src.cntk.brainscript.config import Block, Value
from plait._src.cntk.brainscript.running.log import log
from plait._src.training import distributed
from plait._src.training.learner import Learner

_METHODS = ("None", "DataParallelSGD", "ModelAveragingSGD", "BlockMomentumSGD", "DataParallelASGD")
_QUANTIZATIONS = (1, 2, 4, 8, 16, 32, 64)
_BLOCK_SIZES_PER_WORKER = {"ModelAveragingSGD": 40000, "BlockMomentumSGD": 120000}


class Parallelism:
    def __init__(self, block: Block, method: str, workers: int) -> None:
        self._method, own = method, block.optional_block(method)
        self.first_epoch = block.integer("parallelizationStartEpoch", 1, minimum=1) - 1
        block.ignore("distributedMBReading", "syncPerfStats", *_METHODS)
        self.bits = own.schedule("gradientBits", _bits, 64)
        self.sums_gradients = method == "DataParallelSGD"
        if self.sums_gradients:
            own.ignore("useBufferedAsyncGradientAggregation", "useZeroThresholdFor1BitQuantization")
            if 1 in self.bits.values and not own.flag("useZeroThresholdFor1BitQuantization", True):
                raise own.value("useZeroThresholdFor1BitQuantization").error("Plait always splits 1-bit values at 0")
            return
        self._block_size = _block_size(own, method, workers)
        if method == "BlockMomentumSGD":
            self._time_constant = _time_constant(own, self._block_size)
            self._looks_ahead = own.flag("useNesterovMomentum", True)
            self._resets_momentum = own.flag("resetSGDMomentum", True)
            self._block_rate = own.real("blockLearningRate", 1, minimum=0)

    def distribute(self, learner: Learner, epoch: int) -> distributed.DistributedLearner:
        if self.sums_gradients:
            return distributed.data_parallel_distributed_learner(learner, num_quantization_bits=self.bits[epoch])
        if self._method == "ModelAveragingSGD":
            return distributed.model_averaging_distributed_learner(learner, self._block_size)
        return distributed.block_momentum_distributed_learner(
            learner, self._block_size, self._time_constant, self._looks_ahead, self._resets_momentum, self._block_rate
        )


def parallelism_of(sgd: Block, root: Block, workers: int) -> Parallelism | None:
    """None unless several workers are to share the training."""
    # Keys ignore case, so without a block this finds the top level's switch of the same name.
    found, switch = sgd.find("ParallelTrain"), root.find("parallelTrain")
    if found is None or not found.is_block:
        return None
    if workers == 1 or switch is None or not (switch.is_block or switch.flag()):
        log("ParallelTrain is ignored: it needs parallelTrain=true, and several workers started by mpiexec.")
        return None
    block = found.block()
    method = block.choice("parallelizationMethod", _METHODS, "None")
    if method == "DataParallelASGD":
        raise block.value("parallelizationMethod").error("Plait has no asynchronous SGD", hint="Try BlockMomentumSGD.")
    return None if method == "None" else Parallelism(block, method, workers)


def _bits(value: Value) -> int:
    if (bits := value.integer()) not in _QUANTIZATIONS:
        raise value.error(f"it must be one of {', '.join(map(str, _QUANTIZATIONS))}")
    return bits


def _block_size(block: Block, method: str, workers: int) -> int:
    """The samples of all workers between two synchronisations."""
    if total := block.find("blockSize"):
        return total.integer(minimum=1)
    each = block.find("blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames")
    return workers * (each.integer(minimum=1) if each else _BLOCK_SIZES_PER_WORKER[method])


def _time_constant(block: Block, block_size: int) -> float | None:
    if constant := block.find("blockMomentumAsTimeConstant"):
        return constant.real(minimum=0)
    if (momentum := block.find("blockMomentumPerSync")) is None:
        return None
    if not 0 <= (share := momentum.real()) < 1:
        raise momentum.error("it must be at least 0 and below 1")
    return -block_size / math.log(share) if share else 0.0
