"""Dividing a program into stages at the axes whose lengths depend on data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, replace

from plait._src.base.errors import GraphError
from plait._src.engine.compiler.splitting import cut
from plait._src.engine.ir.geometry import Requirement
from plait._src.engine.ir.primitives.rows import DefineAxis
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import Size
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import Space


@dataclass(frozen=True)
class Stage:
    """A program whose first outputs define `axes`, and whose other outputs are extra inputs of the next stage."""

    program: Program
    axes: tuple[Space, ...]


def spaces_in(thing: object) -> Iterator[Space]:
    """Every space that a node, a requirement or any of their parts mentions."""
    if isinstance(thing, Space):
        yield thing
    for part in _parts_of(thing):
        yield from spaces_in(part)


def _parts_of(thing: object) -> tuple[object, ...]:
    if isinstance(thing, Size):
        return thing.terms
    if dataclasses.is_dataclass(thing):
        return tuple(getattr(thing, field.name) for field in dataclasses.fields(thing))
    return thing if isinstance(thing, tuple) else ()


def divide_into_stages(program: Program) -> list[Stage]:
    """The last stage defines no axis, and gives the program's own outputs."""
    stages = []
    while program.definitions:
        stage, program = _first_stage(program)
        stages.append(stage)
    return [*stages, Stage(program, axes=())]


def _first_stage(program: Program) -> tuple[Stage, Program]:
    """The stage that defines every axis which needs no undefined one, and the rest of the program."""
    axis_of: dict[int, Space] = {}
    for number in program.definitions:
        primitive = program[number].primitive
        if isinstance(primitive, DefineAxis):
            axis_of[number] = primitive.axis

    def is_known(thing: object) -> bool:
        return not any(space in axis_of.values() for space in spaces_in(thing))

    def can_define(number: int) -> bool:
        upstream = postorder(program.operands(number), program.operands)
        return is_known((axis_of[number].parent, axis_of[number].rule, *(program[n] for n in upstream)))

    ready = list(filter(can_define, axis_of))
    if not ready:
        raise GraphError("the lengths of a sequence depend on that sequence itself", at=program[min(axis_of)].location)
    parts = cut(program, [program.operands(number)[0] for number in ready], program.outputs, ready)
    checkable: tuple[Requirement, ...] = tuple(filter(is_known, program.requirements))
    axes = tuple(axis_of[number] for number in ready)
    return Stage(replace(parts.head, requirements=checkable), axes), parts.tail
