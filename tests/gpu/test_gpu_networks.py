"""Generated kernels and the library, against the reference back end."""

import numpy as np
import pytest
from sequences.test_resized_batches import test_one_sample_gives_several_sequences  # noqa: F401

import plait as P
from plait._src.engine.backends.cuda.loops import launches
from plait._src.engine.compiler.options import Options
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.types import NONE, Type
from plait._src.engine.runtime.executable import Executable
from support.differential import PLAIN, assert_matches_reference, gradient, projected, training_step
from support.gpu_models import MODELS, assert_same_gradients
from support.random_networks import random_network
from support.random_tensors import random_tensor_program
from support.random_words import WORDS, random_word_network
from support.seeds import seeds

SEEDS = seeds(12)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_training_steps(seed, gpu):
    assert_matches_reference(
        training_step(projected(random_network(seed, np.float64 if seed % 2 else np.float32))), "cuda"
    )


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_random_loops_as_graphs(seed, gpu):
    options = Options(frozenset(["resident-loops"]), verify=True)
    assert_matches_reference(training_step(projected(random_network(seed))), "cuda", options)


@pytest.mark.parametrize("seed", seeds(len(WORDS))[::2])
def test_random_networks_that_index_sort_solve_and_stop(seed, gpu, monkeypatch):
    monkeypatch.setattr(launches, "_SteppedLoop", lambda *_: pytest.fail("Python steps the loop"))
    assert_matches_reference(training_step(projected(random_word_network(seed))), "cuda")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_views_and_reductions(seed, gpu):
    assert_matches_reference(training_step(projected(random_tensor_program(seed))), "cuda")


@pytest.mark.parametrize("seed", SEEDS[::12])
def test_second_derivatives_and_no_passes(seed, gpu):
    assert_matches_reference(gradient(projected(gradient(projected(random_network(seed))))), "cuda")
    assert_matches_reference(training_step(projected(random_network(seed))), "cuda", PLAIN)


@pytest.mark.parametrize("name", MODELS)
def test_models_in_exact_arithmetic(name, gpu):
    P.set_gpu_precision("float32")
    assert_same_gradients(*MODELS[name](), gpu, 2e-5)


@pytest.mark.parametrize("name", ["lstm", "convolution", "perceptron"])
@pytest.mark.parametrize(("precision", "least", "most"), [("tf32", 2e-5, 3e-3), ("bfloat16", 1e-3, 3e-2)])
def test_tensor_cores_round_as_much_as_their_format(name, precision, least, most, gpu):
    P.set_gpu_precision(precision)
    assert assert_same_gradients(*MODELS[name](), gpu, most) > least


@pytest.mark.parametrize("name", ["lstm", "matrix_state", "perceptron"])
@pytest.mark.parametrize(("precision", "most"), [("float32", 2e-5), ("tf32", 3e-3), ("bfloat16", 3e-2)])
def test_products_by_cublas(name, precision, most, gpu, monkeypatch):
    monkeypatch.setattr("plait._src.engine.backends.cuda.launches._WORK_WORTH_CUBLAS", 1)
    P.set_gpu_precision(precision)
    assert_same_gradients(*MODELS[name](), gpu, most)


@pytest.mark.parametrize("multiprocessors", [1, 2, 16, 20])
@pytest.mark.parametrize("name", ["lstm", "normalized"])
def test_loops_on_cards_of_any_size(name, multiprocessors, emulator):
    emulator.card.update(multiProcessorCount=multiprocessors, sharedMemPerBlockOptin=(1 << 20) // multiprocessors)
    assert_same_gradients(*MODELS[name](), P.gpu(0), 3e-3)
    assert emulator.counts["cooperative launches"] == (2 if multiprocessors > 1 else 0)
    assert not emulator.counts["graph launches"]


def test_weights_that_do_not_fit_make_a_graph(emulator):
    emulator.card["sharedMemPerBlockOptin"] = 48 << 10
    loss, data = MODELS["lstm"]()
    assert "a CUDA graph with 3 launches a step, because its 0.141 MiB" in P.debugging.explain(loss, device=P.gpu(0))
    assert_same_gradients(loss, data, P.gpu(0), 3e-3)
    assert emulator.counts["graph launches"] and not emulator.counts["cooperative launches"]


def test_a_card_without_tensor_cores_is_exact(emulator):
    emulator.card.update(major=7, minor=5)
    assert_same_gradients(*MODELS["lstm"](), P.gpu(0), 2e-5)


def test_float64_is_exact_whatever_the_precision(gpu):
    P.set_gpu_precision("bfloat16")
    with P.default_options(dtype=np.float64):
        assert_same_gradients(*MODELS["lstm"](), gpu, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_at_awkward_values(dtype, gpu):
    values = np.array([0, -0.0, 0.3, -0.7, 1, -1, 2.5, -40, 200, 1e-20, np.inf, -np.inf, np.nan], dtype)
    inputs = [np.ascontiguousarray(x).reshape(1, -1) for x in np.meshgrid(values, values)]
    build = Builder()
    x, y = (build.input(Type(np.dtype(dtype), NONE, (values.size**2,))) for _ in inputs)
    functions = {name: function for name, function in FUNCTIONS.items() if "f" in function.kinds}
    outputs = [x.map(name, *[y, x][: len(function.derivatives) - 1]) for name, function in functions.items()]
    program = build.finish(outputs)
    got, want = (Executable(program, backend=name)(inputs, Geometry())[0] for name in ("cuda", "reference"))
    for name, ours, theirs in zip(functions, got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=16 * np.finfo(dtype).eps, atol=1e-37, err_msg=name)
