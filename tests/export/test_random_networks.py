"""Random programs, and their gradients, in ONNX Runtime against the reference back end."""

import os

import numpy as np
import pytest
from export.agreement import RUNS_FLOAT64, session
from export.programs import export

from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.types import FLOAT64, NONE, Type
from support.differential import gradient, projected, run
from support.random_networks import SOURCE, TARGET, random_network
from support.random_tensors import FREE, random_tensor_program
from support.random_words import random_word_network

pytestmark = pytest.mark.skipif(not RUNS_FLOAT64, reason="needs a later ONNX Runtime")

AXES = [Type(FLOAT64, axis, ()) for axis in (SOURCE, TARGET)]
"""More inputs, since these programs may use an axis that none of their own has."""
SEEDS = range(*map(int, os.environ.get("PLAIT_TEST_SEEDS", "0:24").split(":")))


def padded(rows, type, geometry, padding):
    """With a spare step, since a user may pad beyond the longest sequence."""
    rows = (rows if isinstance(rows, np.ndarray) else rows.toarray()).reshape(geometry.array_shape(type))
    if not type.space.is_sequence:
        return rows[0, ...] if type.space == NONE else rows
    layout = geometry.layout(type.space)
    result = np.full((layout.longest + 1, geometry.batch, *rows.shape[1:]), padding, rows.dtype)
    result[layout.time, layout.owner] = rows
    return result


def assert_agrees(network, path):
    program, geometry, feed = network.program, network.geometry, {}
    export(program, path, AXES, {FREE: geometry.symbols.get(FREE, 0)})
    data = [*network.inputs, *(np.zeros(geometry.array_shape(type)) for type in AXES)]
    for n, (type, rows) in enumerate(zip([*program.inputs, *AXES], data, strict=True)):
        feed[f"x{n}"] = padded(rows, type, geometry, np.nan)
        if type.space.is_sequence:
            feed[f"x{n}_lengths"] = geometry.layout(type.space).lengths
    runtime = session(path)
    outputs = runtime.run(None, {each.name: feed[each.name] for each in runtime.get_inputs()})
    for found, rows, number in zip(outputs, run(network), program.outputs, strict=False):
        expected = padded(rows, program[number].type, geometry, 0)
        tolerance = 1e-6 * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_recurrent_networks(seed, tmp_path):
    assert_agrees(random_network(seed), tmp_path / "model.onnx")


@pytest.mark.parametrize("seed", SEEDS)
def test_views_and_reductions(seed, tmp_path):
    assert_agrees(random_tensor_program(seed), tmp_path / "model.onnx")


@pytest.mark.parametrize("seed", SEEDS)
def test_cells_that_index_sort_solve_and_stop(seed, tmp_path):
    network = random_word_network(seed)
    if any(node.primitive == Map("mix") for node in network.program.nodes):
        pytest.skip("the runtime draws other numbers")
    assert_agrees(network, tmp_path / "model.onnx")
    if seed % 2:
        assert_agrees(gradient(projected(network)), tmp_path / "model.onnx")


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_gradients(seed, tmp_path):
    assert_agrees(gradient(projected(random_network(seed))), tmp_path / "model.onnx")
