"""Rewriting the products in which each row has matrices of its own, where another form is faster."""

from __future__ import annotations

from plait._src.engine.ir.primitives.matrices import MIRRORED, RowProduct
from plait._src.engine.ir.primitives.rows import BroadcastRows
from plait._src.engine.ir.primitives.shapes import Broadcast, Reshape, Transpose
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.sizes import typical, volume
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value, concatenate

_TINY = 6 * 6 * 6
"""In multiplications. With no more, calling a tile would cost more than it saves."""
_MOST_GROUPS = 32
_ELEMENTS_WORTH_A_PRODUCT = 256
"""Each group of shared matrices becomes a task of its own, so they must be few, and not small."""


def rewrite_row_products(program: Program) -> Program:
    """Give each row's own product a faster form, if it has one.

    Before: row_product(x, broadcast_rows(W)), and row_product(a, b) of tiny matrices.  After: x @ W, and sum(a * b).
    """
    if not any(isinstance(node.primitive, RowProduct) for node in program.nodes):
        return program
    return rewrite(program, _faster_form)


def _faster_form(copy: Copier, number: int) -> Value | None:
    program = copy.program
    node = program[number]
    if isinstance(node.primitive, RowProduct):
        left, right = (copy[x] for x in node.operands)
        return _with_shared_operand(left, right) or _if_thin(left, right)
    if isinstance(node.primitive, Transpose) and program.use_counts[node.operands[0]] == 1:
        return _transposed_at_source(copy[node.operands[0]], node.primitive)
    return None


def _with_shared_operand(left: Value, right: Value) -> Value | None:
    """Before: row_product(x, broadcast_rows(W)).  After: x @ W, whose gradient needs no matrix for each row."""
    if weights := _shared_matrices(right):
        return _multiplied(left, weights)
    if weights := _shared_matrices(left):
        return _multiplied(right.transpose(MIRRORED), weights.transpose(MIRRORED)).transpose(MIRRORED)
    return None


def _shared_matrices(x: Value) -> Value | None:
    """The one matrix that x repeats, or the one for each group, if plain products with them are worthwhile."""
    shared = _without_rows(x)
    if shared is None:
        return None
    if isinstance(shared.primitive, Broadcast) and shared.operands[0].shape[0] == 1:
        shared = shared.operands[0].broadcast_to((1, *x.shape[1:]))
    groups = shared.shape[0]
    if groups == 1:
        return shared
    are_few = isinstance(groups, int) and 0 < groups <= _MOST_GROUPS
    are_large = typical(volume(x.shape[1:])) >= _ELEMENTS_WORTH_A_PRODUCT and 1 not in x.shape
    return shared if x.space != NONE and are_few and are_large else None


def _without_rows(x: Value) -> Value | None:
    """The one row that x repeats, if it does."""
    if isinstance(x.primitive, BroadcastRows):
        return _without_rows(x.operands[0])
    if isinstance(x.primitive, Broadcast | Reshape | Transpose):
        inner = _without_rows(x.operands[0])
        return None if inner is None else _view_of(inner, x.primitive)
    return x if x.space == NONE else None


def _view_of(x: Value, view: Broadcast | Reshape | Transpose) -> Value:
    """Keeps a broadcast outermost where it is of the leading axes of one matrix, as in `matmul`."""
    if isinstance(view, Broadcast) or not isinstance(x.primitive, Broadcast):
        return x.apply(view)
    small = x.operands[0]
    if isinstance(view, Transpose):
        return small.apply(view).broadcast_to(tuple(x.shape[axis] for axis in view.order))
    if volume(small.shape[:-2]) == 1 and small.shape[-2:] == x.shape[-2:] == view.shape[-2:]:
        return small.reshape(small.shape[-2:]).broadcast_to(view.shape)
    return x.apply(view)


def _multiplied(x: Value, weights: Value) -> Value:
    """A plain product for each group."""
    groups, *matrix_shape = weights.shape
    if groups == 1:
        return x @ weights.reshape(matrix_shape)
    assert isinstance(groups, int)
    products = [x.slice(0, n, n + 1) @ weights.slice(0, n, n + 1).reshape(matrix_shape) for n in range(groups)]
    return concatenate(products, 0)


def _if_thin(left: Value, right: Value) -> Value | None:
    """A thin or tiny product would waste a tile. As a sum of products it also fuses with its neighbours."""
    _, height, depth = left.shape
    width = right.shape[2]
    work = height * depth * width
    is_thin = 1 in (height, depth, width)
    is_tiny = isinstance(work, int) and work <= _TINY
    return as_arithmetic(left, right) if is_thin or is_tiny else None


def as_arithmetic(left: Value, right: Value) -> Value:
    """Their `RowProduct`, as a sum of element-wise products."""
    groups, height, depth = left.shape
    width = right.shape[2]
    terms = left.reshape((groups, height, depth, 1)) * right.reshape((groups, 1, depth, width))
    return terms.sum([2]).reshape((groups, height, width))


def _transposed_at_source(product: Value, transpose: Transpose) -> Value | None:
    """Before: (a @ b).T.  After: b.T @ a.T, since a product reads transposed operands where they lie."""
    if not isinstance(product.primitive, RowProduct) or transpose.order[-1] != 1:
        return None
    left, right = (x.transpose(MIRRORED) for x in product.operands)
    return right.apply(RowProduct(), left).transpose(MIRRORED[axis] for axis in transpose.order)
