"""Matrix products and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.model.ops.spatial.correlation import convolve
from plait._src.model.ops.spatial.windows import Window
from plait._src.torch.operators.shapes import joined, permuted, sizes
from plait._src.torch.operators.site import Rule, Site

_MOST_BLOCKS = 16
"""A stack of more weight matrices than this is multiplied as arithmetic, and not one by one."""


def _stacked_product(left: Value, right: Value) -> Value:
    """(blocks, m, k) times (blocks, k, n). A product proper needs one operand that all sequences share."""
    (blocks, m, k), n = sizes(left), sizes(right)[2]
    if NONE not in (left.space, right.space) or not 0 < blocks <= _MOST_BLOCKS:
        return (left.reshape((blocks, m, k, 1)) * right.reshape((blocks, 1, k, n))).sum([2]).reshape((blocks, m, n))
    pairs = [(left.slice(0, b, b + 1).reshape((m, k)), right.slice(0, b, b + 1).reshape((k, n))) for b in range(blocks)]
    return joined([_product(*pair).reshape((1, m, n)) for pair in pairs], 0)


def _product(left: Value, right: Value) -> Value:
    if right.space == NONE:
        return left @ right
    if left.space == NONE:
        return permuted(permuted(right, (1, 0)) @ permuted(left, (1, 0)), (1, 0))
    stacked = _stacked_product(left.reshape((1, *left.shape)), right.reshape((1, *right.shape)))
    return stacked.reshape(stacked.shape[1:])


def _mm(at: Site, left: Value, right: Value) -> Value:
    at.axis(-1)
    return (_product if len(left.shape) == 2 else _stacked_product)(left, right)


def _addmm(at: Site, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    at.axis(-1, at.example(1))
    product = _product(left, right) if alpha == 1 else _product(left, right) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _trilinear(at: Site, left: Value, weights: Value, right: Value, *axes: Any) -> Value:
    """Only in the form that `bilinear` gives it."""
    if [list(each) for each in axes[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:
        raise at.refusal("these axes")
    (rows, first), (outputs, _, second) = left.shape, weights.shape
    at.axis(1)
    halfway = _product(left, permuted(weights, (1, 0, 2)).reshape((first, outputs * second)))
    return (halfway.reshape((rows, outputs, second)) * right.reshape((rows, 1, second))).sum([2]).reshape(at.shape)


def _convolution(
    at: Site,
    x: Value,
    kernel: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    if transposed:
        raise at.refusal("a transposed kernel")
    rank = len(at.axes(range(1, len(x.shape)))) - 1
    for axis in range(len(kernel.shape)):
        at.axis(axis, at.example(1))
    settings = [each * rank if len(each) == 1 else each for each in map(list, (strides, dilation, padding))]
    windows = [Window(x.shape[1], 1, 1, 0, 1, (0, 0))] + [
        Window(size, stride, spacing, margin, count, (margin, margin))
        for size, count, stride, spacing, margin in zip(kernel.shape[2:], at.shape[2:], *settings, strict=True)
    ]
    images = [x.slice(0, n, n + 1).reshape(x.shape[1:]) for n in range(sizes(x)[0])]
    y = joined([convolve(image, kernel, windows, groups).reshape((1, *at.shape[1:])) for image in images], 0)
    return y if bias is None else y + bias.reshape((*bias.shape, *[1] * rank))


RULES: dict[str, Rule] = {"mm": _mm, "bmm": _mm, "addmm": _addmm, "_trilinear": _trilinear, "convolution": _convolution}
