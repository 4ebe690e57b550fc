"""Random loops of each structure that the compiler treats specially, against the reference back end."""

import math
import re

import numpy as np
import pytest

from plait._src.engine.backends.cpu import runner
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.compiler import variants
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.compiler.printing import format_schedule
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.runtime.gradient_plans import GradientPlan
from support.differential import assert_matches_reference, gradient, projected, run, training_step
from support.random_loops import random_loop
from support.seeds import seeds

SEEDS = seeds(14)


@pytest.fixture(autouse=True)
def use_every_variant_on_three_threads(monkeypatch):
    monkeypatch.setattr(runner, "WORK_WORTH_THREADS", 0)
    monkeypatch.setattr(variants, "LEAST_SAVING", -math.inf)
    monkeypatch.setattr(variants, "_STEP_OF_A_CHAIN", 1e9)
    monkeypatch.setenv("PLAIT_THREADS", "3")


def test_generator_covers_each_kind_of_sweep():
    text, options, target = "", Options(), host_target()
    for seed in range(14):
        program = ready_to_run(gradient(projected(random_loop(seed))).program, options)
        text += format_schedule(runner.cpu_schedule(program, options, 3, target))
        for variant in variants.across_time(program, options, 3, target.vector_bytes):
            text += format_schedule(runner.cpu_schedule(variant.program(), options, 3, target, fills_lanes=True))
    kinds = set(re.findall(r"a slice in|a sequence in|a stretch of time in|recomputing|sums across", text))
    assert len(kinds) == 5


@pytest.mark.parametrize("seed", SEEDS)
def test_a_training_step_matches(seed):
    network = random_loop(seed, np.float64 if seed % 3 else np.float32)
    assert_matches_reference(training_step(projected(network)), "cpu")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gradient_in_two_passes_matches(seed, monkeypatch):
    network = projected(random_loop(seed))
    expected = run(network) + run(gradient(network))
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    copy = reopen(network.program)
    inputs = [copy.build.apply(Input(n, type)) for n, type in enumerate(network.program.inputs)]
    results, tape = GradientPlan(copy, copy.outputs, copy.outputs, inputs).forward(network.inputs, network.geometry)
    for got, want in zip(results + tape.gradients([np.ones(1)]), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9, err_msg=str(network))


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_second_derivatives_match(seed):
    assert_matches_reference(gradient(projected(gradient(projected(random_loop(seed))))), "cpu")


@pytest.mark.parametrize("name", ["recompute", "slices", "fuse", "inline"])
def test_a_large_state_is_right_without_a_pass(name):
    network = training_step(projected(random_loop(SEEDS.start)))
    assert_matches_reference(network, "cpu", Options(frozenset([name]), verify=True))
