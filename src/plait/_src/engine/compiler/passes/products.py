"""Giving matrix products the shapes that run fastest."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

from plait._src.engine.ir.primitives.products import Densify, Outer, Product
from plait._src.engine.ir.primitives.shapes import Concat, Slice
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value, add_all, concatenate

_NARROW = 64
"""Outside loops, a wider product gains less from merging than copying its weights costs."""


def _products(program: Program) -> list[int]:
    return [number for number, node in enumerate(program.nodes) if isinstance(node.primitive, Product)]


def split_products(program: Program) -> Program:
    """Take apart a product whose left operand joins the state with other values, or includes a sparse one.

    Before: concat(x, h) @ W.  After: x @ W[:k] + h @ W[k:], of which the first is off the cycle.
    """
    runs: dict[int, list[list[int]]] = {}
    for number in _products(program):
        left = program[program.operands(number)[0]]
        if left.primitive == Concat(len(left.type.shape) - 1):
            found = _runs_of_pieces(program, left.operands, program.cycle_of[number])
            if len(found) > 1:
                runs[number] = found

    def split(copy: Copier, number: int) -> Value | None:
        if number not in runs:
            return None
        weights = copy[program.operands(number)[1]]
        parts = [concatenate([copy[piece] for piece in run], -1) for run in runs[number]]
        bounds = Concat(0).bounds([part.shape[-1:] for part in parts])
        return add_all(part @ weights.apply(Slice(0, *span)) for part, span in zip(parts, bounds, strict=True))

    return rewrite(program, split) if runs else program


def _runs_of_pieces(program: Program, pieces: tuple[int, ...], cycle: int | None) -> list[list[int]]:
    """Neighbours stay together if both are dense, and both are on the product's cycle or both off it."""

    def is_sparse(piece: int) -> bool:
        return isinstance(program[piece].primitive, Densify)

    def is_on_cycle(piece: int) -> bool:
        return cycle is not None and program.cycle_of[piece] == cycle

    runs = [[pieces[0]]]
    for previous, piece in pairwise(pieces):
        if is_sparse(previous) or is_sparse(piece) or is_on_cycle(previous) != is_on_cycle(piece):
            runs.append([])
        runs[-1].append(piece)
    return runs


def merge_products(program: Program) -> Program:
    """Join products that have one left operand and are in the same loop, or narrow and outside all loops.

    Before: h @ A, h @ B.  After: slices of h @ concat(A, B).
    """
    # Weights that were computed without any rows cannot depend on another product of their group.
    from_rows = [False] * len(program.nodes)
    for number, node in enumerate(program.nodes):
        from_rows[number] = node.type.space != NONE or any(from_rows[x] for x in node.operands)
    groups: defaultdict[tuple[int, int | None], list[int]] = defaultdict(list)
    for number in _products(program):
        left, weights = program.operands(number)
        cycle = program.cycle_of[number]
        worthwhile = cycle is not None or typical(program[number].type.shape[-1]) <= _NARROW
        if worthwhile and from_rows[left] and not from_rows[weights] and program[left].type.is_dense:
            groups[left, cycle].append(number)
    group_of = {number: group for group in groups.values() if len(group) > 1 for number in group}

    def merge(copy: Copier, number: int) -> Value | None:
        if number not in group_of:
            return None
        matrices = [copy[program.operands(member)[1]] for member in group_of[number]]
        merged = copy[program.operands(number)[0]] @ concatenate(matrices, 1)
        spans = Concat(1).bounds([matrix.shape for matrix in matrices])
        span = spans[group_of[number].index(number)]
        return merged.apply(Slice(len(merged.shape) - 1, *span))

    return rewrite(program, merge) if group_of else program


def merge_outer_products(program: Program) -> Program:
    """Join weight gradients that have one wide right operand, which is then read only once.

    Before: outer(x, dz), outer(h, dz).  After: slices of outer(concat(x, h), dz).
    """
    outers = [number for number, node in enumerate(program.nodes) if isinstance(node.primitive, Outer)]
    # In a higher derivative, one member of a group could otherwise depend on another.
    readers = [reader for number in outers for reader in program.readers[number]]
    later = set(postorder(readers, program.readers.__getitem__))
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for number in outers:
        left, right = program.operands(number)
        if program[left].type.is_dense and number not in later:
            groups[right].append(number)

    def is_worthwhile(group: list[int]) -> bool:
        heights = [typical(program[number].type.shape[0]) for number in group]
        width = typical(program[group[0]].type.shape[1])
        return len(group) > 1 and min(heights) > 1 and 5 * sum(heights) <= 2 * width

    group_of = {number: group for group in groups.values() if is_worthwhile(group) for number in group}

    def merge(copy: Copier, number: int) -> Value | None:
        if number not in group_of:
            return None
        lefts = [copy[program.operands(member)[0]] for member in group_of[number]]
        merged = concatenate(lefts, -1).outer(copy[program.operands(number)[1]])
        spans = Concat(0).bounds([left.shape[-1:] for left in lefts])
        span = spans[group_of[number].index(number)]
        return merged.apply(Slice(0, *span))

    return rewrite(program, merge) if group_of else program


def expand_thin_products(program: Program) -> Program:
    """A product with one row or one column would waste a tile. As arithmetic it also fuses with its neighbours.

    Before: x @ v, where v has one column.  After: sum(x * v).
    """

    def is_thin(number: int) -> bool:
        node = program[number]
        if not isinstance(node.primitive, Product | Outer) or not program[node.operands[0]].type.is_dense:
            return False
        return 1 in (program[node.operands[0]].type.shape[-1], node.type.shape[-1])

    thin = set(filter(is_thin, range(len(program.nodes))))

    def expand(copy: Copier, number: int) -> Value | None:
        if number not in thin:
            return None
        x, other = (copy[operand] for operand in program.operands(number))
        if isinstance(program[number].primitive, Outer):
            return (x * other).sum(range(len(x.shape) - 1)).reduce_rows().reshape(program[number].type.shape)
        scaled = x * other.reshape([other.type.size])
        return scaled.sum([-1]) if other.shape[1] == 1 else scaled

    return rewrite(program, expand) if thin else program
