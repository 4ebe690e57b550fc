"""Turning a schedule's tasks into the driver's table of native calls."""

from __future__ import annotations

import numpy as np

from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.arguments import Argument, ManifestLayout, StepStarts
from plait._src.engine.backends.cpu import jit
from plait._src.engine.backends.cpu.assembly import WORD_BYTES, Module
from plait._src.engine.backends.cpu.driver import COMMAND_WORDS, WORD, Command
from plait._src.engine.backends.cpu.kernels import write_kernel
from plait._src.engine.backends.cpu.library import library_call
from plait._src.engine.backends.cpu.shares import Shares
from plait._src.engine.backends.cpu.sweeps.walking import write_sweep
from plait._src.engine.backends.cpu.target import host_target
from plait._src.engine.backends.cpu.threads import driver_addresses
from plait._src.engine.backends.records import flattened
from plait._src.engine.backends.signatures import Filling
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.stacks import MultiplyStacks
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Clear, Host, Kernel, Loop, Multiply, Task
from plait._src.engine.ir.types import Array


class Commands:
    """`position` gives each native task's and each loop's place in the table. Host tasks have none."""

    def __init__(self, schedule: Schedule, layout: ManifestLayout, threads: int) -> None:
        self.position: dict[Task | Loop, int] = {}
        self._layout = layout
        self._threads = threads
        self._rows: list[Command] = []
        self._slots: list[int] = []
        kernels: dict[int, Module] = {}
        for step in schedule.steps:
            if isinstance(step, Loop):
                self._add_loop(step, kernels)
            else:
                self._add_task(step, kernels)
        self.count = len(self._rows)
        self._slot_table = np.array(self._slots, np.int64)
        self._table = np.array(self._rows, np.int64).reshape(-1, COMMAND_WORDS)
        self._table[:, WORD.argument_slots] += address_of(self._slot_table)
        self._address = address_of(self._table)
        self._code = jit.load(list(kernels.values()))
        for position, addresses in zip(kernels, self._code.addresses, strict=True):
            self._table[position, WORD.routine] = addresses["kernel"]

    def address(self, position: int) -> int:
        return self._address + WORD_BYTES * COMMAND_WORDS * position

    def copy(self, position: int, count: int) -> Array:
        return self._table[position : position + count].copy()

    def _add_loop(self, loop: Loop, kernels: dict[int, Module]) -> None:
        weights = {task.operands[1].buffer for task in loop.body if isinstance(task, Multiply)}
        weight_bytes = sum(buffer.type.size * buffer.type.dtype.itemsize for buffer in weights)
        divisible_work = sum(task.work for task in loop.body if isinstance(task, MultiplyStacks))
        native_tasks = [task for task in loop.body if not isinstance(task, Host)]
        self.position[loop] = len(self._rows)
        header = Command(
            position=len(self._rows),
            lag=max(loop.body.values()),
            body=len(native_tasks),
            starts_slot=self._layout.slot(StepStarts(loop.space)),
            steps_slot=self._layout.slot(loop.space.longest),
            shares_slot=self._layout.slot(Shares(loop.space, self._threads, weight_bytes, divisible_work)),
            direction=loop.direction,
            going_slot=self._layout.slot(loop.going) if loop.going else 0,
        )
        self._rows.append(header)
        for task, lag in loop.body.items():
            self._add_task(task, kernels, lag, loop.direction)

    def _add_task(self, task: Task, kernels: dict[int, Module], lag: int = 0, direction: int = 0) -> None:
        """A routine that has no address yet is noted in `kernels`, under its position."""
        if isinstance(task, Host):
            return
        position = len(self._rows)
        self.position[task] = position
        routine, arguments = _native_call(task, self._threads, direction)
        if isinstance(routine, Module):
            kernels[position] = routine
            routine = 0
        command = Command(
            position=position,
            routine=routine,
            argument_slots=WORD_BYTES * len(self._slots),  # An offset, until the table of slots has an address.
            rows_slot=self._layout.slot(task.space.rows),
            lag=lag,
        )
        self._rows.append(command)
        self._slots += map(self._layout.slot, arguments)


def _native_call(task: Task, threads: int, direction: int) -> tuple[Module | int, list[Argument]]:
    """A task's routine, as code to compile or as an address in a library, and what to pass it."""
    match task:
        case Kernel():
            return write_kernel(task, host_target(), direction)
        case Sweep():
            return write_sweep(task, host_target())
        case Clear():
            return driver_addresses()["clear"], flattened(Filling.of(task, threads))
    return library_call(task)
