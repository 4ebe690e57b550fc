"""What a long-lived process gives back: machine code, scratch memory, and the arrays of dropped models."""

import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as P
from plait._src.base.memos import cached_property
from plait._src.engine.backends import garbage, scratch
from plait._src.engine.backends.arena import Arena
from plait._src.engine.backends.cpu import jit, replays, runner
from plait._src.engine.backends.cpu.assembly import POINTER, Module
from plait._src.engine.backends.scratch import SMALL, ArenaPool, Borrower
from plait._src.engine.ir.layout import Layout
from support.processes import run_script

LONG = scratch.LEAST_PATIENCE + scratch.REVIEW_EVERY
LARGE = 8 * SMALL


@pytest.fixture(autouse=True)
def only_this_tests_objects(monkeypatch):
    """So that a collection is quick, and frees nothing of earlier tests'."""
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    gc.freeze()
    yield
    gc.unfreeze()


# Machine code


@pytest.fixture
def engines(monkeypatch):
    """Those made from now on, for programs."""
    scaled(0.5).eval([1.0])  # It links the libraries.
    made, make = [], jit._engine_with
    monkeypatch.setattr(jit, "_engine_with", lambda texts: made.append(make(texts)) or made[-1])
    return made


def scaled(factor):
    return P.input_variable(1) * factor


def empty_module(name):
    (module := Module()).function(name, [POINTER], exported=True)
    return module


def test_equal_models_share_code_that_goes_with_the_last_and_is_not_compiled_again(engines, monkeypatch, tmp_path):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path))
    monkeypatch.setenv("PLAIT_CACHE_SIZE", "0")
    monkeypatch.setattr(jit, "_recent", jit.Memo(8))
    first, second = scaled(3.25), scaled(3.25)
    assert first.eval([2.0]) == second.eval([2.0]) == 6.5
    (engine,) = engines
    del first
    gc.collect()
    assert [second.eval([n]) for n in range(8)] == [3.25 * n for n in range(8)]  # The later calls are replays.
    del second
    gc.collect()
    assert engine.closed
    before = jit.statistics.total()
    assert scaled(3.25).eval([4.0]) == 13 and jit.statistics.total() == before


def test_code_that_dies_while_other_code_is_loaded_goes_afterwards(engines, monkeypatch):
    dying, make = [jit.load([empty_module("dying")])], jit._engine_with
    monkeypatch.setattr(jit, "_engine_with", lambda texts: dying.clear() or make(texts))
    living = jit.load([empty_module("living")])
    assert [engine.closed for engine in engines] == [True, False] and living.addresses[0]["living"]


def test_a_module_whose_compilation_was_interrupted_can_still_be_freed(monkeypatch):
    compiler, modules = jit.Compiler(jit.host_target()), []

    def interrupt(module, builder):
        modules.append(module)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(compiler._passes, "run", interrupt)
        compiler.object_code(empty_module("first").text())
    assert "first" in str(modules.pop())
    assert b"second" in compiler.object_code(empty_module("second").text())


def test_threads_can_make_and_drop_models_while_others_run():
    def is_right(number):
        result = scaled(number % 5 + 2.5).eval([2.0])
        gc.collect()
        return result == number % 5 * 2 + 5

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(60)))


