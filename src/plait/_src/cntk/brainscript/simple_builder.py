"""`SimpleNetworkBuilder`: a perceptron or a recurrent network from a few settings, by way of BrainScript."""

from __future__ import annotations

from plait._src.cntk.brainscript.config import Block, ConfigError, Text, Value
from plait._src.cntk.brainscript.library import evaluate_network
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.types import DType
from plait._src.model.graph.editing import rename

MOST_LAYERS = 1000
_LARGEST = 1e30
_KINDS = ("SIMPLENET", "SIMPLERNN", "LSTM", "CLASSLM", "CLASSLSTM")
_ABSENT_KINDS = ("LBLM", "NPLM", "NCELSTM", "CLSTM", "CRF")
_ACTIVATIONS = {"Sigmoid": "Sigmoid", "Tanh": "Tanh", "RectifiedLinear": "ReLU", "None": "Pass", "": "Pass"}
_CRITERIA = {
    "CrossEntropyWithSoftmax": "CrossEntropyWithSoftmax (labels, {}",
    "CrossEntropy": "CrossEntropy (labels, Softmax ({})",
    "SquareError": "SquareError (labels, {}",
    "Logistic": "Logistic (labels, Sigmoid ({})",
}
_ERRORS = dict.fromkeys(("ClassificationError", "ErrorPrediction"), "ClassificationError (labels, {}")
_ERROR_NODE = "EvalClassificationError"
_CLASS_CRITERION = "ClassCrossEntropyWithSoftmax"
_GATES = {"I": "Input", "F": "Forget", "O": "Output"}
_OF_SOME_KINDS = "recurrentLayer defaultHiddenActivity lookupTableOrder vocabSize nbrClass needPrior"
_UNUSED_IN_CNTK = "outputLayerSize word2cls cls2index streamSizes lookupTableOrderSizes labelEmbeddingSize"


def simple_network(settings: Block, dtype: DType) -> Network:
    settings.ignore(*_OF_SOME_KINDS.split(), *_UNUSED_IN_CNTK.split(), "traceLevel", "deviceId")
    script = _Script(settings)
    try:
        network = evaluate_network(Text.of("\n".join(["{", *script.lines, "}"]), "SimpleNetworkBuilder"), dtype=dtype)
    except ConfigError as error:
        raise settings.error(error.message, hint=error.hint) from None
    for member, name in script.true_names.items():
        rename(network[member], name)
    if (errors := network.find(_ERROR_NODE)) is not None:
        network.descriptions[errors].aliases.append("EvalErrorPrediction")  # Its name until 2016.
    return Network(network.roots, network.roles, network.descriptions)


def _kind(settings: Block) -> str:
    if (value := settings.find("rnnType")) and value.text().upper() in _ABSENT_KINDS:
        raise value.error(f"Plait builds only {', '.join(_KINDS)}", hint="Describe the network in BrainScript.")
    return settings.choice("rnnType", _KINDS, "SIMPLENET")


def _activation(value: Value) -> str:
    return _ACTIVATIONS[value.choice(_ACTIVATIONS)]


