"""The manual's configurations and commands give what it shows, and the G2P example learns."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from plait._src.cli.check import check
from plait.cli.cntk import main as cntk
from support.doctests import check_examples
from support.processes import ROOT, run_python

EXAMPLE = ROOT / "examples" / "g2p_recipe.py"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command, shown, capsys):
    program, *arguments = shlex.split(command)
    if program == "plait":
        output = CliRunner().invoke(check, arguments[1:]).output
    else:
        status, output = cntk(arguments), capsys.readouterr().err
        assert status == ("EXCEPTION" in shown), output
    for line in shown.splitlines():
        assert line.removesuffix("...") in output


@pytest.mark.filterwarnings("default")
def test_the_manual_shows_what_happens(capsys):
    page = (ROOT / "docs" / "brainscript.md").read_text(encoding="utf-8")
    for language, text in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page):
        if language == "python":
            exec(text, {})
        elif language == "cntk":
            Path(text.split()[1]).write_text(text)
        elif language == "pycon":
            check_examples(text, {}, "brainscript.md")
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", text):
                run_command(command, shown, capsys)
    digits = [line.split()[-1][0] for line in Path("digits.ctf").read_text().splitlines()]
    assert Path("answers.z").read_text().split() == digits


def test_the_example_writes_each_form_of_data_and_scores_up_to_the_end_mark(capsys):
    example = runpy.run_path(str(EXAMPLE))
    words = {"AA": {("~AA",), ("~EY", "~EY")}, "B'S": {("~B", "~IY", "~Z")}}
    example["write_data"].__globals__["part_of"] = lambda word: "test"
    example["write_data"](Path(), words)

    def lines(suffix):
        return Path(f"cmudict-0.7b.{suffix}").read_text().splitlines()

    assert " ".join(lines("mapping")[n] for n in (0, 1, 2, 3, 4, 29, 30, -1)) == "' </s> <s/> <s> A Z ~AA ~ZH"
    assert len(lines("mapping")) == 69 and lines("test.txt")[0] == "<s> A A <s/> ~AA </s>"
    assert lines("test.bsf.ctf")[:4] == [
        "0\t|S0 3:1\t|S1 2:1",
        "0\t|S0 4:1\t|S1 30:1",
        "0\t|S0 4:1\t|S1 1:1",
        "0\t|S0 2:1",
    ]
    assert lines("test.ctf")[1] == "0\t|S0 4:1 |# A\t|S1 30:1 |# ~AA" and lines("test.st.ctf")[1] == "0\t|s 3:1\t|t 2:1"
    assert [line.count("~") for line in lines("test-words.txt")] == [0, 0]
    Path("decoded").write_text("~EY ~EY </s> ~B\n~B ~Z </s> </s>\n")
    example["score"](Path(), Path("decoded"))
    assert capsys.readouterr().out.endswith("2 unseen words: PER 20.0%, WER 50.0%\n")


def test_the_example_learns_to_pronounce(tmp_path):
    settings = "hiddenDim=32", "beamDepth=2", "train=[SGD=[epochSize=12000;minibatchSize=200]]"
    output = run_python(EXAMPLE, "--every", 40, *settings, cwd=tmp_path)
    assert float(re.search(r"PER (\d+\.\d)%", output)[1]) < 60  # Guessing gets nearly every phone wrong.
