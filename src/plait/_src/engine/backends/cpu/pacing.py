"""Dividing a long call into portions, between which Python runs and so can notice Ctrl-C.

A sweep or a product is never divided.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.cpu.commands import Commands
from plait._src.engine.backends.cpu.driver import WORD
from plait._src.engine.compiler.schedule import Schedule, Step, tasks_of
from plait._src.engine.compiler.tasks import Loop
from plait._src.engine.ir.geometry import Geometry

PORTION = 10_000_000_000
"""In multiplications or their like: about a tenth of a second on one core."""


class Portion(NamedTuple):
    """So many commands, from this address on."""

    address: int
    commands: int


def portions(schedule: Schedule, commands: Commands, first: int, count: int, geometry: Geometry) -> Iterator[Portion]:
    """What to run in turn, in place of `count` commands from the position `first`.

    From the first command that overwrites an input, all the rest are one portion, so that no update is left half done.
    """
    end = first + count
    gathered_work = 0
    for step in schedule.steps:
        position = commands.position.get(step)
        if position is None or not first <= position < end:
            continue
        work = sum(geometry.size(task.space.rows * task.work) for task in tasks_of(step))
        if gathered_work + work > PORTION:
            yield Portion(commands.address(first), position - first)
            first = position
            gathered_work = 0
        if _overwrites_an_input(schedule, step):
            break
        if isinstance(step, Loop) and work > PORTION:
            yield from _some_steps_at_a_time(step, commands, geometry, work)
            first += 1 + len(step.body)
        else:
            gathered_work += work
    yield Portion(commands.address(first), end - first)


def _overwrites_an_input(schedule: Schedule, step: Step) -> bool:
    updated = schedule.updates.values()
    for task in tasks_of(step):
        if any(access.buffer.alias is not None or access.buffer in updated for access in task.writes):
            return True
    return False


def _some_steps_at_a_time(loop: Loop, commands: Commands, geometry: Geometry, work: int) -> Iterator[Portion]:
    table = commands.copy(commands.position[loop], 1 + len(loop.body))
    header = table[0]
    counters = geometry.size(loop.space.longest) + max(loop.body.values())
    at_once = max(counters * PORTION // work, 1)
    for counter in range(0, counters, at_once):
        header[WORD.first_counter] = counter
        header[WORD.end_counter] = counter + at_once
        yield Portion(address_of(table), len(table))
