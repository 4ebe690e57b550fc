"""A schedule: the tasks of a program in their order of execution."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.tasks import Loop, Task, buffers_of

Step: TypeAlias = Task | Loop
Users: TypeAlias = defaultdict[Buffer, list[Task]]


@dataclass(eq=False)
class Schedule:
    """What a back end runs. `updates` maps the buffer of each new value to the input that it must overwrite.

    `going` holds the buffer of each `Going`, until the tasks are ordered and its loop has it.
    """

    inputs: list[Buffer]
    outputs: list[Buffer] = field(default_factory=list)
    updates: dict[Buffer, Buffer] = field(default_factory=dict)
    going: list[Buffer] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def tasks(self) -> Iterator[Task]:
        for step in self.steps:
            yield from tasks_of(step)

    def is_result(self, buffer: Buffer) -> bool:
        """Whether it is needed whole, even if no task reads it."""
        return buffer.external or buffer in self.updates

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for task in self.tasks() for buffer in buffers_of(task)))


def tasks_of(step: Step) -> list[Task]:
    return list(step.body) if isinstance(step, Loop) else [step]


def users_of_buffers(tasks: Iterable[Task]) -> tuple[Users, Users]:
    """The writers and the readers."""
    writers: Users = defaultdict(list)
    readers: Users = defaultdict(list)
    for task in tasks:
        for access in task.writes:
            writers[access.buffer].append(task)
        for access in task.reads:
            readers[access.buffer].append(task)
    return writers, readers
