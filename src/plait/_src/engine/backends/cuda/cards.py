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
from plait._src.engine.ir.types import FLOAT32, FLOAT64, Array, DType

BLOCK = 256
"""The threads of a block, unless its kernel asks for fewer."""
WARP = 32
WORD_BYTES = 8
"""Of each argument of a kernel, and of each entry of a table."""
SMALLEST_COPY = 4
"""The fewest bytes that a thread can copy to shared memory without waiting for them."""
SMALL_READ = 4096

_DEFAULT_STREAM = 0
_PLAIN_SHARED_BYTES = 48 << 10
"""A kernel that needs more must ask for it."""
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


class BlasMatrix(NamedTuple):
    """A matrix as cuBLAS sees it: by columns, which are `spacing` elements apart."""

    address: int
    spacing: int
    is_transposed: bool = False

    def moved(self, distance: int) -> BlasMatrix:
        return BlasMatrix(self.address + distance, self.spacing, self.is_transposed)


@dataclass(eq=False)
class LoadedModule:
    """Code on a card. Whoever keeps one of its functions must keep this too."""

    handle: int


class LoadedFunction(NamedTuple):
    """A kernel on a card, with the size and the shared memory of its blocks."""

    handle: int
    threads: int
    shared_bytes: int


@dataclass(eq=False)
class CardArena:
    """The scratch memory of a call, which starts at `memory.ptr`."""

    memory: Any


class Guest(NamedTuple):
    """A library that calls programs on a `stream` of its own. `allocate` gives memory for a result, and its owner."""

    stream: int
    allocate: Callable[[tuple[int, ...], DType], tuple[int, object]]

    def __cuda_stream__(self) -> tuple[int, int]:
        """CUDA's protocol for passing streams: its version, and the stream."""
        return 0, self.stream


guest: ContextVar[Guest | None] = ContextVar("guest", default=None)


def _cuda() -> Any:
    return importlib.import_module("cupy").cuda


