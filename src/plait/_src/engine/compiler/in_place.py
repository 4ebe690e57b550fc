"""Committing updates: straight over the input where no read can notice, and otherwise by a copy at the end."""

from __future__ import annotations

from dataclasses import replace

from plait._src.base.location import NOWHERE
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.tasks import Assignment, Host, Kernel, Nest
from plait._src.engine.ir.types import NONE


def commit_updates(schedule: Schedule, options: Options) -> None:
    """Make each new value reach the input that it overwrites.

    Before: new = w - g.  After: w = w - g; or, if a later step reads `w` or runs Python, new = w - g;  ...;  w = new.
    """
    last_read: dict[Buffer, int] = {}
    first_write: dict[Buffer, int] = {}
    for position, step in enumerate(schedule.steps):
        for task in tasks_of(step):
            last_read.update((access.buffer, position) for access in task.reads)
            for access in task.writes:
                first_write.setdefault(access.buffer, position)
    # Wherever Python runs, an error or an interrupt may end the call, and then nothing must have changed.
    last_pause = max((n for n, step in enumerate(schedule.steps) if _needs_python(step)), default=-1)
    for new, old in schedule.updates.items():
        write = first_write[new]
        read = last_read.get(old, -1)
        is_unseen = read < write or (read == write and _reads_first(schedule.steps[write], old, new))
        if options.runs("in-place") and is_unseen and write > last_pause:
            new.alias = old
        else:
            schedule.steps.append(_copying(new, old))


def _copying(source: Buffer, target: Buffer) -> Kernel:
    size = target.type.space.rows * target.type.size
    copy = Assignment(Access.without_rows(target, strides=(1,)), Load(Access.without_rows(source, strides=(1,))))
    return Kernel(NONE, NOWHERE, [Nest((size,), [copy])])


def _needs_python(step: Step) -> bool:
    return any(isinstance(task, Host) for task in tasks_of(step))


def _reads_first(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether a step reads each element of `old` before it writes that element of `new`."""
    if not isinstance(step, Kernel) or step.space != NONE:
        return False
    writes = []
    for position, nest in enumerate(step.nests):
        writes += [(position, assignment) for assignment in nest.assignments if assignment.target.buffer is new]
    position, assignment = writes[0]
    if len(writes) > 1 or assignment.combine is not None:
        return False
    writing_nest, *later_nests = step.nests[position:]
    if any(access.buffer is old for nest in later_nests for access in nest.reads):
        return False
    same_element = replace(assignment.target, buffer=old)
    return all(access == same_element for access in writing_nest.reads if access.buffer is old)
