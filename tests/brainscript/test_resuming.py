"""Training goes on with the right run, from its newest state, exactly."""

import os
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from support.configurations import Job, numbers, weights
from support.failures import _watching

EPOCHS = r"Finished Epoch\[ *"
RANDOM = "features=Dropout(DenseLayer{3}(MeanVarNorm(x)))", "reader=[randomize=true]"
NOISY = "epochSize=7; dropoutRate=0.2; gaussianNoiseInjectStd=0.001"
VALIDATION = "cvReader=[readerType=CNTKTextFormatReader; file=data.ctf; input=$streams$]"
ROLLING_BACK = """maxEpochs=4; learningRatesPerSample=0.02*2:0.9; saveBestModelPerCriterion=true
    AutoAdjust=[autoAdjustLR=adjustAfterEpoch; learnRateAdjustInterval=2; learnRateDecreaseFactor=0.01]"""
SEARCHING = "maxEpochs=2; AutoAdjust=[autoAdjustLR=searchBeforeEpoch; numMiniBatch4LRSearch=1; numBestSearchEpoch=0]"


@pytest.fixture
def job(tmp_path, monkeypatch, capsys):
    (tmp_path / "job").mkdir()
    return Job(tmp_path / "job", monkeypatch, capsys)


def values(path="out/model"):
    return {name: value.tolist() for name, value in weights(path).items()}


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def left_by_kills(run, among_renames=True):
    """Copies of the working folder as `run` changes it. Those that differ only in unfinished drafts count once."""
    copies = {}

    def copy(step):
        files = sorted(x for x in Path().glob("out/*") if x.suffix != ".partial")
        if not among_renames and any(x.name.startswith(".") for x in files):
            return
        if (state := tuple((x.name, x.read_bytes()) for x in files)) not in copies:
            copies[state] = shutil.copytree(".", Path.cwd().parent / str(len(copies)))

    with _watching(copy):
        run()
    return list(copies.values())


@pytest.mark.parametrize(
    ("arguments", "before", "options"),
    [
        ((), None, "maxEpochs=1"),
        ((VALIDATION,), "maxEpochs=3", ROLLING_BACK),
    ],
    ids=["plain", "raised and rolled back"],
)
def test_a_kill_at_any_step_changes_nothing(job, arguments, before, options):
    job(*arguments, "modelPath=whole/model", sgd=options)
    expected = {path.name: values(path) for path in Path("whole").iterdir() if path.suffix != ".ckp"}
    if before:
        job(*arguments, sgd=f"{options}; {before}")
    for folder in left_by_kills(lambda: job(*arguments, sgd=options), among_renames=not before):
        with chdir(folder):
            job(*arguments, sgd=options)
            assert {name: values(f"out/{name}") for name in expected} == expected, folder


def test_a_restart_never_takes_the_older_runs_files(job):
    job("modelPath=whole/model", sgd="maxEpochs=1")
    job(sgd="maxEpochs=2; learningRatesPerSample=0.001; keepCheckPointFiles=true")
    results = []
    for folder in left_by_kills(lambda: job("makeMode=false", sgd="maxEpochs=1")):
        with chdir(folder):
            has_begun = not Path("out/.model.0.pending").exists() and bool(results)
            log = job(sgd="maxEpochs=1", status=0 if has_begun else 1)
            assert values() == values("whole/model") if has_begun else "has been trained for 2 epochs" in log
            results.append(has_begun)
    assert results == sorted(results) and sum(results) > 5
    log = job("command=cv", "cv=[action=cv; crossValidationInterval=1:1:2]")
    assert "Model out/model -->" in log and "out/model.1" not in log


@pytest.mark.parametrize(("arguments", "options"), [(RANDOM, NOISY), ((), SEARCHING)], ids=["random", "searching"])
def test_max_epochs_may_be_raised(job, arguments, options):
    job(*arguments, "modelPath=whole/model", sgd=f"{options}; maxEpochs=3")
    for epochs in 0, 1, 3:
        log = job(*arguments, sgd=f"{options}; maxEpochs={epochs}")
    assert numbers(EPOCHS, log) == [2, 3] and sorted(contents()) == sorted(os.listdir("whole"))
    assert values() == values("whole/model") and values("out/model.1") == values("whole/model.1")


def test_max_epochs_may_be_lowered_to_the_newest_epoch(job):
    job(sgd="keepCheckPointFiles=true")
    before = contents()
    assert "maxEpochs is 2, but 'out/model' has been trained for 3" in job(sgd="maxEpochs=2", status=1)
    assert contents() == before
    for name in "model", "model.ckp":
        Path("out", name).unlink()
    assert not numbers(EPOCHS, job(sgd="maxEpochs=2")) and values() == values("out/model.2")


