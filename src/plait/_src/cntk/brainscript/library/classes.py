"""CNTK's classes, which `new` makes from a record. A setting that the record lacks is sought around it."""

from __future__ import annotations

import numpy as np

from plait._src.cntk.brainscript.language.builtins import Signature, convert
from plait._src.cntk.brainscript.language.sites import suggestion
from plait._src.cntk.brainscript.language.values import Record, Steps, Thunk, flattened, given
from plait._src.cntk.brainscript.library.criteria import whole_number_in
from plait._src.cntk.brainscript.library.nodes import REGISTRY, Call, Node, builtin, function
from plait._src.cntk.brainscript.library.plain import REFUSED

_WINDOW = "kernelDims=kernelShape stride=strideShape autoPadding=dimPadding lowerPad=dimPadLower upperPad=dimPadUpper"
_DELAY = "dims=shape timeStep defaultHiddenActivation"
_SAMPLING = "numSamples=sizeOfSampledSet sampleWithReplacement=allowDuplicates"
_OLD_POOLING = "width=windowWidth height=windowHeight across=horizontalSubsample down=verticalSubsample imageLayout"
_SETTINGS = {
    "AveragePooling": _OLD_POOLING,
    "BatchNormalization": "spatial normalizationTimeConstant blendTimeConstant epsilon useCntkEngine "
    "disableRegularization imageLayout",
    "Convolution": f"{_WINDOW} mapDims=mapCount sharing=dimSharing dilation=dimDilation transpose "
    "outputShape=dimOutputShape imageLayout",
    "Crop": "xOffset yOffset",
    "Delay": _DELAY,
    "EditDistanceError": "subPen delPen insPen squashInputs tokensToIgnore",
    "ForwardBackward": "blankTokenId delayConstraint",
    "FutureValue": _DELAY,
    "ImageInput": "width=imageWidth height=imageHeight channels=imageChannels imageLayout dynamicAxis",
    "Input": "dims=shape dynamicAxis",
    "MaxPooling": _OLD_POOLING,
    "MaxUnpooling": f"{_WINDOW} imageLayout",
    "NewReshape": "dims=shape beginAxis endAxis",
    "OptimizedRNNStack": "hiddenDims numLayers bidirectional recurrentOp axis",
    "ParameterTensor": "dims=shape learningRateMultiplier init initValueScale value initValue initFilterRank "
    "initOutputRank initFromFilePath initFromLiteral randomSeed",
    "PastValue": _DELAY,
    "Pooling": f"{_WINDOW} poolKind=pool ceilOutDim=ceilOut includePad=poolIncludePad imageLayout",
    "Reshape": "numRows imageWidth imageHeight imageChannels imageLayout",
    "ROIPooling": "shape=roiOutputShape spatialScale=featureScale",
    "RowRepeat": "numRepeats",
    "RowStack": "axis",
    "Slice": "beginIndex endIndex axis",
    "Times": "outputRank inferInputRankToMap",
    "Trace": "say logFirst logFrequency logGradientToo onlyUpToRow onlyUpToT format",
    "TransposeDimensions": "axis1 axis2",
    "_GetInclusionFrequency": _SAMPLING,
    "_GetRandomSample": _SAMPLING,
    "_ReduceElements": "reductionOp axis",
}
"""For each function, the parameters that are a node's settings, with the setting's name where that differs."""
_SETTINGS |= {f"Sparse{name}": _SETTINGS[name] for name in ("Input", "ImageInput")}
_FUNCTIONS = {
    "InputValue": "Input",
    "LearnableParameter": "ParameterTensor",
    "LegacyReshape": "Reshape",
    "RandomSample": "_GetRandomSample",
    "RandomSampleInclusionFrequency": "_GetInclusionFrequency",
    "Reshape": "NewReshape",
    "RNN": "OptimizedRNNStack",
    "RowSlice": "Slice",
    "SparseInputValue": "SparseInput",
    "StableSigmoid": "Sigmoid",
    "Transpose": "TransposeDimensions",
}
"""The kinds of node whose functions have other names."""
_OPTIONAL_OPERANDS = {
    "BatchNormalization": "runCount",
    "Delay": "initialState",
    "FutureValue": "initialState",
    "PastValue": "initialState",
}
_OPERANDS = ("Late", "Node", "Variable", "list[Variable]")


def _setting(record: Record, key: str, annotation: str, call: Call) -> Steps:
    return (yield convert((yield record.require(key, call.site)), annotation, key, call.site))


