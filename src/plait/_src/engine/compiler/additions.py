"""Updates that add to a few entries of an input. They are made where it lies, once everything else has been read."""

from __future__ import annotations

from itertools import compress

from plait._src.engine.compiler.buffers import Access, Buffer, Lookup
from plait._src.engine.compiler.expressions import Load
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.compiler.tasks import Assignment, Kernel, Nest
from plait._src.engine.ir.primitives.indexing import AddToEntries
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.sizes import Shape, row_major_strides
from plait._src.engine.ir.types import NONE


def set_additions_aside(program: Program) -> tuple[Program, dict[int, Node]]:
    """A program that returns each addition's amounts and entries instead, and the additions by their inputs.

    Before: table <- add_to_entries(table, amounts, entries);  return y.  After: return y, amounts, entries.
    """
    additions = {
        position: program[number] for position, number in program.updates if _adds_to_input(program, number, position)
    }
    if not additions:
        return program, additions
    copy = reopen(program)
    needed = []
    for node in additions.values():
        _, amounts, entries = node.operands
        needed += [copy[amounts], copy[entries]]
    others = {position: value for position, value in copy.updates.items() if position not in additions}
    return copy.build.finish([*copy.outputs, *needed], others), additions


def _adds_to_input(program: Program, number: int, position: int) -> bool:
    node = program[number]
    if not isinstance(node.primitive, AddToEntries):
        return False
    return program[node.operands[0]].primitive == Input(position, program.inputs[position])


def append_additions(schedule: Schedule, additions: dict[int, Node]) -> None:
    """Take back the outputs that `set_additions_aside` added, and end the schedule with the kernels that use them."""
    for position, node in reversed(additions.items()):
        assert isinstance(node.primitive, AddToEntries)
        table = schedule.inputs[position]
        entries = _take_last_output(schedule, f"{table}.entries")
        amounts = _take_last_output(schedule, f"{table}.amounts")
        schedule.updates[table] = table
        schedule.steps.append(Kernel(NONE, node.location, [_adding(table, node.primitive.view, amounts, entries)]))


def _take_last_output(schedule: Schedule, name: str) -> Buffer:
    buffer = schedule.outputs.pop()
    buffer.external = False
    buffer.name = name
    return buffer


def _adding(table: Buffer, view: Shape, amounts: Buffer, entries: Buffer) -> Nest:
    groups, height, width = view
    domain = groups, entries.type.size, width
    is_needed = groups != 1, True, width != 1

    def on_needed_axes(extents: Shape) -> Shape:
        return tuple(compress(extents, is_needed))

    target = Access.without_rows(table, on_needed_axes((height * width, 0, 1)), lookup=Lookup(height, width))
    amount = Load(Access.without_rows(amounts, on_needed_axes(row_major_strides(domain))))
    entry = Load(Access.without_rows(entries, on_needed_axes((0, 1, 0))))
    return Nest(on_needed_axes(domain), [Assignment(target, amount, "add", covers=False, index=entry)])
