"""Recognising the parts of a loop. A *carry* is `select(there is a step before, shift(state), initial state)`."""

from __future__ import annotations

from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.indexing import Gather, Scatter
from plait._src.engine.ir.primitives.maps import Map, Mark
from plait._src.engine.ir.primitives.rows import GatherRows, shift_of
from plait._src.engine.ir.primitives.shapes import Broadcast, Place, Reshape
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.stopping import Going
from plait._src.engine.ir.stretches import Entrance, Within
from plait._src.engine.ir.tables import Frame, Owner, RowMap, Shifted
from plait._src.engine.ir.types import Space


def cycles_of(program: Program) -> list[list[int]]:
    """The nodes of each cycle. The first is its label."""
    return [members for members in program.components if program.cycle_of[members[0]] is not None]


def tested_rows(program: Program, number: int) -> RowMap | None:
    """If a node is true just where a map of rows finds one, that map."""
    while isinstance(program[number].primitive, Broadcast | Reshape | Mark):
        number = program.operands(number)[0]
    gather = program[number].primitive
    if not isinstance(gather, GatherRows):
        return None
    source = program[program.operands(number)[0]].primitive
    return gather.rows if isinstance(source, Fill) and source.value != 0 else None


def carried_rows(program: Program, number: int) -> Shifted | Within | None:
    """If a node chooses between a shifted state and an initial one, the rows at which it takes the former."""
    node = program[number]
    if node.primitive != Map("select"):
        return None
    condition, chosen, _ = node.operands
    rows = tested_rows(program, condition)
    steps = shift_of(program[chosen].primitive)
    return rows if isinstance(rows, Shifted | Within) and rows.steps == steps else None


def is_arithmetic(program: Program, number: int) -> bool:
    """Whether a node can be part of a kernel that takes a sequence through all its steps."""
    node = program[number]
    if not isinstance(node.type.size, int) or isinstance(node.primitive, Going | Gather | Scatter | Place):
        return False
    if isinstance(node.primitive, GatherRows):
        return isinstance(node.primitive.rows, Owner) or abs(shift_of(node.primitive)) == 1
    return node.primitive.has(Trait.FUSED) and node.primitive.is_row_local


def last_frame(axis: Space, direction: int) -> Frame:
    """The frame of each sequence that a loop in this direction reaches last."""
    return Frame(axis, -1 if direction > 0 else 0)


def is_checkpoint(node: Node) -> bool:
    """Whether it takes one frame of each stretch."""
    return isinstance(node.primitive, GatherRows) and isinstance(node.primitive.rows, Entrance)
