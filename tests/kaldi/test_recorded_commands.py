"""Each command that was recorded from Kaldi, run again. Between them the networks have all 46 types of component."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from plait import kaldi
from plait._src.kaldi.components import TYPES

COMMANDS = json.loads((Path(__file__).parent / "recorded" / "commands.json").read_text())


def named(suffixes):
    return [name for name in COMMANDS if name.endswith(suffixes)]


def assert_same_words(got, expected, rtol):
    got, expected = (re.findall(r"-?\d[\d.]*(?:e[-+]\d+)?|\S", text) for text in (got, expected))
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected, strict=True):
        assert ours == theirs or float(ours) == pytest.approx(float(theirs), rel=rtol, abs=rtol)


def test_the_networks_cover_every_type(recorded):
    configs = "".join(path.read_text() for path in recorded.glob("*.config"))
    assert set(re.findall(r"type=(\w+)", configs)) == set(TYPES)
    assert len(TYPES) == 46


def assert_trains_as_recorded(run, name):
    run(*COMMANDS[name][:-1], "ours")
    before, ours, theirs = (kaldi.load(path)._components for path in (COMMANDS[name][-3], "ours", name))
    for key, component in theirs.items():
        for start, got, end in zip(
            before[key].parameters(), ours[key].parameters(), component.parameters(), strict=True
        ):
            np.testing.assert_allclose(
                got - start, end - start, atol=1e-3 * np.abs(end - start).max() + 1e-6, err_msg=key
            )
        exact = {
            "BatchNormComponent": "count mean variance",
            "BackpropTruncationComponent": "count clipped zeroed boundaries",
            "LstmNonlinearityComponent": "count value_avg deriv_avg",
        }
        for attribute in exact.get(component.type_name, "").split():
            got, expected = getattr(ours[key], attribute), getattr(component, attribute)
            np.testing.assert_allclose(got, expected, rtol=2e-3, atol=1e-4, err_msg=f"{key}.{attribute}")


@pytest.mark.parametrize("name", named((".trained", ".backstitched")))
def test_training_takes_kaldis_steps(run, name):
    assert_trains_as_recorded(run, name)


def test_clipping_compiles_inside_loops(run, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    assert_trains_as_recorded(run, "cells.trained")


@pytest.mark.parametrize("name", named(".ark"))
def test_outputs_are_kaldis(run, name):
    tables = pytest.importorskip("kaldi_native_io")
    is_vectors = "xvector" in COMMANDS[name][0]
    run(*COMMANDS[name][:-1], "ark,scp:ours.ark,ours.scp")
    read = tables.SequentialFloatVectorReader if is_vectors else tables.SequentialFloatMatrixReader
    ours, theirs = ({key: value.copy() for key, value in read(table)} for table in ("scp:ours.scp", f"ark:{name}"))
    assert list(ours) == list(theirs) != []
    for key, expected in theirs.items():
        np.testing.assert_allclose(ours[key], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", named(".txt"))
def test_copies_are_kaldis(run, recorded, name):
    run(*COMMANDS[name][:-1], "ours")
    assert_same_words((recorded / "ours").read_text(), (recorded / name).read_text(), 1e-5)


@pytest.mark.parametrize("name", named(".info"))
def test_descriptions_are_kaldis(run, recorded, name):
    model = COMMANDS[name][1]
    if model.endswith("|"):
        run(*shlex.split(model)[:-2], model := "ours")
    assert_same_words(run("nnet3-info", model), (recorded / name).read_text(), 1e-3)


@pytest.mark.parametrize("name", ["dense", "shapes", "cells"])
def test_configs_give_kaldis_defaults(run, recorded, name):
    def settings(path):
        run("nnet3-copy", "--binary=false", path, "text")
        return re.sub(r"\[[^]]*\]", lambda values: f"[{len(values[0].split())}]", (recorded / "text").read_text())

    run("nnet3-init", f"{name}.config", "ours")
    assert settings("ours") == settings(f"{name}.raw")


@pytest.mark.parametrize("name", ["dense.trained", "cells.trained", "acoustic.mdl"])
def test_binary_to_text_and_back_changes_no_byte(recorded, name):
    kaldi.load(name).save("text", binary=False)
    kaldi.load("text").save("binary")
    assert (recorded / "binary").read_bytes() == (recorded / name).read_bytes()
