"""Reading the error words of the checks of indices, without leaving the card idle.

A word starts for the host as soon as a kernel has set it. The host looks only before it changes an input, computes
something itself, or returns. By then it has launched the work between, such as a backward pass, which runs meanwhile.
"""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.tasks import Host, LibraryTask, Verify
from plait._src.engine.ir.types import NONE


@dataclass(eq=False)
class SendErrorWord(LibraryTask):
    """Starts a check's error word on its way to the host, and does not wait for it."""

    check: Verify


def postpone_checks(schedule: Schedule) -> None:
    """Each `Verify` moves as late as it may, which also keeps its ids in memory for the message."""
    steps: list[Step] = []
    postponed: list[Verify] = []
    for step in schedule.steps:
        if isinstance(step, Verify):
            _, word = step.operands
            steps.append(SendErrorWord(NONE, step.location, result=word, operands=[word], check=step))
            postponed.append(step)
            continue
        if changes_an_input(step, schedule) or any(isinstance(task, Host) for task in tasks_of(step)):
            steps += postponed
            postponed = []
        steps.append(step)
    schedule.steps = [*steps, *postponed]


def changes_an_input(step: Step, schedule: Schedule) -> bool:
    written = {access.buffer.alias or access.buffer for task in tasks_of(step) for access in task.writes}
    return not written.isdisjoint(schedule.updates.values())
