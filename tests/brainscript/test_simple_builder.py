"""`SimpleNetworkBuilder`'s networks, with the losses that CNTK 2.5.1's executable logged from the same weights."""

import zlib
from pathlib import Path

import numpy as np
import pytest

from plait._src.cntk.brainscript.builders import build_network
from plait._src.cntk.brainscript.config import parse
from plait.cli.cntk import main
from support.configurations import numbers

CONFIG = """
command = train ; modelPath = model ; precision = double ; deviceId = -1
format = dense ; labels = word ; criterion = crossEntropyWithSoftmax
SimpleNetworkBuilder = [ trainingCriterion = $criterion$ ; evalCriterion = $criterion$ ; vocabSize = 4 ; nbrClass = 2 ]
train = [
    action = train
    SGD = [ maxEpochs = 2 ; minibatchSize = 100 ; learningRatesPerMB = 1 ; momentumPerMB = 0 ]
    reader = [
        readerType = CNTKTextFormatReader ; file = words.ctf ; randomize = false
        input = [
            features = [ dim = 4 ; format = $format$ ; alias = $format$ ]
            labels = [ dim = 4 ; format = dense ; alias = $labels$ ]
        ]
    ]
]
"""
CLASSES = "format=sparse; labels=class; criterion=classCrossEntropyWithSoftmax"
SETTINGS = {
    "perceptron": "layerSizes=4:3:2:4; layerTypes=Tanh:None; applyMeanVarNorm=true; criterion=squareError",
    "SIMPLERNN": "rnnType=SIMPLERNN; layerSizes=4:3:2:4; recurrentLayer=1:2; layerTypes=Tanh:Sigmoid; format=sparse",
    "LSTM": "rnnType=LSTM; layerSizes=4:3:2:3:4; recurrentLayer=2; forgetGateInitVal=1; defaultHiddenActivity=0.3",
    "embedded": "rnnType=LSTM; layerSizes=4:3:2:4; lookupTableOrder=2; constInputGateValue=true",
    "CLASSLM": f"rnnType=CLASSLM; layerSizes=4:3:4; recurrentLayer=1; {CLASSES}",
    "CLASSLSTM": f"rnnType=CLASSLSTM; layerSizes=4:3:2:3:4; lookupTableOrder=1; {CLASSES}",
}
LOSSES = {
    "perceptron": [1.26894384, 1.0386911],
    "SIMPLERNN": [1.31271901, 1.30604334],
    "LSTM": [1.38881343, 1.38856615],
    "embedded": [1.40354983, 1.40050318],
    "CLASSLM": [2.16691816, 2.12454122],
    "CLASSLSTM": [1.3854988, 1.38541425],
}


def write_files(folder, settings):
    Path(folder, "job.cntk").write_text(CONFIG + settings.replace("; ", "\n"))
    lines = []
    for number, sentence in enumerate([[0, 2, 1, 3, 3], [1, 0, 2], [3, 1]]):
        for word, following in zip(sentence, [*sentence[1:], 0], strict=True):
            dense, one_hot = (" ".join(str(int(n == k)) for n in range(4)) for k in (word, following))
            group = following // 2
            in_class = f"{following} {group} {2 * group} {2 * group + 2}"
            lines.append(f"{number} |dense {dense} |sparse {word}:1 |word {one_hot} |class {in_class}\n")
    Path(folder, "words.ctf").write_text("".join(lines))


def fixed(name, values):
    """In place of random values, which differ from CNTK's."""
    if np.ptp(values) == 0:
        return values
    return np.sin(zlib.crc32(name.encode()) % 100 + np.arange(values.size)).reshape(values.shape)


@pytest.mark.parametrize("kind", SETTINGS)
def test_the_losses_are_cntks(kind, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, SETTINGS[kind])
    network = build_network(parse(Path("job.cntk").read_text()))
    for parameter in network.function.parameters:
        parameter.value = fixed(parameter.name, parameter.value)
    network.save("model.0")
    assert main(["configFile=job.cntk"]) == 0
    assert numbers(r"\[Training\] \w+ = ", capsys.readouterr().err) == pytest.approx(LOSSES[kind], rel=1e-7)