def count_cards() -> tuple[int, str]:
    """How many cards there are, and if none, why."""
    try:
        cuda = _cuda()
    except ImportError as error:
        if error.name == "cupy":
            return 0, f"CuPy is not installed. {_INSTALL}"
        return 0, f"CuPy does not load: {error}"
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
        self.number = number
        self._cuda = _cuda()
        self._lock = threading.RLock()
        self._runtime = self._cuda.runtime
        self._driver = self._cuda.driver
        found = self._runtime.getDeviceProperties(number)
        self.properties = Properties(
            name=found["name"].decode(),
            architecture=10 * found["major"] + found["minor"],
            multiprocessors=found["multiProcessorCount"],
            shared_bytes=found["sharedMemPerBlockOptin"],
            memory_bytes=found["totalGlobalMem"],
            is_cooperative=bool(found["cooperativeLaunch"]),
        )
        self.place_on_bus = "-".join(str(found[key]) for key in ("pciDomainID", "pciBusID", "pciDeviceID"))
        self.arenas = ArenaPool(self._new_arena, headroom=1 / 16)
        self.parcels: deque[Any] = deque()
        self._device = self._cuda.Device(number)
        self._stream = self._cuda.Stream.null
        self._outer_streams: list[Any] = []
        """For each `with card` that is open, the stream that was in use before it."""
        self._left_off: Any = None
        """An event after the last work on a guest's stream, which may not outlast its call."""
        self._modules: weakref.WeakValueDictionary[str, LoadedModule] = weakref.WeakValueDictionary()
        self._libraries: set[LoadedModule] = set()
        self._clean_ups: deque[Callable[[], None]] = deque()
        # The driver takes a kernel's two arguments as an array of pointers to them.
        self._words_argument = ctypes.c_int64()
        self._rows_argument = ctypes.c_int64()
        self._arguments = (ctypes.c_void_p * 2)(
            ctypes.addressof(self._words_argument), ctypes.addressof(self._rows_argument)
        )
        self._arguments_address = ctypes.addressof(self._arguments)
        # cuBLAS takes its scale factors by their addresses too.
        self._zero_and_one = {dtype: np.array([0, 1], dtype) for dtype in (FLOAT32, FLOAT64)}
        self._zero_and_one_addresses = {
            dtype: (pair.ctypes.data, pair[1:].ctypes.data) for dtype, pair in self._zero_and_one.items()
        }

    def __enter__(self) -> Card:
        self._lock.acquire()
        self._outer_streams.append(self._stream)
        try:
            self._device.__enter__()
            self._cuda.Stream.null.__enter__()  # CuPy has a pool of memory for each stream.
            caller = guest.get()
            wanted = caller.stream if caller else _DEFAULT_STREAM
            if wanted != self._stream.ptr:
                is_default = wanted == _DEFAULT_STREAM
                self._move_to(self._cuda.Stream.null if is_default else self._cuda.Stream.from_external(caller))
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
            self._left_off = self._stream.record() if self._stream.ptr != _DEFAULT_STREAM else None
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
        self._stream = stream
        self._left_off = None

    def _translate(self, error: BaseException) -> None:
        """Raise Plait's error in place of one of CUDA's. Any other is left to the caller."""
        report = str(error)
        is_failure = isinstance(error, self._runtime.CUDARuntimeError | self._driver.CUDADriverError)
        lacks_memory = is_failure and ("MemoryAllocation" in report or "OUT_OF_MEMORY" in report)
        if lacks_memory or isinstance(error, self._cuda.memory.OutOfMemoryError):
            raise self._out_of_memory(report) from None
        if is_failure:
            raise self._failure(report) from None

    def _failure(self, report: str) -> DeviceError:
        hint = ""
        if "nitializ" in report:  # As in both "initialization error" and "cudaErrorInitializationError".
            hint = "A process that was forked after its parent used the GPU cannot use it."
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
        module = self._modules.get(source)
        if module is None:
            self._runtime.free(0)  # The driver's own calls need the context that this makes current.
            with _needing("NVRTC"):
                code = machine_code(source, self.properties.architecture)
            module = LoadedModule(self._driver.moduleLoadData(code))
            self._modules[source] = module
            self._clean_up_after(module, functools.partial(self._driver.moduleUnload, module.handle))
        return module

    def library(self, source: str) -> LoadedModule:
        """There are only a few of these, and they stay for good."""
        module = self.module(source)
        self._libraries.add(module)
        return module

    def function(self, module: LoadedModule, name: str, threads: int, shared_bytes: int) -> LoadedFunction:
        handle = self._driver.moduleGetFunction(module.handle, name)
        if shared_bytes > _PLAIN_SHARED_BYTES:
            attribute = self._driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._driver.funcSetAttribute(handle, attribute, shared_bytes)
        return LoadedFunction(handle, threads, shared_bytes)

    def resident_blocks(self, function: LoadedFunction) -> int:
        """How many blocks of a kernel can run at once."""
        per_multiprocessor: int = self._driver.occupancyMaxActiveBlocksPerMultiprocessor(
            function.handle, function.threads, function.shared_bytes
        )
        return per_multiprocessor * self.properties.multiprocessors

    def launch(self, function: LoadedFunction, grid: tuple[int, int], words: int, rows: int) -> None:
        """`words` and `rows` are addresses on the card. A grid has two of CUDA's three axes, and a block has one."""
        self._words_argument.value = words
        self._rows_argument.value = rows
        handle, threads, shared_bytes = function
        stream = self._stream.ptr
        self._driver.launchKernel(handle, *grid, 1, threads, 1, 1, shared_bytes, stream, self._arguments_address, 0)

    def launch_together(self, function: LoadedFunction, grid: tuple[int, int], words: int) -> None:
        """The driver starts all the blocks at once, or refuses."""
        self._words_argument.value = words
        handle, threads, shared_bytes = function
        stream = self._stream.ptr
        arguments = self._arguments_address
        self._driver.launchCooperativeKernel(handle, *grid, 1, threads, 1, 1, shared_bytes, stream, arguments)

    def record_graph(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A function that repeats the launches that `launch` makes."""
        usual = self._stream
        recording = self._cuda.Stream(non_blocking=True)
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
        result: BlasMatrix,
        a: BlasMatrix,
        b: BlasMatrix,
        sizes: tuple[int, int, int],
        dtype: DType,
        precision: str,
        adds: bool,
    ) -> None:
        """result = a @ b by cuBLAS, or += if it `adds`. `sizes` are the result's rows and columns, and the depth."""
        blas = self._blas
        zero, one = self._zero_and_one_addresses[dtype]
        element = self._runtime.CUDA_R_64F if dtype == FLOAT64 else self._runtime.CUDA_R_32F
        orders = [blas.CUBLAS_OP_T if x.is_transposed else blas.CUBLAS_OP_N for x in (a, b)]
        operands = a.address, element, a.spacing, b.address, element, b.spacing
        result_scale = one if adds else zero
        target = result_scale, result.address, element, result.spacing
        compute = getattr(blas, _COMPUTE_TYPES[precision])
        try:
            with self._stream:
                handle = self._cuda.device.get_cublas_handle()
                blas.gemmEx(handle, *orders, *sizes, one, *operands, *target, compute, blas.CUBLAS_GEMM_DEFAULT)
        except blas.CUBLASError as error:
            if "ALLOC_FAILED" in str(error):
                raise self._out_of_memory(str(error)) from None
            raise self._failure(f"cuBLAS says {error}") from None


@contextmanager
def _needing(library: str) -> Iterator[None]:
    """CuPy loads each of CUDA's libraries on first use."""
    try:
        yield
    except (ImportError, RuntimeError) as error:
        if isinstance(error, DeviceError):
            raise
        raise DeviceError(f"CUDA's {library} library cannot be used", notes=[str(error)], hint=_INSTALL) from None
