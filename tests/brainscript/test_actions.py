"""The `cntk` command, its actions other than training, and `plait check`."""

import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import plait
from plait._src.cli.check import check
from plait._src.cntk.brainscript.network import Network
from support.configurations import Job, X, Y, numbers, weights, write_data

INITIAL = X @ np.full((3, 2), 0.1) + 0.2


@pytest.fixture
def job(tmp_path, monkeypatch, capsys):
    return Job(tmp_path, monkeypatch, capsys)


@pytest.fixture
def untrained(job):
    """A job whose model is saved as it was built."""
    job(
        'more="misses = Pass (Greater (z, y)); evaluationNodes = (misses)"',
        "train=[action=edit; outputModelPath=out/model]",
    )
    return job


def test_test(untrained):
    log = untrained("command=test", "test=[minibatchSize=4:99; numMBsToShowResult=2]")
    misses, loss = 10 * (INITIAL > Y).sum(), ((INITIAL - Y) ** 2).sum() / 10
    assert f"Final Results: Minibatch[1-3]: misses = {misses:.3f}% * 10; mse = {loss:.8f} * 10\n" in log
    assert "\nMinibatch[1-2]: misses" in log and "Total Samples Evaluated = 10" in log
    assert "Did you mean 'mse'?" in untrained("command=test", "test=[evalNodeNames=msee]", status=1)


def test_cv_names_the_best_epoch(job):
    log = job("command=train:cv", "cv=[action=cv; crossValidationInterval=1:1:3]")
    losses = numbers(r"Final Results: Minibatch\[1-1\]: mse = ", log)
    assert len(losses) == 3 and losses == sorted(losses, reverse=True)
    assert numbers("Best model = out/model with min err ", log) == pytest.approx(losses[-1:])


def test_a_missing_epoch_lists_those_that_exist(job):
    job()
    for source in "modelPath=out/model.9", 'write=[BrainScriptNetworkBuilder=(BS.Network.Load("out/model.9"))]':
        assert "out/model.N for the epochs 0, 1, 2; and out/model, without" in job("command=write", source, status=1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("precisionFormat=.1", "1.0 0.0 0.0\n0.0 2.5 2.5\n0.0 1.0 0.0\n"),
        ("precisionFormat=.0; transpose=false; elementSeparator=,", "1,0\n0,2\n0,2\n0\n1\n0\n"),
        ("type=category; transpose=false; labelMappingFile=names", "a c\nb\n"),
        ("type=sparse; transpose=false; precisionFormat=.1", "[0;0] 2.5[1;1] 2.5[2;1]\n[1]\n"),
        ("type=sparse; precisionFormat=.1", "[0;0]\n2.5[1;1]\n2.5[2;1]\n[1]\n"),
        (
            r'type=category; prologue=%s=; sequencePrologue="%d/%n/%x\s"; sequenceSeparator=|; sampleSeparator=\t;'
            'sequenceEpilogue=""; epilogue=\\n',
            "x=7/0/3 2 0\t2|9/1/3 1 1\n",
        ),
    ],
)
def test_write_formats(untrained, options, expected):
    write_data("data.ctf", [[1, 0, 0], [0, 2.5, 2.5], [0, 1, 0]], Y[:3], ids=[7, 7, 9])
    Path("names").write_bytes(b"\xef\xbb\xbfa\r\nb\r\nc\r\n")
    untrained("command=write", f"write=[outputNodeNames=(x, decoder.x); minibatchSize=2; format=[{options}]]")
    assert Path("out/values.x").read_text() == expected


def test_keys_are_written_only_where_the_format_asks(untrained):
    write_data("data.ctf", X[:2], Y[:2], ids=[7, 9])
    options = "writeSequenceKey=true; format=[type=category; sequencePrologue=k%k_]"
    untrained("command=write", f"write=[outputNodeNames=x; {options}]")
    assert Path("out/values.x").read_text() == f"k7_{X[0].argmax()}\nk9_{X[1].argmax()}\n"


@pytest.mark.parametrize(("best", "expected"), [(1, "a c \nb \n"), (2, "a c b \nb \n")])
def test_the_best_tags_are_written(untrained, best, expected):
    write_data("data.ctf", [[1, 0, 0], [1, 2, 3], [0, 1, 0]], Y[:3], ids=[7, 7, 9])
    Path("names").write_text("a\nb\nc\n")
    writer = f"writerType=LUSequenceWriter; x=[file=out/tags; token=names; nbest={best}]"
    untrained("command=write", f"write=[outputNodeNames=x; writer=[{writer}]]")
    assert Path("out/tags").read_text() == expected


