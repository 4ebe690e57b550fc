"""Declaring inputs that are sequences."""

from __future__ import annotations

import warnings
from typing import Any

from plait._src.base.errors import entry_point
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.variable import DEFAULT_DTYPE, Variable
from plait._src.model.ops import leaves


@entry_point
def input_variable(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis | None = None,
    name: str = "",
) -> Variable:
    """An input that takes a batch of sequences of any lengths, whose frames have this shape."""
    axes = Axis.default_batch_axis(), sequence_axis or Axis.default_dynamic_axis()
    return leaves.input_variable(shape, dtype, needs_gradient, is_sparse, axes, name)


@entry_point
def input(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    sequence_axis: Axis | None = None,
    name: str = "",
) -> Variable:
    """The older name of `sequence.input_variable`."""
    warnings.warn("sequence.input is now called sequence.input_variable", DeprecationWarning, stacklevel=3)
    return input_variable(shape, dtype, needs_gradient, is_sparse, sequence_axis, name)
