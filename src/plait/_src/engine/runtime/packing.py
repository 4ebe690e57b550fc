"""Turning the user's arrays, lists and sparse matrices into batches. A batch never shares their memory."""

from __future__ import annotations

import itertools
import math
from typing import Any, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, DataError
from plait._src.engine.backends.arena import aligned_empty
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import FLOAT64, Array, DType
from plait._src.engine.runtime.batches import OF_SEQUENCES, Batch, Dims, fits, in_layout, misfit, rectangular
from plait._src.engine.runtime.elements import check_convertible, converted
from plait._src.engine.runtime.foreign import foreign_array
from plait._src.engine.runtime.sparse_rows import checked_copy, csr, is_sparse_matrix, offsets, with_width
from plait._src.engine.runtime.views import NDArrayView

ONE_HOT_SKIP = 2**32 - 1


BatchLike: TypeAlias = Any
"""A batch: an array of samples, a list of sequences, SciPy's sparse matrices, a `Value`, or a DLPack tensor."""


def pack(data: Any, shape: Dims, dynamic_axes: int, dtype: DType) -> Batch:
    """Convert the data for one input. One sample or sequence may stand for a batch of one."""
    if isinstance(data, np.ndarray) and data.dtype.kind == "O" and data.ndim:
        data = list(data)
    data = foreign_array(data)
    if dtype.kind != "f" and _holds_sparse(data):
        batch = pack(data, shape, dynamic_axes, FLOAT64)
        return batch.refitted(batch.shape, dynamic_axes, dtype)
    if isinstance(data, list | tuple):
        if dynamic_axes == OF_SEQUENCES:
            return _pack_sequences(data, shape, dtype)
        if dynamic_axes == 1 and len(data) and _is_sparse(data[0]):
            return _pack_sequences(data, shape, dtype).refitted(shape, dynamic_axes, dtype)
        if dynamic_axes == 1 and len(data) and isinstance(data[0], np.ndarray) and data[0].ndim < len(shape):
            raise misfit(shape, data[0].shape, "as item 0 an array")
    if _is_sparse(data):
        return rectangular(checked_copy([_matrix(data)], dtype), _sparse_dims(data, shape), shape, dynamic_axes)
    array = numbers(data)
    dims = array.shape
    if array.ndim <= 1 and dynamic_axes and not fits(dims, shape):
        dims = _flat_dims(array, shape) or dims
    elif array.ndim == 0 and math.prod(shape) == 1:
        dims = shape
    check_convertible(array, dtype)
    copy = aligned_empty(dims, dtype)
    copy[...] = array.reshape(dims)
    return rectangular(copy, dims, shape, dynamic_axes)


def numbers(data: Any) -> Array:
    """`data` as an array of real numbers of any type."""
    data = foreign_array(data)
    try:
        array = np.asarray(data)
    except ValueError:
        hint = "To feed sequences, declare the input with sequence.input_variable."
        raise DataError("the rows differ in length", hint=hint) from None
    if array.dtype.kind not in "biuf":
        raise _not_real_numbers(array)
    return array


def _not_real_numbers(array: Array) -> DataError:
    found = array.dtype.type.__name__
    hint = "Map words to numbers first." if array.dtype.kind in "SU" else ""
    if array.dtype.kind == "O" and array.size:
        if huge := [x for x in array.flat if isinstance(x, int) and abs(x) >= 2**63]:
            return DataError(f"{huge[0]} is out of the range of int64")
        found = type(array.flat[0]).__name__
        if _is_sparse(array.flat[0]):
            hint = "Give each sparse sequence as one matrix."
    return DataError(f"the elements must be real numbers, not {found.rstrip('_')}", hint=hint)


def _flat_dims(array: Array, shape: Dims) -> Dims | None:
    """No samples, and samples of one element each, may come without their axes."""
    if array.size == 0 or (math.prod(shape) == 1 and min(shape, default=1) > 0):
        return array.size, *(max(n, 0) for n in shape)
    return None


def _is_sparse(data: object) -> bool:
    return data.is_sparse if isinstance(data, NDArrayView) else is_sparse_matrix(data)


def _holds_sparse(data: Any) -> bool:
    if isinstance(data, list | tuple) and data:
        return _is_sparse(data[0])
    return _is_sparse(data)


def _matrix(data: Any) -> Any:
    return data._elements if isinstance(data, NDArrayView) else data


def _sparse_dims(data: Any, shape: Dims) -> Dims:
    """A matrix has only two axes, so its rows may be whole samples or their last axes."""
    dims: Dims = data.shape
    if isinstance(data, NDArrayView) or len(shape) == 1 or min(shape, default=1) <= 0:
        return dims
    size = math.prod(shape)
    elements = math.prod(dims)
    if dims[-1] in (size, *shape[-1:]) and elements % size == 0:
        return elements // size, *shape
    return dims


def _sequence_dims(dims: Dims, shape: Dims, number: int) -> Dims:
    """(steps, *shape), for the item of a list that has this number. One frame may stand for a sequence."""
    if dims and fits(dims[1:], shape):
        return dims
    if fits(dims, shape):
        return 1, *dims
    raise misfit(shape, dims, f"as item {number} an array")


