"""Ranking elements, and drawing one at random."""

from __future__ import annotations

from plait._src.engine.ir import random
from plait._src.engine.ir.primitives.ordering import Leaders
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import INT64
from plait._src.engine.ir.value import Value
from plait._src.tensor import reductions, shapes
from plait._src.tensor.indexing import checked_indices, take_along_axis
from plait._src.tensor.logic import isfinite, where
from plait._src.tensor.operands import axis_of, number, real
from plait._src.tensor.traits import public


def _leaders(x: Value, count: Extent, axis: int, ascending: bool) -> Value:
    """The indices of the `count` elements that come first in that order."""
    lines = shapes.moveaxis(number(x), axis, -1)
    return shapes.moveaxis(lines.apply(Leaders(count, ascending)), -1, axis)


@public
def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The int64 indices that would sort `x` along an `axis` of its shape: smallest first, unless `descending`.

    Equal elements keep their order in both directions, and NaN is larger than any number. `take_along_axis` applies the
    result to another tensor.

    Example:
        >>> P.argsort([30, 10, 20, 10]).eval().tolist()
        [1, 3, 2, 0]
    """
    size = x.shape[axis_of(x.shape, axis)]
    return _leaders(x, size, axis, ascending=not descending).cast(INT64)


@public
def sort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The elements of `x` in order along an `axis` of its shape: smallest first, unless `descending`.

    Equal elements keep their order, and NaN is larger than any number. Each element's gradient goes back to the place
    that it came from.

    Example:
        >>> x = P.input_variable(3)
        >>> P.sort(x, descending=True).eval([[2, 3, 1], [4, 5, 6]]).tolist()
        [[3.0, 2.0, 1.0], [6.0, 5.0, 4.0]]
    """
    size = x.shape[axis_of(x.shape, axis)]
    return take_along_axis(x, _leaders(x, size, axis, ascending=not descending), axis)


def top_k(x: Value, k: Extent, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The first `k` elements in sorted order, and their indices."""
    size = x.shape[axis_of(x.shape, axis)]
    x.build.require(0, k, "top_k cannot take {1} elements", at_most=True)
    x.build.require(k, size, "top_k cannot take {} elements from an axis of {}", at_most=True)
    indices = _leaders(x, k, axis, ascending=not largest)
    return take_along_axis(x, indices, axis), indices.cast(INT64)


def categorical(key: Value, logits: Value, axis: int = -1) -> Value:
    """An index along `axis`, drawn with the chances `softmax(logits)`. Each row of `logits` gets a draw of its own."""
    logits = real(logits)
    gumbel = -(-random.uniform(key, logits.type).map("log")).map("log")
    drawn = reductions.argmax(logits + gumbel, axis)
    is_distribution = isfinite(reductions.max(logits, axis))
    complaint = "cannot draw a class from scores that hold NaN or infinity, or are all minus infinity"
    count = logits.shape[axis_of(logits.shape, axis)]
    drawn_or_invalid = where(is_distribution, drawn, -1)
    return checked_indices(drawn_or_invalid, count, from_end=False, complaint=complaint).cast(INT64)