def _function_of(kind: str, record: Record, call: Call) -> Steps:
    if kind in REFUSED:
        raise call.site.error(f"{kind} is not supported")
    name = _FUNCTIONS.get(kind, kind)
    if kind.endswith("InputValue") and record.find("isImage") and (yield _setting(record, "isImage", "bool", call)):
        return name.replace("Input", "ImageInput")
    if name not in REGISTRY and f"_{name}" not in REGISTRY:
        raise call.site.error(f"there is no operation {name!r}", suggestion(name, REGISTRY))
    return name if name in REGISTRY else f"_{name}"


def _operands(signature: Signature) -> list[str]:
    return [name for name in signature.required if signature.annotations[name] in _OPERANDS]


@function("new ComputationNode")
def new_node(call: Call, record: Record) -> Steps:
    name = yield _function_of((yield _setting(record, "operation", "str", call)), record, call)
    settings: dict[str, Thunk] = {}
    for entry in ["tag", *_SETTINGS.get(name, "").split()]:
        parameter, _, key = entry.partition("=")
        if found := record.find(key or parameter):
            settings[parameter] = found

    signature = REGISTRY[name][0]
    operands: list[Thunk] = []
    if name == "RowStack":
        operands = [record.require("inputs", call.site)]
    elif _operands(signature):
        operands = yield _inputs(record, signature, call)
    if name in _OPTIONAL_OPERANDS and len(operands) == len(_operands(signature)) + 1:
        settings[_OPTIONAL_OPERANDS[name]] = operands.pop()
    elif name == "ClassificationError" and len(operands) == 3:
        settings["topN"] = Thunk.of((yield _number_in(operands.pop(), call)))
    elif name == "Logistic" and len(operands) == 3:
        name = "WeightedLogistic"

    fitting = [x for x in REGISTRY[name] if len(_operands(x)) == len(operands)]
    if not fitting:
        raise call.site.error(f"{name.lstrip('_')} cannot take {len(operands)} inputs")
    complete = [x for x in fitting if set(x.required) <= {*_operands(x), *settings}]
    signature = max(complete, key=lambda x: len(x.required), default=fitting[0])
    arguments = settings | dict(zip(_operands(signature), operands, strict=True))
    if missing := [x for x in signature.required if x not in arguments]:
        keys = {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in _SETTINGS.get(name, "").split()}
        raise call.site.error(f"{name.lstrip('_')} needs the setting {keys.get(missing[0], missing[0])!r}")
    positional = [given(arguments[x]) for x in signature.required]
    named = {x: given(arguments[x]) for x in signature.optional if x in arguments}
    return (yield builtin(name, call.context, [signature]).call(positional, named, call.site, call.path))


def _inputs(record: Record, signature: Signature, call: Call) -> Steps:
    """A thunk for each. A delay's input may close a cycle, so it must not be evaluated here."""
    inputs = record.require("inputs", call.site)
    if "Late" in signature.annotations.values():
        return inputs.parts()
    return [Thunk.of(x) for x in (yield flattened((yield inputs), call.site))]


def _number_in(thunk: Thunk, call: Call) -> Steps:
    value = yield convert((yield thunk), "Variable", "the third input", call.site)
    if not isinstance(value, Node):
        return value
    (variable,) = yield call.context.realize([value])
    return float(whole_number_in(variable, "the third input"))


@function("new TensorShape")
def new_shape(call: Call, record: Record) -> Steps:
    return (yield record.require("dims", call.site))


@function("new BoolVector", "new IntVector", "new SizeVector")
def new_vector(call: Call, record: Record) -> Steps:
    return (yield record.require("items", call.site))


@function("new NumericFunction")
def new_number(call: Call, record: Record) -> Steps:
    """It is the only way to round a number, since `Floor` makes a node."""
    what = yield _setting(record, "what", "str", call)
    if what == "Floor":
        return float(np.floor((yield _setting(record, "arg", "float", call))))
    if what == "Length":
        arguments = [(yield record.require("arg", call.site))]
    elif what in ("Mod", "IntDiv"):
        arguments = yield _setting(record, "args", "list[float]", call)
    else:
        raise call.site.error(f"what is {what!r}, but it must be Floor, Length, Mod or IntDiv")
    return (yield builtin(what, call.context).call(list(map(given, arguments)), {}, call.site, call.path))
