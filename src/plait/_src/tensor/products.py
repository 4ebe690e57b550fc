"""Matrix products and their generalisations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir.primitives.matrices import RowProduct
from plait._src.engine.ir.sizes import Extent, typical, volume
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.tensor import reductions, shapes
from plait._src.tensor.arithmetic import multiply
from plait._src.tensor.operands import axes_of, broadcast_shapes, common_type, on_same_rows, stacked
from plait._src.tensor.traits import public

_MOST_OPERANDS = 64


@public
def matmul(left: Value, right: Value) -> Value:
    """The matrix product by NumPy's rule: of the last two axes of `left` and of `right`.

    Any axes before those make stacks of matrices, which broadcast and are multiplied pair by pair. A vector counts as a
    row on the left and as a column on the right, and the result lacks that axis. Both operands may differ from sample
    to sample. `times` has CNTK's rule instead, and sums over all but the last axis of its right operand.

    Example:
        >>> P.matmul([[1, 2], [3, 4]], [10, 1]).eval().tolist()
        [12, 34]
        >>> queries, keys = P.input_variable((8, 5, 16)), P.input_variable((8, 16, 7))
        >>> P.matmul(queries, keys).shape
        (8, 5, 7)
    """
    if not left.shape or not right.shape:
        raise ShapeError("a matrix product cannot take a scalar", hint="To scale a tensor, use *.")
    depth = right.shape[0] if len(right.shape) == 1 else right.shape[-2]
    message = f"cannot multiply shape {left.shape} by shape {right.shape}: {{}} is not {{}}"
    left.build.require(left.shape[-1], depth, message)
    dtype = common_type(left, right)
    left = left.cast(dtype).reshape((*left.shape[:-1], depth))
    right = right.cast(dtype)
    if len(right.shape) == 1:
        return matmul(left, right.reshape((depth, 1))).reshape(left.shape[:-1])
    if len(right.shape) == 2 and right.space == NONE and dtype.kind == "f":
        return left @ right
    if len(left.shape) == 1:
        return shapes.squeeze(matmul(left.reshape((1, depth)), right), -2)
    stack = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return _stacked_product(left, right, stack).reshape((*stack, left.shape[-2], right.shape[-1]))


def _stacked_product(left: Value, right: Value, stack: Sequence[Extent]) -> Value:
    """The elements of the result, in any shape."""
    height, depth = left.shape[-2:]
    width = right.shape[-1]
    if left.dtype.kind != "f":
        terms = multiply(shapes.expand_dims(left, -1), shapes.expand_dims(right, -3))
        return reductions.sum(terms, -2).cast(left.dtype)
    is_one_left = volume(left.shape[:-2]) == 1
    is_one_right = volume(right.shape[:-2]) == 1
    if is_one_right and right.space == NONE:
        return left @ right.reshape((depth, width))
    if is_one_left and left.space == NONE:
        return shapes.swapaxes(shapes.swapaxes(right) @ shapes.swapaxes(left.reshape((height, depth))))
    if is_one_right:
        left = left.reshape((1, volume(left.shape[:-1]), depth))
        right = right.reshape((1, depth, width))
    else:
        left = stacked(left, stack)
        right = stacked(right, stack)
    left, right = on_same_rows(left, right)
    return left.apply(RowProduct(), right)


def tensordot(left: Value, right: Value, left_axes: Sequence[int], right_axes: Sequence[int]) -> Value:
    """Sums the products along each pair of axes. The other axes of `left` come first."""
    of_left = axes_of(left.shape, left_axes)
    of_right = axes_of(right.shape, right_axes)
    if len(of_left) != len(of_right):
        raise ShapeError(f"cannot pair the axes {left_axes} with the axes {right_axes}")
    message = f"cannot sum shape {left.shape} against shape {right.shape}: {{}} is not {{}}"
    for left_axis, right_axis in zip(of_left, of_right, strict=True):
        left.build.require(left.shape[left_axis], right.shape[right_axis], message)
    pair_count = len(of_left)
    left = shapes.moveaxis(left, of_left, range(-pair_count, 0))
    right = shapes.moveaxis(right, of_right, range(pair_count))
    heights = left.shape[: len(left.shape) - pair_count]
    widths = right.shape[pair_count:]
    depth = volume(right.shape[:pair_count])
    product = matmul(left.reshape((*heights, depth)), right.reshape((depth, volume(widths))))
    return product.reshape((*heights, *widths))


def dot(left: Value, right: Value) -> Value:
    if not left.shape or not right.shape:
        return multiply(left, right)
    right_axis = -1 if len(right.shape) == 1 else -2
    return tensordot(left, right, [-1], [right_axis])


@public
def outer(left: Value, right: Value) -> Value:
    """The matrix with the product of element i of `left` and element j of `right` at `[i, j]`.

    An operand that is not a vector is flattened first.

    Example:
        >>> P.outer([1, 2], [1, 10, 100]).eval().tolist()
        [[1, 10, 100], [2, 20, 200]]
    """
    return multiply(left.reshape((left.type.size, 1)), shapes.ravel(right))


@public
def trace(x: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The sum along a diagonal of a matrix, or of each matrix in a stack.

    Args:
        x: A tensor with at least two axes. The result has its other axes.
        offset: How far above the main diagonal the summed one lies. A negative number means below.
        axis1, axis2: The axes of the rows and of the columns. For a stack of matrices in the last two, give -2 and -1.

    Example:
        >>> P.trace([[1, 2], [3, 4]]).eval().tolist()
        5
    """
    return reductions.sum(shapes.diagonal(x, offset, axis1, axis2), -1)


