"""The `.ckp` that the `cntk` command resumes from. An input is a job's number, its progress and its reader's position.

The file's container and the learner's state are those of any checkpoint, which the `model` target covers.
"""

import functools
import shutil
from pathlib import Path

from fuzz import mutations
from fuzz.targets import Target, saved
from fuzz.targets.data import READERS, write_data_files
from plait._src.cntk.brainscript import config
from plait._src.cntk.brainscript.actions.commands import run_commands
from plait._src.formats.dictionary import read_dictionary, write_dictionary

_JOB = """command = job ; modelPath = out/model
job = [ action = train ; reader = [ %s ] ; cvReader = [ %s ]
  SGD = [ maxEpochs = 3 ; epochSize = 3 ; minibatchSize = 2 ; learningRatesPerSample = 0.01 ; keepCheckPointFiles = true
    saveBestModelPerCriterion = true ; %s ]
  BrainScriptNetworkBuilder = [ x = Input (%d) ; c = ReduceSum (x * Parameter (1, 1)) ; criterionNodes = (c) ] ]
"""
_CASES = [
    ("frames", "", "AutoAdjust = [ autoAdjustLR = searchBeforeEpoch ; numSamples4Search = 2 ]"),
    ("speech", "; truncated = true ; truncationLength = 2", "AutoAdjust = [ autoAdjustLR = adjustAfterEpoch ]"),
    ("words", "", "AutoAdjust = [ autoAdjustLR = adjustAfterEpoch ; learnRateAdjustInterval = 2 ]"),
    ("columns", "", "AutoAdjust = [ autoAdjustMinibatch = true ; minibatchSizeTuningMax = 8 ]"),
]


def _train(number):
    name, reading, sgd = _CASES[number]
    reader = READERS[name]
    job = _JOB % (reader.settings + reading, reader.settings, sgd, reader.sizes["x"])
    settings = [f"configFile={saved('job.cntk', job.encode())}"]
    run_commands(config.load(settings).root, settings, allows_shell=False)


@functools.cache
def _first_epoch(number):
    """The model's bytes, and the contents of its `.ckp`."""
    shutil.rmtree("out", ignore_errors=True)
    _train(number)
    return Path("out/model.1").read_bytes(), read_dictionary("out/model.1.ckp")


def _seeds():
    write_data_files()
    states = [_first_epoch(number)[1] for number in range(len(_CASES))]
    return [f"{number}\n{x['progress']}\n{x['reader']}".encode() for number, x in enumerate(states)]


def _resume(data):
    first, progress, reader = (data.decode(errors="replace") + "\n\n").split("\n", 2)
    model, state = _first_epoch(number := sum(map(ord, first)) % len(_CASES))
    shutil.rmtree("out", ignore_errors=True)
    Path("out").mkdir()
    saved("out/model.1", model)
    write_dictionary(state | {"progress": progress, "reader": reader}, "out/model.1.ckp")
    _train(number)


def _mutate(data, rng, seeds, havoc):
    """Half of the time, put a value of another JSON type in place of a number."""
    if rng.random() < 0.5:
        return mutations.text(data, rng, seeds, havoc)
    return mutations.with_a_number_replaced(
        data, rng, ["null", "true", '"1"', "[]", "[1]", "{}", "NaN", "-Infinity", "0.5"]
    )


CHECKPOINT = Target(
    _seeds,
    _resume,
    _mutate,
    ("plait._src.cntk.brainscript.sgd", "plait._src.cntk.brainscript.readers", "plait._src.data"),
    "cpu",
)
