"""The emulator's memory, streams, driver and cuBLAS. Names and signatures are CuPy's."""

import bisect
import ctypes
import mmap
import threading
import time
import weakref
from collections import Counter, deque
from contextlib import nullcontext
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from . import toolchain

nvrtc = toolchain
card = {
    "name": b"Emulated",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 4,
    "sharedMemPerBlockOptin": 227 << 10,
    "totalGlobalMem": 1 << 31,
    "cooperativeLaunch": 1,
}
counts = Counter()
"""Of `launches`, `cooperative launches`, `graph launches`, `cublas`, `waits` for the card, `uploaded` bytes,
and `emptied pools`."""

_current = []
_running = threading.RLock()
_streams = weakref.WeakValueDictionary()


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


class CUBLASError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def Device(number):
    return nullcontext()


# Streams


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.stream = None
        self.time = None

    def _happen(self):
        while self.time is None:
            self.stream._advance()

    def synchronize(self):
        with _running:
            self._happen()


class Stream:
    def __init__(self, null=False, non_blocking=False):
        assert null or non_blocking, "other streams wait for the default one, which is not emulated"
        self.ptr = 0 if null else id(self)
        self._queue = deque()
        self._captured = None
        _streams[self.ptr] = self

    @staticmethod
    def from_external(obj):
        return _streams[obj.__cuda_stream__()[1]]

    def __enter__(self):
        _current.append(self)
        return self

    def __exit__(self, *_):
        _current.pop()

    def _add(self, work):
        if self._captured is None:
            self._queue.append(work)
        else:
            self._captured.append(work)

    def _advance(self):
        self._queue.popleft()()

    def _finish(self):
        with _running:
            while self._queue:
                self._advance()

    def record(self, event=None):
        event = event or Event()
        event.stream = self
        self._add(lambda: setattr(event, "time", time.perf_counter()))
        return event

    def wait_event(self, event):
        self._add(event._happen)

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        works = self._captured
        self._captured = None

        def launch(stream):
            counts["graph launches"] += 1
            stream._queue.extend(works)

        return SimpleNamespace(launch=launch)


Stream.null = Stream(null=True)


def get_elapsed_time(start_event, end_event):
    return 1000 * (end_event.time - start_event.time)


# Memory


class _Region(NamedTuple):
    start: int
    end: int
    kind: str


_regions = []
"""Of the card's memory and of pinned memory, sorted."""


def _kind_of(address, size):
    if not _regions:
        return "pageable"
    region = _regions[bisect.bisect(_regions, (address + 1,)) - 1]
    if not region.start <= address < region.end:
        return "pageable"
    assert address + size <= region.end, "a copy runs past the end of an allocation"
    return region.kind


def _mapped(size, kind):
    rounded = -(-size // 16) * 16
    usable = -(-rounded // mmap.PAGESIZE) * mmap.PAGESIZE
    mapping = mmap.mmap(-1, usable + mmap.PAGESIZE)
    array = np.frombuffer(mapping, np.uint8)
    array[:] = 0xFF
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(array.ctypes.data + usable), ctypes.c_size_t(mmap.PAGESIZE), 0)
    array = array[usable - rounded : usable]
    region = _Region(array.ctypes.data, array.ctypes.data + size, kind)
    bisect.insort(_regions, region)
    return array, region


def _release_after_use(owner, array, region):
    """Work that is already launched may go on using memory that was dropped."""

    def release(array=array):
        _regions.remove(region)

    weakref.finalize(owner, Stream.null._queue.append, release).atexit = False


class _Memory:
    pass


def alloc(size):
    if size + sum(end - start for start, end, kind in _regions if kind == "card") > card["totalGlobalMem"]:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
    array, region = _mapped(size, "card")
    pointer = _Memory()
    pointer.ptr = region.start
    _release_after_use(pointer, array, region)
    return pointer


def alloc_pinned_memory(size):
    array, region = _mapped(size, "pinned")
    pointer = (ctypes.c_char * size).from_address(region.start)
    _release_after_use(pointer, array, region)
    return pointer


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: counts.update(["emptied pools"]))


get_default_pinned_memory_pool = get_default_memory_pool


def _memcpy(dst, src, size, kind, stream):
    target, source = _kind_of(dst, size), _kind_of(src, size)
    assert "card" in (target, source), "a copy does not involve the card"
    if source != "card":
        counts["uploaded"] += size
    data = ctypes.string_at(src, size) if source == "pageable" else src
    _streams[stream]._add(lambda: ctypes.memmove(dst, data, size))


def _synchronize(stream):
    counts["waits"] += 1
    _streams[stream]._finish()


memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    CUDA_R_32F=0,
    CUDA_R_64F=1,
    memcpyDefault=4,
    getDeviceCount=lambda: 2,
    getDeviceProperties=lambda device: card | {"pciDomainID": 0, "pciBusID": device, "pciDeviceID": 0},
    free=lambda ptr: None,
    memcpyAsync=_memcpy,
    streamSynchronize=_synchronize,
)

# Kernels

_modules = []
_shared_limits = {}


