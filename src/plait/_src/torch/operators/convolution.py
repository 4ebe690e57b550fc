"""Convolutions, and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src import tensor
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.value import Value
from plait._src.tensor.convolution import convolve
from plait._src.tensor.patches import Window, overlay, patches
from plait._src.torch.operators.site import Rule, Site


def for_each_axis(setting: Any, rank: int) -> list[Any]:
    """PyTorch lets one number stand for all axes."""
    settings = list(setting) if isinstance(setting, Sequence) else [setting]
    return settings * rank if len(settings) == 1 else settings


def _windows(image: Shape, kernel: Shape, result: Shape, *settings: Sequence[int]) -> list[Window]:
    """Along a row's images, their channels, and their other axes. The settings are stride, dilation and padding."""
    strides, dilation, padding = (for_each_axis(each, len(image) - 2) for each in settings)
    return [
        Window(1, 1, 1, 0, image[0], (0, 0)),
        Window(image[1], 1, 1, 0, 1, (0, 0)),
        *(
            Window(size, stride, spacing, margin, count, (margin, margin))
            for size, count, stride, spacing, margin in zip(
                kernel[2:], result[2:], strides, dilation, padding, strict=True
            )
        ),
    ]


def _grouped(x: Value, groups: int) -> Value:
    """A matrix for each group, whose rows divide the first axis."""
    return x.reshape((groups, x.shape[0] // groups, volume(x.shape[1:])))


def _forward(x: Value, kernel: Value, windows: Sequence[Window], groups: int) -> Value:
    counts = [window.count for window in windows[2:]]
    if x.shape[0] == 1 and x.dtype.kind == "f":
        return tensor.expand_dims(convolve(tensor.squeeze(x, 0), kernel, windows[1:], groups), 0)
    cells = patches(x, windows).reshape((groups, volume(kernel.shape[1:]), x.shape[0] * volume(counts)))
    product = tensor.matmul(_grouped(kernel, groups), cells)
    return tensor.swapaxes(product.reshape((kernel.shape[0], x.shape[0], *counts)), 0, 1)


def _transposed(x: Value, kernel: Value, windows: Sequence[Window], groups: int, shape: Shape) -> Value:
    cells = tensor.matmul(tensor.swapaxes(_grouped(kernel, groups)), _grouped(tensor.swapaxes(x, 0, 1), groups))
    return overlay(cells, windows, shape)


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
    rank = len(at.axes(range(1, len(x.shape)))) - 1
    for axis in range(len(kernel.shape)):
        at.axis(axis, at.example(1))
    image, result = (at.shape, x.shape) if transposed else (x.shape, at.shape)
    windows = _windows(image, kernel.shape, result, strides, dilation, padding)
    y = _transposed(x, kernel, windows, groups, at.shape) if transposed else _forward(x, kernel, windows, groups)
    return y if bias is None else y + bias.reshape((*bias.shape, *[1] * rank))


RULES: dict[str, Rule] = {"convolution": _convolution}
