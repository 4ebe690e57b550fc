"""Writing a tiny loop's products and solves as arithmetic, so that its vectors can run across sequences."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from plait._src.engine.compiler.carries import is_arithmetic
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.row_products import as_arithmetic
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.matrices import RowProduct, Solve
from plait._src.engine.ir.primitives.products import Outer, Product
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.sizes import typical, volume
from plait._src.engine.ir.types import FLOAT64, Space
from plait._src.engine.ir.value import Value, concatenate

_LARGEST_VALUE = 1024
_LARGEST_SYSTEM = 8
_MOST_NODES = 400

# Estimates in cycles. They only need to be right where the two ways differ by much.
_PRODUCT_ROW, _OWN_PRODUCT, _SOLVE, _SUM = 50, 200, 600, 80
_MOVE = 2


class StepCost(NamedTuple):
    """Roughly the cycles of one step: of one sequence by itself, and of as many as a vector has lanes."""

    alone: float
    across: float


class TinyLoop(NamedTuple):
    axis: Space
    lanes: int
    cost: StepCost


def tiny_loops(program: Program, vector_bytes: int) -> dict[int, TinyLoop]:
    """By their labels, the cycles that would be faster with a sequence in each lane, if there were enough of them."""
    found = {}
    for members in _tiny_cycles(program):
        first = program[members[0]].type
        lanes = vector_bytes // max(first.dtype.itemsize, 4)
        costs = [_cost(program, number, lanes) for number in members]
        total = StepCost(sum(x.alone for x in costs), sum(x.across for x in costs))
        if total.across < 0.8 * lanes * total.alone:
            found[members[0]] = TinyLoop(first.space, lanes, total)
    return found


def tiny_loops_as_arithmetic(program: Program, options: Options) -> Program:
    """For a GPU, where a block can then take a sequence through its steps without waiting for another."""
    if not options.runs("tiny-states"):
        return program
    cycles = {
        members[0] for members in _tiny_cycles(program) if not all(is_arithmetic(program, number) for number in members)
    }
    return simplify(write_as_arithmetic(program, cycles)) if cycles else program


def _tiny_cycles(program: Program) -> Iterator[list[int]]:
    for members in program.components:
        is_short = program.cycle_of[members[0]] is not None and len(members) <= _MOST_NODES
        if is_short and all(_can_be_arithmetic(program, number) for number in members):
            yield members


def _can_be_arithmetic(program: Program, number: int) -> bool:
    node = program[number]
    operands = node.operands if not node.primitive.has(Trait.VIEW) else ()
    types = [program[x].type for x in (number, *operands)]
    if not all(x.is_dense and isinstance(x.size, int) and 0 < x.size <= _LARGEST_VALUE for x in types):
        return False
    if isinstance(node.primitive, Solve):
        return typical(node.type.shape[1]) <= _LARGEST_SYSTEM
    return isinstance(node.primitive, Product | RowProduct) or is_arithmetic(program, number)


def _cost(program: Program, number: int, lanes: int) -> StepCost:
    node = program[number]
    size, width = typical(node.type.size), typical(node.type.shape[-1]) if node.type.shape else 1
    first = program[node.operands[0]].type
    depth, terms = typical(first.shape[-1]) if first.shape else 1, typical(first.size)
    vectors = size // width * math.ceil(width / lanes)
    match node.primitive:
        case Product():
            alone = vectors * depth / 2 + _PRODUCT_ROW * math.sqrt(size // width)
            return StepCost(alone, size * (depth / 2 + 2 * _MOVE))
        case RowProduct():
            return StepCost(vectors * depth + _OWN_PRODUCT, size * (depth / 2 + 2 * _MOVE))
        case Solve():
            return StepCost(_SOLVE + vectors * depth * 4, (size + terms) * depth * 2)
        case Reduce():
            return StepCost(_SUM + terms / lanes, terms / 2 + size * _MOVE)
    if node.primitive.has(Trait.ARITHMETIC):
        return StepCost(math.ceil(size / lanes) * node.primitive.cost / 2 + 1, size * node.primitive.cost / 2)
    return StepCost(0, size * _MOVE * (shift_of(node.primitive) != 0))


def write_as_arithmetic(program: Program, cycles: set[int]) -> Program:
    """The gradients of their weights become sums over rows, so that they too can stay within the loop."""
    is_from_loop = [False] * len(program.nodes)
    for number, node in enumerate(program.nodes):
        is_near = node.primitive.has(Trait.INLINED) and any(is_from_loop[x] for x in node.operands)
        is_from_loop[number] = is_near or program.cycle_of[number] in cycles

    def expanded(copy: Copier, number: int) -> Value | None:
        node = program[number]
        operands = [copy[x] for x in node.operands]
        if isinstance(node.primitive, Outer) and all(is_from_loop[x] for x in node.operands):
            return _outer_product(*operands)
        if node.primitive == Map("add") and all(x.primitive == ReduceRows("add", None) for x in operands):
            left, right = (x.operands[0] for x in operands)
            are_single = all(program.use_counts[x] == 1 for x in node.operands)
            return (left + right).reduce_rows() if are_single and left.type == right.type else None
        if program.cycle_of[number] not in cycles:
            return None
        match node.primitive:
            case Product():
                left, right = operands[0], operands[1].broadcast_rows(node.type.space)
                return (left.reshape((*left.shape, 1)) * right).sum([-2]).reshape(node.type.shape)
            case RowProduct():
                return as_arithmetic(*operands)
            case Solve():
                return _solved(*operands)
        return None

    return rewrite(program, expanded)


def _outer_product(left: Value, right: Value) -> Value | None:
    shape = left.shape[-1], right.shape[-1]
    if not isinstance(size := volume(shape), int) or size > _LARGEST_VALUE:
        return None
    terms = left.reshape((*left.shape, 1)) * right.reshape((*right.shape[:-1], 1, shape[1]))
    return terms.sum(range(len(left.shape) - 1)).reshape(shape).reduce_rows()


def _solved(matrix: Value, right: Value) -> Value:
    """Elimination with partial pivoting, in float64. Masks choose the pivots, since each lane has its own."""
    size = typical(matrix.shape[1])
    rest = concatenate([matrix.cast(FLOAT64), right.cast(FLOAT64)], 2)
    rows, pivots = [], []
    for left in range(size, 0, -1):
        magnitude = rest.slice(2, 0, 1).map("abs")
        is_largest = magnitude.map("equal", magnitude.reduce("max", [1]))
        place = magnitude.iota(1)
        is_pivot = place.map("equal", is_largest.select(place, left).reduce("min", [1]))
        row = is_pivot.select(rest, 0).sum([1])
        pivots.append(row.slice(2, 0, 1))
        rows.append(row.slice(2, 1, row.shape[2]) * (1 / pivots[-1]))
        if left > 1:
            others = is_pivot.slice(1, 1, left).select(rest.slice(1, 0, 1), rest.slice(1, 1, left))
            rest = others.slice(2, 1, others.shape[2]) - others.slice(2, 0, 1) * rows[-1]
    solution = rows.pop()
    for known, row in enumerate(reversed(rows), 1):
        factors = row.slice(2, 0, known).transpose((0, 2, 1))
        solution = concatenate([row.slice(2, known, row.shape[2]) - (factors * solution).sum([1]), solution], 1)
    is_regular = concatenate(pivots, 1).map("not_equal", 0).reduce("min", [1])
    return is_regular.select(solution, math.nan).cast(right.dtype)
