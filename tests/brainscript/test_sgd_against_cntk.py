"""The losses, counts and rates that CNTK 2.5.1's executable logged for the same configurations and data."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from plait.cli.cntk import main
from support.configurations import numbers

CONFIG = """
command = train ; modelPath = out/model ; precision = double ; deviceId = -1 ; traceLevel = 1
file = steps.ctf ; xInput = "Input (2)" ; scores = "z" ; labelsCount = false
loss = "CrossEntropyWithSoftmax (y, paired)"
train = [
    action = train
    BrainScriptNetworkBuilder = {
        t = DynamicAxis ()
        x = $xInput$ ; y = Input (2, tag = 'label')
        W = ParameterTensor ((2:2), init = 'fromLiteral', initFromLiteral = "0.3 -0.2\n0.1 0.4")
        R = ParameterTensor ((2:2), init = 'fromLiteral', initFromLiteral = "0.5 0.1\n-0.3 0.2")
        V = ParameterTensor ((2:2), init = 'fromLiteral', initFromLiteral = "-0.4 0.6\n0.2 0.1",
                             learningRateMultiplier = 2)
        h = Tanh (W * x + R * PastValue (2, h))
        z = V * h
        last = ReconcileDynamicAxis (BS.Sequences.Last (z), y)
        paired = $scores$
        cost = $loss$
        err = ClassificationError (y, paired)
        criterionNodes = (cost) ; evaluationNodes = (err)
    }
    SGD = [ maxEpochs = 3 ; minibatchSize = 12 ; learningRatesPerMB = 1 ; momentumPerMB = 0.5 ]
    reader = [
        randomize = false
        deserializers = ({
            type = CNTKTextFormatDeserializer ; module = CNTKTextFormatReader ; file = $file$
            input = {
                x = { dim = 2 ; format = dense }
                y = { dim = 2 ; format = dense ; definesMBSize = $labelsCount$ }
            }
        })
    ]
]
"""
LENGTHS = [3, 5, 1, 2, 4, 4, 2, 6, 1, 3, 5, 2, 2, 3]
PER_SAMPLE = 'loss="ReduceLogSum (paired) - TransposeTimes (y, paired)"'
ONE_LABEL = ["file=sequences.ctf", 'xInput="Input (2, dynamicAxis = t)"', "scores=last"]
PENALTIES = "L1RegWeight=0.002; L2RegWeight=0.02; clippingThresholdPerSample=0.03"


def sgd(settings):
    return f"train=[SGD=[{settings}]]"


def adjusted(settings, more=""):
    return sgd(f"{more}; AutoAdjust=[{settings}]")


TRUNCATED = [
    "truncated=true",
    "truncationLength=2",
    "file=even.ctf",
    sgd("learningRatesPerMB=default; learningRatesPerSample=0.1; momentumPerMB=default; momentumAsTimeConstant=20"),
]
CASES = {
    "gaps count": [sgd(PENALTIES)],
    "gaps do not count for a value for each sample": [PER_SAMPLE, sgd(PENALTIES)],
    "one label": [*ONE_LABEL, sgd(PENALTIES)],
    "one label with a value for each sample": [*ONE_LABEL, PER_SAMPLE, sgd(PENALTIES)],
    "labels define the size": [*ONE_LABEL, "labelsCount=true", sgd("minibatchSize=4")],
    "a sum of totals": [*ONE_LABEL, 'loss="CrossEntropyWithSoftmax (y, paired) + SquareError (y, paired)"'],
    "nesterov and norms": [sgd("useNAG=true; clippingThresholdPerSample=0.05; gradientClippingWithTruncation=false")],
    "schedules": [sgd("minibatchSize=7:20; learningRatesPerMB=0.5:2; momentumPerMB=0:0.8; epochSize=30")],
    "fsadagrad": [*ONE_LABEL, sgd("gradUpdateType=fsAdagrad; varianceTimeConstant=50; learningRatesPerMB=0.2")],
    "adagrad": [sgd(f"gradUpdateType=adagrad; {PENALTIES}")],
    "rmsprop": [sgd("gradUpdateType=rmsProp")],
    "frames": ["train=[reader=[frameMode=true]]", "file=frames.ctf", sgd(PENALTIES)],
    "truncated": [*TRUNCATED, sgd(f"minibatchSize=6; {PENALTIES}")],
    "adjusted": [adjusted("autoAdjustLR=adjustAfterEpoch; reduceLearnRateIfImproveLessThan=0.4", "maxEpochs=6")],
    "rolled back": [
        adjusted("autoAdjustLR=adjustAfterEpoch", "maxEpochs=5; learningRatesPerMB=12; minLearningRatePerSample=0.2")
    ],
    "searched rate": [*ONE_LABEL, adjusted("autoAdjustLR=before; numSamples4Search=24; numBestSearchEpoch=2")],
}


def write_files(folder):
    Path(folder, "job.cntk").write_text(CONFIG)
    steps, sequences, frames = [], [], []
    for number, length in enumerate(LENGTHS):
        for step in range(length):
            a, b = math.sin(3 * number + step), math.cos(number + 2 * step)
            x, y = f"|x {a:.2f} {b:.2f}", "|y 1 0" if a > b else "|y 0 1"
            steps.append(f"{number} {x} {y}\n")
            sequences.append(steps[-1] if step == length - 1 else f"{number} {x}\n")
            frames.append(f"{x} {y}\n")
    # CNTK fills up a piece with the next sequence and Plait does not, so these end with their pieces.
    even = [f"{n} {frames[n + step]}" for n, length in enumerate([4, 8, 6, 4, 10, 4]) for step in range(length)]
    for name, lines in ("steps", steps), ("sequences", sequences), ("frames", frames), ("even", even):
        Path(folder, f"{name}.ctf").write_text("".join(lines))


def curves(log):
    line = r"Finished Epoch.*\[Training\].*"
    parts = {"cost": "cost = ", "samples": "totalSamplesSeen = ", "rate": "learningRatePerSample = "}
    return {name: numbers(line + pattern, log) for name, pattern in parts.items()}


@pytest.mark.parametrize("case", CASES)
def test_the_curves_are_cntks(case, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    assert main(["configFile=job.cntk", *CASES[case]]) == 0
    recorded = json.loads((Path(__file__).parent / "fixtures" / "sgd_curves.json").read_text())[case]
    for name, found in curves(capsys.readouterr().err).items():
        np.testing.assert_allclose(found, recorded[name], rtol=2e-6, err_msg=name)