def _dense_sequence(data: Any, shape: Dims, dtype: DType, number: int) -> Array:
    array = numbers(data) if dtype.kind == "f" else converted(numbers(data), dtype)
    dims = None
    if array.ndim <= 1 and not fits(array.shape, shape):
        dims = _flat_dims(array, shape)
    return array.reshape(dims or _sequence_dims(array.shape, shape, number))


def _pack_sequences(data: Any, shape: Dims, dtype: DType) -> Batch:
    if not len(data):
        raise DataError("the list holds no sequence")
    if _is_sparse(data[0]):
        return _pack_sparse_sequences(data, shape, dtype)
    parts = []
    for number, item in enumerate(data):
        if type(item) is np.ndarray and item.ndim and item.shape[1:] == shape and item.dtype == dtype:
            parts.append(item)
        else:
            parts.append(_dense_sequence(item, shape, dtype, number))
    layout = Layout.of([len(part) for part in parts])
    parts = [part for part in parts if len(part)] or parts[:1]
    found = _common_shape([part.shape for part in parts], shape)
    rows = aligned_empty((layout.rows, *found), dtype)
    if len(parts) == 1 or layout.longest == 1:
        np.concatenate(parts, out=rows)
    else:
        np.concatenate(parts, dtype=dtype).take(layout.position, axis=0, out=rows, mode="clip")
    return Batch(rows, found, OF_SEQUENCES, layout)


def _pack_sparse_sequences(data: Any, shape: Dims, dtype: DType) -> Batch:
    if not all(map(_is_sparse, data)):
        raise DataError("the list mixes sparse and dense items")
    dims = [_sequence_dims(_sparse_dims(item, shape), shape, number) for number, item in enumerate(data)]
    found = _common_shape(dims, shape)
    parts = list(map(_matrix, data))
    size = math.prod(found)
    if len({part.shape[-1] for part in parts}) > 1:
        parts = [with_width(checked_copy([part], dtype), size) for part in parts]
    layout = Layout.of([of_sequence[0] for of_sequence in dims])
    frames = with_width(checked_copy(parts, dtype), size)
    return Batch(in_layout(frames, layout), found, OF_SEQUENCES, layout)


def _common_shape(sequences: list[Dims], shape: Dims) -> Dims:
    """That of the samples of all these sequences. Only where `shape` has a free dimension can they differ."""
    found = sequences[0][1:]
    if found != shape:
        for dims in sequences:
            if dims[1:] != found:
                raise DataError(f"samples must have one shape within a batch, and have both {found} and {dims[1:]}")
    return found


def pack_one_hot(data: Any, shape: Dims, dtype: DType) -> Batch:
    """Sparse samples from class numbers, each of which fills the last axis of `shape` once."""
    classes, lengths = _class_numbers(foreign_array(data))
    width = shape[-1]
    group = math.prod(shape[:-1])
    if group > 1:
        counts = lengths or [len(classes)]
        if uneven := [count for count in counts if count % group]:
            raise DataError(f"a sample of shape {shape} takes {group} class numbers, but {uneven[0]} were given")
        if lengths:
            lengths = [length // group for length in lengths]
    layout = Layout.of(lengths) if lengths else None
    if layout:
        classes = in_layout(classes.reshape(-1, group), layout).ravel()
    starts = np.arange(len(classes) + 1, dtype=np.int32)
    if len(classes) and not 0 <= classes.min() <= classes.max() < width:
        kept = classes != np.int64(ONE_HOT_SKIP)
        classes = classes[kept]
        starts = offsets(kept)
        wrong = classes[(classes < 0) | (classes >= np.int64(width))]
        if len(wrong):
            raise DataError(
                f"one_hot got the class number {wrong[0]}, but there are {width} classes, numbered from 0",
                hint="For a row of zeros, use Value.ONE_HOT_SKIP." if wrong[0] < 0 else "",
            )
    rows = csr(np.ones(len(classes), dtype), classes.astype(np.int32), starts, width)
    dynamic_axes = OF_SEQUENCES if layout else 1
    return Batch(with_width(rows, group * width), shape, dynamic_axes, layout)


def _class_numbers(data: Any) -> tuple[Array, list[int] | None]:
    """All the numbers in turn, and the lengths of the sequences if there are any."""
    try:
        lengths = [len(sequence) for sequence in data] if hasattr(data[0], "__len__") else None
        if lengths is None:
            classes = np.asarray(data)
        elif isinstance(data[0], np.ndarray):
            classes = np.concatenate([sequence for sequence in data if len(sequence)] or [np.zeros(0, int)])
        else:
            classes = np.array(list(itertools.chain.from_iterable(data)))
    except (LookupError, TypeError, ValueError):
        classes = None
    if classes is None or classes.ndim != 1:
        raise ArgumentError("one_hot takes a list of class numbers, or a list with such a list for each sequence")
    if classes.size and classes.dtype.kind not in "iu":
        raise ArgumentError(f"one_hot takes class numbers as integers, not {classes.dtype}")
    return classes, lengths