class _Labelled(NamedTuple):
    """An operand of `einsum`, or a product of some, with a label for each axis."""

    value: Value
    labels: list[str]

    def ordered(self, labels: Sequence[str]) -> Value:
        return shapes.transpose(self.value, [self.labels.index(label) for label in labels])

    def summed_to(self, wanted: Sequence[str]) -> _Labelled:
        dropped = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        total = reductions.sum(self.value, dropped).cast(self.value.dtype)
        return _Labelled(total, [label for label in self.labels if label in wanted])


def _labels(term: str, spread: int) -> list[str]:
    """An ellipsis stands for `spread` axes, which are labelled by their distance from its end."""
    before, ellipsis, after = term.partition("...")
    if not ellipsis:
        return list(term)
    numbered = [str(distance) for distance in range(spread, 0, -1)]
    return [*before, *numbered, *after]


def parse_einsum(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The label of each axis of each operand, and of the result."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in [*terms, result]):
        raise ArgumentError(f"{equation!r} is not an equation for einsum", hint="One is written like 'ij,jk->ik'.")
    if len(terms) != len(ranks) or len(ranks) > _MOST_OPERANDS:
        raise ArgumentError(f"the equation {equation!r} cannot take {len(ranks)} operands")
    spreads = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, rank, spread in zip(terms, ranks, spreads, strict=True):
        if spread < 0 or (spread and "..." not in term):
            raise ShapeError(f"in the equation {equation!r}, {term!r} does not fit an operand with {rank} axes")
    if not arrow:
        once = sorted(label for label, count in Counter(given).items() if count == 1 and label.isalpha())
        result = "..." + "".join(once)
    wanted = _labels(result, max(spreads))
    if len(set(wanted)) < len(wanted) or any(label.isalpha() and label not in given for label in wanted):
        raise ArgumentError(f"the result of {equation!r} has a label twice, or one that no operand has")
    return [_labels(term, spread) for term, spread in zip(terms, spreads, strict=True)], wanted


def _distinct(x: Value, labels: list[str], sizes: dict[str, Extent]) -> _Labelled:
    """With each label once, at its full size. A label that repeats takes the diagonal."""
    broadcast = [axis for axis, label in enumerate(labels) if x.shape[axis] == 1 and sizes[label] != 1]
    x = shapes.squeeze(x, broadcast)
    labels = [label for axis, label in enumerate(labels) if axis not in broadcast]
    for size, label in zip(x.shape, labels, strict=True):
        x.build.require(size, sizes[label], f"einsum is given axes of {{}} and of {{}} elements for {label!r}")
    x = x.reshape(sizes[label] for label in labels)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        x = shapes.diagonal(x, axis1=first, axis2=second)
        labels = [*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], repeated[0]]
    return _Labelled(x, labels)


