"""With the real CuPy and NVRTC, which need no card: the kernels compile, and the emulator has CuPy's interface."""

import functools
import gc
import importlib
import inspect
import itertools
from pathlib import Path

import numpy as np
import pytest

import plait as P
from plait._src.engine.backends.cuda import cards, nvrtc
from plait._src.engine.backends.cuda.loops.writing import Resident
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_run
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.primitives.indexing import Scatter, ScatterShared
from plait._src.engine.ir.primitives.shapes import Lattice, Place
from plait._src.engine.ir.types import BATCH, ELEMENT_TYPES, INT64, Type
from plait._src.engine.runtime import gradient_plans
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.stages import divide_into_stages
from support.differential import projected, training_step
from support.emulated_gpu.cupy import cuda as emulated
from support.gpu_models import MODELS
from support.random_networks import random_network
from support.random_words import random_word_network
from support.real_compiler import compile_for, spilled_bytes

cupy = pytest.importorskip("cupy", reason="CuPy is not installed")

HAS_CARD = cards.count_cards()[0] > 0
CARDS = [
    cards.Properties("A100", 80, 108, 163 << 10, 40 << 30, True),
    cards.Properties("H100", 90, 132, 227 << 10, 80 << 30, True),
]
WORKLOADS = ["lstm", "lstm-small", "custom-cell", "attention", "convolution", "perceptron", "tiny"]
CELLS = ["gated-sum", "selective-scan", "delta-rule", "spiking", "biquad", "crf", "kalman", "slstm", "ode", "feedback"]


class Caught(Exception):
    pass


def program_of(call, monkeypatch):
    """The program that a call would run."""

    def catch(executable, *_):
        raise Caught(executable.program)

    with monkeypatch.context() as patch, pytest.raises(Caught) as caught:
        patch.setattr(Executable, "start", catch)
        call()
    return caught.value.args[0]


_spills = functools.cache(spilled_bytes)


