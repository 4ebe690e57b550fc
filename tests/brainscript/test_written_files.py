"""All that the `cntk` command writes is all or nothing, and its logs only grow."""

import os
import sys
from pathlib import Path

import pytest

from plait._src.base.outputs import current_versions
from plait._src.cntk.brainscript.network import Network
from plait.cli.cntk import main
from support.configurations import Job, X, Y, write_data
from support.failures import check_all_or_nothing


@pytest.fixture
def job(tmp_path, monkeypatch, capsys):
    return Job(tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ("action=write; outputPath=out; outputNodeNames=z:mse", ["out.z", "out.mse"]),
        ("action=write; writer=[z=[scpFile=../list]]", ["a", "b"]),
        ("action=dumpnode; outputFile=out", ["out"]),
        ("action=plot; outputDotFile=out", ["out"]),
        ("action=edit; outputModelPath=out; BrainScriptNetworkBuilder=(BS.Network.Load ('$source$'))", ["out"]),
        ("action=bnstat; newModelPath=out; itersPerNode=1", ["out"]),
    ],
    ids=["text", "htk", "dumpnode", "plot", "edit", "bnstat"],
)
def test_an_action_writes_all_or_nothing(job, tmp_path, settings, names):
    write_data("data.ctf", X, Y, ids=[0] * 4 + [1] * 6)
    Path("list").write_text("a\nb\n")
    for version, features in (1, "x"), (2, "Tanh(x)"):
        job(f"features=BatchNormalizationLayer{{}}({features})", f"train=[action=edit; outputModelPath=m{version}]")

    def save(version):
        paths = f"source=../m{version}", "modelPath=$source$", "reader=[file=../data.ctf]"
        if main(["configFile=../job.cntk", "command=it", f"it=[{settings}]", *paths]):
            raise RuntimeError

    def read():
        paths = current_versions(names)
        if "outputModelPath" in settings or "newModelPath" in settings:
            return len(Network.load(paths[0]).nodes)
        return [path.read_bytes() for path in paths]

    check_all_or_nothing(tmp_path, save, read)


def test_a_fault_in_the_data_or_the_list_leaves_the_old_files(job):
    write_data("data.ctf", X, Y, ids=[0] * 4 + [1] * 6)
    job()
    Path("a").write_text("old")
    for listed, message in ("a\n", "there are more utterances"), ("a\nb\nc\n", "there are 2 utterances"):
        Path("list").write_text(listed)
        assert message in job("command=write", "write=[minibatchSize=1; writer=[z=[scpFile=list]]]", status=1)
        assert Path("a").read_text() == "old" and not Path("b").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="uses named pipes and /dev/full")
def test_pipes_stay_pipes_and_a_failed_write_is_an_error(job):
    job("command=train:write")
    for path, pipe in ("pipe", "pipe"), ("values", "values.z"):
        os.mkfifo(pipe)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            job("command=write", f"write=[outputPath={path}]")
            assert reader.read() == Path("out/values.z").read_bytes() and Path(pipe).is_fifo()
    for setting in "write=[outputPath=/dev/full]", "stderr=/dev/full", "doneFile=/dev/full":
        assert "No space left" in job("command=write", setting, status=1)


def test_a_log_keeps_the_earlier_runs(job):
    job("stderr=log", sgd="maxEpochs=1")
    first = Path("log").read_text()
    job("stderr=log")
    for name in "log", "log_train.log":
        assert Path(name).read_text().startswith(first) and Path(name).read_text().count("Finished Epoch") == 3
