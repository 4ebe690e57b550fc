"""The threads that share a call. They are Python threads that spend their lives inside the native driver.

Between calls they spin briefly and then sleep.
"""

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
    setting = os.environ.get("PLAIT_THREADS", "").strip()
    if not setting:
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


def _function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _python_function(name: str) -> int:
    return _function_address(getattr(ctypes.pythonapi, name))


def _new_semaphore() -> int:
    """The address of a lock that is already taken, so that the next thread to take it sleeps."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(_python_function("PyThread_allocate_lock"))
    acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(_python_function("PyThread_acquire_lock"))
    lock: int = allocate()
    acquire(lock, driver.WAIT_FOR_LOCK)
    return lock


def _shared_state(size: int) -> Array:
    state = np.zeros(driver.FIRST_THREAD + size * driver.THREAD_WORDS, np.int64)
    state[driver.THREADS] = size
    state[driver.ACQUIRE] = _python_function("PyThread_acquire_lock")
    state[driver.RELEASE] = _python_function("PyThread_release_lock")
    for thread in range(size):
        state[driver.FIRST_THREAD + thread * driver.THREAD_WORDS + driver.LOCK] = _new_semaphore()
    return state


class ThreadPool:
    """The calling thread and `size - 1` others. One call uses it at a time."""

    def __init__(self, size: int) -> None:
        self._state = _shared_state(size)
        self._lock = threading.Lock()
        self._run = driver_entry("run_together", arguments=4)
        self._address = self._state.ctypes.data
        serve = driver_entry("serve", arguments=2)
        self._threads = [
            threading.Thread(target=serve, args=(self._address, n), name=f"plait-{n}", daemon=True)
            for n in range(1, size)
        ]
        for thread in self._threads:
            thread.start()

    def run(self, commands: int, count: int, manifest: int) -> None:
        with self._lock:
            self._run(self._address, commands, count, manifest)

    def stop(self) -> None:
        with self._lock:
            self._state[driver.STOP] = 1
            self._run(self._address, 0, 0, 0)  # A job without commands, which only wakes them.
            for thread in self._threads:
                thread.join()


class BorrowedThreads:
    """Another library's OpenMP threads. They spin long after their own work, so ours would fight them for the cores."""

    def __init__(self, size: int, library: ctypes.CDLL) -> None:
        self._size = size
        self._state = _shared_state(size)
        self._lock = threading.Lock()
        self._parallel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(("GOMP_parallel", library))
        flags = 0
        self._arguments = driver_addresses()["join_in"], self._state.ctypes.data, size, flags
        self._state[driver.OWN_NUMBER] = _function_address(library["omp_get_thread_num"])
        self._state[driver.GRANTED] = _function_address(library["omp_get_num_threads"])

    def run(self, commands: int, count: int, manifest: int) -> None:
        with self._lock:
            self._state[driver.JOB_COMMANDS] = commands
            self._state[driver.JOB_COUNT] = count
            self._state[driver.JOB_MANIFEST] = manifest
            self._state[driver.STOP] = 0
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
        _, pool = _pools.popitem()
        pool.stop()


def _forget_pools() -> None:
    global _pools_lock
    _pools.clear()
    borrowed_threads.cache_clear()
    _pools_lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # A child process inherits the pools but not their threads.
    os.register_at_fork(after_in_child=_forget_pools)
