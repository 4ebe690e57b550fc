"""Local rewrites, applied as each node is rebuilt, so that one pass reaches a fixed point."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from plait._src.engine.compiler.passes.casts import map_before_cast, shorter_cast
from plait._src.engine.compiler.passes.early_products import early_product
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.base import Primitive, Trait
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.primitives.maps import Cast, Map, Mark, converted
from plait._src.engine.ir.primitives.products import Densify, Outer, Product
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows
from plait._src.engine.ir.primitives.shapes import Broadcast, Concat, Place, Reshape, Slice, Transpose
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.types import NONE, Space
from plait._src.engine.ir.value import Value, add_all, common_shape, concatenate


def simplify(program: Program) -> Program:
    """Fold constants, cancel views, and compute values before they are broadcast.

    Before: exp(broadcast(reshape(reshape(x)))) * 1.  After: broadcast(exp(reshape(x))).

    It never cancels opposite shifts, which would change the boundaries, nor `0 * x`, which would hide a NaN.
    """
    return Copier(program, _Simplifier(program.inputs)).run().finish()


class _Simplifier(Builder):
    """A builder that makes the simpler form of a node, where there is one, in place of the node."""

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        simpler = _simpler(primitive, operands) if operands else None
        return simpler or super().apply(primitive, *operands)


def _simpler(primitive: Primitive, operands: tuple[Value, ...]) -> Value | None:
    x = operands[0]
    if isinstance(primitive, Mark):
        return x
    if x.constant is not None and _keeps_constant(primitive, x.constant):
        return x.build.fill(x.constant, primitive.result_type(x.type))
    match primitive, x.primitive:
        case Map(), _:
            return (
                _simpler_map(primitive, operands)
                or _map_before_broadcast(primitive, operands)
                or map_before_cast(primitive, operands)
            )
        case Cast(dtype), _ if x.constant is not None:
            constant = converted(np.array(x.constant, x.dtype), dtype).item()
            return x.build.fill(constant, primitive.result_type(x.type))
        case Cast(dtype), _ if shorter := shorter_cast(x, dtype):
            return shorter
        case Reshape(shape) | Broadcast(shape), _ if shape == x.shape:
            return x
        case (Reshape(), Reshape()) | (Broadcast(), Broadcast()):
            return x.operands[0].apply(primitive)
        case Transpose(outer), Transpose(inner):
            return x.operands[0].transpose(inner[axis] for axis in outer)
        case Transpose(), Outer() if x.operands[0].type.is_dense:
            return x.operands[1].outer(x.operands[0])
        case Slice(axis, begin, end), Slice(inner_axis, start, _) if axis == inner_axis:
            return x.operands[0].apply(Slice(axis, start + begin, start + end))
        case Slice(), Concat(axis) if axis == primitive.axis:
            return _slice_of_piece(primitive, x)
        case Reshape() | Slice() | Transpose() | Cast(), BroadcastRows():
            return x.operands[0].apply(primitive).broadcast_rows(x.space)
        case Concat(axis), _ if any(piece.primitive == primitive for piece in operands):
            return concatenate([part for piece in operands for part in _pieces(piece, axis)], axis)
        case Product(), _:
            return early_product(x, operands[1])
        case Outer(), Densify():
            return x.operands[0].outer(operands[1])
    return None


def _keeps_constant(primitive: Primitive, constant: float) -> bool:
    """Whether a value that is this number everywhere is still so after the primitive."""
    if isinstance(primitive, GatherRows):
        return constant == 0 or isinstance(primitive.rows, Owner)
    return primitive.has(Trait.KEEPS_CONSTANTS) or (isinstance(primitive, Place) and constant == 0)


def _simpler_map(primitive: Map, operands: tuple[Value, ...]) -> Value | None:
    first = operands[0]
    constants = [x.constant for x in operands]
    if None not in constants:
        with np.errstate(all="ignore"):
            folded = FUNCTIONS[primitive.function].meaning(*(np.full(1, x, first.dtype) for x in constants))
        return first.full(folded[0].item())
    match primitive.function, *constants:
        case ("add" | "sub", _, 0) | ("mul" | "div", _, 1):
            return first
        case ("add", 0, _) | ("mul", 1, _):
            return operands[1]
        case "select", condition, _, _ if condition is not None:
            _, chosen, otherwise = operands
            return chosen if condition else otherwise
        case "neg", _ if first.primitive == primitive:
            return first.operands[0]
        case "add", _, _ if isinstance(first.primitive, Concat) and operands[1].primitive == first.primitive:
            return _add_concatenations(first, operands[1], first.primitive)
    return None


def _map_before_broadcast(primitive: Map, operands: tuple[Value, ...]) -> Value | None:
    """Before: exp(broadcast(x)).  After: broadcast(exp(x))."""
    first = operands[0]
    varying = [x for x in operands if x.constant is None]
    if all(isinstance(x.primitive, Broadcast) for x in varying):
        shape = common_shape([x.operands[0].shape for x in varying])
        if shape != first.shape:
            small = first.type.with_shape(shape)
            arguments = [
                x.operands[0].broadcast_to(shape) if x.constant is None else x.build.fill(x.constant, small)
                for x in operands
            ]
            return first.build.apply(primitive, *arguments).broadcast_to(first.shape)
    for space in _spaces_with_fewer_rows(first.space):
        if all(_is_repeated_from(x, space) for x in varying):
            return first.build.apply(primitive, *(_rows_in(x, space) for x in operands)).broadcast_rows(first.space)
    return None


def _spaces_with_fewer_rows(space: Space) -> list[Space]:
    """Those from which a value can be repeated into this one, the smallest first."""
    if space.is_sequence:
        return [NONE, space.batch]
    return [] if space == NONE else [NONE]


def _is_repeated_from(x: Value, space: Space) -> bool:
    primitive = x.operands[0].primitive if isinstance(x.primitive, Broadcast) else x.primitive
    by_owner = isinstance(primitive, GatherRows) and isinstance(primitive.rows, Owner)
    return isinstance(primitive, BroadcastRows) or (space != NONE and by_owner)


def _rows_in(x: Value, space: Space) -> Value:
    """The rows of `space` that x repeats."""
    if x.constant is not None:
        return x.build.fill(x.constant, x.type.with_space(space))
    if isinstance(x.primitive, Broadcast):
        return _rows_in(x.operands[0], space).broadcast_to(x.shape)
    return x.operands[0].broadcast_rows(space)


def _pieces(x: Value, axis: int) -> list[Value]:
    return x.operands if x.primitive == Concat(axis) else [x]


def _slice_of_piece(cut: Slice, joined: Value) -> Value | None:
    """Before: a slice of concat(a, b) that lies within b.  After: a slice of b."""
    pieces = joined.operands
    for piece, (begin, end) in zip(pieces, Concat(cut.axis).bounds([piece.shape for piece in pieces]), strict=True):
        before, after = cut.begin - begin, end - cut.end
        if isinstance(before, int) and isinstance(after, int) and before >= 0 and after >= 0:
            return piece if before == after == 0 else piece.apply(Slice(cut.axis, before, cut.end - begin))
    return None


def _add_concatenations(left: Value, right: Value, joint: Concat) -> Value | None:
    """The gradients of a value's slices are padded with zeros and added. This writes each of them once instead.

    Before: concat(a, 0) + concat(0, b).  After: concat(a, b).
    """
    terms: dict[tuple[int, int], list[Value]] = {}
    for pieces in (left.operands, right.operands):
        for piece, (begin, end) in zip(pieces, joint.bounds([piece.shape for piece in pieces]), strict=True):
            if not (isinstance(begin, int) and isinstance(end, int)):
                return None
            if piece.constant != 0:
                terms.setdefault((begin, end), []).append(piece)
    spans = sorted(terms)
    if not spans or any(end > next_begin for (_, end), (next_begin, _) in pairwise(spans)):
        return None
    result = []
    reached = 0
    for begin, end in spans:
        total = add_all(terms[begin, end])
        result.append(total.pad(joint.axis, begin - reached, 0))
        reached = end
    return concatenate(result, joint.axis).pad(joint.axis, 0, left.shape[joint.axis] - reached)
