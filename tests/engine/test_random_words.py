"""Random networks that use the whole vocabulary on their states. PLAIT_TEST_SEEDS=100:600 tries other seeds."""

from dataclasses import replace

import numpy as np
import pytest

from plait._src.engine.backends.cpu import runner
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.ir.stopping import Going
from support.differential import (
    OPTIMIZED,
    PLAIN,
    assert_derivatives_match_finite_differences,
    assert_matches_reference,
    gradient,
    projected,
    run,
    training_step,
)
from support.random_words import STOP, WORDS, random_word_network
from support.seeds import seeds

SEEDS = seeds(len(WORDS))
STOPPING_SEEDS = [seed for seed in SEEDS if seed % 3 == 0]


@pytest.fixture(autouse=True)
def _share_small_work_among_threads(monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setenv("PLAIT_THREADS", "3")


def optimized(network):
    return replace(network, program=optimize(network.program, OPTIMIZED))


def test_the_generator_uses_every_word():
    assert set().union(*(random_word_network(seed).features for seed in range(len(WORDS)))) >= {*WORDS, STOP}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_training_step_matches_and_python_steps_no_loop(seed, backend, monkeypatch):
    monkeypatch.setattr(runner.CompiledProgram, "_step_through", lambda *_: pytest.fail("Python steps a loop"))
    if seed % 4 < 2:  # Threads then divide each step, as they do for large weights.
        monkeypatch.setattr("plait._src.engine.backends.cpu.shares._CACHED_WEIGHTS", -1)
    network = random_word_network(seed, np.float64 if seed % 2 else np.float32)
    assert_matches_reference(training_step(projected(optimized(network))), backend)


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_compiled_code_is_right_with_no_pass(seed):
    assert_matches_reference(training_step(projected(random_word_network(seed))), "cpu", PLAIN)


@pytest.mark.parametrize("seed", SEEDS[1::5])
def test_second_derivatives_match(seed):
    assert_matches_reference(gradient(projected(gradient(projected(random_word_network(seed))))), "cpu")


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_match_finite_differences(seed):
    assert_derivatives_match_finite_differences(projected(random_word_network(seed)), orders=3)


@pytest.mark.parametrize("seed", STOPPING_SEEDS)
def test_a_loop_that_stops_has_the_derivatives_of_one_that_runs_on(seed):
    running = projected(random_word_network(seed))
    stopping = optimized(running)
    assert any(isinstance(node.primitive, Going) for node in stopping.program.nodes)
    for order in range(3):
        expected = run(running)[0].item()
        assert run(stopping)[0].item() == pytest.approx(expected, rel=1e-9, abs=1e-9), f"order {order}, {running}"
        running, stopping = projected(gradient(running)), projected(gradient(stopping))
