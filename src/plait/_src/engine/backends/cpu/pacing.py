"""Dividing a long call into portions, between which Python runs and so can notice Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator

from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.cpu.commands import Commands
from plait._src.engine.backends.cpu.driver import WORD
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.tasks import Loop
from plait._src.engine.ir.geometry import Geometry

PORTION = 10_000_000_000
"""In multiplications or their like: about a tenth of a second on one core."""


def portions(
    schedule: Schedule, commands: Commands, first: int, count: int, geometry: Geometry
) -> Iterator[tuple[int, int]]:
    """The address and number of commands to run in turn, in place of `count` from the position `first`.

    From the first command that overwrites an input, all the rest are one portion, so that no update is left half done.
    """
    end, work = first + count, 0
    for step in schedule.steps:
        if not first <= (position := commands.position.get(step, -1)) < end:
            continue
        own = sum(geometry.size(task.space.rows * task.work) for task in tasks_of(step))
        if work + own > PORTION:
            yield commands.address(first), position - first
            first, work = position, 0
        if _overwrites_an_input(schedule, step):
            break
        if isinstance(step, Loop) and own > PORTION:
            yield from _some_steps_at_a_time(step, commands, geometry, own)
            first += 1 + len(step.body)
        else:
            work += own
    yield commands.address(first), end - first


def _overwrites_an_input(schedule: Schedule, step: Step) -> bool:
    written = (access.buffer for task in tasks_of(step) for access in task.writes)
    return any(buffer.alias is not None or buffer in schedule.updates.values() for buffer in written)


def _some_steps_at_a_time(loop: Loop, commands: Commands, geometry: Geometry, work: int) -> Iterator[tuple[int, int]]:
    table = commands.copy(commands.position[loop], 1 + len(loop.body))
    counters = geometry.size(loop.space.longest) + max(loop.body.values())
    at_once = max(counters * PORTION // work, 1)
    for counter in range(0, counters, at_once):
        table[0, WORD.first_counter] = counter
        table[0, WORD.end_counter] = counter + at_once
        yield address_of(table), len(table)