def assert_nothing_spills(card, program, monkeypatch):
    compiled = compile_for(card, program, monkeypatch)
    for source in compiled.sources:
        spills = _spills(source, card.architecture)
        assert spills and not any(spills.values()), spills
    return compiled


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_benchmark_compiles_without_spills_and_its_loops_are_resident(name, card, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    work = importlib.import_module("workloads").WORKLOADS[name]()
    step = importlib.import_module("on_cntk").prepare(work, "cpu", None)(work.batches[0])
    strategies = assert_nothing_spills(card, program_of(step, monkeypatch), monkeypatch).strategies.values()
    assert len(strategies) == {"lstm": 4, "attention": 4, "lstm-small": 2, "custom-cell": 2}.get(name, 0)
    assert all(isinstance(strategy, Resident) for strategy in strategies)


@pytest.mark.parametrize("name", CELLS)
def test_the_cells_of_the_benchmark_compile_without_spills_and_take_one_launch(name, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    cells = importlib.import_module("cells")
    split = gradient_plans.SplitGradient
    cell = cells.workload(name, "cuda")

    def catch(*given):
        raise Caught(split(*given))

    monkeypatch.setattr(gradient_plans, "placement", lambda _: "a card")
    monkeypatch.setattr(gradient_plans, "SplitGradient", catch)
    with pytest.raises(Caught) as caught:
        cells.in_torch(cell, "plait")()
    (halves,) = caught.value.args
    for card, program in itertools.product(CARDS, [halves.forward, halves.backward((0,))]):
        strategies = assert_nothing_spills(card, ready_to_run(program, Options()), monkeypatch).strategies.values()
        assert all(isinstance(strategy, Resident) for strategy in strategies)


@pytest.mark.parametrize("seed", range(4))
def test_random_networks_compile(seed, monkeypatch):
    network = training_step(projected(random_network(seed, np.float64 if seed < 2 else np.float32)))
    options = Options(frozenset(["resident-loops"] if seed == 1 else []))
    compile_for(CARDS[seed % 2], Executable(network.program).program, monkeypatch, options=options)


@pytest.mark.parametrize("disabled", [[], ["resident-loops"]], ids=["resident", "graph"])
def test_a_loop_that_gathers_and_stops_compiles(disabled, monkeypatch):
    search = divide_into_stages(Executable(random_word_network(3, np.float32).program).program)[0].program
    strategies = compile_for(CARDS[0], search, monkeypatch, options=Options(frozenset(disabled))).strategies
    (stopping,) = (strategy for loop, strategy in strategies.items() if loop.going)
    assert isinstance(stopping, Resident) == (not disabled)


def test_every_function_cast_reduction_and_scatter_compiles_for_every_type(monkeypatch):
    build = Builder()
    outputs = []
    indices = build.input(Type(INT64, BATCH, (2, 70)))
    for dtype in ELEMENT_TYPES:
        x = build.input(Type(dtype, BATCH, (2, 70, 3)))
        functions = {name: function for name, function in FUNCTIONS.items() if dtype.kind in function.kinds}
        outputs += [x.map(name, *[x] * (len(function.derivatives) - 1)) for name, function in functions.items()]
        outputs += [x.cast(other) for other in ELEMENT_TYPES]
        outputs += [x.reduce("max"), x.reduce_rows("min"), x.apply(Place(Lattice(x.shape, (1, 1, 1)), (80,)))]
        outputs += [x.apply(scatter(5, "max"), indices) for scatter in (Scatter, ScatterShared)]
    compile_for(CARDS[1], build.finish(outputs), monkeypatch)


@pytest.mark.parametrize("name", ["lstm", "convolution", "sparse", "ranks", "ctc"])
def test_the_rest_of_the_library_compiles(name, monkeypatch):
    loss, data = MODELS[name]()
    trainer = P.Trainer(None, loss, P.adam(loss.parameters, 0.1, 0.9))
    compile_for(CARDS[0], program_of(lambda: trainer.train_minibatch(data), monkeypatch), monkeypatch, "bfloat16")


def test_a_card_newer_than_the_compiler_gets_ptx():
    newest = max(cupy.cuda.nvrtc.getSupportedArchs())
    assert f".target sm_{newest}".encode() in nvrtc.machine_code('extern "C" __global__ void run() {}', newest + 20)


def test_a_card_too_old_for_the_compiler_is_told_of_the_other_extra():
    if 61 in cupy.cuda.nvrtc.getSupportedArchs():
        pytest.skip("this is CUDA 12")
    with pytest.raises(P.DeviceError, match=r"capability 6.1, is too old for CUDA 13(.|\n)*cuda12 extra"):
        nvrtc.machine_code("", 61)


def test_without_a_driver_the_error_says_so():
    if HAS_CARD:
        pytest.skip("there is a GPU")
    assert P.all_devices() == (P.cpu(),)
    with pytest.raises(ValueError, match=r"no GPU 0\n  CUDA finds no card, or no NVIDIA driver"):
        P.gpu(0)


def test_the_emulator_has_nothing_that_cupy_lacks():
    real = cupy.cuda
    for module in ("runtime", "driver", "memory", "device"):
        for name, ours in vars(getattr(emulated, module)).items():
            theirs = getattr(getattr(real, module), name)
            assert not isinstance(ours, int) or ours == theirs, name
    assert cupy.get_default_memory_pool().free_all_blocks and cupy.get_default_pinned_memory_pool().free_all_blocks
    for name in ("Device", "Event", "Stream", "alloc", "alloc_pinned_memory", "get_elapsed_time"):
        methods = [x for x in vars(getattr(emulated, name)) if not x.startswith("_")]
        assert all(hasattr(getattr(real, name), method) for method in methods), name


def test_cupy_accepts_the_arguments_that_the_emulator_gets(emulator, monkeypatch):
    """Without a driver, CuPy converts a call's arguments and then reports CUDA's failure."""
    if HAS_CARD:
        pytest.skip("there is a GPU")
    called = set()

    def check(module, name):
        ours = getattr(getattr(emulator, module), name)
        theirs = getattr(getattr(cupy.cuda, module), name)

        def call(*arguments):
            called.add(name)
            with pytest.raises(RuntimeError):
                theirs(*arguments)
            return ours(*arguments)

        monkeypatch.setattr(getattr(emulator, module), name, call)

    names = [
        (module, name)
        for module in ("runtime", "driver")
        for name, value in vars(getattr(emulator, module)).items()
        if inspect.isfunction(value)
    ]
    for module, name in names:
        check(module, name)
    loss, data = MODELS["lstm"]()
    loss.eval(data, device=P.gpu(0))
    del loss, data
    gc.collect()
    cards.card_numbered(0).clean_up()
    assert called == {name for _, name in names}
