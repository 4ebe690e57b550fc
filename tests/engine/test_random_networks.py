"""Random networks: compiled against reference, optimised against plain, derivatives against finite differences.

PLAIT_TEST_SEEDS=100:600 tries other seeds.
"""

import numpy as np
import pytest

from plait._src.engine.backends.cpu import runner
from plait._src.engine.compiler.options import PASSES, Options
from support.differential import (
    PLAIN,
    assert_derivatives_match_finite_differences,
    assert_matches_reference,
    gradient,
    projected,
    training_step,
)
from support.random_networks import random_network
from support.random_tensors import random_tensor_program
from support.seeds import seeds

SEEDS = seeds(24)


@pytest.fixture(autouse=True)
def share_small_work_among_threads(monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setenv("PLAIT_THREADS", "3")


def test_generator_covers_the_hard_cases():
    networks = [random_network(seed) for seed in range(24)]
    features = set().union(*(network.features for network in networks))
    assert features >= {
        "several states",
        "a backward loop",
        "long delays",
        "attention",
        "shifts both ways",
        "sparse input",
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_values_match(seed, backend):
    assert_matches_reference(random_network(seed, np.float32 if seed % 2 else np.float64), backend)


@pytest.mark.parametrize("seed", SEEDS)
def test_training_step_matches(seed, backend, monkeypatch):
    if seed % 4 < 2:  # Threads then divide each step, as they do for large weights.
        monkeypatch.setattr("plait._src.engine.backends.cpu.shares._CACHED_WEIGHTS", -1)
    assert_matches_reference(
        training_step(projected(random_network(seed, np.float64 if seed % 2 else np.float32))), backend
    )


@pytest.mark.parametrize("seed", range(2 * SEEDS.start, 2 * SEEDS.stop))
def test_views_and_reductions_match(seed):
    network = random_tensor_program(seed)
    assert_matches_reference(network, "cpu")
    assert_matches_reference(training_step(projected(network)), "cpu")


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_second_derivatives_match(seed):
    assert_matches_reference(gradient(projected(gradient(projected(random_network(seed))))), "cpu")


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_compiled_code_is_right_with_no_pass(seed):
    assert_matches_reference(training_step(projected(random_network(seed))), "cpu", PLAIN)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(PASSES, SEEDS.start)))
def test_each_pass_can_be_switched_off(seed, name):
    assert_matches_reference(
        training_step(projected(random_network(seed))), "cpu", Options(frozenset([name]), verify=True)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_match_finite_differences(seed):
    assert_derivatives_match_finite_differences(projected(random_network(seed)), orders=3 if seed % 8 == 0 else 2)


def test_a_failure_names_its_seed_and_the_faulty_pass(monkeypatch):
    monkeypatch.setattr("plait._src.engine.compiler.passes.hoist.add_all", lambda terms: next(iter(terms)))
    with pytest.raises(pytest.fail.Exception, match=r"seed \d+: it passes without: .*hoist"):
        for seed in range(24):
            assert_matches_reference(random_network(seed), "reference")
