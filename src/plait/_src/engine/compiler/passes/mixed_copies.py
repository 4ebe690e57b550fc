"""Finding where a recomputed value is compared with the original, from which rounding may set it apart."""

from __future__ import annotations

from typing import NamedTuple

from plait._src.engine.compiler.carries import is_checkpoint
from plait._src.engine.ir.primitives.functions import COMPARISONS
from plait._src.engine.ir.primitives.maps import Cast, Map
from plait._src.engine.ir.primitives.products import Outer, Product
from plait._src.engine.ir.primitives.reductions import ReduceRows
from plait._src.engine.ir.program import Node, Program


class _LoopCopy(NamedTuple):
    """The label of a loop that has checkpoints, and that of itself or of one of its copies."""

    original: int
    loop: int


def compares_copies(program: Program) -> bool:
    """Whether an exact test reads two versions of one loop.

    The gradient of a maximum goes to the element that equals it. A copy that sums in another order would have none.
    """
    versions = _versions(program)
    for node in program.nodes:
        tested = {version for operand in _tested_operands(node) for version in versions[operand]}
        if len({version.original for version in tested}) < len(tested):
            return True
    return False


def _versions(program: Program) -> list[set[_LoopCopy]]:
    """For each node, the versions whose numbers may reach it."""
    originals = {program.cycle_of[node.operands[0]] for node in program.nodes if is_checkpoint(node)}
    versions: list[set[_LoopCopy]] = [set() for _ in program.nodes]
    # For each node, the loops whose checkpoints it passes on. The next loop to read those is a copy of them.
    checkpointed: list[set[int]] = [set() for _ in program.nodes]
    for members in program.components:
        first = program[members[0]]
        label = program.cycle_of[members[0]]
        operands = [operand for member in members for operand in program.operands(member)]
        found = {version for operand in operands for version in versions[operand]}
        sources = {source for operand in operands for source in checkpointed[operand]}
        if is_checkpoint(first):
            source = program.cycle_of[operands[0]]
            found = set()
            sources = set() if source is None else {source}
        elif label is not None:
            if label in originals:
                sources.add(label)
            found.update(_LoopCopy(original, label) for original in sources)
            sources = set()
        elif _is_long_sum(first):
            found = set()
        for member in members:
            versions[member] = found
            checkpointed[member] = sources
    return versions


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