def test_a_run_that_stopped_early_goes_on_only_once_renamed(job):
    job(sgd="learningRatesPerSample=0.02:0")
    assert "It stopped after 1 epochs" in job(sgd="maxEpochs=4")
    for suffix in "", ".ckp":
        Path(f"out/model{suffix}").replace(f"out/model.1{suffix}")
    assert numbers(EPOCHS, job()) == [2, 3]


def test_without_the_state_training_goes_on_only_if_told_to(job):
    job("modelPath=whole/model", sgd="momentumPerMB=0")
    job(sgd="momentumPerMB=0; maxEpochs=2")
    Path("out/model.ckp").unlink()
    assert "No further training" in job(sgd="maxEpochs=2")
    before = contents()
    assert "cannot go on from 'out/model'" in job(status=1) and contents() == before
    job("resumeWithoutCheckpoint=true", sgd="momentumPerMB=0")
    assert values() == values("whole/model")


def test_a_checkpoint_of_another_model_is_refused(job):
    job("modelPath=other/model", sgd="maxEpochs=1; learningRatesPerSample=0.01")
    job(sgd="maxEpochs=1")
    shutil.copy("other/model.ckp", "out")
    assert "'out/model.ckp' was not saved with the model" in job(status=1)


@pytest.mark.parametrize("epochs", [3, 4])
@pytest.mark.parametrize("change", ["features=Tanh(x)", "precision=float"])
def test_another_networks_run_is_refused(job, change, epochs):
    job("features=Sigmoid(x)")
    assert "from a run with another network" in job("features=Sigmoid(x)", change, sgd=f"maxEpochs={epochs}", status=1)
    job(change, "train=[BrainScriptNetworkBuilder=default]", sgd=f"maxEpochs={epochs}")


def test_a_node_that_computes_nothing_makes_no_other_network(job):
    job("features=Tanh(x)", sgd="maxEpochs=1")
    assert numbers(EPOCHS, job("features=Pass(Tanh(x))")) == [2, 3]


def test_another_network_takes_the_place_of_one_that_has_no_epoch(job):
    job("modelPath=whole/model", "features=Tanh(x)")
    assert "not a number" in job(sgd="learningRatesPerSample=1e200", status=1)
    job("features=Tanh(x)")
    assert values() == values("whole/model")


def test_a_run_goes_on_without_the_file_that_it_started_from(job):
    Path("scale").write_text("1\n2\n3\n")
    scaled = "features=(ParameterTensor {3, initFromFilePath='scale'} .* x)"
    job(scaled, sgd="maxEpochs=1")
    Path("scale").unlink()
    assert numbers(EPOCHS, job(scaled)) == [2, 3]


@pytest.mark.parametrize("order", [("m", "m.1"), ("m.1", "m")])
def test_runs_whose_names_clash_leave_each_other_alone(job, order):
    job(f"modelPath=out/{order[0]}")
    before = contents()
    for mode in "true", "false":
        assert "would overwrite 'out/m.1'" in job(f"modelPath=out/{order[1]}", f"makeMode={mode}", status=1)
    assert contents() == before


def test_a_run_with_a_higher_number_is_no_epoch(job):
    job("modelPath=out/model.2024")
    before = contents()
    assert numbers(EPOCHS, job()) == [1, 2, 3] and before.items() <= contents().items()


def test_a_later_command_starts_alike_whatever_the_earlier_had_left_to_do(job):
    second = "second=[modelPath=out/second; BrainScriptNetworkBuilder=$net$; SGD=[maxEpochs=0; learningRatesPerMB=1]]"
    net = "net={x = Input {3}; c = ReduceSum (LinearLayer {2} (x), tag='criterion')}"
    results = []
    for _ in range(2):
        job(net, second, "command=train:second", "second=[makeMode=false]", sgd=f"{NOISY}; maxEpochs=1")
        results.append(values("out/second"))
    assert results[0] == results[1]


def test_a_finished_run_of_version_1_goes_on_and_a_doubtful_one_is_refused(job):
    job("modelPath=whole/model")
    shutil.copytree(Path(__file__).parent / "fixtures" / "sgd_version_1", "out")
    shutil.copy("out/model.1", "out/model")
    Path("out/model.1.ckp").rename("kept")
    Path("out/model.1").rename("out/model.0")
    assert "records no epoch" in job(status=1)
    Path("kept").rename("out/model.ckp")
    assert "No further training" in job(sgd="maxEpochs=1")
    assert numbers(EPOCHS, job()) == [2, 3]
    for name, value in weights().items():
        np.testing.assert_allclose(value, weights("whole/model")[name], rtol=1e-12)
