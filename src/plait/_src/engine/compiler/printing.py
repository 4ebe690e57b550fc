"""A schedule as text: its buffers, then its loops, kernels and products with the user's lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Apply, Expression, arguments_of
from plait._src.engine.compiler.schedule import Schedule, Step
from plait._src.engine.compiler.sweeps.sweep import Sweep
from plait._src.engine.compiler.tasks import Kernel, LibraryTask, Loop, Nest, Task
from plait._src.engine.ir.types import NONE

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def format_schedule(schedule: Schedule, remarks: Mapping[Step, str] = {}) -> str:
    """`remarks` says how a back end runs each loop or sweep."""
    lines = ["buffers", *(f"  {buffer}: {buffer.type}{_kept(buffer)}" for buffer in schedule.buffers())]
    for step in schedule.steps:
        if isinstance(step, Loop):
            lines.append(f"loop {_way(step.direction)} over {step.space}")
            lines += [f"  (while {step.going})"] if step.going else []
            lines += [f"  ({remarks[step]})"] if step in remarks else []
            lines += (f"  {line}" for task, lag in step.body.items() for line in _task_lines(task, lag))
        else:
            title, *details = _task_lines(step, 0)
            lines += [title, f"  ({remarks[step]})", *details] if step in remarks else [title, *details]
    return "\n".join(lines)


def _kept(buffer: Buffer) -> str:
    if buffer.alias:
        return f", written over {buffer.alias}"
    steps = "one step" if buffer.depth == 1 else f"{buffer.depth} steps"
    return ", one row for each thread" if buffer.per_thread else f", {steps}" if buffer.depth else ""


def _name(task: Task) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type(task).__name__).lower()


def headline(task: Task) -> str:
    """A few words, with the name of what it writes, by which the task can be found in the whole schedule."""
    if isinstance(task, LibraryTask):
        return f"{task.result.buffer} = {_name(task)} {task.details}".rstrip()
    written = list(dict.fromkeys(str(access.buffer) for access in task.writes))
    kind = "sweep" if isinstance(task, Sweep) else "fused kernel"
    return f"{', '.join(written[:3])}{', ...' * (len(written) > 3)} = {kind}"


def _task_lines(task: Task, lag: int) -> Iterator[str]:
    rows = "" if task.space == NONE else f" over {task.space}"
    source = str(task.location) + (f", derivative {task.location.derivative}" if task.location.derivative else "")
    ending = f"{f', {lag} steps behind' if lag else ''}  # {source}"
    if isinstance(task, LibraryTask):
        operands = ", ".join(str(access.buffer) for access in task.operands)
        yield f"{task.result.buffer} = {_name(task)}({operands}) {task.details}{rows}{ending}"
    elif isinstance(task, Kernel):
        yield f"kernel{rows}{ending}"
        yield from _indented(_nests_lines(task.nests))
    elif isinstance(task, Sweep):
        yield f"sweep {_way(task.direction)}{rows}, with {task.lanes.value}{ending}"
        yield from _indented(_sweep_lines(task))


def _way(direction: int) -> str:
    return "forwards" if direction > 0 else "backwards"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _sweep_lines(sweep: Sweep) -> Iterator[str]:
    for axis, slices in enumerate(sweep.slices):
        yield f"(i{axis} counts {slices.count} slices{', with sums across them' if slices.is_summed else ''})"
    sections = [("first", sweep.before)]
    for each in sweep.traversals:
        is_again = each is not sweep.traversals[-1]
        sections.append(("on entering a stretch", each.entering))
        sections.append(
            (f"{'recomputing ' if is_again else ''}each step of a stretch, {_way(each.direction)}", each.step)
        )
    for title, nests in [*sections, ("on leaving a stretch", sweep.leaving), ("last", sweep.after)]:
        if nests:
            yield title
            yield from _indented(_nests_lines(nests, len(sweep.slices)))


def _nests_lines(nests: Iterable[Nest], first_axis: int = 0) -> Iterator[str]:
    for nest in nests:
        ranges = [f"i{n} < {extent}" for n, extent in enumerate(nest.domain)]
        yield f"for {', '.join(ranges[first_axis:]) or 'one element'}"
        yield from _indented(_nest_lines(nest))


def _nest_lines(nest: Nest) -> Iterator[str]:
    items = nest.expressions
    uses = Counter(
        [*(x for item in items for x in arguments_of(item)), *(x for store in nest.assignments for x in store.roots)]
    )
    text: dict[Expression, str] = {}
    named = 0
    for item in items:
        if not isinstance(item, Apply):
            text[item] = str(item) + "".join(f".at({text[index]})" for index in arguments_of(item))
            continue
        arguments = [text[argument] for argument in item.arguments]
        infix = _INFIX.get(item.function)
        text[item] = f"({f' {infix} '.join(arguments)})" if infix else f"{item.function}({', '.join(arguments)})"
        if uses[item] > 1 or len(text[item]) > 80:
            yield f"r{named} = {text[item]}"
            text[item], named = f"r{named}", named + 1
    for store in nest.assignments:
        operator = f"{_INFIX.get(store.combine, store.combine)}=" if store.combine else "="
        entry = f".at({text[store.index]})" if store.index else ""
        yield f"{store.target}{entry} {operator} {text[store.value]}"
