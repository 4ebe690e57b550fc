"""A schedule as text: its buffers, then its loops, kernels and products with the user's lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.expressions import Apply, Expression, arguments_of
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.tasks import Call, Kernel, Loop, Nest, Task
from plait._src.engine.ir.types import NONE

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def format_schedule(schedule: Schedule, remarks: Mapping[Loop, str] = {}) -> str:
    """`remarks` says how a back end runs each loop."""
    lines = ["buffers", *(f"  {buffer}: {buffer.type}{_kept(buffer)}" for buffer in schedule.buffers())]
    for step in schedule.steps:
        if isinstance(step, Loop):
            lines.append(f"loop {'forwards' if step.direction > 0 else 'backwards'} over {step.space}")
            lines += [f"  (while {step.going})"] if step.going else []
            lines += [f"  ({remarks[step]})"] if step in remarks else []
            lines += (f"  {line}" for task, lag in step.body.items() for line in _task_lines(task, lag))
        else:
            lines += _task_lines(step, 0)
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
    if isinstance(task, Call):
        return f"{task.result.buffer} = {_name(task)} {task.details}".rstrip()
    written = list(dict.fromkeys(str(access.buffer) for access in task.writes))
    return f"{', '.join(written[:3])}{', ...' * (len(written) > 3)} = fused kernel"


def _task_lines(task: Task, lag: int) -> Iterator[str]:
    rows = "" if task.space == NONE else f" over {task.space}"
    source = str(task.location) + (f", derivative {task.location.derivative}" if task.location.derivative else "")
    ending = f"{f', {lag} steps behind' if lag else ''}  # {source}"
    if isinstance(task, Call):
        operands = ", ".join(str(access.buffer) for access in task.operands)
        yield f"{task.result.buffer} = {_name(task)}({operands}) {task.details}{rows}{ending}"
    elif isinstance(task, Kernel):
        yield f"kernel{rows}{ending}"
        for nest in task.nests:
            yield f"  for {', '.join(f'i{n} < {extent}' for n, extent in enumerate(nest.domain)) or 'one element'}"
            yield from (f"    {line}" for line in _nest_lines(nest))


def _nest_lines(nest: Nest) -> Iterator[str]:
    items = nest.expressions
    uses = Counter(
        [*(x for item in items for x in arguments_of(item)), *(x for store in nest.stores for x in store.roots)]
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
    for store in nest.stores:
        operator = f"{_INFIX.get(store.combine, store.combine)}=" if store.combine else "="
        entry = f".at({text[store.index]})" if store.index else ""
        yield f"{store.target}{entry} {operator} {text[store.value]}"
