"""Files that must keep opening. Every recorded output was computed by CNTK 2.7."""

from pathlib import Path

import numpy as np
import pytest
from files.catalogue import evaluate

import plait as P
from plait._src.model.graph.node import Block, nodes_under

FIXTURES = Path(__file__).parent / "fixtures"


def recorded(name):
    with np.load(FIXTURES / f"{name}.npz") as archive:
        case = dict(archive)
    data = {key[6:]: rows for key, rows in case.items() if key.startswith("input.") and not key.endswith(".lengths")}
    for key, rows in data.items():
        if (lengths := case.get(f"input.{key}.lengths")) is not None:
            data[key] = np.split(rows, np.cumsum(lengths)[:-1])
    return data, [case[f"output.{n}"] for n in range(len(case)) if f"output.{n}" in case]


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("*.npz")))
def test_outputs_are_cntks(name, backend):
    data, expected = recorded(name)
    for (got, _), want in zip(evaluate(P.load_model(FIXTURES / f"{name}.model"), data), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def test_cntks_blocks_for_sequences_become_single_operations():
    model = P.load_model(FIXTURES / "cntk_sequence_slices_and_reductions.model")
    blocks = {node.operation.name for node in nodes_under(model._node) if isinstance(node.operation, Block)}
    assert blocks == {"Dense", "Sequence::BroadcastAs"}


def test_names_and_uids_are_kept_and_new_uids_avoid_them():
    model = P.load_model(FIXTURES / "cntk_nested_blocks.model")
    assert model.find_by_name("pair").op_name == "SumAndGap"
    assert {x.uid for x in model.parameters} >= {"Parameter3", "Parameter4"}
    assert int(P.parameter(1).uid.removeprefix("Parameter")) > int(model.root_function.uid.removeprefix("ElementTimes"))


def test_a_legacy_node_keeps_its_name():
    model = P.load_model(FIXTURES / "legacy_revision_7.model")
    assert [x.name for x in model.outputs] == ["ce", "col", "err", "h", "inv", "mean", "red", "se", "tot"]
    assert model.find_by_name("K").shape == (3, 2, 3, 3)


def test_format_2_keeps_integers_dialects_and_the_library():
    model = P.load_model(FIXTURES / "plait_format_2.model")
    found = {y.name: value.tolist() for y, value in model.eval([[2, 0]]).items()}
    assert found == {
        "exact": [[2**60 + 3, 2**60 + 1]],
        "ieee": [[0.5, np.inf]],
        "cntk": [[0.5, 0]],
        "sorted": [[0, 2]],
        "embedded": [[[4, 5], [0, 1]]],
    }
