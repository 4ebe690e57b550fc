"""A program compiled for the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from plait._src.base.memos import cached_property
from plait._src.engine.backends import timing
from plait._src.engine.backends.arena import Arena
from plait._src.engine.backends.arguments import ManifestLayout
from plait._src.engine.backends.cpu import pacing
from plait._src.engine.backends.cpu.commands import Commands
from plait._src.engine.backends.cpu.host_view import HostView
from plait._src.engine.backends.cpu.kept_weights import Candidate, KeptWeights, lend
from plait._src.engine.backends.cpu.manifests import Manifest, ManifestTemplate
from plait._src.engine.backends.cpu.preparation import Pack, prepare_products
from plait._src.engine.backends.cpu.replays import Replay
from plait._src.engine.backends.cpu.stopwatch import Stopwatch
from plait._src.engine.backends.cpu.target import Target, host_target
from plait._src.engine.backends.cpu.threads import borrowed_threads, driver_entry, thread_count, thread_pool
from plait._src.engine.backends.parts import Parts
from plait._src.engine.backends.recycling import recycled_empty
from plait._src.engine.backends.scratch import Borrower, host_arenas
from plait._src.engine.backends.stores import array_of
from plait._src.engine.compiler.bounds import Bounds
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.checking import check_schedule
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, tasks_of
from plait._src.engine.compiler.scheduling import make_schedule
from plait._src.engine.compiler.sweeps.sweep import Machine
from plait._src.engine.compiler.tasks import Host, Loop, MatrixTask, Task, Verify
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.loops import LoopPlan
from plait._src.engine.ir.program import Program

WORK_WORTH_THREADS = 1_000_000
"""In multiplications or their like: about as long as waking and joining the other threads takes."""
_WEIGHT_COST = 2
"""What reading a weight adds to that work. With few rows it is most of a call, and threads bring their own caches."""
_MOST_REPLAYED = 1 << 16
"""The elements of a call's data and results. Copying more would take longer than binding them."""


def cpu_schedule(
    program: Program, options: Options, threads: int, target: Target, fills_lanes: bool = False
) -> Schedule:
    schedule = make_schedule(program, options, threads, Machine(target.vector_bytes, fills_lanes))
    prepare_products(schedule, target)
    return schedule


class _Prepared(NamedTuple):
    """What calls with the same geometry share."""

    manifest: Manifest
    work: int
    output_shapes: list[tuple[int, ...]]
    candidates: list[Candidate]


class _Pause(NamedTuple):
    """A step that needs Python, with the positions of the commands at which it begins and after which it ends."""

    step: Host | Loop
    reached: int
    resumed: int


def _pauses(schedule: Schedule) -> list[_Pause]:
    pauses = []
    reached = 0
    for step in schedule.steps:
        tasks = tasks_of(step)
        native = [task for task in tasks if not isinstance(task, Host)]
        resumed = reached + len(native)
        if isinstance(step, Loop):
            resumed += 1  # Its header.
        if isinstance(step, Host | Loop) and len(native) < len(tasks):
            pauses.append(_Pause(step, reached, resumed))
        reached = resumed
    return pauses


