"""The passes from an optimized program to a schedule, in order."""

from __future__ import annotations

from collections.abc import Set

from plait._src.engine.compiler.additions import append_additions, set_additions_aside
from plait._src.engine.compiler.in_place import commit_updates
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.ordering import order_tasks
from plait._src.engine.compiler.passes.recomputation import recompute_states
from plait._src.engine.compiler.passes.wide_sums import widen_sums
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.selection import select_tasks
from plait._src.engine.compiler.storage import drop_unread_assignments, shrink_buffers
from plait._src.engine.compiler.sweeps.grouping import form_sweeps, restarts
from plait._src.engine.compiler.sweeps.sweep import CARD, Machine
from plait._src.engine.ir.program import Program


def make_schedule(program: Program, options: Options, threads: int, machine: Machine) -> Schedule:
    """Turn an optimized program into loops, sweeps, kernels and products over buffers."""
    program, additions = set_additions_aside(program)
    if options.runs("recompute"):
        program = recomputing(program, options, machine.is_card)
    schedule = _unordered(program, options, threads, machine)
    schedule.steps = order_tasks(schedule, options)
    drop_unread_assignments(schedule)
    if options.runs("step-memory"):
        shrink_buffers(schedule)
    commit_updates(schedule, options)
    append_additions(schedule, additions)
    return schedule


def recomputing(program: Program, options: Options, is_for_card: bool, late: Set[int] = frozenset()) -> Program:
    """The program with its large states recomputed, unless on a card some copy of a loop would not be a sweep.

    Such a copy would store all that it recomputes, and so gain nothing.
    """
    rewritten = recompute_states(program, late)
    if is_for_card and rewritten is not program:
        trial = _unordered(rewritten, options, threads=1, machine=CARD)
        if restarts(trial.tasks()):
            return program
    return rewritten


def _unordered(program: Program, options: Options, threads: int, machine: Machine) -> Schedule:
    if options.runs("wide-sums"):
        program = widen_sums(program)
    schedule = select_tasks(program, options, threads)
    form_sweeps(schedule, options, threads, machine)
    return schedule