class _Script:
    """The network's members, with CNTK's names. Layer n leads from size n to size n + 1.

    A method that adds layers is given the name of their input, and returns that of their result.
    """

    def __init__(self, settings: Block) -> None:
        self.lines: list[str] = []
        self.true_names: dict[str, str] = {}
        """For the members whose nodes have names that BrainScript cannot spell."""
        self._settings, self._kind = settings, _kind(settings)
        self._sizes = settings.array("layerSizes", lambda value: value.integer(minimum=1))
        if not 2 <= len(self._sizes) <= MOST_LAYERS:
            raise settings.value("layerSizes").error(f"it must have from 2 to {MOST_LAYERS} sizes, the input's first")
        self._last = len(self._sizes) - 2
        self._activations = settings.array("layerTypes", _activation, ()) or ["Sigmoid"]
        self._has_dropout = settings.flag("addDropoutNodes", False)
        init = "uniform" if settings.flag("uniformInit", True) else "gaussian"
        scale = settings.real("initValueScale", 1.0, minimum=0, maximum=_LARGEST)
        self._random = f"init = '{init}', initValueScale = {scale!r}"

        features = self._features()
        if self._kind == "SIMPLENET":
            self._results(self._perceptron(features))
            return
        hidden = self._lstms(features) if self._kind.endswith("LSTM") else self._plain_recurrences(features)
        if self._kind.startswith("CLASS"):
            self._class_results(hidden)
        else:
            self._results(self._define("outputs", f"{self._weights('W', self._last)} * {hidden}"))

    def _define(self, name: str, expression: str) -> str:
        self.lines.append(f"{name} = {expression}")
        return name

    def _parameter(self, name: str, rows: int, columns: int, value: float | None = None) -> str:
        init = self._random if value is None else f"initValue = {value!r}"
        return self._define(name, f"Parameter ({rows}, {columns}, {init})")

    def _weights(self, letter: str, n: int) -> str:
        return self._parameter(f"{letter}{n}", self._sizes[n + 1], self._sizes[n])

    def _bias(self, n: int, value: float | None = 0) -> str:
        return self._parameter(f"B{n}", self._sizes[n + 1], 1, value)

    def _activated(self, n: int, expression: str) -> str:
        return f"{self._activations[min(n, len(self._activations) - 1)]} ({expression})"

    def _dropped(self, name: str) -> str:
        return self._define(f"Drop{name}", f"Dropout ({name})") if self._has_dropout else name

    def _past(self, name: str, size: int) -> str:
        start = self._settings.real("defaultHiddenActivity", 0.1, minimum=-_LARGEST, maximum=_LARGEST)
        return self._define(f"Past{name}", f"PastValue ({size}, {name}, defaultHiddenActivation = {start!r})")

    def _is_listed(self, n: int) -> bool:
        return n in self._settings.array("recurrentLayer", Value.integer, ())

    def _features(self) -> str:
        is_sparse = self._settings.flag("sparseInput", False) or self._kind not in ("SIMPLENET", "LSTM")
        self._define("features", f"Input ({self._sizes[0]}, sparse = {str(is_sparse).lower()})")
        if not self._settings.flag("applyMeanVarNorm", False):
            return "features"
        mean = self._define("MeanOfFeatures", "Mean (features)")
        scale = self._define("InvStdOfFeatures", "InvStdDev (features)")
        return self._define("MVNormalizedFeatures", f"PerDimMeanVarNormalization (features, {mean}, {scale})")

    def _perceptron(self, below: str) -> str:
        for n in range(self._last):
            product = self._product(n, below, f"H{n}" if n else "features")
            total = self._define(f"Sum{n}", f"{product} + {self._bias(n)}")
            below = self._dropped(self._define(f"H{n + 1}", self._activated(n, total)))
            self.true_names[total] = f"{self.true_names[product]}+B{n}"
        # CNTK names the last product after the layer before its operand.
        product = self._product(self._last, below, f"H{self._last - 1}")
        return self._define("HLast", f"{product} + {self._bias(self._last)}")

    def _product(self, n: int, below: str, called: str) -> str:
        self.true_names[f"Product{n}"] = f"W{n}*{called}"
        return self._define(f"Product{n}", f"{self._weights('W', n)} * {below}")

    def _plain_layer(self, n: int, below: str, bias: float | None = 0) -> str:
        return self._define(
            f"H{n + 1}", self._activated(n, f"{self._weights('U', n)} * {below} + {self._bias(n, bias)}")
        )

    def _plain_recurrences(self, below: str) -> str:
        for n, size in enumerate(self._sizes[1:-1]):
            if self._is_listed(n + 1):
                feedback = f"{self._parameter(f'W{n}', size, size)} * {self._past(f'H{n + 1}', size)}"
                below = self._define(f"H{n + 1}", self._activated(0, f"{self._weights('U', n)} * {below} + {feedback}"))
            else:
                below = self._plain_layer(n, below, bias=None)
            below = self._dropped(below)
        return below

    def _lstms(self, below: str) -> str:
        first, width = 0, self._sizes[0]
        if order := self._settings.integer("lookupTableOrder", 0, minimum=0):
            if width % order:
                raise self._settings.value("lookupTableOrder").error(f"it must divide the input's size, {width}")
            table = self._parameter("E0", self._sizes[1], width // order)
            self.true_names["Embedded"] = "LookupTable"
            below = self._dropped(self._define("Embedded", f"LookupTable ({table}, {below})"))
            first, width = 1, self._sizes[1] * order
        if first >= self._last:
            raise self._settings.value("layerSizes").error("it has no size for an LSTM")
        below = self._lstm(0, below, width, self._sizes[first + 1])
        for n in range(first + 1, self._last):
            if self._kind == "CLASSLSTM" or self._is_listed(n):
                below = self._lstm(n, below, self._sizes[n], self._sizes[n + 1])
            else:
                below = self._plain_layer(n, below)
            # So CNTK gives an upper LSTM dropout twice.
            below = self._dropped(below)
        return below

    def _lstm(self, n: int, below: str, width: int, size: int) -> str:
        output, cell = f"Output{n}", f"Cell{n}"
        past_output, past_cell = self._past(output, size), self._past(cell, size)

        def drive(letter: str, bias: float) -> str:
            forward = self._parameter(f"WX{letter}{n}", size, width)
            backward = self._parameter(f"WH{letter}{n}", size, size)
            offset = self._parameter(f"b{letter.lower()}{n}", size, 1, bias)
            return f"{forward} * {below} + {offset} + {backward} * {past_output}"

        def gated(letter: str, peeked: str, expression: str) -> str:
            if self._settings.flag(f"const{_GATES[letter]}GateValue", False):
                return expression
            bias = self._settings.real(f"{_GATES[letter].lower()}GateInitVal", -1, minimum=-_LARGEST, maximum=_LARGEST)
            peephole = f"DiagTimes ({self._parameter(f'WC{letter}{n}', size, 1)}, {peeked})"
            return f"{self._activated(0, f'{drive(letter, bias)} + {peephole}')} .* {expression}"

        candidate = f"Tanh ({drive('C', 0)})"
        self._define(cell, f"{gated('F', past_cell, past_cell)} + {gated('I', past_cell, candidate)}")
        return self._dropped(self._define(output, gated("O", cell, f"Tanh ({cell})")))

    def _results(self, scores: str) -> None:
        settings, formulas, is_plain_rnn = self._settings, _CRITERIA | _ERRORS, self._kind == "SIMPLERNN"
        self._define("labels", f"Input ({self._sizes[-1]}, tag = 'label')")
        training = settings.choice("trainingCriterion", _CRITERIA, "CrossEntropyWithSoftmax")
        evaluation = settings.choice("evalCriterion", formulas, training)
        name = "criterion" if is_plain_rnn else training
        self._define(name, f"CNTK2.{formulas[training].format(scores)}, tag = 'criterion')")
        if evaluation != training:
            name = "eval" if is_plain_rnn else _ERROR_NODE if evaluation in _ERRORS else evaluation
            self._define(name, f"CNTK2.{formulas[evaluation].format(scores)}, tag = 'evaluation')")
        self._define("PosteriorProb", f"Softmax ({scores})")
        if settings.flag("needPrior", False) and not is_plain_rnn:
            self.lines.append("Prior = Mean (labels) ; LogOfPrior = Log (Prior)")
            scores = self._define("ScaledLogLikelihood", f"{scores} - LogOfPrior")
        self._define("outputNodes", scores)

    def _class_results(self, hidden: str) -> None:
        """A word's probability is that of its class times its own within the class."""
        settings, (size, words) = self._settings, self._sizes[-2:]
        for key in "trainingCriterion", "evalCriterion":
            settings.choice(key, [_CLASS_CRITERION], _CLASS_CRITERION)
        if self._kind == "CLASSLM" and settings.integer("vocabSize", words) != words:
            raise settings.value("vocabSize").error(f"it must be the last of layerSizes, {words}")
        weights = self._parameter(f"W{self._last}", size, words)
        class_weights = self._parameter("WeightForClassPostProb", settings.integer("nbrClass", minimum=1), size)
        self._define("labels", "Input (4, tag = 'label')")
        self._define("ClassPostProb", f"{class_weights} * {hidden}")
        result = self._define(
            "TrainNodeClassBasedCrossEntropy",
            f"ClassBasedCrossEntropyWithSoftmax (labels, {hidden}, {weights}, ClassPostProb, tag = 'criterion')",
        )
        if self._kind == "CLASSLSTM":
            result = self._define("outputs", f"TransposeTimes ({weights}, {hidden})")
            self._define("PosteriorProb", "Softmax (outputs)")
        self._define("outputNodes", result)
