"""Matrix products and convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src import tensor
from plait._src.engine.ir.value import Value
from plait._src.tensor.convolution import convolve
from plait._src.tensor.patches import Window
from plait._src.torch.operators.site import Rule, Site, sizes


def _mm(at: Site, left: Value, right: Value) -> Value:
    at.axis(-1)
    return tensor.matmul(left, right)


def _addmm(at: Site, bias: Value, left: Value, right: Value, beta: float = 1, alpha: float = 1) -> Value:
    at.axis(-1, at.example(1))
    product = tensor.matmul(left, right) * alpha
    return product if beta == 0 else product + bias * beta


def _trilinear(at: Site, left: Value, weights: Value, right: Value, *axes: Any) -> Value:
    """Only in the form that `bilinear` gives it."""
    if [list(each) for each in axes[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:
        raise at.refusal("these axes")
    at.axis(1)
    halfway = tensor.tensordot(left, weights, [1], [1])
    return tensor.sum(halfway * tensor.expand_dims(right, 1), 2)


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
    if at.dtype.kind != "f":
        # Only with a kernel for each row is a convolution plain arithmetic, which integers have too.
        kernel = kernel.broadcast_rows(at.context.space)
    rank = len(at.axes(range(1, len(x.shape)))) - 1
    for axis in range(len(kernel.shape)):
        at.axis(axis, at.example(1))
    settings = [each * rank if len(each) == 1 else each for each in map(list, (strides, dilation, padding))]
    windows = [Window(x.shape[1], 1, 1, 0, 1, (0, 0))] + [
        Window(size, stride, spacing, margin, count, (margin, margin))
        for size, count, stride, spacing, margin in zip(kernel.shape[2:], at.shape[2:], *settings, strict=True)
    ]
    y = tensor.stack([convolve(tensor.getitem(x, [n]), kernel, windows, groups) for n in range(sizes(x)[0])])
    return y if bias is None else y + bias.reshape((*bias.shape, *[1] * rank))


RULES: dict[str, Rule] = {"mm": _mm, "bmm": _mm, "addmm": _addmm, "_trilinear": _trilinear, "convolution": _convolution}
