"""Values, gradients and parameters' names, against figures that tests/oracles/record_nodes.py took from CNTK."""

import pytest

from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.types import FLOAT64
from support import node_cases
from support.scripts import network_of

FIGURES = {case: figures for case, *figures in (x.split("\t") for x in node_cases.TABLE.read_text().splitlines())}
LABELLED = [
    "CrossEntropyWithSoftmax (soft, big)",
    "CrossEntropy (soft, p)",
    "ClassificationError (soft, tie)",
    "ErrorPrediction (soft, v, topN = 2)",
    "SquareError (soft, v)",
]


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def build(case):
    return network_of(node_cases.script(case), dtype=FLOAT64)


def longer_axes(shape):
    """CNTK adds axes of size 1 freely, since even a number is a matrix to it."""
    return [size for size in shape.split(":") if size != "1"]


def check(measured, recorded):
    """A figure that CNTK could not compute is recorded as nan."""
    (shape, values, gradients), (their_shape, their_value, their_slope) = measured, recorded
    assert longer_axes(shape) == longer_axes(their_shape)
    if their_value != "nan":
        assert node_cases.digest({"out": values}) == pytest.approx(float(their_value), rel=1e-5, abs=1e-6)
    if their_slope != "nan":
        assert node_cases.digest(gradients) == pytest.approx(float(their_slope), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("case", FIGURES, ids=lambda case: case[:80])
def test_as_in_cntk(case):
    check(node_cases.measure(build(case), case), FIGURES[case])


@pytest.mark.parametrize("case", LABELLED)
def test_sparse_labels_give_what_dense_ones_do(case, backend):
    """CNTK refuses them on the CPU."""
    sparse = case.replace("soft,", "sparseSoft,")
    check(node_cases.measure(build(sparse), sparse), FIGURES[case])


@pytest.mark.parametrize("case", LABELLED)
def test_a_saved_criterion_keeps_its_formula(case, tmp_path):
    build(case).save(tmp_path / "saved.model")
    check(node_cases.measure(Network.load(tmp_path / "saved.model"), case), FIGURES[case])


def test_nodes_that_only_version_1_has():
    """CNTK's executable saved this model from the last case."""
    case = list(FIGURES)[-1]
    check(node_cases.measure(Network.load(node_cases.TABLE.with_name("last_node_case.legacy")), case), FIGURES[case])
