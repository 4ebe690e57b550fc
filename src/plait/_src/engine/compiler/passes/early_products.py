"""Taking a product before the operations that merely move, repeat, choose or add the vectors that it multiplies.

That keeps a sparse operand sparse, and multiplies a repeated one only once. It is one of `simplify`'s rules.
"""

from __future__ import annotations

from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows, Regroup
from plait._src.engine.ir.primitives.shapes import Broadcast, Concat, Reshape, Slice, Transpose
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.value import Value

_FURTHEST = 10
"""How many operations back to look for a sparse value."""


def early_product(x: Value, weights: Value) -> Value | None:
    """Before: shift(densify(s)) @ W.  After: shift(s @ W).  None if there is nothing to gain."""
    primitive = x.primitive
    if isinstance(primitive, Densify):
        return x.operands[0] @ weights
    if not (_is_repeated(x) or _is_sparse_at_source(x, _FURTHEST)):
        return None
    shape = (*x.shape[:-1], weights.shape[1])
    vectors = _vector_operands(x)
    operands = [operand @ weights if n in vectors else _resized(operand, shape) for n, operand in enumerate(x.operands)]
    if isinstance(primitive, Reshape | Broadcast):
        primitive = type(primitive)(shape)
    elif isinstance(primitive, Regroup):
        primitive = Regroup(x.space, shape)
    return x.build.apply(primitive, *operands)


def _is_repeated(x: Value) -> bool:
    primitive = x.primitive
    if isinstance(primitive, GatherRows):
        return isinstance(primitive.rows, Owner)
    return isinstance(primitive, BroadcastRows)


def _is_sparse_at_source(x: Value, reach: int) -> bool:
    """Whether `x` is made of sparse values, and otherwise only of values that are cheap to multiply."""
    if isinstance(x.primitive, Densify):
        return True
    operands = [x.operands[n] for n in _vector_operands(x)]
    # A later operand would close a cycle, around which no product can be moved.
    if not reach or any(operand.number >= x.number for operand in operands):
        return False
    dense = [operand for operand in operands if not _is_sparse_at_source(operand, reach - 1)]
    has_sparse = len(dense) < len(operands)
    return has_sparse and all(operand.constant == 0 or _is_repeated(operand) for operand in dense)


def _vector_operands(x: Value) -> tuple[int, ...]:
    """The positions of the operands of whose vectors (along the last axis) those of `x` are a linear combination."""
    last = len(x.shape) - 1
    operands = x.operands
    if not operands or operands[0].shape[-1:] != x.shape[-1:]:
        return ()
    match x.primitive:
        case GatherRows() | BroadcastRows() | Regroup() | Reshape() | Broadcast() | ReduceRows("add") | Map("neg"):
            return (0,)
        case Slice(axis) | Concat(axis) if axis != last:
            return tuple(range(len(operands)))
        case Transpose(order) if order[-1] == last:
            return (0,)
        case Reduce("add", axes) if last not in axes:
            return (0,)
        case Map("add" | "sub"):
            return (0, 1)
        case Map("select") if _is_one_per_vector(operands[0]):
            return (1, 2)
        case Map("mul" | "div") if _is_one_per_vector(operands[1]):
            return (0,)
        case Map("mul") if _is_one_per_vector(operands[0]):
            return (1,)
    return ()


def _is_one_per_vector(x: Value) -> bool:
    return x.constant is not None or (isinstance(x.primitive, Broadcast) and x.operands[0].shape[-1] == 1)


def _resized(x: Value, shape: Shape) -> Value:
    """A value that is one number for each vector, for vectors of another length."""
    if x.constant is not None:
        return x.build.fill(x.constant, x.type.with_shape(shape))
    return x.operands[0].broadcast_to(shape)