def test_a_cached_property_holds_no_lock_that_a_forked_child_could_inherit():
    both_inside = threading.Barrier(2, timeout=60)

    class Waiting:
        place = cached_property(lambda self: both_inside.wait())

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda x: x.place, [Waiting(), Waiting()])) == {0, 1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_can_fork_and_exit_while_a_thread_drops_code():
    script = """
    import gc, os, signal, threading
    import plait as P
    def evaluate(factor):
        assert (P.input_variable(1) * factor).eval([2.0]) == 2 * factor
        gc.collect()
    def for_ever():
        while True:
            evaluate(2.5)
    evaluate(2.5)
    gc.freeze()
    threading.Thread(target=for_ever, daemon=True).start()
    for _ in range(5):
        if not os.fork():
            signal.alarm(60)
            evaluate(3.5)
            os._exit(0)
        print(os.wait()[1], end="")
    """
    assert run_script(script, PLAIT_BACKEND="cpu").strip() == "00000"


# Scratch memory


class Pool(ArenaPool):
    def __init__(self):
        super().__init__(self._allocate_arena, headroom=0.25)
        self.made = []

    def _allocate_arena(self, size):
        self.made.append(weakref.ref(arena := Arena(size)))
        return arena

    def call(self, size, borrower, times=1):
        for _ in range(times):
            self.give_back(self.borrow(size, borrower))

    def count_large(self):
        return sum(arena() is not None and arena().size > SMALL for arena in self.made)


@pytest.fixture
def pool(monkeypatch):
    pool = Pool()
    for module in (runner, replays):
        monkeypatch.setattr(module, "host_arenas", pool)
    return pool


def summed():
    x = P.sequence.input_variable(8)
    return P.sequence.reduce_sum(P.times(P.tanh(P.times(x, np.ones((8, 64), "f"))), np.ones((64, 8), "f")))


def run(model, length):
    assert np.allclose(model.eval([np.ones((length, 8), "f")]), 64 * length)


def test_an_arena_goes_with_its_model(pool):
    run(model := summed(), 20_000)
    assert pool.count_large() == 1
    del model
    gc.collect()
    assert pool.count_large() == 0


def test_an_arena_goes_after_many_small_calls_and_can_come_back(pool):
    run(model := summed(), 20_000)
    for _ in range(LONG):
        run(model, 2)
    assert pool.count_large() == 0
    run(model, 20_000)


def test_an_arena_goes_with_its_thread(pool):
    model = summed()
    thread = threading.Thread(target=run, args=(model, 20_000))
    thread.start()
    thread.join()
    assert pool.made and pool.count_large() == 0


def test_the_arenas_of_simultaneous_calls_go_when_calls_take_turns_again(pool):
    program = Borrower(list)
    for lease in [pool.borrow(LARGE, program) for _ in range(3)]:
        pool.give_back(lease)
    del lease
    pool.call(LARGE, program, LONG)
    assert (len(pool.made), pool.count_large()) == (3, 1)


@pytest.mark.parametrize("step", [100, SMALL], ids=["small", "middling"])
@pytest.mark.parametrize("is_one_program", [False, True])
def test_a_regular_large_call_loses_its_arena_only_once(pool, step, is_one_program):
    validation = Borrower(list)
    training = validation if is_one_program else Borrower(list)
    for _ in range(6):
        pool.call(step, training, 3 * LONG)
        pool.call(LARGE, validation)
    assert len(pool.made) == 4
    pool.call(step, training, 7 * LONG)
    assert all(arena() is None or arena().size < LARGE for arena in pool.made)


def test_a_program_forgets_its_frames_when_its_calls_have_long_been_small(pool):
    frames = {"large": None}
    pool.call(LARGE, program := Borrower(frames.clear))
    pool.call(LARGE, Borrower(list))
    pool.call(100, program, LONG)
    assert not frames


def test_a_large_layout_is_shared_only_while_it_is_used():
    layout = Layout.of([10**6, 3])
    assert Layout.of([10**6, 3]) is layout
    reference = weakref.ref(layout)
    del layout
    assert reference() is None


# Dropped models


def test_dropped_models_do_not_wait_for_the_collector_to_count_enough_objects(monkeypatch):
    size = garbage.SMALLEST
    monkeypatch.setattr(garbage, "FULL_GROWTH", 4 * size)
    monkeypatch.setattr(garbage, "_Bytes", type("Bytes", (), {"now": 0, "since_young": 0, "since_full": 0}))
    parameters = []
    for _ in range(12):
        weights = P.parameter(size // 4, init=1.0)
        (cycle := [weights]).append(cycle)
        assert weights.value.all()
        parameters.append(weakref.ref(weights))
        gc.collect(1)  # It is old now, as a model is that has been trained.
    assert sum(each() is not None for each in parameters) <= 8
    del weights, cycle
    gc.collect()
    assert garbage._Bytes.now == 0