class CompiledProgram:
    """A `Runner`. `fills_lanes` promises enough sequences for a sweep to put one in each lane."""

    def __init__(self, program: Program, options: Options, fills_lanes: bool = False) -> None:
        self._threads = thread_count(options.threads)
        # A library that is kept to one thread has none that spin, and may be in a child that cannot use its pool.
        self._openmp = None if options.threads == 1 else options.openmp
        bounds = Bounds(program)
        schedule = cpu_schedule(program, options, self._threads, host_target(), fills_lanes)
        self.schedule = schedule
        self._plan = MemoryPlan(schedule, self._threads, options)
        check_schedule(schedule, self._plan)
        self._layout = ManifestLayout()
        self._commands = Commands(schedule, self._layout, self._threads)
        self._layout.close(self._plan)
        self._kept = KeptWeights(schedule, self._layout) if options.runs("keep-weights") else None
        self._output_types = [program[number].type for number in program.outputs]
        work = sum(task.space.rows * task.work for task in schedule.tasks())
        work += _WEIGHT_COST * sum(task.work for task in schedule.tasks() if isinstance(task, Pack))
        self._template = ManifestTemplate(self._layout, bounds, schedule.inputs, self._output_types, work)
        self._pauses = _pauses(schedule)
        self._needs_host = bool(self._pauses) or not all(type.is_dense for type in self._output_types)
        self._run_alone = driver_entry("run_alone", arguments=3)
        self._manifests: dict[Geometry, _Prepared] = {}
        self._borrower = Borrower(self._manifests.clear)

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.schedule)

    def _prepare(self, geometry: Geometry) -> _Prepared:
        """The oldest manifests make room for this one, which reuses the memory of one of them."""
        retired = None
        others_kept = geometry.worth_keeping - 1
        for old in list(self._manifests)[:-others_kept]:
            retired = self._manifests.pop(old, None)
        manifest = retired.manifest if retired else Manifest(self._template)
        manifest.resize(geometry)
        candidates = self._kept.wanted_for(geometry) if self._kept else []
        return _Prepared(manifest, manifest.work, manifest.output_shapes, candidates)

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> list[Any]:
        # A call takes its manifest out of the cache, so that simultaneous calls never share one.
        prepared = self._manifests.pop(geometry, None) or self._prepare(geometry)
        manifest, work, shapes, candidates = prepared
        for position, bound in enumerate(manifest.bound):
            if bound() is not inputs[position]:
                manifest.bind_input(position, inputs[position])
        outputs: list[Any] = []
        for buffer, shape in zip(self.schedule.outputs, shapes, strict=True):
            output = None
            if buffer.type.is_dense:
                output = recycled_empty(shape, buffer.type.dtype, self)
                manifest.bind(buffer, output)
            outputs.append(output)
        loans = lend(candidates, inputs, manifest.words) if candidates else ()
        lease = host_arenas.borrow(manifest.arena_bytes, self._borrower)
        arena = lease.arena
        stopwatch = Stopwatch(self._parts, self._commands, manifest) if timing.listeners else None
        try:
            if arena.address != manifest.arena_address:
                manifest.use_arena(arena.address)
            if self._needs_host:
                arrays = [*outputs, *map(array_of, inputs)]
                external = dict(zip([*self.schedule.outputs, *self.schedule.inputs], arrays, strict=True))
                self._run_with_host(HostView(manifest, arena, self._plan, external), work, stopwatch)
                outputs = [external[buffer] for buffer in self.schedule.outputs]
            else:
                self._run(0, self._commands.count, manifest, work)
        finally:
            host_arenas.give_back(lease)
        for copy in loans:
            copy.is_filled = True
        if stopwatch:
            stopwatch.stop(self.schedule)
        self._manifests[geometry] = prepared
        return outputs

    def replay(self, inputs: Sequence[Any], geometry: Geometry) -> Replay | None:
        """For a small call that changes nothing, and needs Python only to check. `inputs` has None in place of data."""
        schedule = self.schedule
        data = [buffer for buffer, given in zip(schedule.inputs, inputs, strict=True) if given is None]
        copied = [*data, *schedule.outputs]
        is_dense = all(buffer.type.is_dense for buffer in copied)
        only_verifies = all(isinstance(pause.step, Verify) for pause in self._pauses)
        if schedule.updates or not is_dense or not only_verifies:
            return None
        if sum(math.prod(geometry.array_shape(buffer.type)) for buffer in copied) > _MOST_REPLAYED:
            return None
        prepared = self._prepare(geometry)
        run = partial(self._run_again, prepared.manifest, prepared.work)
        return Replay(schedule, prepared.manifest, prepared.candidates, inputs, self._borrower, run)

    def _run_again(self, manifest: Manifest, work: int, arena: Arena, external: dict[Buffer, Any]) -> None:
        if self._pauses:
            self._run_with_host(HostView(manifest, arena, self._plan, external), work, stopwatch=None)
        else:
            self._run(0, self._commands.count, manifest, work)

    def _run(self, first: int, count: int, manifest: Manifest, work: int) -> None:
        """Run some commands of a call that has this much work in all."""
        together = self._threads > 1 and work >= WORK_WORTH_THREADS
        if work <= pacing.PORTION:
            self._call(self._commands.address(first), count, manifest, together)
            return
        for portion in pacing.portions(self.schedule, self._commands, first, count, manifest.geometry):
            self._call(portion.address, portion.commands, manifest, together)

    def _call(self, address: int, count: int, manifest: Manifest, together: bool) -> None:
        """Run so many commands from this address on, in one native call."""
        if together and count:
            borrowed = borrowed_threads(self._threads, self._openmp) if self._openmp else None
            (borrowed or thread_pool(self._threads)).run(address, count, manifest.address)
        else:
            self._run_alone(address, count, manifest.address)

    def _run_with_host(self, view: HostView, work: int, stopwatch: Stopwatch | None) -> None:
        """Run the commands between two pauses in one call. A loop that holds a host task is stepped from here."""
        timed = stopwatch.timing if stopwatch else nullcontext
        first = 0
        for step, reached, resumed in self._pauses:
            self._run(first, reached - first, view.manifest, work)
            first = resumed
            if isinstance(step, Loop):
                self._step_through(step, view, timed)
                continue
            with timed(step):
                if isinstance(step, Verify):
                    view.verify(step)
                else:
                    view.evaluate(step, rows=None)
        self._run(first, self._commands.count - first, view.manifest, work)

    def _step_through(self, loop: Loop, view: HostView, timed: Callable[[Task], AbstractContextManager[Any]]) -> None:
        commands = self._commands
        run_rows = driver_entry("run_rows", arguments=4)
        layout = view.manifest.geometry.layout(loop.space)
        with view.stepping([task.result.buffer for task in loop.body if isinstance(task, Host)]):
            for task, time in LoopPlan(loop.direction, loop.body).steps(layout.longest):
                rows = layout.step(time)
                with timed(task):
                    if isinstance(task, Host):
                        view.evaluate(task, rows)
                        continue
                    if isinstance(task, MatrixTask) and task.is_sparse:
                        view.show_step(task.operands[0].buffer, rows)
                    run_rows(commands.address(commands.position[task]), view.manifest.address, rows.start, rows.stop)
