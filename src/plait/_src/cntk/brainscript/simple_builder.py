"""`SimpleNetworkBuilder`: a perceptron from a few settings, by way of BrainScript."""

from __future__ import annotations

from collections.abc import Iterator

from plait._src.cntk.brainscript.config import Block, ConfigError, Text, Value
from plait._src.cntk.brainscript.library import evaluate_network
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.types import DType

MOST_LAYERS = 1000
_ACTIVATIONS = {"Sigmoid": "Sigmoid", "Tanh": "Tanh", "RectifiedLinear": "ReLU", "None": "Identity", "": "Identity"}
_CRITERIA = {
    "CrossEntropyWithSoftmax": "CrossEntropyWithSoftmax (labels, HLast",
    "CrossEntropy": "CrossEntropy (labels, PosteriorProb",
    "SquareError": "SquareError (labels, HLast",
    "Logistic": "Logistic (labels, Sigmoid (HLast)",
}
_ERRORS = dict.fromkeys(("ClassificationError", "ErrorPrediction"), "ClassificationError (labels, HLast")
_OF_OTHER_NETWORKS = ("recurrentLayer", "defaultHiddenActivity", "vocabSize", "nbrClass", "traceLevel", "deviceId")


def simple_network(settings: Block, dtype: DType) -> Network:
    hint = "Write a recurrent network in BrainScript, for instance with RecurrentLSTMLayer."
    settings.refuse("rnnType", "SIMPLENET", hint=hint)
    settings.refuse("lookupTableOrder", hint="Use EmbeddingLayer in BrainScript.")
    settings.ignore(*_OF_OTHER_NETWORKS)
    script = "\n".join(["{", *_layers(settings), *_results(settings), "}"])
    try:
        return evaluate_network(Text.of(script, "SimpleNetworkBuilder"), dtype=dtype)
    except ConfigError as error:
        raise settings.error(error.message, hint=error.hint) from None


def _layers(settings: Block) -> Iterator[str]:
    sizes = settings.array("layerSizes", lambda value: value.integer(minimum=1))
    if not 2 <= len(sizes) <= MOST_LAYERS:
        raise settings.value("layerSizes").error(f"it must have from 2 to {MOST_LAYERS} sizes, the input's first")
    kinds = settings.array("layerTypes", _activation, ()) or ["Sigmoid"]
    init = "uniform" if settings.flag("uniformInit", True) else "gaussian"
    scale, has_dropout = (
        settings.real("initValueScale", 1.0, minimum=0, maximum=1e30),
        settings.flag("addDropoutNodes", False),
    )
    yield f"features = Input ({sizes[0]}, sparse = {str(settings.flag('sparseInput', False)).lower()})"
    yield f"labels = Input ({sizes[-1]}, tag = 'label')"
    below = "features"
    if settings.flag("applyMeanVarNorm", False):
        yield "MeanOfFeatures = Mean (features) ; InvStdOfFeatures = InvStdDev (features)"
        yield "MVNormalizedFeatures = PerDimMeanVarNormalization (features, MeanOfFeatures, InvStdOfFeatures)"
        below = "MVNormalizedFeatures"
    for n, size in enumerate(sizes[1:]):
        yield f"W{n} = Parameter ({size}, {sizes[n]}, init = '{init}', initValueScale = {scale!r})"
        yield f"B{n} = Parameter ({size}, 1, init = 'zero')"
        if n == len(sizes) - 2:
            yield f"HLast = W{n} * {below} + B{n}"
            return
        yield f"H{n + 1} = {kinds[min(n, len(kinds) - 1)]} (W{n} * {below} + B{n})"
        below = f"H{n + 1}"
        if has_dropout:
            yield f"Dropped{n + 1} = Dropout ({below})"
            below = f"Dropped{n + 1}"


def _activation(value: Value) -> str:
    return _ACTIVATIONS[value.choice(_ACTIVATIONS)]


def _results(settings: Block) -> Iterator[str]:
    training = settings.choice("trainingCriterion", _CRITERIA, "CrossEntropyWithSoftmax")
    evaluation = settings.choice("evalCriterion", _CRITERIA | _ERRORS, training)
    yield f"{training} = CNTK2.{_CRITERIA[training]}, tag = 'criterion')"
    if evaluation != training:
        name = f"Eval{evaluation}" if evaluation in _ERRORS else evaluation
        yield f"{name} = CNTK2.{(_CRITERIA | _ERRORS)[evaluation]}, tag = 'evaluation')"
    yield "PosteriorProb = Softmax (HLast)"
    if settings.flag("needPrior", False):
        yield "Prior = Mean (labels) ; LogOfPrior = Log (Prior) ; ScaledLogLikelihood = HLast - LogOfPrior"
        yield "outputNodes = ScaledLogLikelihood"
    else:
        yield "outputNodes = HLast"
