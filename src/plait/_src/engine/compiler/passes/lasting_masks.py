"""Recognising a recurrence that marks frames, and that marks no more once it has passed one over."""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.primitives.custom import CustomDerivative
from plait._src.engine.ir.primitives.maps import Cast, Map, StopGradient
from plait._src.engine.ir.primitives.rows import BroadcastRows, shift_of
from plait._src.engine.ir.primitives.shapes import Broadcast, Reshape
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.program import Program


def lasting_mask(program: Program, counts: int) -> float | None:
    """If these counts keep no frame after the first that is from some limit to 0, that limit.

    Plait's `UnfoldFrom` writes `1 - ended`, where `ended` is a running maximum. CNTK's writes a running product.
    """
    counts = _plain(program, counts)
    primitive = program[counts].primitive
    operands = program.operands(counts)
    if primitive == Map("mul") and any(_is_previous(program, factor, counts) for factor in operands):
        return 0
    if primitive == Map("sub") and _is_same_in_all_rows(program, operands[0]):
        ended = _plain(program, operands[1])
        if any(_is_previous(program, rival, ended) for rival in _rivals(program, ended)):
            return float("-inf")
    return None


def _plain(program: Program, number: int) -> int:
    """The node whose numbers this one merely hands on."""
    while _keeps_numbers(program, number):
        number = program.operands(number)[0]
    return number


def _keeps_numbers(program: Program, number: int) -> bool:
    """A predicate on ids is an integer or a bool, which becomes a real count only later."""
    node = program[number]
    if isinstance(node.primitive, Cast):
        source, target = program[node.operands[0]].type.dtype, node.type.dtype
        return np.can_cast(source, target) or (source.kind == "i" and target.kind == "f")
    return isinstance(node.primitive, Reshape | StopGradient | CustomDerivative)


def _is_same_in_all_rows(program: Program, number: int) -> bool:
    """Inside `grad`, the program is not yet simplified, and even a plain number is an input."""
    while isinstance(program[number].primitive, Broadcast | Reshape):
        number = program.operands(number)[0]
    return isinstance(program[number].primitive, Fill | BroadcastRows)


def _constant(program: Program, number: int) -> float | None:
    primitive = program[number].primitive
    return primitive.value if isinstance(primitive, Fill) else None


def _rivals(program: Program, number: int) -> tuple[int, ...]:
    """The operands, if the node is the larger of them."""
    primitive = program[number].primitive
    operands = program.operands(number)
    if primitive == Map("select"):
        test = program[operands[0]]
        is_maximum = test.primitive in (Map("greater"), Map("greater_equal")) and test.operands == operands[1:]
        return operands[1:] if is_maximum else ()
    return operands if primitive == Map("max") else ()


def _is_previous(program: Program, number: int, state: int) -> bool:
    """Whether a node holds the state of the step before, at every step but the first."""
    node = program[_plain(program, number)]
    if node.primitive == Map("select"):
        test = program[_plain(program, node.operands[0])]
        is_after_first = shift_of(test.primitive) == 1 and bool(_constant(program, test.operands[0]))
        return is_after_first and _is_previous(program, node.operands[1], state)
    return shift_of(node.primitive) == 1 and _plain(program, node.operands[0]) == state
