"""A small regression as a configuration of the `cntk` command, and the means to run it."""

import re
from pathlib import Path

import numpy as np

import plait
from plait.cli.cntk import main

CONFIG = """
command = train
modelPath = out/model
precision = double
more = ""
streams = [ x = [ dim = 3 ; format = dense ] ; y = [ dim = 2 ; format = dense ] ]
reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false ; input = $streams$ ]
train = [
    BrainScriptNetworkBuilder = {
        x = Input {3} ; y = Input {2}
        W = ParameterTensor {(2:3), initValue = 0.1}
        b = ParameterTensor {2, initValue = 0.2, learningRateMultiplier = $biasRate$}
        z = W * $features$ + b
        mse = SquareError (y, z)
        criterionNodes = (mse) ; outputNodes = (z)
        $more$
    }
    SGD = [ maxEpochs = 3 ; minibatchSize = 4 ; learningRatesPerSample = 0.02 ]
]
biasRate = 1
features = x
test = [ action = test ]
write = [ action = write ; outputPath = out/values ]
"""

X = np.random.default_rng(0).normal(size=(10, 3)).round(3)
Y = (X @ np.array([[1, -1], [0.5, 2], [-2, 0]]) + 1).round(3)


def write_data(path, x, y, ids=None):
    lines = (
        f"{'' if ids is None else ids[n]} |x {' '.join(map(str, a))} |y {' '.join(map(str, b))}\n"
        for n, (a, b) in enumerate(zip(x, y, strict=True))
    )
    Path(path).write_text("".join(lines))


class Job:
    """Calling it runs the command in the working folder, and returns what it wrote to the console."""

    def __init__(self, folder, monkeypatch, capsys):
        monkeypatch.chdir(folder)
        self._capsys = capsys
        Path("job.cntk").write_text(CONFIG)
        write_data("data.ctf", X, Y)

    def __call__(self, *arguments, sgd="", status=0):
        found = main(["configFile=job.cntk", *arguments, f"train=[SGD=[{sgd}]]"])
        self.out, console = self._capsys.readouterr()
        assert found == status, console
        return console


def weights(path="out/model"):
    """The parameters by name, in Python's order of axes."""
    return {parameter.name: parameter.value for parameter in plait.load_model(path).parameters}


def numbers(pattern, log):
    return [float(found) for found in re.findall(pattern + r"(-?[\d.]+(?:e[-+]\d+)?|nan|inf)", log)]
