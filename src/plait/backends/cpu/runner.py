"""A program compiled for the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.backends.arena import Arena, aligned_empty, borrow_arena, return_arena
from plait.backends.cpu.commands import Commands
from plait.backends.cpu.frames import Frame, FrameLayout
from plait.backends.cpu.preparation import prepare_products
from plait.backends.cpu.target import host_target
from plait.backends.cpu.threads import driver_entry, team, thread_count
from plait.compiler.buffers import Buffer
from plait.compiler.checking import check_schedule
from plait.compiler.memory import MemoryPlan
from plait.compiler.options import Options
from plait.compiler.pipeline import make_schedule
from plait.compiler.schedule import Schedule, tasks_of
from plait.compiler.tasks import Host, Loop
from plait.ir.geometry import Geometry
from plait.ir.hosting import evaluate_rows
from plait.ir.loops import LoopPlan
from plait.ir.program import Program
from plait.ir.types import Type

WORK_WORTH_THREADS = 1_000_000
"""In multiplications or their like: about as long as waking and joining the other threads takes."""
_FRAMES_KEPT = 8


def cpu_schedule(program: Program, options: Options, threads: int) -> Schedule:
    schedule = make_schedule(program, options, threads)
    prepare_products(schedule, host_target())
    return schedule


class CompiledProgram:
    def __init__(self, program: Program, options: Options) -> None:
        self._threads = thread_count()
        self.schedule = schedule = cpu_schedule(program, options, self._threads)
        self._plan = MemoryPlan(schedule, self._threads, options)
        check_schedule(schedule, self._plan)
        self._layout = FrameLayout()
        self._commands = Commands(schedule, self._layout, self._threads)
        self._layout.close(self._plan)
        self._output_types = [program[number].type for number in program.outputs]
        self._work = sum(task.space.rows * task.work for task in schedule.tasks())
        self._has_host_tasks = any(isinstance(task, Host) for task in schedule.tasks())
        self._first_command, self._run_alone = self._commands.address(0), driver_entry("run_alone", 3)
        self._frames: dict[Geometry, tuple[Frame, bool, list[tuple[int, ...]]]] = {}

    def _prepare(self, geometry: Geometry) -> tuple[Frame, bool, list[tuple[int, ...]]]:
        for old in list(self._frames)[: 1 - _FRAMES_KEPT]:
            self._frames.pop(old, None)
        together = self._threads > 1 and geometry.size(self._work) >= WORK_WORTH_THREADS
        shapes = [geometry.array_shape(type) for type in self._output_types]
        return Frame(self._layout, geometry, len(self.schedule.inputs)), together, shapes

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        # A call takes its frame out of the cache, so that simultaneous calls never share one.
        prepared = self._frames.pop(geometry, None) or self._prepare(geometry)
        frame, together, shapes = prepared
        for position, bound in enumerate(frame.bound):
            if bound() is not inputs[position]:
                frame.bind_input(position, self.schedule.inputs[position], inputs[position])
        outputs: list[Any] = []
        for buffer, shape in zip(self.schedule.outputs, shapes, strict=True):
            outputs.append(aligned_empty(shape, buffer.type.dtype) if buffer.type.is_dense else None)
            if buffer.type.is_dense:
                frame.bind(buffer, outputs[-1])
        arena = borrow_arena(frame.arena_bytes)
        try:
            if arena.address != frame.arena_address:
                frame.use_arena(arena.address)
            if self._has_host_tasks:
                external = dict(zip([*self.schedule.inputs, *self.schedule.outputs], [*inputs, *outputs], strict=True))
                self._run_with_host(_HostView(frame, arena, self._plan, external), together)
                outputs = [external[buffer] for buffer in self.schedule.outputs]
            else:
                self._run(self._first_command, self._commands.count, frame, together)
        finally:
            return_arena(arena)
        self._frames[geometry] = prepared
        return outputs

    def _run(self, first: int, count: int, frame: Frame, together: bool) -> None:
        if together and count:
            team(self._threads).run(first, count, frame.address)
        else:
            self._run_alone(first, count, frame.address)

    def _run_with_host(self, view: _HostView, together: bool) -> None:
        """Run each stretch of native commands in one call. A loop that holds a host task is stepped from here."""
        commands, frame = self._commands, view.frame
        first = reached = 0
        for step in self.schedule.steps:
            native = [task for task in tasks_of(step) if not isinstance(task, Host)]
            if len(native) == len(tasks_of(step)):
                reached = commands.position[native[-1]] + 1
                continue
            self._run(commands.address(first), reached - first, frame, together)
            if isinstance(step, Loop):
                self._step_through(step, view)
                reached += 1 + len(native)
            elif isinstance(step, Host):
                view.evaluate(step, None)
            first = reached
        self._run(commands.address(first), reached - first, frame, together)

    def _step_through(self, loop: Loop, view: _HostView) -> None:
        layout, run_rows = view.frame.geometry.layout(loop.space), driver_entry("run_rows", 4)
        for task, time in LoopPlan(loop.direction, loop.body).steps(layout.longest):
            rows = layout.step(time)
            if isinstance(task, Host):
                view.evaluate(task, rows)
            else:
                run_rows(
                    self._commands.address(self._commands.position[task]), view.frame.address, rows.start, rows.stop
                )


class _HostView:
    """One call's buffers as NumPy arrays. `external` also collects the sparse and opaque values."""

    def __init__(self, frame: Frame, arena: Arena, plan: MemoryPlan, external: dict[Buffer, Any]) -> None:
        self.frame, self._arena, self._plan, self._external = frame, arena, plan, external

    def _value(self, buffer: Buffer, type: Type) -> Any:
        buffer, shape = buffer.alias or buffer, self.frame.geometry.array_shape(type)
        if buffer not in self._plan.slot_of:
            return self._external[buffer].reshape(shape) if type.is_dense else self._external[buffer]
        return np.ndarray(
            shape, type.dtype, self._arena.memory.data, int(self.frame.offsets[self._plan.slot_of[buffer]])
        )

    def evaluate(self, task: Host, rows: slice | None) -> None:
        operands = [
            (type, self._value(access.buffer, type)) for access, type in zip(task.operands, task.types, strict=True)
        ]
        with np.errstate(all="ignore"):
            result = evaluate_rows(task.node, operands, self.frame.geometry, rows)
        buffer = task.result.buffer
        if buffer.type.is_dense:
            self._value(buffer, task.node.type)[rows or ...] = result
        elif rows is None:
            self._external[buffer] = result
            self.frame.bind(buffer, result)
        else:
            self._external[buffer] = by_step = self._external.get(buffer) or {}
            by_step[rows.start] = result