def test_the_default_command_and_several_actions(job):
    Path("job.cntk").write_text(Path("job.cntk").read_text().replace("command = train", ""))
    log = job("train=[action=train:test]")
    assert log.index("Finished Epoch[ 3 of 3]") < log.index("Final Results") and "WARNING" not in log


def test_words_are_listed_with_their_classes(job):
    Path("text").write_text("a a a a a b b\n</s> a a a b b c d </s>\n")
    files = (
        "inputFile=text; outputVocabFile=out/v; outputWord2Cls=out/w; outputCls2Index=out/c; outputMappingFile=out/m"
    )
    block = f"words=[action=writeWordAndClass; {files}; beginSequence=</s>; endSequence=</s>; vocabSize=3; nbrClass=3]"
    assert "Later commands are not" in CliRunner().invoke(check, ["job.cntk", "command=words:train", block]).output
    assert "WARNING" not in job("command=words", block, "words=[nbrClass=2]")
    assert Path("out/v").read_text() == "     0\t     8\ta\t0\n     1\t     4\tb\t1\n     2\t     4\t<unk>\t1\n"
    assert [Path("out", name).read_text() for name in "wcm"] == ["0\n1\n1\n", "0\n1\n", "a\nb\n<unk>\n"]
    assert "up to date" in job("command=words", block)
    job("command=words", block, "words=[nbrClass=0; makeMode=false]")
    assert Path("out/m").read_text().split() == ["</s>", "a", "b", "c", "d"]


def test_write_to_the_console_and_to_htk_files(untrained):
    untrained("command=write", "write=[outputPath=-]")
    np.testing.assert_allclose(np.loadtxt(untrained.out.splitlines()), INITIAL, atol=1e-6)
    write_data("data.ctf", X, Y, ids=[0] * 4 + [1] * 6)
    Path("list").write_text("htk/a\nhtk/b\n")
    untrained("command=write", "write=[writer=[writerType=HTKMLFWriter; z=[dim=2; scpFile=list]]]")
    data = Path("htk/b").read_bytes()
    assert struct.unpack(">iihh", data[:12]) == (6, 100000, 8, 9)
    np.testing.assert_allclose(np.frombuffer(data[12:], ">f4").reshape(6, 2), INITIAL[4:], rtol=1e-6)


def test_a_criterion_is_written_once_for_each_minibatch(untrained):
    untrained("command=write", "write=[outputNodeNames=mse; minibatchSize=5]")
    np.testing.assert_allclose(np.loadtxt("out/values.mse"), ((INITIAL - Y) ** 2).reshape(2, -1).sum(1), atol=1e-5)


def test_statistics_that_were_never_computed_are_refused(job):
    job("features=MeanVarNorm(x)", "train=[action=edit; outputModelPath=out/model]")
    for command in "test", "write":
        assert "has never been computed" in job(f"command={command}", status=1)
    job("command=write", "write=[outputNodeNames=x]")
    job("features=MeanVarNorm(x)", "makeMode=false", "command=train:write", sgd="maxEpochs=0")
    expected = (X - X.mean(0)) / X.std(0) @ np.full((3, 2), 0.1) + 0.2
    np.testing.assert_allclose(np.loadtxt("out/values.z"), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("action=write; outputPath=out/new; outputNodeNames=z:msee", "Did you mean 'mse'?"),
        ("action=dumpnode; nodeName=msee", "Did you mean 'mse'?"),
        ("action=dumpnode; nodeNameRegex=ms", "no node's whole name matches"),
    ],
)
def test_unknown_nodes_are_refused(untrained, settings, message):
    assert message in untrained("command=it", f"it=[{settings}]", status=1)
    assert os.listdir("out") == ["model"]


def test_traces_are_logged(job):
    trace = "features=Trace(x, say='seen', logFirst=1, logFrequency=3, onlyUpToRow=1, format={precisionFormat='.3'})"
    log = job(trace, sgd="maxEpochs=1")
    assert f"Trace[3] seen --> [3]\n{X[8, 0]:.3f}\n{X[9, 0]:.3f}\n" in log
    assert "Trace[1]" in log and "Trace[2]" not in log


def test_without_output_nodes_the_unread_results_are_written(job):
    builder = "{x = Input {3}; twice = 2 * x; c = Pass (twice, tag='criterion'); score = Pass (twice)}"
    assert "takes score" in job("command=write", f"write=[BrainScriptNetworkBuilder={builder}]")
    np.testing.assert_allclose(np.loadtxt("out/values.score"), 2 * X)


