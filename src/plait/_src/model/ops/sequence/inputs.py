"""Declaring inputs that are sequences."""

from __future__ import annotations

import warnings

from numpy.typing import DTypeLike

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import ShapeLike
from plait._src.model.graph.variable import DEFAULT_DTYPE, Variable
from plait._src.model.ops import leaves


@entry_point
def input_variable(
    shape: ShapeLike,
    dtype: DTypeLike = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis | None = None,
    name: str = "",
) -> Variable:
    """An input that takes a batch of sequences of any lengths: a list with an array of frames for each.

    For ids, give it `dtype=np.int64`.

    Args:
        shape: The shape of one frame, or its size; `()` for a scalar. A size may be `FreeDimension`, which each call
            settles anew, or `InferredDimension`, which the first use settles.
        dtype: The element type. Unless it is given here or in `default_options`, it is float32.
        needs_gradient: Whether `grad` and `backward` can give a gradient for this input.
        is_sparse: Whether the data is mostly zeros, as one-hot vectors are. Products then read only the other elements.
        sequence_axis: Inputs on one axis have equal lengths, and can be paired frame by frame. None is the axis that
            inputs share by default. Give an input with other lengths its own, such as `Axis("target")`.
        name: The input's name, which may stand for it in a dict of data.

    Example:
        >>> x = P.sequence.input_variable(2)
        >>> [each.shape for each in P.tanh(x).eval([np.ones((5, 2)), np.ones((3, 2))])]
        [(5, 2), (3, 2)]
    """
    if not isinstance(sequence_axis, Axis | None):
        raise ArgumentError(f'sequence_axis must be an Axis, such as Axis("target"), not {sequence_axis!r}')
    axes = Axis.default_batch_axis(), sequence_axis or Axis.default_dynamic_axis()
    return leaves.input_variable(shape, dtype, needs_gradient, is_sparse, axes, name)


@entry_point
def input(
    shape: ShapeLike,
    dtype: DTypeLike = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis | None = None,
    name: str = "",
) -> Variable:
    """The older name of `sequence.input_variable`, which makes an input for sequences. It warns that it is deprecated.

    Args:
        shape: The shape of one frame, or its size; `()` for a scalar. A size may be `FreeDimension`, which each call
            settles anew, or `InferredDimension`, which the first use settles.
        dtype: The element type. Unless it is given here or in `default_options`, it is float32.
        needs_gradient: Whether `grad` and `backward` can give a gradient for this input.
        is_sparse: Whether the data is mostly zeros, as one-hot vectors are. Products then read only the other elements.
        sequence_axis: Inputs on one axis have equal lengths, and can be paired frame by frame. None is the axis that
            inputs share by default. Give an input with other lengths its own, such as `Axis("target")`.
        name: The input's name, which may stand for it in a dict of data.
    """
    warnings.warn("sequence.input is now called sequence.input_variable", DeprecationWarning, stacklevel=3)
    return input_variable(shape, dtype, needs_gradient, is_sparse, sequence_axis, name)
