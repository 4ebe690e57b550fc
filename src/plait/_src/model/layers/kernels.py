"""What the convolution layers share: a window's settings, its parameters, and axes of size 1."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError
from plait._src.engine.runtime.batches import Dims, fits
from plait._src.engine.runtime.foreign import dense_array, foreign_array
from plait._src.engine.runtime.sparse_rows import is_sparse_matrix
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dialects import dialect_of_new_leaf
from plait._src.model.graph.dimensions import as_dims
from plait._src.model.graph.initializers import initializer_with_rank
from plait._src.model.graph.stored import Parameter
from plait._src.model.layers.constructors import per_window_axis
from plait._src.model.ops import reshape


@dataclass(frozen=True)
class Sliding:
    """A window, and how it slides along each of its axes."""

    window: Dims
    strides: Dims
    pad: tuple[bool, ...]
    dilation: Dims

    @staticmethod
    def of(filter_shape: Any, strides: Any, pad: Any, dilation: Any) -> Sliding:
        window = as_dims(filter_shape)
        if min(window, default=0) < 1:
            raise ArgumentError(f"filter_shape must be one or more positive sizes, not {filter_shape!r}")
        return Sliding(
            window,
            per_window_axis(strides, window, "strides"),
            per_window_axis(pad, window, "pad"),
            per_window_axis(dilation, window, "dilation"),
        )


def window_of_rank(layer: str, filter_shape: Any, rank: int) -> Dims:
    window = as_dims(filter_shape)
    if len(window) not in (1, rank):
        raise ArgumentError(
            f"{layer} has a window of {rank} {'axes' if rank > 1 else 'axis'}, and filter_shape is {window}",
            hint="Leave the channels out of filter_shape.",
        )
    return window * (rank // len(window))


def check_supported(layer: str, sharing: Any, reduction_rank: int, transpose_weight: bool = False) -> None:
    if not np.all(sharing):
        raise UnsupportedError(f"{layer} does not support sharing=False")
    if reduction_rank not in (0, 1):
        raise UnsupportedError(f"{layer} supports a reduction_rank of 0 or 1, not {reduction_rank!r}")
    if transpose_weight:
        raise UnsupportedError(f"{layer} does not support transpose_weight")


def filter_count(num_filters: Any) -> int:
    sizes = as_dims(num_filters)
    if len(sizes) != 1 or sizes[0] < 1:
        raise ArgumentError(
            f"num_filters must be one positive number, not {num_filters!r}",
            hint="The window comes first, then the number of filters." if len(sizes) > 1 else "",
        )
    return sizes[0]


def kernel_parameter(channels: Dims, window: Dims, init: Any) -> Parameter:
    """`W`, of shape (*channels, *window). An initial array may leave out the channel axes of size 1."""
    init = foreign_array(init)
    if isinstance(init, np.ndarray | list) or is_sparse_matrix(init):
        init = dense_array(init)
        for axis, size in enumerate(channels):
            if size == 1 and init.ndim < len(channels) + len(window):
                init = np.expand_dims(init, axis)
        if not fits(init.shape, channels + window):
            raise ShapeError(f"a kernel of shape {channels + window} cannot start from an array of shape {init.shape}")
    return Parameter(channels + window, initializer_with_rank(init, filter_rank=len(window), output_rank=-1), name="W")


def bias_parameter(filters: int, spatial_rank: int, init: Any) -> Parameter:
    """`b`, with one number for each filter. An initial array of any other form keeps its shape."""
    init = foreign_array(init)
    # As it is, a vector broadcasts along the image's last axis, and CNTK's own tests rely on that.
    if isinstance(init, np.ndarray) and init.shape == (filters,) and filters > 1 and not dialect_of_new_leaf().is_cntk:
        init = init.reshape(filters, *[1] * spatial_rank)
    shape = init.shape if isinstance(init, np.ndarray) and init.ndim else (filters,) + (1,) * spatial_rank
    return Parameter(shape, init, name="b")


def insert_axes(x: Any, count: int, before_last: int) -> Any:
    """Add `count` axes of size 1 in front of the last `before_last`. The rank of `x` need not be known yet."""
    if not count:
        return x
    if not before_last:
        return reshape(x, (1,) * count, begin_axis=Axis.new_leading_axis())
    return reshape(x, (1,) * count, -before_last, -before_last)


def remove_axes(x: Any, count: int, before_last: int) -> Any:
    """The inverse of `insert_axes`."""
    return reshape(x, (), -before_last - count, -before_last or None) if count else x