NETWORK = (
    "{x=Input {3}; y=Input {2}; z=%s (LinearLayer {2} (x), tag='output'); mse=SquareError (y, z, tag='criterion')}"
)
BUILDER = "BrainScriptNetworkBuilder"
FIT = "SGD=[maxEpochs=1; learningRatesPerSample=0.05]"


@pytest.mark.parametrize(
    "layout",
    [
        [f"{BUILDER}=$net$", f"fit=[{FIT}]"],
        [f"{BUILDER}=$net$", "modelPath=default", f"fit=[modelPath=out/model; {FIT}]"],
        [f"fit=[{BUILDER}=$net$; {FIT}]", *(f"{name}=[{BUILDER}=$net$]" for name in ("write", "test", "dump"))],
        [f"fit=[{BUILDER}=$net$; {FIT}]", f"write=[{BUILDER}={NETWORK.replace('}', ' }') % 'Pass'}]"],
        [f"fit=[{BUILDER}=$net$; {FIT}]", f"{BUILDER}={{x = Input {{3}}; other = Pass (x, tag='output')}}"],
        [f'{BUILDER}=(BS.Network.Load ("first"))', f"fit=[{FIT}]"],
    ],
)
def test_the_trained_model_comes_before_a_builder(job, layout):
    common = f"net={NETWORK % 'Pass'}", "dump=[action=dumpnode; outputFile=dump]"
    job(*common, "command=save", f"save=[action=edit; outputModelPath=first; {BUILDER}=$net$]")
    for commands in "fit:write:test:dump", "write:test:dump":
        log = job(*common, *layout, f"command={commands}")
        expected = plait.load_model("out/model").find_by_name("z")([X])[0]
        np.testing.assert_allclose(np.loadtxt("out/values.z"), expected, atol=1e-6)
        assert numbers("Final Results: .* mse = ", log) == pytest.approx([((expected - Y) ** 2).sum() / 10])
        assert all(f"{value.flat[0]:.9f}" in Path("dump").read_text() for value in weights().values())
        assert "WARNING" not in log


def test_an_untrained_network_is_only_written_if_that_is_asked_for(job):
    other = "command=write", f"write=[{BUILDER}={NETWORK % 'Tanh'}]"
    assert "there is no model 'out/model'" in job(*other, status=1)
    job()
    assert "makes the untrained parameter" in job(*other, status=1)
    job(*other, "useInitialValues=true")
    assert abs(np.loadtxt("out/values.z")).max() < 1
    given = "{z = Pass (ParameterTensor {(1:3), initFromLiteral='1 0 0'} * x, tag='output'); x = Input {3}}"
    job("command=write", f"write=[{BUILDER}={given}]")
    np.testing.assert_allclose(np.loadtxt("out/values.z"), X[:, 0])


def test_a_stream_may_have_any_name_of_its_input(job):
    job("command=write", "write=[BrainScriptNetworkBuilder={a = Input {3}; x = a; y = Pass (a, tag='output')}]")
    np.testing.assert_allclose(np.loadtxt("out/values.y"), X)


def test_dumpnode(job):
    job("command=train:dump", "dump=[action=dumpnode; nodeNameRegex=W|z]")
    _, title, *rows, _, _, last = Path("out/model.__AllNodes__.txt").read_text().splitlines()
    assert title == "W=LearnableParameter [2,3]   learningRateMultiplier=1.000000  NeedsGradient=true"
    np.testing.assert_allclose(np.loadtxt(rows), weights()["W"].T, atol=1e-9)
    assert last.startswith("z=Plus(") and last.endswith(",b) [2]")


@pytest.mark.skipif(sys.platform == "win32", reason="uses cp")
def test_plot_runs_its_command_only_when_allowed(untrained):
    arguments = "command=plot", 'plot=[action=plot; outputFile="a b; touch c"; renderCmd="cp <IN> <OUT>"]'
    assert "--allow-shell" in untrained(*arguments)
    assert '"b" -> "z";' in Path("out/model.dot").read_text()
    before = set(os.listdir())
    untrained("--allow-shell", *arguments)
    assert set(os.listdir()) - before == {"a b; touch c"}


def test_bnstat_goes_from_the_input_up(job):
    normalized = "features=BatchNormalizationLayer{}(2 * BatchNormalizationLayer{}(x))"
    job(normalized, "train=[action=edit; outputModelPath=out/model]")
    job("command=stat", "stat=[action=bnstat; itersPerNode=3; minibatchSize=4]")
    first, second = ([x.value for x in node._node.inputs[3:5]] for node in Network.load("out/model.PBN").batch_norms)
    np.testing.assert_allclose(np.reshape(first, (2, 3)), [X.mean(0), X.var(0, ddof=1)])
    np.testing.assert_allclose(np.reshape(second, (2, 3)), [[0] * 3, [4] * 3], atol=1e-3)


