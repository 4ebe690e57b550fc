"""The keys of the `SGD` block and of its `AutoAdjust`, read and checked."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from functools import partial

from plait._src.cntk.brainscript.config import Block, Schedule, Value
from plait._src.cntk.brainscript.running.figures import Pace
from plait._src.training import rules
from plait._src.training.learner_options import Common

MAX_EPOCHS = 10**8

_FINITE = sys.float_info.max
_size = partial(Value.integer, minimum=1, maximum=2**31)
_amount = partial(Value.real, minimum=0, maximum=_FINITE)

_TUNING_HINTS = (
    "maxSamplesInRAM numSubminibatches maxTempMemSizeInSamplesForCNN packThresholdSizeInKB numMBsToCUDAProfile "
    "perfTraceLevel traceLevel useFP16AllReduce executionEngine unitTest"
)
# These only matter to gradient checks, adaptation and lattice training, which are refused.
_DEPENDENT_KEYS = (
    "sigFigs adaptationRegWeight hSmoothingWeight frameDropThresh doReferenceAlign seqGammarUsesMBR seqGammarAMF "
    "seqGammarLMF seqGammarBMMIFactor seqGammarWordPen"
)
_ADJUSTMENTS = {
    "none": "none",
    "false": "none",
    "adjustAfterEpoch": "after",
    "afterEpoch": "after",
    "after": "after",
    "searchBeforeEpoch": "before",
    "beforeEpoch": "before",
    "before": "before",
}


def _fraction(value: Value) -> float:
    if not 0 <= (number := value.real()) < 1:
        raise value.error("it must be at least 0 and below 1")
    return number


def _one_of(block: Block, *keys: str) -> str | None:
    """Which of several keys that exclude each other is set."""
    given = {key: value for key in keys if (value := block.find(key)) and value.items()}
    if len(given) > 1:
        first, second, *_ = given.values()
        raise second.error(
            f"{first.key} is set too, at {first.position}", hint="Keep one, and set the other to default."
        )
    return next(iter(given), None)


class AutoAdjust:
    def __init__(self, block: Block) -> None:
        method = _ADJUSTMENTS[block.choice("autoAdjustLR", _ADJUSTMENTS, "none")]
        self.is_after_epoch, self.searches_rate = method == "after", method == "before"
        self.reduce_below = block.real("reduceLearnRateIfImproveLessThan", 0)
        self.increase_above = block.real("increaseLearnRateIfImproveMoreThan", math.inf)
        self.decrease = block.real("learnRateDecreaseFactor", 0.618, minimum=0, maximum=1)
        self.increase = block.real("learnRateIncreaseFactor", 1.382, minimum=1, maximum=_FINITE)
        self.continues_reducing = block.flag("continueReduce", False)
        self.interval = block.integer("learnRateAdjustInterval", 1, minimum=0) or 1
        self.rolls_back = block.flag("loadBestModel", True) and self.is_after_epoch
        self.follows_validation = block.flag("useCVSetControlLRIfCVExists", True)
        self.follows_evaluation = block.flag("useEvalCriterionControlLR", False)

        self.remembered_rates = block.integer("numPrevLearnRates", 5, minimum=1)
        self.finely_searched_epochs = block.integer("numBestSearchEpoch", 1, minimum=0)
        key = next(filter(block.has, ("numMiniBatch4LRSearch", "numSamples4Search")), "numMiniBatch4LRSearch")
        self.trial_lengths = block.schedule(key, _size, 500)
        self.trials_count_samples = key == "numSamples4Search"

        self.searches_size = block.flag("autoAdjustMinibatch", False)
        self.size_search_period = block.integer("minibatchSizeTuningFrequency", 1, minimum=1)
        self.largest_size = block.integer("minibatchSizeTuningMax", 1 << 20, minimum=1)
        self.size_margin = block.real("minibatchSearchCriterionErrorMargin", 1, minimum=0) / 100


@dataclass(frozen=True)
class EpochSettings:
    """What may change from one epoch to the next. The rate and the momentum are per sample."""

    rate: float
    momentum: float
    minibatch_size: int


class Settings:
    """A `nominal` size is the samples in a full minibatch, which differs from `minibatchSize` with old readers."""

    def __init__(self, block: Block) -> None:
        self.block, self.adjust = block, AutoAdjust(block.optional_block("AutoAdjust"))
        self.epochs = block.integer("maxEpochs", minimum=0, maximum=MAX_EPOCHS)
        self.epoch_size = block.integer("epochSize", 0, minimum=0)
        self.minibatch_sizes = block.schedule("minibatchSize", _size, 256)
        self.is_truncated = block.flag("truncated", False)

        self._rate_key = _one_of(block, "learningRatesPerSample", "learningRatesPerMB")
        if self._rate_key is None and not self.adjust.searches_rate:
            block.value("learningRatesPerSample", "learningRatesPerMB")
            raise block.error("no learning rate is given")
        self._rates = block.schedule(self._rate_key, _amount) if self._rate_key else Schedule[float]([])
        self.smallest_rate = block.real("minLearningRatePerSample", 1e-9, minimum=0)
        keys = "momentumPerMB", "momentumAsTimeConstant", "momentumPerSample"
        self._momentum_key = _one_of(block, *keys) or "momentumPerMB"
        read = _amount if self._momentum_key == "momentumAsTimeConstant" else _fraction
        self._momenta = block.schedule(self._momentum_key, read, 0.9)

        self.rule, self.common = _rule(block), _common(block)
        self.variance_time_constant = block.real("varianceTimeConstant", 720000, minimum=0, maximum=_FINITE)
        self.regularizes_batch_norm = not block.flag("disableRegInBatchNormalization", False)
        self.dropout_rates = block.schedule("dropoutRate", _fraction, 0.0)
        self.normalization_times = block.schedule("batchNormalizationTimeConstant", Value.real, 0.0)
        self.blend_times = block.schedule("batchNormalizationBlendTimeConstant", partial(Value.real, minimum=0), 0.0)
        self.precomputes_on_all_data = block.flag("useAllDataForPreComputedNode", True)

        self.pace = Pace(
            block.integer("firstMBsToShowResult", 0, minimum=0), block.integer("numMBsToShowResult", 10, minimum=0)
        )
        self.plotting_pace = Pace(0, block.integer("tensorBoardNumMBsToLogResult", self.pace.period, minimum=0))
        self.keeps_checkpoints = block.flag("keepCheckPointFiles", False)
        self.saves_best_models = block.flag("saveBestModelPerCriterion", False)
        block.refuse("gradientCheck", hint="Load the model in Python, and call plait.check_gradients.")
        block.refuse("adaptationRegType")
        block.ignore(*_TUNING_HINTS.split(), *_DEPENDENT_KEYS.split())

    @property
    def listed_rates(self) -> int:
        return len(self._rates.values)

    def rate(self, epoch: int, nominal: int) -> float:
        return self._rates[epoch] / (nominal if self._rate_key == "learningRatesPerMB" else 1)

    def momentum(self, epoch: int, nominal: int) -> float:
        value = self._momenta[epoch]
        if self._momentum_key == "momentumAsTimeConstant":
            return math.exp(-1 / value) if value else 0.0
        return value ** (1 / nominal) if self._momentum_key == "momentumPerMB" else value

    def trial_samples(self, epoch: int) -> int:
        """A trial of a rate or a size ends with the minibatch that exceeds this many samples."""
        unit = 1 if self.adjust.trials_count_samples else self.minibatch_sizes[epoch]
        samples = self.adjust.trial_lengths[epoch] * unit
        return min(samples, self.epoch_size or samples)


def _rule(block: Block) -> rules.Rule:
    normalizes = block.flag("normWithAveMultiplier", True)
    momentum = rules.Momentum(looks_ahead=block.flag("useNAG", False))
    by_name = {
        "None": momentum,
        "Normal": momentum,
        "Simple": momentum,
        "": momentum,
        "AdaGrad": rules.AdaGrad(normalizes),
        "FSAdaGrad": rules.FSAdaGrad(block.real("fsAdagradTargetAvDenom", 1, minimum=0, maximum=_FINITE)),
        "RmsProp": rules.RMSProp(
            block.real("rms_gamma", 0.99, minimum=0, maximum=1),
            block.real("rms_wgt_inc", 1.2, minimum=1),
            block.real("rms_wgt_dec", 0.75, minimum=0, maximum=1),
            block.real("rms_wgt_max", 10, minimum=0),
            block.real("rms_wgt_min", 0.1, minimum=0),
            normalizes,
        ),
    }
    name = block.choice("gradUpdateType", by_name, "None")
    return by_name["AdaGrad" if block.flag("useAdagrad", False) else name]


def _common(block: Block) -> Common:
    return Common(
        l1_regularization_weight=block.real("L1RegWeight", 0, minimum=0, maximum=_FINITE),
        l2_regularization_weight=block.real("L2RegWeight", 0, minimum=0, maximum=_FINITE),
        gaussian_noise_injection_std_dev=block.real("gaussianNoiseInjectStd", 0, minimum=0, maximum=_FINITE),
        gradient_clipping_threshold_per_sample=block.real("clippingThresholdPerSample", math.inf, minimum=0),
        gradient_clipping_with_truncation=block.flag("gradientClippingWithTruncation", True),
        use_mean_gradient=None,
        minibatch_size=None,
        epoch_size=None,
    )
