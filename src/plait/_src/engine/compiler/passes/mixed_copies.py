"""Finding where a recomputed value is compared with the original, from which rounding may set it apart."""

from __future__ import annotations

from plait._src.engine.compiler.carries import is_checkpoint
from plait._src.engine.ir.primitives.functions import COMPARISONS
from plait._src.engine.ir.primitives.maps import Cast, Map
from plait._src.engine.ir.primitives.products import Outer, Product
from plait._src.engine.ir.primitives.reductions import ReduceRows
from plait._src.engine.ir.program import Node, Program

_Version = tuple[int, int]
"""The label of a loop that has checkpoints, and that of itself or of one of its copies."""


def compares_copies(program: Program) -> bool:
    """Whether an exact test reads two versions of one loop.

    The gradient of a maximum goes to the element that equals it. A copy that sums in another order would have none.
    """
    originals = {program.cycle_of[node.operands[0]] for node in program.nodes if is_checkpoint(node)}
    versions: list[frozenset[_Version]] = [frozenset()] * len(program.nodes)
    restarted: list[frozenset[int]] = [frozenset()] * len(program.nodes)
    for members in program.components:
        label = program.cycle_of[members[0]]
        operands = [x for member in members for x in program.operands(member)]
        found = frozenset[_Version]().union(*(versions[x] for x in operands))
        starts = frozenset[int]().union(*(restarted[x] for x in operands))
        if is_checkpoint(program[members[0]]):
            source = program.cycle_of[operands[0]]
            found, starts = frozenset(), frozenset([] if source is None else [source])
        elif label is None and _is_long_sum(program[members[0]]):
            found = frozenset()
        elif label is not None:
            found |= {(original, label) for original in starts | ({label} & originals) if original is not None}
            starts = frozenset()
        for member in members:
            versions[member], restarted[member] = found, starts
    for node in program.nodes:
        tested = frozenset[_Version]().union(*(versions[x] for x in _tested_operands(node)))
        if len({original for original, _ in tested}) < len(tested):
            return True
    return False


def _is_long_sum(node: Node) -> bool:
    """None is ever copied, and none hands on a term unchanged. So clipping a weight's gradient compares no versions."""
    is_over_rows = isinstance(node.primitive, ReduceRows) and node.primitive.function == "add"
    return is_over_rows or isinstance(node.primitive, Product | Outer)


def _tested_operands(node: Node) -> tuple[int, ...]:
    match node.primitive:
        case Map("select"):
            return node.operands[:1]
        case Map(function) if function in COMPARISONS:
            return node.operands
        case Cast(dtype) if dtype.kind != "f":
            return node.operands
    return ()