def test_a_model_from_python_is_tested_and_one_from_here_runs_in_python(job):
    job()
    model = plait.load_model("out/model").find_by_name("z")
    np.testing.assert_allclose(model([X])[0], X @ weights()["W"] + weights()["b"])
    plait.plus(plait.input_variable(3, name="x"), 1, name="/../more").save("python")
    job("command=write", "modelPath=python")
    np.testing.assert_allclose(np.loadtxt("out/values._.._more"), X + 1, atol=1e-6)


def test_errors_and_warnings_reach_the_console_when_the_log_is_a_file(job):
    console = job("stderr=logs/run", "deviceId=0", "makeMode=perhaps", status=1)
    for log in console, Path("logs/run_train.log").read_text(), Path("logs/run").read_text():
        assert "EXCEPTION occurred: makeMode is 'perhaps', but it must be true or false" in log
        assert "command-line argument 4, column 10" in log and "runs on the CPU" in log
    assert "Action" not in console


def test_top_level_keys(job, monkeypatch):
    monkeypatch.setenv("PLAIT_THREADS", "2")
    job("stderr=run", "timestamping=true", "doneFile=done", "numCPUThreads=1", "progressTracing=true")
    assert Path("run_train.log").read_text().endswith(": COMPLETED.\n") and Path("done").exists()
    assert os.environ["PLAIT_THREADS"] == "1" and "PROGRESS: 100.00%" in job.out


def test_a_misspelt_key_gets_a_suggestion(job):
    log = job(sgd="maxEpochs=1; L2RegWieght=1; maxSamplesInRAM=5")
    assert log.count("WARNING") == 1 and "train.SGD.L2RegWieght has no effect. Did you mean L2RegWeight?" in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["command=train:tset"], "Did you mean test?"),
        (["train=[action=SVD]"], "does not support that action"),
        (["train=[action=edit; editPath=a.mel]"], "MEL"),
        (["train={NDLNetworkBuilder=[networkDescription=a.ndl]; SGD=[maxEpochs=1; learningRatesPerMB=1]}"], "NDL"),
        (["precision=half"], "must be one of float, double"),
        (["modelPath=data.ctf/model"], "modelPath is 'data.ctf/model', but 'data.ctf' is not a folder"),
        (["train=[SGD=[epochSize=2.5]]"], "must be a whole number of at least 0\n"),
        (["train=[SGD=[minibatchSize=0]]"], "from 1 to 2,147,483,648\n"),
        (["--quick"], "no option --quick"),
    ],
)
def test_refusals(job, arguments, message):
    assert message in job(*arguments, status=1)
    assert not Path("out").exists()


def test_check_writes_nothing_and_finds_faults(job):
    def run(*settings):
        return CliRunner().invoke(check, ["job.cntk", "stderr=log", *settings])

    result = run(
        "command=train:test:again", 'again=[action=test; BrainScriptNetworkBuilder=(BS.Network.Load("out/model.2"))]'
    )
    assert result.exit_code == 0 and "test (test): Measuring mse." in result.output
    assert "Training 8 parameters" in result.output and "again (test): not checked" in result.output
    assert sorted(os.listdir()) == ["data.ctf", "job.cntk"]
    assert "job.cntk:13:" in run("features=y").output
    write_data("data.ctf", X[:, [0, 1, 2, 2]], Y)
    assert (result := run()).exit_code == 1 and "data.ctf" in result.output


def test_a_run_of_cntk_itself_is_resumed(job):
    x, y = plait.input_variable(3, name="x"), plait.input_variable(2, name="y")
    z = plait.times(x, plait.parameter((3, 2), init=0.1, name="W"))
    Path("out").mkdir()
    plait.debugging.save_as_legacy_model(plait.squared_error(z, y), "out/model.2")
    [loss] = Network.load("out/model.2").roots
    Path("out/model.2.ckp").write_bytes("BVersion\0".encode("utf-16-le"))
    options = f"minibatchSize=10; momentumPerMB=0; trainCriterionNodeName={loss.name}"
    assert "resumeWithoutCheckpoint=true" in job(sgd=options, status=1)
    job("resumeWithoutCheckpoint=true", sgd=options)
    np.testing.assert_allclose(weights()["W"], 0.1 - 0.04 * X.T @ (INITIAL - 0.2 - Y), rtol=1e-5)
