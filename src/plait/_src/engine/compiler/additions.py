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
    """A program that returns each addition's amounts and entries instead, and the additions by their inputs."""
    additions = {
        position: program[number]
        for position, number in program.updates
        if isinstance(program[number].primitive, AddToEntries)
        if program[program.operands(number)[0]].primitive == Input(position, program.inputs[position])
    }
    if not additions:
        return program, additions
    copy = reopen(program)
    needed = [copy[operand] for node in additions.values() for operand in node.operands[1:]]
    others = {position: value for position, value in copy.updates.items() if position not in additions}
    return copy.build.finish([*copy.outputs, *needed], others), additions


def append_additions(schedule: Schedule, additions: dict[int, Node]) -> None:
    """Take back the outputs that `set_additions_aside` added, and end the schedule with the kernels that use them."""
    for position, node in reversed(additions.items()):
        assert isinstance(node.primitive, AddToEntries)
        entries, amounts, table = schedule.outputs.pop(), schedule.outputs.pop(), schedule.inputs[position]
        entries.external = amounts.external = False
        entries.name, amounts.name = f"{table}.entries", f"{table}.amounts"
        schedule.updates[table] = table
        schedule.steps.append(Kernel(NONE, node.location, [_adding(table, node.primitive.view, amounts, entries)]))


def _adding(table: Buffer, view: Shape, amounts: Buffer, entries: Buffer) -> Nest:
    groups, height, width = view
    domain = groups, entries.type.size, width
    is_needed = groups != 1, True, width != 1

    def access(buffer: Buffer, strides: Shape, lookup: Lookup | None = None) -> Access:
        return Access(buffer, NONE, (), 0, 0, tuple(compress(strides, is_needed)), lookup)

    target = access(table, (height * width, 0, 1), Lookup(height, width))
    amount, entry = Load(access(amounts, row_major_strides(domain))), Load(access(entries, (0, 1, 0)))
    return Nest(tuple(compress(domain, is_needed)), [Assignment(target, amount, "add", covers=False, index=entry)])