def _contracted(left: _Labelled, right: _Labelled, wanted: list[str], sizes: dict[str, Extent]) -> _Labelled:
    """The product of two operands, summed over the labels that are not `wanted`."""
    needed_of_left = wanted + right.labels
    needed_of_right = wanted + left.labels
    left = left.summed_to(needed_of_left)
    right = right.summed_to(needed_of_right)
    both = [label for label in left.labels if label in right.labels]
    stack = [label for label in both if label in wanted]
    inner = [label for label in both if label not in wanted]
    rows = [label for label in left.labels if label not in both]
    columns = [label for label in right.labels if label not in both]

    def merged(labels: list[str]) -> Extent:
        return volume(sizes[label] for label in labels)

    first = left.ordered(stack + rows + inner).reshape((merged(stack), merged(rows), merged(inner)))
    second = right.ordered(stack + inner + columns).reshape((merged(stack), merged(inner), merged(columns)))
    product = matmul(first, second) if inner else multiply(first, second)
    labels = stack + rows + columns
    return _Labelled(product.reshape(sizes[label] for label in labels), labels)


@public
def einsum(equation: str, *operands: Value) -> Value:
    """Sums of products in Einstein's notation, as in `einsum("ij,j->i", matrix, vector)`.

    The labels name the axes of one sample, and never the batch or a sequence.

    Args:
        equation: A letter for each axis of each operand, with commas between the operands, and then `->` and the
            letters of the result. A letter that the result lacks is summed over, and one that an operand has twice
            takes its diagonal. `...` stands for any further axes. Without `->`, the result has those, and then the
            letters that occur only once, sorted.
        *operands: Up to 64 tensors. Axes with one letter have one size, but an axis of one element broadcasts. The
            operands are multiplied in pairs, starting with the pair whose result is smallest.

    Example:
        >>> P.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1]).eval().tolist()
        [12, 34]
        >>> queries, keys = P.input_variable((8, 5, 16)), P.input_variable((8, 7, 16))
        >>> P.einsum("hqd,hkd->hqk", queries, keys).shape
        (8, 5, 7)
    """
    given, wanted = parse_einsum(equation, [len(x.shape) for x in operands])
    sizes: dict[str, Extent] = {}
    for x, labels in zip(operands, given, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:  # An axis of one element broadcasts.
                sizes[label] = size
    dtype = common_type(*operands)
    waiting = [_distinct(x.cast(dtype), labels, sizes) for x, labels in zip(operands, given, strict=True)]

    def needed_after(pair: tuple[int, int]) -> list[str]:
        needed = list(wanted)
        for position, other in enumerate(waiting):
            if position not in pair:
                needed += other.labels
        return needed

    def size_of_product(pair: tuple[int, int]) -> int:
        first, second = pair
        labels = {*waiting[first].labels, *waiting[second].labels}.intersection(needed_after(pair))
        return typical(volume(sizes[label] for label in labels))

    while len(waiting) > 1:
        pairs = [(first, second) for second in range(len(waiting)) for first in range(second)]
        pair = min(pairs, key=size_of_product)
        first, second = pair
        waiting[first] = _contracted(waiting[first], waiting[second], needed_after(pair), sizes)
        del waiting[second]
    return waiting[0].summed_to(wanted).ordered(wanted)
