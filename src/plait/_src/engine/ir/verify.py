"""The executable statement of what a valid program is."""

from __future__ import annotations

from plait._src.base.errors import InvalidProgram
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program


def verify(program: Program) -> None:
    """Raise `InvalidProgram` for a malformed table, and `GraphError` for a cycle that no loop can run."""
    for number in range(len(program.nodes)):
        try:
            _verify_node(program, number)
        except InvalidProgram as fault:
            raise InvalidProgram(f"%{number} ({program[number].primitive}): {fault}\n{program}") from None
    if missing := [root for root in program.roots if not 0 <= root < len(program.nodes)]:
        raise InvalidProgram(f"the results {missing} are not nodes\n{program}")
    for position, number in program.updates:
        if program.inputs[position] != program[number].type:
            raise InvalidProgram(
                f"input {position} is {program.inputs[position]}, but its update is %{number}\n{program}"
            )
    _ = program.execution_order  # Planning the loops finds the cycles that none can run.


def _verify_node(program: Program, number: int) -> None:
    node = program[number]
    for operand in node.operands:
        if not 0 <= operand < len(program.nodes):
            raise InvalidProgram(f"its operand %{operand} is not a node")
        if operand >= number and not shift_of(node.primitive):
            raise InvalidProgram(f"it reads the later node %{operand}, and is no shift")
    expected = node.primitive.result_type(*(program[operand].type for operand in node.operands))
    if isinstance(node.primitive, Input):
        expected = program.inputs[node.primitive.position]
    if expected != node.type:
        raise InvalidProgram(f"it is marked {node.type}, but gives {expected}")
