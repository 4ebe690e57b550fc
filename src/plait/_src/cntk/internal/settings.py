"""Shapes, axes and element types, in the forms that CNTK's native module took. That counts axes from the other end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dimensions import as_real_dtype

_UNKNOWN_TYPE = 0
_TYPE_CODES = {np.float32: 1, np.float64: 2}


def is_string(s: Any) -> bool:
    return isinstance(s, str)


# Sizes


def as_tuple(x: Any) -> tuple[Any, ...]:
    """One number stands for a tuple of one."""
    return (x,) if np.isscalar(x) else tuple(x)


def sanitize_shape(shape: Any) -> tuple[Any, ...]:
    return as_tuple(shape)


def sanitize_pooling_args(pooling_window_shape: Any, strides: Any, auto_padding: Sequence[bool]) -> tuple[Any, ...]:
    return as_tuple(pooling_window_shape), as_tuple(strides), list(auto_padding)[::-1]


def sanitize_convolution_args(strides: Any, sharing: Sequence[bool], auto_padding: Sequence[bool]) -> tuple[Any, ...]:
    return as_tuple(strides), list(sharing)[::-1], list(auto_padding)[::-1]


# Axes


def _listed(axes: Any) -> list[Any]:
    return list(axes) if isinstance(axes, list | tuple) else [axes]


@entry_point
def sanitize_axis(axis: Any) -> Axis:
    """A static axis is mirrored, and None is all of them."""
    if axis is None:
        return Axis.all_static_axes()
    given = axis if isinstance(axis, Axis) else Axis(axis)
    if given.is_static_axis and given != Axis.new_leading_axis():
        return Axis(-1 - given.static_axis_index())
    return given


@entry_point
def sanitize_axis_list(axes: Any) -> list[Axis]:
    return [sanitize_axis(axis) for axis in _listed(axes)]


@entry_point
def sanitize_multi_axis_reduction_list(axes: Any) -> list[Axis]:
    listed = sanitize_axis_list(axes)
    if sequences := [axis for axis in listed if axis.is_sequence_axis]:
        raise ArgumentError(f"a reduction over a list of axes cannot take the sequence axis {sequences[0].name!r}")
    return listed


@entry_point
def sanitize_dynamic_axes(axes: Any) -> tuple[Axis, ...]:
    listed = _listed(axes)
    if not all(isinstance(axis, Axis) for axis in listed):
        raise ArgumentError(f"the dynamic axes must each be an Axis, unlike in {axes!r}")
    return tuple(listed[::-1])


@entry_point
def sanitize_permutation(perm: Sequence[int]) -> list[int]:
    rank = len(perm)
    positions = [axis + rank if axis < 0 else axis for axis in perm]
    if sorted(positions) != list(range(rank)):
        raise ArgumentError(f"{perm!r} does not name each of {rank} axes once")
    return [rank - 1 - position for position in positions[::-1]]


# Element types


@entry_point
def sanitize_dtype_numpy(dtype: Any) -> Any:
    """NumPy's class for the elements. CNTK keeps integers as float32."""
    return as_real_dtype(dtype).type


@entry_point
def sanitize_precision(precision: Any) -> Any:
    """Like `sanitize_dtype_numpy`, and None for a type that is not known yet."""
    return None if precision is None or precision == _UNKNOWN_TYPE else sanitize_dtype_numpy(precision)


@entry_point
def sanitize_dtype_cntk(dtype: Any) -> int:
    """The native module's number for an element type."""
    return _TYPE_CODES.get(sanitize_precision(dtype), _UNKNOWN_TYPE)


@entry_point
def data_type_to_dtype(data_type: int) -> Any:
    """The inverse of `sanitize_dtype_cntk`."""
    return sanitize_precision(data_type) or object


@entry_point
def sanitize_random_args(shape: Any, dtype: Any) -> tuple[tuple[Any, ...], int]:
    return as_tuple(shape), sanitize_dtype_cntk(resolve_default(None, "dtype", dtype) or np.float32)
