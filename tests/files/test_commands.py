"""The `plait` command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import plait as P
from plait._src.cli import main


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = P.parameter(init=np.float32([[1, 0], [0, 1], [1, 1]]), name="W")
    x, words = P.input_variable(3, name="x"), P.sequence.input_variable(3, is_sparse=True, name="words")
    P.negate(P.times(x, weights, name="scores")).save("plain.model")
    totals = P.layers.Recurrence(P.plus)(words @ weights)
    P.combine(P.alias(totals, "totals"), P.plus(P.sequence.last(totals), x[0], name="end")).save("tagger.model")
    P.alias(totals, "totals").save("totals.model")
    np.save("x.npy", [[1, 2, 3], [4, 5, 6]])
    Path("data.ctf").write_text("0 |words 0:1 |f 10 0 0\n0 |words 2:1\n1 |words 1:1 |f 20 0 0\n")


def run(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_info_lists_inputs_layers_and_parameters():
    text = run("info tagger.model")
    inputs, outputs, parameters, layers = (" ".join(part.split()) for part in text.split("\n\n"))
    assert "[#, *](3,) sparse float32" in inputs and "totals" in outputs and "(3, 2) float32" in parameters
    assert "Plus end [#](2,)" in layers and layers.endswith("Total 6")


def test_a_name_cannot_control_the_terminal():
    P.tanh(P.input_variable(3, name="\x1b]0;x\x07")).save("odd.model")
    text = run("info odd.model")
    assert r"\x1b]0;x\x07" in text and "\x07" not in text


def test_arrays_give_ctf_text():
    assert run("eval plain.model x.npy --batch-size 1") == "0 |output -4.0 -5.0\n1 |output -10.0 -11.0\n"


def test_one_sample_and_an_inner_node():
    np.save("one.npy", [1, 2, 3])
    run("eval plain.model x=one.npy --node scores -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.float32([[4, 5]]), strict=True)


def test_sequences_from_an_array():
    np.save("words.npy", np.eye(3)[[[0, 2], [1, 1]]])
    run("eval totals.model words.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), [[[1, 0], [2, 1]], [[0, 1], [0, 2]]])


def test_sequences_from_ctf():
    text = "0 |totals 1.0 0.0 |end 12.0 11.0\n0 |totals 2.0 1.0\n1 |totals 0.0 1.0 |end 20.0 21.0\n"
    assert run("eval tagger.model data.ctf --field x=f") == text
    run("eval tagger.model data.ctf --field x=f -o out.npz --batch-size 1")
    with np.load("out.npz") as archive:
        found = {name: array.tolist() for name, array in archive.items()}
    assert found == {"totals": [[1, 0], [2, 1], [0, 1]], "totals.lengths": [2, 1], "end": [[12, 11], [20, 21]]}


def test_explain_shows_the_loop_and_the_gradient():
    forward = run("explain totals.model")
    assert "sweep forwards" in forward and "totals.model:" in forward
    assert run("explain totals.model --gradient").count("sweep") > forward.count("sweep")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("info absent.model", "no file 'absent.model'"),
        ("explain x.npy", "cannot load 'x.npy'"),
        ("eval plain.model", "no data is given for the input 'x'"),
        ("eval plain.model absent.npy", "no file 'absent.npy'"),
        ("eval plain.model text.npy", "'text.npy' is not a .npy file"),
        ("eval plain.model objects.npy", "'objects.npy' is not a .npy file"),
        ("eval plain.model wide.npy", "shape (2, 4), and the input 'x' takes (samples, 3)"),
        ("eval plain.model plain.model", "'plain.model' is not a CTF file"),
        ("eval plain.model bad.ctf", "bad.ctf:2"),
        ("eval plain.model x.npy --node absent", "no node 'absent'"),
        ("eval plain.model x.npy -o out.txt", "must end in .npy or .npz"),
        ("eval plain.model x.npy -o x.npy/out.npy", "x.npy"),
        ("eval tagger.model x.npy", "The inputs are: words, x"),
        ("eval tagger.model x=x.npy words=x.npy", "2 in 'x.npy'"),
        ("eval tagger.model data.ctf", "The fields are: words, f"),
        ("eval tagger.model data.ctf --field x=f -o out.npy", "there are 2 outputs"),
        ("eval totals.model data.ctf -o out.npy", "differ in length"),
    ],
)
def test_a_mistake_is_one_paragraph(command, complaint):
    Path("text.npy").write_text("1 2 3")
    Path("bad.ctf").write_text("|x 1 2 3\n|x 1 two 3\n")
    np.save("wide.npy", np.zeros((2, 4)))
    np.save("objects.npy", np.array([{}]))
    output = run(command, 1)
    assert output.startswith("Error: ") and complaint in output
    assert "\n\n" not in output and ".py:" not in output


def test_it_runs_as_a_program():
    result = subprocess.run([sys.executable, "-m", "plait", "--version"], capture_output=True, text=True, check=True)
    assert result.stdout == f"plait {P.__version__}\n"


def test_eval_keeps_integers_and_writes_bools_as_numbers():
    ids = P.input_variable(1, np.int64)
    P.combine(P.alias(ids, "same"), P.isfinite(ids, name="is_finite")).save("ids.model")
    np.save("ids.npy", [[2**60 + 1]])
    assert run("eval ids.model ids.npy") == f"0 |same {2**60 + 1} |is_finite 1\n"
    np.save("ids.npy", [[0.5]])
    assert "0.5 is not a whole number" in run("eval ids.model ids.npy", status=1)
