"""A graphics card, through CuPy: its memory, streams, kernels and cuBLAS.

Work goes to CUDA's default stream, or to that of a guest. A new stream first waits for the work on the one before, so
all of Plait's work on a card is in one order, and memory may be used again as soon as it is dropped.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import DeviceError
from plait._src.base.memos import cached_property
from plait._src.engine.backends.cuda.nvrtc import machine_code
from plait._src.engine.backends.scratch import SMALL, ArenaPool
from plait._src.engine.ir.types import FLOAT64, Array, DType

BLOCK = 256
"""The threads of a block, unless its kernel asks for fewer."""
SMALL_READ = 4096

_PLAIN_SHARED_BYTES = 48 << 10
_COMPUTE_TYPES = {
    "tf32": "CUBLAS_COMPUTE_32F_FAST_TF32",
    "bfloat16": "CUBLAS_COMPUTE_32F_FAST_16BF",
    "float32": "CUBLAS_COMPUTE_32F",
    "float64": "CUBLAS_COMPUTE_64F",
}
_INSTALL = "Install Plait's cuda extra, as in pip install '.[cuda]'."


@dataclass(frozen=True)
class Properties:
    """What generated code depends on, and what users ask."""

    name: str
    architecture: int
    multiprocessors: int
    shared_bytes: int
    """The most for one block."""
    memory_bytes: int
    is_cooperative: bool


class Operand(NamedTuple):
    """A matrix as cuBLAS sees it: by columns, which are `spacing` elements apart."""

    address: int
    spacing: int
    is_transposed: bool = False

    def moved(self, distance: int) -> Operand:
        return Operand(self.address + distance, self.spacing, self.is_transposed)


@dataclass(eq=False)
class LoadedModule:
    """Code on a card. Whoever keeps one of its functions must keep this too."""

    handle: int


class Function(NamedTuple):
    """A kernel on a card, with the size and the shared memory of its blocks."""

    handle: int
    threads: int
    shared_bytes: int


@dataclass(eq=False)
class CardArena:
    memory: Any


class Guest(NamedTuple):
    """A library that calls programs on a `stream` of its own. `allocate` gives memory for a result, and its owner."""

    stream: int
    allocate: Callable[[tuple[int, ...], DType], tuple[int, object]]

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream


guest: ContextVar[Guest | None] = ContextVar("guest", default=None)


def _cuda() -> Any:
    return importlib.import_module("cupy").cuda


def count_cards() -> tuple[int, str]:
    """How many cards there are, and if none, why."""
    try:
        cuda = _cuda()
    except ImportError as error:
        return 0, f"CuPy is not installed. {_INSTALL}" if error.name == "cupy" else f"CuPy does not load: {error}"
    try:
        return cuda.runtime.getDeviceCount(), "CUDA finds no card."
    except cuda.runtime.CUDARuntimeError as error:
        return 0, f"CUDA finds no card, or no NVIDIA driver that is recent enough ({error})."


@functools.cache
def card_numbered(number: int) -> Card:
    return Card(number)


class Card:
    """Call its methods only within `with card`. Threads take turns, and failures become Plait's errors."""

    def __init__(self, number: int) -> None:
        self.number, self._cuda, self._lock = number, _cuda(), threading.RLock()
        self._runtime, self._driver = self._cuda.runtime, self._cuda.driver
        found = self._runtime.getDeviceProperties(number)
        self.properties = Properties(
            found["name"].decode(),
            10 * found["major"] + found["minor"],
            found["multiProcessorCount"],
            found["sharedMemPerBlockOptin"],
            found["totalGlobalMem"],
            bool(found["cooperativeLaunch"]),
        )
        self.place = "-".join(str(found[key]) for key in ("pciDomainID", "pciBusID", "pciDeviceID"))
        self.arenas = ArenaPool(self._new_arena, headroom=1 / 16)
        self.parcels: deque[Any] = deque()
        self._device, self._stream = self._cuda.Device(number), self._cuda.Stream.null
        self._outer_streams: list[Any] = []
        self._left_off: Any = None
        """An event after the last work on a guest's stream, which may not outlast its call."""
        self._modules: weakref.WeakValueDictionary[str, LoadedModule] = weakref.WeakValueDictionary()
        self._libraries: set[LoadedModule] = set()
        self._clean_ups: deque[Callable[[], None]] = deque()
        self._values = (ctypes.c_int64 * 2)()
        self._parameters = (ctypes.c_void_p * 2)(*(ctypes.addressof(self._values) + 8 * n for n in range(2)))
        self._parameters_address = ctypes.addressof(self._parameters)
        self._scalars = {dtype: np.array([0, 1], dtype) for dtype in (np.dtype(np.float32), FLOAT64)}
        self._scalar_addresses = {dtype: (x.ctypes.data, x[1:].ctypes.data) for dtype, x in self._scalars.items()}

    def __enter__(self) -> Card:
        self._lock.acquire()
        self._outer_streams.append(self._stream)
        try:
            self._device.__enter__()
            self._cuda.Stream.null.__enter__()  # CuPy has a pool of memory for each stream.
            caller = guest.get()
            if (caller.stream if caller else 0) != self._stream.ptr:
                is_own = caller is None or caller.stream == 0
                self._move_to(self._cuda.Stream.null if is_own else self._cuda.Stream.from_external(caller))
        except BaseException as error:
            self._outer_streams.pop()
            self._lock.release()
            self._translate(error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            outer = self._outer_streams.pop()
            self._cuda.Stream.null.__exit__()
            self._left_off = self._stream.record() if self._stream.ptr else None
            if self._outer_streams and outer is not self._stream:
                self._move_to(outer)
            self._device.__exit__()
        finally:
            self._lock.release()
        if error is not None:
            self._translate(error)

    def _move_to(self, stream: Any) -> None:
        is_between_calls = len(self._outer_streams) == 1 and self._left_off is not None
        stream.wait_event(self._left_off if is_between_calls else self._stream.record())
        self._stream, self._left_off = stream, None

    def _translate(self, error: BaseException) -> None:
        report = str(error)
        is_failure = isinstance(error, self._runtime.CUDARuntimeError | self._driver.CUDADriverError)
        lacks_memory = is_failure and ("MemoryAllocation" in report or "OUT_OF_MEMORY" in report)
        if lacks_memory or isinstance(error, self._cuda.memory.OutOfMemoryError):
            raise self._out_of_memory(report) from None
        if is_failure:
            raise self._failure(report) from None

    def _failure(self, report: str) -> DeviceError:
        hint = "A process that was forked after its parent used the GPU cannot use it." if "nitializ" in report else ""
        return DeviceError(f"GPU {self.number} ({self.properties.name}) has failed: {report}", hint=hint)

    def _out_of_memory(self, report: str) -> DeviceError:
        card = self.properties
        return DeviceError(
            f"GPU {self.number} ({card.name}, {card.memory_bytes / 2**30:.3g} GiB) is out of memory",
            notes=[report],
            hint="Use a smaller minibatch or shorter sequences, or stop other programs that use the card.",
        )

    def clean_up(self) -> None:
        """Give back what has died. It cannot go at once: the collector runs even while a graph is being recorded."""
        while self._clean_ups:
            clean_up = self._clean_ups.popleft()
            self.wait()
            clean_up()

    def _clean_up_after(self, owner: object, clean_up: Callable[[], None]) -> None:
        weakref.finalize(owner, self._clean_ups.append, clean_up).atexit = False

    # Memory

    def _new_arena(self, size: int) -> CardArena:
        arena = CardArena(self.allocate(size))
        if size > SMALL:
            self._clean_up_after(arena, self._empty_pools)
        return arena

    def _empty_pools(self) -> None:
        """CuPy keeps memory that was dropped, where neither PyTorch nor another process can have it."""
        self.parcels.clear()
        cupy = importlib.import_module("cupy")
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def allocate(self, size: int) -> Any:
        """Memory at `.ptr`. It may be dropped while launched work still uses it, since later work comes after that."""
        return self._cuda.alloc(max(size, 1))

    def allocate_pinned(self, size: int) -> Array:
        """Host memory that the card can read while the host goes on."""
        return np.frombuffer(self._cuda.alloc_pinned_memory(size), np.uint8, size)

    def copy(self, target: int, source: int, size: int) -> None:
        """Ordinary host memory has been read when this returns. It is written by the time `wait` does."""
        if size:
            self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, self._stream.ptr)

    def read_small(self, source: int, size: int) -> Array:
        """Up to `SMALL_READ` bytes, which last until the next read. Pinned memory has them sooner."""
        landing, address = self._landing
        self.copy(address, source, size)
        self.wait()
        return landing[:size]

    @cached_property
    def _landing(self) -> tuple[Array, int]:
        pinned = self.allocate_pinned(SMALL_READ)
        return pinned, pinned.ctypes.data

    def wait(self) -> None:
        self._runtime.streamSynchronize(self._stream.ptr)

    @cached_property
    def _side_stream(self) -> Any:
        return self._cuda.Stream(non_blocking=True)

    def upload_beside_work(self, target: int, pinned: int, size: int, after: Any) -> None:
        """Copy once the event `after` has passed, whatever else is running. Work launched from now on waits for it."""
        self._side_stream.wait_event(after)
        self._runtime.memcpyAsync(target, pinned, size, self._runtime.memcpyDefault, self._side_stream.ptr)
        self._stream.wait_event(self._side_stream.record())

    def mark(self, is_timed: bool = False) -> Any:
        """An event that passes when the work launched so far is done."""
        return self._stream.record(self._cuda.Event(disable_timing=not is_timed))

    def seconds_between(self, first: Any, second: Any) -> float:
        return self._cuda.get_elapsed_time(first, second) / 1000

    # Kernels

    def module(self, source: str) -> LoadedModule:
        if (module := self._modules.get(source)) is None:
            self._runtime.free(0)  # The driver's own calls need the context that this makes current.
            with _needing("NVRTC"):
                code = machine_code(source, self.properties.architecture)
            module = self._modules[source] = LoadedModule(self._driver.moduleLoadData(code))
            self._clean_up_after(module, functools.partial(self._driver.moduleUnload, module.handle))
        return module

    def library(self, source: str) -> LoadedModule:
        """There are only a few of these, and they stay for good."""
        self._libraries.add(module := self.module(source))
        return module

    def function(self, module: LoadedModule, name: str, threads: int, shared_bytes: int) -> Function:
        handle = self._driver.moduleGetFunction(module.handle, name)
        if shared_bytes > _PLAIN_SHARED_BYTES:
            attribute = self._driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._driver.funcSetAttribute(handle, attribute, shared_bytes)
        return Function(handle, threads, shared_bytes)

    def resident_blocks(self, function: Function) -> int:
        """How many blocks of a kernel can run at once."""
        each: int = self._driver.occupancyMaxActiveBlocksPerMultiprocessor(*function)
        return each * self.properties.multiprocessors

    def launch(self, function: Function, grid: tuple[int, int], words: int, rows: int) -> None:
        self._values[0], self._values[1] = words, rows
        handle, threads, shared_bytes = function
        parameters, stream = self._parameters_address, self._stream.ptr
        self._driver.launchKernel(handle, *grid, 1, threads, 1, 1, shared_bytes, stream, parameters, 0)

    def launch_together(self, function: Function, grid: tuple[int, int], words: int) -> None:
        """The driver starts all the blocks at once, or refuses."""
        self._values[0] = words
        handle, threads, shared_bytes = function
        parameters, stream = self._parameters_address, self._stream.ptr
        self._driver.launchCooperativeKernel(handle, *grid, 1, threads, 1, 1, shared_bytes, stream, parameters)

    def record_graph(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A function that repeats the launches that `launch` makes."""
        usual, recording = self._stream, self._cuda.Stream(non_blocking=True)
        recording.begin_capture()
        try:
            self._stream = recording
            launch()
        finally:
            self._stream = usual
            graph = recording.end_capture()
        return lambda: graph.launch(self._stream)

    @cached_property
    def _blas(self) -> Any:
        with _needing("cuBLAS"):
            return self._cuda.cublas

    def multiply(
        self,
        result: Operand,
        a: Operand,
        b: Operand,
        sizes: tuple[int, int, int],
        dtype: DType,
        precision: str,
        adds: bool,
    ) -> None:
        """By cuBLAS. `sizes` are the result's rows and columns, and the depth."""
        blas, (zero, one) = self._blas, self._scalar_addresses[dtype]
        element = self._runtime.CUDA_R_64F if dtype == FLOAT64 else self._runtime.CUDA_R_32F
        orders = [blas.CUBLAS_OP_T if x.is_transposed else blas.CUBLAS_OP_N for x in (a, b)]
        operands = a.address, element, a.spacing, b.address, element, b.spacing
        target = one if adds else zero, result.address, element, result.spacing
        compute = getattr(blas, _COMPUTE_TYPES[precision])
        try:
            with self._stream:
                handle = self._cuda.device.get_cublas_handle()
                blas.gemmEx(handle, *orders, *sizes, one, *operands, *target, compute, blas.CUBLAS_GEMM_DEFAULT)
        except blas.CUBLASError as error:
            lacks_memory = "ALLOC_FAILED" in str(error)
            raise self._out_of_memory(str(error)) if lacks_memory else self._failure(f"cuBLAS says {error}") from None


@contextmanager
def _needing(library: str) -> Iterator[None]:
    """CuPy loads each of CUDA's libraries on first use."""
    try:
        yield
    except (ImportError, RuntimeError) as error:
        if isinstance(error, DeviceError):
            raise
        raise DeviceError(f"CUDA's {library} library cannot be used", notes=[str(error)], hint=_INSTALL) from None
