"""The threads that share a call. They are Python threads that spend their lives inside the native driver."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import threading
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.engine.backends.cpu import driver, jit
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.backends.processors import is_forked, usable_processors
from plait._src.engine.ir.types import Array

_MOST_THREADS = 1024


def thread_count(preferred: int | None = None) -> int:
    """PLAIT_THREADS, else `preferred`, else the number of processors that this process may use."""
    if not (setting := os.environ.get("PLAIT_THREADS", "").strip()):
        return preferred or usable_processors()
    if not (setting.isdecimal() and 1 <= int(setting) <= _MOST_THREADS):
        raise ArgumentError(f"PLAIT_THREADS is {setting!r}; it must be a whole number from 1 to {_MOST_THREADS}")
    return int(setting)


@functools.cache
def driver_addresses() -> dict[str, int]:
    return jit.link(driver.driver_library(host_target()))


@functools.cache
def driver_entry(name: str, arguments: int) -> Any:
    """One of the driver's functions. Calling it releases the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(driver_addresses()[name])


def _python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _shared_state(size: int) -> Array:
    state = np.zeros(driver.FIRST_THREAD + size * driver.THREAD_WORDS, np.int64)
    acquire, release = _python_function("PyThread_acquire_lock"), _python_function("PyThread_release_lock")
    state[[driver.THREADS, driver.ACQUIRE, driver.RELEASE]] = size, acquire, release
    for thread in range(size):
        semaphore = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_python_function("PyThread_allocate_lock"))()
        ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(acquire)(semaphore, 1)
        state[driver.FIRST_THREAD + thread * driver.THREAD_WORDS + driver.LOCK] = semaphore
    return state


class ThreadPool:
    """The calling thread and `size - 1` workers. One call uses it at a time."""

    def __init__(self, size: int) -> None:
        self._state, self._lock, self._run = _shared_state(size), threading.Lock(), driver_entry("run_together", 4)
        self._address = self._state.ctypes.data
        serve = driver_entry("serve", 2)
        self._workers = [
            threading.Thread(target=serve, args=(self._address, n), name=f"plait-{n}", daemon=True)
            for n in range(1, size)
        ]
        for worker in self._workers:
            worker.start()

    def run(self, commands: int, count: int, manifest: int) -> None:
        with self._lock:
            self._run(self._address, commands, count, manifest)

    def stop(self) -> None:
        with self._lock:
            self._state[driver.STOP] = 1
            self._run(self._address, 0, 0, 0)
            for worker in self._workers:
                worker.join()


class BorrowedThreads:
    """Another library's OpenMP threads. They spin long after their own work, so ours would fight them for the cores."""

    def __init__(self, size: int, library: ctypes.CDLL) -> None:
        self._size, self._state, self._lock = size, _shared_state(size), threading.Lock()
        self._parallel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(("GOMP_parallel", library))
        self._arguments = driver_addresses()["join_in"], self._state.ctypes.data, size, 0
        for word, name in (driver.OWN_NUMBER, "omp_get_thread_num"), (driver.GRANTED, "omp_get_num_threads"):
            self._state[word] = ctypes.cast(library[name], ctypes.c_void_p).value

    def run(self, commands: int, count: int, manifest: int) -> None:
        with self._lock:
            self._state[driver.JOB_COMMANDS : driver.STOP + 1] = commands, count, manifest, 0
            self._parallel(*self._arguments)
            if self._state[driver.STOP]:  # OpenMP granted fewer threads, and they did nothing.
                thread_pool(self._size).run(commands, count, manifest)


@functools.cache
def borrowed_threads(size: int, library: str) -> BorrowedThreads | None:
    if is_forked():  # OpenMP would wait for ever for its parent's threads.
        return None
    loaded = ctypes.CDLL(library)
    return BorrowedThreads(size, loaded) if hasattr(loaded, "GOMP_parallel") else None


_pools: dict[int, ThreadPool] = {}
_pools_lock = threading.Lock()


def thread_pool(size: int) -> ThreadPool:
    if size not in _pools:
        with _pools_lock:
            if size not in _pools:
                _pools[size] = ThreadPool(size)
    return _pools[size]


@atexit.register
def _stop_pools() -> None:
    while _pools:
        _pools.popitem()[1].stop()


def _forget_pools() -> None:
    global _pools_lock
    _pools.clear()
    borrowed_threads.cache_clear()
    _pools_lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # A child process inherits the pools but not their threads.
    os.register_at_fork(after_in_child=_forget_pools)
