"""Committing updates: straight over the input where no read can notice, and otherwise by a copy at the end."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from plait._src.base.location import NOWHERE
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.tasks import Assignment, Host, Kernel, Nest
from plait._src.engine.ir.types import NONE


def commit_updates(schedule: Schedule, options: Options) -> None:
    last_read: dict[Buffer, int] = {}
    written: defaultdict[Buffer, list[int]] = defaultdict(list)
    for position, step in enumerate(schedule.steps):
        for task in tasks_of(step):
            last_read.update((access.buffer, position) for access in task.reads)
            for access in task.writes:
                written[access.buffer].append(position)
    # Wherever Python runs, an error or an interrupt may end the call, and then nothing must have changed.
    last_pause = max((n for n, step in enumerate(schedule.steps) if _needs_python(step)), default=-1)
    for new, old in schedule.updates.items():
        first = written[new][0]
        unseen = last_read.get(old, -1) < first or (
            last_read[old] == first and _reads_first(schedule.steps[first], old, new)
        )
        if options.runs("in-place") and unseen and first > last_pause:
            new.alias = old
        else:
            source, target = (buffer.whole().with_strides((1,)) for buffer in (new, old))
            size = old.type.space.rows * old.type.size
            source, target = (replace(access, space=NONE, pitch=0) for access in (source, target))
            schedule.steps.append(Kernel(NONE, NOWHERE, [Nest((size,), [Assignment(target, Load(source))])]))


def _needs_python(step: Step) -> bool:
    return any(isinstance(task, Host) for task in tasks_of(step))


def _reads_first(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether a step reads each element of `old` before it writes that element of `new`."""
    if not isinstance(step, Kernel) or step.space != NONE:
        return False
    stores = [
        (n, store) for n, nest in enumerate(step.nests) for store in nest.assignments if store.target.buffer is new
    ]
    position, store = stores[0]
    if len(stores) > 1 or store.combine is not None:
        return False
    same_element = replace(store.target, buffer=old)
    return all(
        access.buffer is not old or (n == position and access == same_element)
        for n, nest in enumerate(step.nests[position:], position)
        for access in nest.reads
    )
