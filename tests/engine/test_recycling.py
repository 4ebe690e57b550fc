"""Large results reuse memory, but never while anything still refers to it."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait as P
from plait._src.engine.backends import recycling
from plait._src.engine.backends.recycling import SMALLEST, recycled_empty

BYTE = np.dtype(np.uint8)


@pytest.fixture
def held(monkeypatch):
    """How many of the smallest blocks have been allocated and not freed."""
    monkeypatch.setattr(recycling, "PATIENCE", 1000)
    recycling._idle.clear()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] // SMALLEST
    tracemalloc.stop()
    recycling._idle.clear()


def blocks(count, maker=P):
    return recycled_empty((count, SMALLEST), BYTE, maker)


@pytest.mark.parametrize("part", [lambda x: x[0, 5:9], lambda x: x.T[::2].T.view(np.int8), memoryview])
def test_memory_is_reused_only_after_its_last_view(held, part):
    first = blocks(1)
    address, view = first.ctypes.data, part(first)
    del first
    second = blocks(1)
    assert second.ctypes.data != address
    del view
    assert held() == 2
    assert blocks(1).ctypes.data == address


def test_growing_sizes_do_not_pile_up(held):
    for count in range(1, 9):
        blocks(count)
    assert held() == 8


def test_idle_memory_is_bounded(held, monkeypatch):
    monkeypatch.setattr(recycling, "MOST_IDLE", 3 * SMALLEST)
    [blocks(1) for _ in range(8)]
    assert held() == 3


def test_memory_that_is_not_asked_for_is_freed(held, monkeypatch):
    blocks(4)
    later = recycling.time.monotonic() + 2000
    monkeypatch.setattr(recycling.time, "monotonic", lambda: later)
    recycled_empty((3,), BYTE, P)
    assert held() == 0


def test_memory_goes_with_its_maker_whichever_dies_first(held):
    maker = set()
    kept = blocks(1, maker)
    blocks(2, maker)
    assert held() == 3
    del maker
    assert held() == 1
    del kept
    assert held() == 0


def test_threads_never_share_a_block():
    def keeps_its_own(number):
        array = blocks(1)
        array[:] = number
        return array.min() == array.max() == number

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(keeps_its_own, range(200)))


def test_a_result_outlasts_later_calls(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    x = P.input_variable(SMALLEST // 4)
    double, ones = x * 2, np.ones((2, SMALLEST // 4), np.float32)
    kept = [double.eval({x: n * ones})[1, :3] for n in range(4)]
    np.testing.assert_array_equal(kept, [[2 * n] * 3 for n in range(4)])