def _load(image):
    toolchain.launcher()
    _modules.append(toolchain.load(image))
    return len(_modules) - 1


def _unload(module):
    assert not any(stream._captured is not None for stream in _streams.values()), "a graph is being recorded"
    assert not any(work.__name__ == "run" for work in list(Stream.null._queue)), "a kernel may still be running"
    assert _modules[module] is not None
    _modules[module] = None


def _occupancy(func, blockSize, dynamicSMemSize):
    if dynamicSMemSize > _shared_limits.get(func, 48 << 10):
        return 0
    return min(card["sharedMemPerBlockOptin"] // max(dynamicSMemSize, 1), 2)


def _set_attribute(f, attribute, value):
    if value > card["sharedMemPerBlockOptin"]:
        raise CUDADriverError("CUDA_ERROR_INVALID_VALUE")
    _shared_limits[f] = value


def _launch(f, x, y, z, threads, height, depth, shared_bytes, stream, parameters, extra=0, together=False):
    assert z == height == depth == 1 and threads % 32 == 0, "only rows of whole warps are emulated"
    if not (x > 0 and 0 < y < 65536 and 0 < threads <= 256) or not _occupancy(f, threads, shared_bytes):
        raise CUDADriverError("CUDA_ERROR_INVALID_VALUE")
    if together and x * y > _occupancy(f, threads, shared_bytes) * card["multiProcessorCount"]:
        raise CUDADriverError("CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE")
    places = (ctypes.c_void_p * 2).from_address(parameters)
    values = (ctypes.c_int64 * 2)(*(ctypes.c_int64.from_address(place).value for place in places))
    assert _kind_of(values[0], 0) == "card", "a kernel is given host memory"
    counts["cooperative launches" if together else "launches"] += 1

    def run():
        has_ended = toolchain.launcher()(f, x, y, threads, shared_bytes, values, together)
        assert has_ended, "the kernel's threads are deadlocked"

    _streams[stream]._add(run)


driver = SimpleNamespace(
    CUDADriverError=CUDADriverError,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8,
    moduleLoadData=_load,
    moduleUnload=_unload,
    moduleGetFunction=lambda module, funcname: ctypes.cast(_modules[module][funcname], ctypes.c_void_p).value,
    funcSetAttribute=_set_attribute,
    occupancyMaxActiveBlocksPerMultiprocessor=_occupancy,
    launchKernel=_launch,
    launchCooperativeKernel=lambda *arguments: _launch(*arguments, together=True),
)

# cuBLAS


def _by_columns(address, dtype, rows, columns, spacing):
    assert spacing >= max(rows, 1), "cuBLAS refuses columns that overlap"
    size = ((columns - 1) * spacing + rows) * dtype.itemsize
    assert _kind_of(address, size) == "card"
    data = (ctypes.c_char * size).from_address(address)
    return np.ndarray((rows, columns), dtype, data, strides=(dtype.itemsize, spacing * dtype.itemsize))


def _gemm(handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C, Ctype, ldc, computeType, algo):
    """A compute type only allows rounding. Where bfloat16 is allowed, an H100 takes TF32."""
    is_double = computeType == cublas.CUBLAS_COMPUTE_64F
    assert Atype == Btype == Ctype == (runtime.CUDA_R_64F if is_double else runtime.CUDA_R_32F)
    dtype = np.dtype(np.float64 if is_double else np.float32)
    dropped = _DROPPED_BITS[computeType]
    a = _by_columns(A, dtype, k, m, lda).T if transa else _by_columns(A, dtype, m, k, lda)
    b = _by_columns(B, dtype, n, k, ldb).T if transb else _by_columns(B, dtype, k, n, ldb)
    c = _by_columns(C, dtype, m, n, ldc)
    scale, kept = (np.frombuffer(ctypes.string_at(x, dtype.itemsize), dtype)[0] for x in (alpha, beta))
    counts["cublas"] += 1

    def rounded(x):
        if not dropped:
            return x
        bits = x.copy().view(np.uint32) + (1 << (dropped - 1))
        return (bits >> dropped << dropped).view(dtype)

    def run():
        with np.errstate(all="ignore"):
            c[...] = scale * (rounded(a) @ rounded(b)) + (kept * c if kept else 0)

    _current[-1]._add(run)


device = SimpleNamespace(get_cublas_handle=lambda: 1)
cublas = SimpleNamespace(
    CUBLASError=CUBLASError,
    CUBLAS_OP_N=0,
    CUBLAS_OP_T=1,
    CUBLAS_GEMM_DEFAULT=-1,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_64F=70,
    CUBLAS_COMPUTE_32F_FAST_16BF=75,
    CUBLAS_COMPUTE_32F_FAST_TF32=77,
    gemmEx=_gemm,
)
_DROPPED_BITS = {
    cublas.CUBLAS_COMPUTE_32F: 0,
    cublas.CUBLAS_COMPUTE_64F: 0,
    cublas.CUBLAS_COMPUTE_32F_FAST_16BF: 13,
    cublas.CUBLAS_COMPUTE_32F_FAST_TF32: 13,
}
