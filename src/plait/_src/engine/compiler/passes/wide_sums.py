"""Keeping long sums of float32 in float64. Added one by one in float32, ten million equal terms are 9% off."""

from __future__ import annotations

from plait._src.engine.ir.primitives.indexing import Scatter
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.sizes import Extent, atoms_in, typical, volume
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import FLOAT32, FLOAT64, Longest, Type
from plait._src.engine.ir.value import Value

_FEW_TERMS = 256
"""So many drift by a few parts in a million at worst."""
_LANES = 16
"""A sum along the last axis is about this many separate sums."""
_LARGEST_TABLE = 1 << 10
"""A larger table shares the terms among many entries, and converting it would cost more than the scatter."""


def widen_sums(program: Program) -> Program:
    """Before: sum(x).  After: float32(sum(float64(x))). Both casts fuse with their neighbours."""
    long_sums = {
        number
        for number, node in enumerate(program.nodes)
        if node.type.dtype == FLOAT32 and node.operands and _may_be_long(node, program[node.operands[0]].type)
    }

    def widen(copy: Copier, number: int) -> Value | None:
        if number not in long_sums:
            return None
        terms, *others = (copy[operand] for operand in program.operands(number))
        return terms.cast(FLOAT64).apply(program[number].primitive, *others).cast(FLOAT32)

    return rewrite(program, widen) if long_sums else program


def _may_be_long(node: Node, terms: Type) -> bool:
    match node.primitive:
        case Reduce("add", axes):
            count = volume(terms.shape[axis] for axis in axes)
            is_along_vectors = all(extent == 1 for extent in terms.shape[axes[-1] + 1 :])
            limit = _FEW_TERMS * _LANES if is_along_vectors else _FEW_TERMS
            return _may_exceed(count, limit) and not _pairs_frames(terms, count)
        case ReduceRows("add", None):
            return True
        case ReduceRows("add", Owner()):
            return not _pairs_frames(terms, terms.size)
        case Scatter(_, "add"):
            _, count, _ = terms.shape
            if terms.space != node.type.space:  # All rows add to one table.
                count *= terms.space.rows
            return _may_exceed(count, _FEW_TERMS) and typical(node.type.size) <= _LARGEST_TABLE
    return False


def _may_exceed(count: Extent, limit: int) -> bool:
    return not isinstance(count, int) or count > limit


def _pairs_frames(terms: Type, extent: Extent) -> bool:
    """Whether each frame has a term for every frame of a sequence, as in attention.

    That work grows with the square of the length, which keeps the sums short and makes their speed matter.
    """
    return terms.space.is_sequence and any(isinstance(atom, Longest) for atom in atoms_in(extent))
