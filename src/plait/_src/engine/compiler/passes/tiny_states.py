"""Writing a tiny loop's products and solves as arithmetic, so that its vectors can run across sequences."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from plait._src.engine.compiler.carries import cycles_of, is_arithmetic
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.passes.row_products import as_arithmetic
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.matrices import MIRRORED, RowProduct, Solve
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
_PRODUCT_ROW = 50
_OWN_PRODUCT = 200
_SOLVE = 600
_SUM = 80
_MOVE = 2

# The axes of a stack of matrices.
_ROWS = 1
_COLUMNS = 2


class StepCost(NamedTuple):
    """Roughly the cycles of one step: of one sequence by itself, and of as many as a vector has lanes."""

    alone: float
    across: float


class TinyLoop(NamedTuple):
    """A cycle over `axis`, of which a vector would hold `lanes` sequences."""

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
        total = StepCost(sum(cost.alone for cost in costs), sum(cost.across for cost in costs))
        if total.across < 0.8 * lanes * total.alone:
            found[members[0]] = TinyLoop(first.space, lanes, total)
    return found


def tiny_loops_as_arithmetic(program: Program, options: Options) -> Program:
    """For a GPU, where a block can then take a sequence through its steps without waiting for another."""
    if not options.runs("tiny-states"):
        return program
    cycles = set()
    for members in _tiny_cycles(program):
        if not all(is_arithmetic(program, number) for number in members):
            cycles.add(members[0])
    return simplify(write_as_arithmetic(program, cycles)) if cycles else program


def _tiny_cycles(program: Program) -> Iterator[list[int]]:
    for members in cycles_of(program):
        if len(members) <= _MOST_NODES and all(_can_be_arithmetic(program, number) for number in members):
            yield members


def _can_be_arithmetic(program: Program, number: int) -> bool:
    node = program[number]
    operands = () if node.primitive.has(Trait.VIEW) else node.operands
    types = [program[x].type for x in (number, *operands)]
    if not all(x.is_dense and isinstance(x.size, int) and 0 < x.size <= _LARGEST_VALUE for x in types):
        return False
    if isinstance(node.primitive, Solve):
        return typical(node.type.shape[_ROWS]) <= _LARGEST_SYSTEM
    return isinstance(node.primitive, Product | RowProduct) or is_arithmetic(program, number)


def _cost(program: Program, number: int, lanes: int) -> StepCost:
    node = program[number]
    size = typical(node.type.size)
    width = typical(node.type.shape[-1]) if node.type.shape else 1
    first = program[node.operands[0]].type
    terms = typical(first.size)
    depth = typical(first.shape[-1]) if first.shape else 1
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
    return StepCost(alone=0, across=size * _MOVE if shift_of(node.primitive) else 0)


def write_as_arithmetic(program: Program, cycles: set[int]) -> Program:
    """Expand the products and solves of the cycles with these labels.

    Before: h = tanh(shift(h) @ R);  dR = outer(shift(h), dz).
    After:  h = tanh(sum(shift(h) * R));  dR = the sum over rows of shift(h) * dz.

    The gradients of their weights become sums over rows, so that they too can stay within the loop.
    """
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
                left, weights = operands
                weights = weights.broadcast_rows(node.type.space)
                return (left.reshape((*left.shape, 1)) * weights).sum([-2]).reshape(node.type.shape)
            case RowProduct():
                return as_arithmetic(*operands)
            case Solve():
                return _solved(*operands)
        return None

    return rewrite(program, expanded)


def _outer_product(left: Value, right: Value) -> Value | None:
    shape = left.shape[-1], right.shape[-1]
    size = volume(shape)
    if not isinstance(size, int) or size > _LARGEST_VALUE:
        return None
    terms = left.reshape((*left.shape, 1)) * right.reshape((*right.shape[:-1], 1, shape[1]))
    return terms.sum(range(len(left.shape) - 1)).reshape(shape).reduce_rows()


def _solved(matrix: Value, right: Value) -> Value:
    """Elimination with partial pivoting, in float64. Masks choose the pivots, since each lane has its own."""
    size = typical(matrix.shape[_ROWS])
    rest = concatenate([matrix.cast(FLOAT64), right.cast(FLOAT64)], _COLUMNS)
    rows = []  # Of the triangular system, each divided by its pivot and without it.
    pivots = []
    for remaining in range(size, 0, -1):
        magnitude = _first_columns(rest, 1).map("abs")
        is_largest = magnitude.map("equal", magnitude.reduce("max", [_ROWS]))
        place = magnitude.iota(_ROWS)
        is_pivot = place.map("equal", is_largest.select(place, remaining).reduce("min", [_ROWS]))
        row = is_pivot.select(rest, 0).sum([_ROWS])
        pivots.append(_first_columns(row, 1))
        rows.append(_columns_after(row, 1) * (1 / pivots[-1]))
        if remaining > 1:
            # The first row takes the place of the pivot's.
            was_pivot = is_pivot.slice(_ROWS, 1, remaining)
            others = was_pivot.select(rest.slice(_ROWS, 0, 1), rest.slice(_ROWS, 1, remaining))
            rest = _columns_after(others, 1) - _first_columns(others, 1) * rows[-1]
    solution = rows.pop()
    for known, row in enumerate(reversed(rows), start=1):
        factors = _first_columns(row, known).transpose(MIRRORED)
        unknown = _columns_after(row, known) - (factors * solution).sum([_ROWS])
        solution = concatenate([unknown, solution], _ROWS)
    is_regular = concatenate(pivots, _ROWS).map("not_equal", 0).reduce("min", [_ROWS])
    return is_regular.select(solution, math.nan).cast(right.dtype)


def _first_columns(matrices: Value, count: int) -> Value:
    return matrices.slice(_COLUMNS, 0, count)


def _columns_after(matrices: Value, count: int) -> Value:
    return matrices.slice(_COLUMNS, count, matrices.shape[_COLUMNS])
