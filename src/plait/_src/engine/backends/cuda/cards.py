"""A graphics card, through CuPy: its memory, streams, kernels and cuBLAS.

Work goes to CUDA's default stream, which orders it with CuPy's memory pool and with other libraries' work.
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

_DEFAULT_STREAM = 0
_PLAIN_SHARED_BYTES = 48 << 10
_COMPUTE_TYPES = {"tf32": "32F_FAST_TF32", "bfloat16": "32F_FAST_16BF", "float32": "32F", "float64": "64F"}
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
    """Its methods may be called only within `in_use`."""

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
        self._modules: weakref.WeakValueDictionary[str, LoadedModule] = weakref.WeakValueDictionary()
        self._libraries: set[LoadedModule] = set()
        self._clean_ups: deque[Callable[[], None]] = deque()
        self._values = (ctypes.c_int64 * 2)()
        self._parameters = (ctypes.c_void_p * 2)(*(ctypes.addressof(self._values) + 8 * n for n in range(2)))
        self._scalars = {dtype: np.array([0, 1], dtype) for dtype in (np.dtype(np.float32), FLOAT64)}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Threads take turns, and CUDA's failures become Plait's errors."""
        cuda = self._cuda
        try:
            with self._lock, cuda.Device(self.number), cuda.Stream.null:
                yield
        except cuda.memory.OutOfMemoryError as error:
            raise self._out_of_memory(str(error)) from None
        except (self._runtime.CUDARuntimeError, self._driver.CUDADriverError) as error:
            if "MemoryAllocation" in str(error) or "OUT_OF_MEMORY" in str(error):
                raise self._out_of_memory(str(error)) from None
            raise DeviceError(
                f"GPU {self.number} ({self.properties.name}) has failed: {error}",
                hint="A process that was forked after its parent used the GPU cannot use it."
                * ("nitializ" in str(error)),
            ) from None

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

    def copy(self, target: int, source: int, size: int, stream: int = _DEFAULT_STREAM) -> None:
        """Ordinary host memory has been read when this returns. It is written by the time `wait` does."""
        if size:
            self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, stream)

    def wait(self) -> None:
        self._runtime.streamSynchronize(_DEFAULT_STREAM)

    @cached_property
    def _side_stream(self) -> Any:
        return self._cuda.Stream(non_blocking=True)

    def upload_beside_work(self, target: int, pinned: int, size: int, after: Any) -> None:
        """Copy once the event `after` has passed, whatever else is running. Work launched from now on waits for it."""
        self._side_stream.wait_event(after)
        self.copy(target, pinned, size, self._side_stream.ptr)
        self._cuda.Stream.null.wait_event(self._side_stream.record())

    def mark(self, is_timed: bool = False) -> Any:
        """An event that passes when the work launched so far is done."""
        return self._cuda.Stream.null.record(self._cuda.Event(disable_timing=not is_timed))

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

    def launch(
        self, function: Function, grid: tuple[int, int], words: int, rows: int, stream: int = _DEFAULT_STREAM
    ) -> None:
        self._values[:] = [words, rows]
        parameters = ctypes.addressof(self._parameters)
        handle, threads, shared_bytes = function
        self._driver.launchKernel(handle, *grid, 1, threads, 1, 1, shared_bytes, stream, parameters, 0)

    def launch_together(self, function: Function, grid: tuple[int, int], words: int) -> None:
        """The driver starts all the blocks at once, or refuses."""
        self._values[:] = [words, 0]
        parameters = ctypes.addressof(self._parameters)
        handle, threads, shared_bytes = function
        self._driver.launchCooperativeKernel(handle, *grid, 1, threads, 1, 1, shared_bytes, _DEFAULT_STREAM, parameters)

    def record_graph(self, launch_on: Callable[[int], None]) -> Callable[[], None]:
        """A function that repeats the launches that `launch_on(stream)` makes."""
        stream = self._cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            launch_on(stream.ptr)
        finally:
            graph = stream.end_capture()
        return functools.partial(graph.launch, self._cuda.Stream.null)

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
        with _needing("cuBLAS"):
            blas, handle = self._cuda.cublas, self._cuda.device.get_cublas_handle()
        element = self._runtime.CUDA_R_64F if dtype == FLOAT64 else self._runtime.CUDA_R_32F
        zero = self._scalars[dtype].ctypes.data
        one, orders = zero + dtype.itemsize, (blas.CUBLAS_OP_T if x.is_transposed else blas.CUBLAS_OP_N for x in (a, b))
        operands = a.address, element, a.spacing, b.address, element, b.spacing
        target = one if adds else zero, result.address, element, result.spacing
        compute = getattr(blas, f"CUBLAS_COMPUTE_{_COMPUTE_TYPES[precision]}")
        blas.gemmEx(handle, *orders, *sizes, one, *operands, *target, compute, blas.CUBLAS_GEMM_DEFAULT)


@contextmanager
def _needing(library: str) -> Iterator[None]:
    """CuPy loads each of CUDA's libraries on first use."""
    try:
        yield
    except (ImportError, RuntimeError) as error:
        if isinstance(error, DeviceError):
            raise
        raise DeviceError(f"CUDA's {library} library cannot be used", notes=[str(error)], hint=_INSTALL) from None
