"""Sweeps and resident loops: their results, and how they divide the work."""

from dataclasses import replace

import numpy as np
import pytest
from engine.test_sweeps import LARGE, looped

import plait as P
from plait._src.engine.backends.cuda import target
from plait._src.engine.backends.cuda.cards import Properties
from plait._src.engine.backends.cuda.loops import choosing
from plait._src.engine.backends.cuda.runner import explain_for_card
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from support.differential import OPTIMIZED, assert_matches_reference, gradient, projected, run, training_step
from support.programs import over_time, program_of
from support.random_cells import random_cell
from support.random_loops import random_loop
from support.random_networks import Network, random_network, random_value
from support.random_words import random_word_network
from support.seeds import seeds

H100 = Target(Properties("H100", 90, 132, 227 << 10, 80 << 30, True), "tf32")


@pytest.mark.parametrize("seed", seeds(14))
def test_random_loops_without_weights(seed, gpu):
    assert_matches_reference(training_step(projected(random_loop(seed))), "cuda")


@pytest.mark.parametrize("seed", seeds(8)[::5])
def test_random_second_derivatives_of_sweeps(seed, gpu):
    assert_matches_reference(gradient(projected(gradient(projected(random_loop(seed))))), "cuda")


@pytest.mark.parametrize("seed", seeds(3))
def test_random_cells_in_float64(seed, gpu):
    assert_matches_reference(training_step(projected(random_cell(seed, np.float64))), "cuda")


@pytest.mark.parametrize("seed", seeds(8))
def test_random_cells_on_tensor_cores(seed, gpu):
    assert_close_in_tf32(random_cell(seed))


@pytest.mark.parametrize("seed", seeds(8)[::4])
def test_random_cells_on_a_larger_card(seed, emulator):
    emulator.card["multiProcessorCount"] = 20
    assert_close_in_tf32(random_cell(seed))


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.parametrize("make", [random_network, random_word_network])
@pytest.mark.parametrize("way", ["one block", "barriers", "mailboxes"])
def test_random_small_networks_run_as_large_ones_do(seed, make, way, emulator, monkeypatch):
    """They have lags, attention, indices and loops that stop."""
    options = Options(frozenset(["tiny-states"]), verify=True)
    if way != "one block":
        monkeypatch.setattr(choosing, "_LONE_BLOCK_WEIGHTS", 0)
    if way != "mailboxes":
        assert_matches_reference(training_step(projected(make(seed))), "cuda", options)
        return
    # A graph of steps rounds alike, and so makes the same choices where a value is compared.
    monkeypatch.setattr(target, "_WEIGHTS_WORTH_ROUNDING", 1)
    network = gradient(projected(make(seed, np.float32)))
    as_graphs = replace(options, disabled=options.disabled | {"resident-loops"})
    for got, want in zip(run(network, "cuda", options), run(network, "cuda", as_graphs), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-3 * max(np.abs(want).max(initial=0), 1))


def assert_close_in_tf32(cell):
    for network in (cell, gradient(projected(cell))):
        for got, want in zip(run(network, "cuda", OPTIMIZED), run(network), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=4e-3 * np.abs(want).max(), err_msg=str(network))


def large_network(cell, shape, lengths):
    program = looped(cell, shape)
    geometry = over_time(lengths)
    rng = np.random.default_rng(0)
    inputs = [-0.1 * np.abs(random_value(rng, type, geometry)) for type in program.inputs]
    return gradient(projected(Network(0, program, geometry, inputs, set())))


@pytest.mark.parametrize(("cell", "shape"), LARGE)
def test_large_states_are_recomputed(cell, shape, gpu):
    assert_matches_reference(large_network(cell, shape, [35, 2]), "cuda")


@pytest.mark.parametrize(("case", "blocks"), [(LARGE[0], 12), (LARGE[1], 8)])
def test_each_slice_of_a_state_has_a_block(case, blocks):
    text = explain_for_card(ready_to_run(large_network(*case, [1]).program, Options()), Options(), H100)
    assert text.count(f"one launch, with {blocks} blocks of 32 threads for each sequence") == 2
    assert "recomputing" in text and "loop " not in text


def layer_norm_cell(size):
    norm = P.layers.LayerNormalization()
    dense = P.layers.Dense(size)
    return lambda h, x: P.tanh(norm(dense(h) + x))


@pytest.mark.parametrize(
    ("make", "exchanges"), [(P.layers.LSTM, 1), (P.layers.RNNStep, 1), (P.layers.GRU, 2), (layer_norm_cell, 2)]
)
@pytest.mark.parametrize("precision", ["tf32", "float32"])
@pytest.mark.parametrize("size", [256, 325])
def test_a_cell_that_keeps_to_its_columns_has_an_exchange_for_each_product(make, exchanges, precision, size):
    x = P.sequence.input_variable(size)
    model = P.layers.Recurrence(make(size), initial_state=np.zeros(size))(x)
    text = explain_for_card(program_of(model, Options()), Options(), replace(H100, precision=precision))
    assert f"exchanges between blocks in a step: {exchanges})" in text
