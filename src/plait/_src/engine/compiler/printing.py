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
_MOST_NAMES = 3
"""Of buffers, in a headline."""
_LONGEST_TEXT = 80
"""An expression that takes more characters gets a name and a line of its own."""


def format_schedule(schedule: Schedule, remarks: Mapping[Step, str] = {}) -> str:
    """`remarks` says how a back end runs each loop or sweep."""
    lines = ["buffers", *(f"  {buffer}: {buffer.type}{_kept(buffer)}" for buffer in schedule.buffers())]
    for step in schedule.steps:
        remark = [f"  ({remarks[step]})"] if step in remarks else []
        if isinstance(step, Loop):
            lines.append(f"loop {direction_name(step.direction)} over {step.space}")
            if step.going:
                lines.append(f"  (while {step.going})")
            lines += remark
            for task, lag in step.body.items():
                lines += _indented(_task_lines(task, lag))
        else:
            title, *details = _task_lines(step, lag=0)
            lines += [title, *remark, *details]
    return "\n".join(lines)


def _kept(buffer: Buffer) -> str:
    """What to say of a buffer that has no memory of its own for each row."""
    if buffer.alias:
        return f", written over {buffer.alias}"
    if buffer.per_thread:
        return ", one row for each thread"
    if buffer.depth == 1:
        return ", one step"
    if buffer.depth:
        return f", {buffer.depth} steps"
    return ""


def _name(task: Task) -> str:
    """Its class, as in `multiply_transposed`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type(task).__name__).lower()


def headline(task: Task) -> str:
    """A few words, with the name of what it writes, by which the task can be found in the whole schedule."""
    if isinstance(task, LibraryTask):
        return f"{task.result.buffer} = {_name(task)} {task.details}".rstrip()
    written = list(dict.fromkeys(str(access.buffer) for access in task.writes))
    kind = "sweep" if isinstance(task, Sweep) else "fused kernel"
    names = ", ".join(written[:_MOST_NAMES])
    if len(written) > _MOST_NAMES:
        names += ", ..."
    return f"{names} = {kind}"


def _task_lines(task: Task, lag: int) -> Iterator[str]:
    rows = "" if task.space == NONE else f" over {task.space}"
    behind = f", {lag} steps behind" if lag else ""
    derivative = f", derivative {task.location.derivative}" if task.location.derivative else ""
    ending = f"{behind}  # {task.location}{derivative}"
    if isinstance(task, LibraryTask):
        operands = ", ".join(str(access.buffer) for access in task.operands)
        yield f"{task.result.buffer} = {_name(task)}({operands}) {task.details}{rows}{ending}"
    elif isinstance(task, Kernel):
        yield f"kernel{rows}{ending}"
        yield from _indented(_nests_lines(task.nests))
    elif isinstance(task, Sweep):
        yield f"sweep {direction_name(task.direction)}{rows}, with {task.lanes.value}{ending}"
        yield from _indented(_sweep_lines(task))


def direction_name(direction: int) -> str:
    return "forwards" if direction > 0 else "backwards"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _sweep_lines(sweep: Sweep) -> Iterator[str]:
    for axis, slices in enumerate(sweep.slices):
        sums = ", with sums across them" if slices.is_summed else ""
        yield f"(i{axis} counts {slices.count} slices{sums})"
    sections = [("first", sweep.before)]
    for traversal in sweep.traversals:
        title = f"each step of a stretch, {direction_name(traversal.direction)}"
        if traversal is not sweep.traversals[-1]:
            title = f"recomputing {title}"
        sections += [("on entering a stretch", traversal.entering), (title, traversal.step)]
    sections += [("on leaving a stretch", sweep.leaving), ("last", sweep.after)]
    for title, nests in sections:
        if nests:
            yield title
            yield from _indented(_nests_lines(nests, first_axis=len(sweep.slices)))


def _nests_lines(nests: Iterable[Nest], first_axis: int = 0) -> Iterator[str]:
    for nest in nests:
        ranges = [f"i{axis} < {extent}" for axis, extent in enumerate(nest.domain) if axis >= first_axis]
        yield "for " + ", ".join(ranges) if ranges else "for one element"
        yield from _indented(_nest_lines(nest))


def _nest_lines(nest: Nest) -> Iterator[str]:
    items = nest.expressions
    uses = Counter(argument for item in items for argument in arguments_of(item))
    uses.update(root for assignment in nest.assignments for root in assignment.roots)
    text: dict[Expression, str] = {}
    named = 0
    for item in items:
        text[item] = _expression_text(item, [text[argument] for argument in arguments_of(item)])
        if isinstance(item, Apply) and (uses[item] > 1 or len(text[item]) > _LONGEST_TEXT):
            yield f"r{named} = {text[item]}"
            text[item] = f"r{named}"
            named += 1
    for assignment in nest.assignments:
        operator = _INFIX.get(assignment.combine, assignment.combine) if assignment.combine else ""
        entry = f".at({text[assignment.index]})" if assignment.index else ""
        yield f"{assignment.target}{entry} {operator}= {text[assignment.value]}"


def _expression_text(item: Expression, arguments: list[str]) -> str:
    listed = ", ".join(arguments)
    if not isinstance(item, Apply):
        return f"{item}.at({listed})" if arguments else str(item)
    if item.function in _INFIX:
        left, right = arguments
        return f"({left} {_INFIX[item.function]} {right})"
    return f"{item.function}({listed})"
