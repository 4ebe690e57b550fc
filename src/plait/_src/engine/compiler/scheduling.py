"""The passes from an optimized program to a schedule, in order."""

from __future__ import annotations

from plait._src.engine.compiler.additions import append_additions, set_additions_aside
from plait._src.engine.compiler.in_place import commit_updates
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.ordering import order_tasks
from plait._src.engine.compiler.passes.recomputation import recompute_states
from plait._src.engine.compiler.passes.wide_sums import widen_sums
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.selection import select_tasks
from plait._src.engine.compiler.storage import drop_unread_stores, shrink_buffers
from plait._src.engine.compiler.sweeps.grouping import Machine, form_sweeps
from plait._src.engine.ir.program import Program


def make_schedule(program: Program, options: Options, threads: int, machine: Machine | None = None) -> Schedule:
    """Turn an optimized program into loops, kernels and products over buffers; with a `machine`, into sweeps too."""
    program, additions = set_additions_aside(program)
    if machine and options.runs("recompute"):
        program = recompute_states(program)
    if options.runs("wide-sums"):
        program = widen_sums(program)
    schedule = select_tasks(program, options, threads, for_sweeps=machine is not None)
    if machine:
        form_sweeps(schedule, options, threads, machine)
    schedule.steps = order_tasks(schedule, options)
    drop_unread_stores(schedule)
    if options.runs("step-memory"):
        shrink_buffers(schedule)
    commit_updates(schedule, options)
    append_additions(schedule, additions)
    return schedule
