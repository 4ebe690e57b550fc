"""Turning a schedule's tasks into the driver's table of native calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.arguments import Argument, FrameLayout, StepStarts, matrices, sparse_operand, windows
from plait._src.engine.backends.cpu import dense, jit
from plait._src.engine.backends.cpu.assembly import Module
from plait._src.engine.backends.cpu.driver import COMMAND_WORDS, POSITION
from plait._src.engine.backends.cpu.kept_weights import words_of
from plait._src.engine.backends.cpu.kernels import write_kernel
from plait._src.engine.backends.cpu.preparation import ANY_HEIGHT, Pack
from plait._src.engine.backends.cpu.sparse import sparse_library
from plait._src.engine.backends.cpu.target import Target, host_target
from plait._src.engine.backends.cpu.threads import driver_addresses
from plait._src.engine.backends.cpu.windows import window_library
from plait._src.engine.compiler.buffers import Access
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.tasks import (
    ApplyFilter,
    Clear,
    Convolve,
    Expand,
    Host,
    Kernel,
    Loop,
    MatrixTask,
    Multiply,
    SumFilterWeights,
    Task,
    WindowTask,
)
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Array, DType, Space

_CACHED_WEIGHTS = 1 << 20
"""Bytes of weights that one core's second-level cache can hold from step to step."""
_WEIGHTS_WORTH_A_BARRIER = 1 << 18
_ALL_COUNTERS = 1 << 62
_STEP_OVERHEAD = 2
"""Reading the weights for a step costs about as much as this many more rows."""


@dataclass(frozen=True)
class Shares:
    """The ranks at which a loop's sequences are divided among threads, or -1s if threads divide each step instead."""

    axis: Space
    threads: int
    weight_bytes: Extent

    def build(self, geometry: Geometry) -> Array:
        layout, weights = geometry.layout(self.axis), geometry.size(self.weight_bytes)
        if weights > (_CACHED_WEIGHTS if geometry.batch >= self.threads else _WEIGHTS_WORTH_A_BARRIER):
            return np.full(self.threads + 1, -1)
        lengths = np.append(layout.lengths[layout.order], 0)
        before = np.concatenate([[0], np.cumsum(lengths[:-1])])
        cuts = [0]
        for others in range(self.threads - 1, 0, -1):
            mine = before - before[cuts[-1]] + _STEP_OVERHEAD * lengths[cuts[-1]]
            theirs = (before[-1] - before) / others + _STEP_OVERHEAD * lengths
            cuts.append(cuts[-1] + int(np.maximum(mine, theirs)[cuts[-1] :].argmin()))
        return np.array([*cuts, geometry.batch])


@functools.cache
def _library(write: Callable[[Target, DType], Module], dtype: DType) -> dict[str, int]:
    return jit.link(write(host_target(), dtype))


class Commands:
    """`position` gives each native task's and each loop's place in the table. Host tasks have none."""

    def __init__(self, schedule: Schedule, layout: FrameLayout, threads: int) -> None:
        self.position: dict[Task | Loop, int] = {}
        self._layout, self._threads = layout, threads
        self._rows: list[list[int]] = []
        self._slots: list[int] = []
        for step in schedule.steps:
            if isinstance(step, Loop):
                self._add_loop(step)
            else:
                self._add_task(step, 0)
        self.count = len(self._rows)
        self._slot_table = np.array(self._slots, np.int64)
        self._table = np.array([row + [0] * (COMMAND_WORDS - len(row)) for row in self._rows], np.int64).reshape(
            -1, COMMAND_WORDS
        )
        self._table[self._table[:, 0] != 0, 1] += address_of(self._slot_table)
        self._table[:, POSITION] = range(self.count)
        self._address = address_of(self._table)

    def address(self, position: int) -> int:
        return self._address + 8 * COMMAND_WORDS * position

    def copy(self, position: int, count: int) -> Array:
        return self._table[position : position + count].copy()

    def _add_loop(self, loop: Loop) -> None:
        weights = {task.operands[1].buffer for task in loop.body if isinstance(task, Multiply)}
        shares = Shares(
            loop.space, self._threads, sum(buffer.type.size * buffer.type.dtype.itemsize for buffer in weights)
        )
        arguments: list[Argument] = [StepStarts(loop.space), loop.space.longest, shares]
        slots = map(self._layout.slot, arguments)
        self.position[loop] = len(self._rows)
        native = sum(not isinstance(task, Host) for task in loop.body)
        self._rows.append([0, native, *slots, loop.direction, max(loop.body.values()), 0, _ALL_COUNTERS])
        for task, lag in loop.body.items():
            self._add_task(task, lag)

    def _add_task(self, task: Task, lag: int) -> None:
        if not isinstance(task, Host):
            routine, arguments = _native_call(task, self._threads)
            self.position[task] = len(self._rows)
            self._rows.append([routine, 8 * len(self._slots), self._layout.slot(task.space.rows), lag])
            self._slots += map(self._layout.slot, arguments)


def _native_call(task: Task, threads: int) -> tuple[int, list[Argument]]:
    dtype = task.writes[0].buffer.type.dtype
    match task:
        case Kernel():
            module, arguments = write_kernel(task, host_target())
            return jit.link(module)["kernel"], arguments
        case Clear():
            bits = int(np.full(8, task.value, dtype).view(np.int64)[0])
            size = task.result.buffer.elements(threads) * dtype.itemsize
            return driver_addresses()["clear"], [task.result.buffer, size, bits]
        case Pack():
            weights = _weights(task.result, task.operands[0], task.depth, task.width, task.only_height)
            return _library(dense.dense_library, dtype)["pack"], weights
        case ApplyFilter() | SumFilterWeights():
            routine = _library(sparse_library, dtype)["filter" if isinstance(task, ApplyFilter) else "filter_weights"]
            return routine, [*sparse_operand(task), task.result.buffer, task.operands[1].buffer]
        case MatrixTask() if task.is_sparse:
            name = (
                "multiply"
                if isinstance(task, Multiply)
                else "expand"
                if isinstance(task, Expand)
                else "multiply_transposed"
            )
            return _library(sparse_library, dtype)[name], [
                *sparse_operand(task),
                *matrices(task.result, *task.operands[1:]),
            ]
        case Multiply():
            left, packed, *addend = task.operands
            operands = matrices(task.result, left, *addend) + [0] * 5 * (not addend)
            only_height = task.space.rows * task.inner if task.source else ANY_HEIGHT
            weights = _weights(packed, task.source or packed, task.depth, task.width, only_height)
            return _library(dense.dense_library, dtype)["multiply"], [*operands, *weights, task.inner]
        case MatrixTask(scratch=scratch) if scratch is not None:
            rest = task.result.buffer, scratch, scratch.pitch, task.inner, task.depth, task.width
            return _library(dense.dense_library, dtype)["multiply_transposed"], [*matrices(*task.operands), *rest]
        case WindowTask():
            routine = _library(window_library, dtype)["convolve" if isinstance(task, Convolve) else "convolve_weights"]
            return routine, windows(task, task.result.buffer)
    raise AssertionError(f"no native code for {task}")


def _weights(packed: Access, source: Access, *sizes: Extent) -> list[Argument]:
    return [packed.buffer, *words_of(packed.buffer), source.buffer, source.offset, *source.strides, *sizes]
