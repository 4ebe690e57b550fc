"""`Value`: a minibatch that is converted once and can be fed many times."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from dataclasses import replace
from numbers import Number
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.engine.ir.types import BOOL, Array
from plait._src.engine.runtime.batches import OF_SEQUENCES, Batch, Dims, continuing, rectangular
from plait._src.engine.runtime.devices import DeviceDescriptor, DeviceKind, check_device, current_device
from plait._src.engine.runtime.elements import sparse_element_type
from plait._src.engine.runtime.foreign import foreign_array
from plait._src.engine.runtime.packing import ONE_HOT_SKIP, BatchLike, numbers, pack, pack_one_hot
from plait._src.engine.runtime.sparse_rows import SparseMatrix, is_sparse_matrix
from plait._src.engine.runtime.views import NDArrayView, Viewable, sizes

SEQUENCE_START = 2
"""What a mask has at the first frame of a new sequence."""


class VariableLike(Protocol):
    """A `Variable`, or anything else that says what data it takes. The engine cannot import the class itself."""

    @property
    def shape(self) -> Dims: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def dynamic_axes(self) -> Sequence[object]: ...


class Value(Viewable):
    """A batch of samples or of sequences, dense or sparse, which is converted once and can be fed many times.

    Most values come from `create`, which takes every form of data and checks it against a variable, or from `one_hot`.
    The constructor takes only one array. `numpy.asarray` gives a copy of the data. Through DLPack, other libraries
    share its memory, unless it is read-only or sparse, or holds sequences that must be rearranged.

    Args:
        batch: One array, sparse matrix, `NDArrayView` or `Value`, but not a list. Which of its axes count samples and
            steps is settled when it is fed.
        seq_starts: A flag for each sequence: false if it continues the one in its place in the previous minibatch.
            With flags, the first two axes of `batch` are the sequences and their steps.
        device: Checked and otherwise ignored.

    Example:
        >>> x = P.input_variable(2)
        >>> value = P.Value(np.array([[1, 2], [3, 4]], np.float32))
        >>> (x * 10).eval({x: value}).tolist()
        [[10.0, 20.0], [30.0, 40.0]]
    """

    ONE_HOT_SKIP = ONE_HOT_SKIP
    """In `one_hot`, stands for a row of zeros."""

    _batch: Batch
    _variable: VariableLike | None = None
    """A variable that the batch is known to fit, which saves checking it on every step."""
    _given_shape: Dims | None = None
    """The shape of the data, where it had more or fewer axes of size one than the batch."""

    @entry_point
    def __init__(
        self,
        batch: ArrayLike | SparseMatrix | NDArrayView | Value,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
    ) -> None:
        check_device(device)
        view = NDArrayView.from_data(batch._view() if isinstance(batch, Value) else batch)
        flagged = seq_starts is not None and not _is_empty(seq_starts)
        if flagged:
            dynamic_axes = OF_SEQUENCES
        elif view.is_sparse and len(view.shape) > 1:
            dynamic_axes = 1
        else:
            dynamic_axes = 0
        elements = view._elements if view.is_sparse else np.asarray(view._elements, order="C")
        self._batch = rectangular(elements, view.shape, view.shape[dynamic_axes:], dynamic_axes)
        self._read_only = view.is_read_only
        if flagged:
            self._batch = continuing(self._batch, seq_starts)

    @staticmethod
    @entry_point
    def create(
        var: VariableLike,
        data: BatchLike,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> Value:
        """Check data against a variable and convert it, so that feeding it to that variable costs no more work.

        Args:
            var: The input variable, which gives the shape, the element type and the dynamic axes.
            data: An array, a sparse matrix, or a list with one for each sequence. It is copied, unless it is a `Value`.
            seq_starts: A flag for each sequence: false if it continues the one in its place in the previous minibatch,
                so that recurrences go on from their last state. That minibatch needs flags too, or no state is kept.
            device: Where the value will be used, or None for the default device. Dense data for a GPU is uploaded only
                once.
            read_only: Whether to protect the value's data from changes.

        Example:
            >>> x = P.sequence.input_variable(1)
            >>> total = P.layers.Recurrence(P.plus)(x)
            >>> total.eval({x: P.Value.create(x, [[1, 2]], seq_starts=[True])})[0].tolist()
            [[1.0], [3.0]]
            >>> total.eval({x: P.Value.create(x, [[10]], seq_starts=[False])})[0].tolist()
            [[13.0]]
        """
        check_device(device)
        if not hasattr(var, "dynamic_axes"):
            raise ArgumentError(f"Value.create takes the variable first and then its data, not {type(var).__name__}")
        try:
            value = value_of(batch_for(var, data, seq_starts))
        except DataError as error:
            batch = _with_more_axes(var, data) if seq_starts is None else None
            if batch is None:
                known_as = getattr(var, "name", "") or var
                error.message = f"{known_as!r} cannot take this data: {error.message}"
                raise
            value = value_of(batch)
        else:
            value._variable = var
            value._given_shape = _given_shape(value._batch, data)
        value._read_only = read_only
        if (device or current_device()).type() is DeviceKind.GPU and not value.is_sparse:
            value._batch = value._batch.stored()
        return value

    @staticmethod
    @entry_point
    def one_hot(
        batch: Sequence[int] | Sequence[Sequence[int] | Array] | Array,
        num_classes: int | Sequence[int],
        dtype: DTypeLike | None = None,
        device: DeviceDescriptor | None = None,
    ) -> Value:
        """Sparse one-hot vectors from class numbers.

        Args:
            batch: Integers from 0: a list of them for samples, or a list of lists for sequences. `Value.ONE_HOT_SKIP`
                gives a vector of zeros.
            num_classes: The length of each vector. If it is a shape, its last axis is the classes, and a sample takes a
                number for each of its rows.
            dtype: float32 or float64. None means float32.
            device: Checked and otherwise ignored.

        Example:
            >>> P.Value.one_hot([2, 0], 3).asarray().toarray().tolist()
            [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
            >>> P.Value.one_hot([[4, 0, 4], [2]], 5).shape
            (2, 3, 5)
        """
        check_device(device)
        shape = sizes(num_classes)
        if not shape or 0 in shape:
            raise ArgumentError(f"num_classes must be positive, not {num_classes}")
        return value_of(pack_one_hot(batch, shape, sparse_element_type(dtype)))

    @property
    def shape(self) -> Dims:
        """The shape of the whole batch, with every sequence as long as the longest.

        Samples that `create` was given as a list count as sequences of one step.
        """
        return self._batch.padded_shape if self._given_shape is None else self._given_shape

    @property
    def dtype(self) -> type[np.generic]:
        """The type of the elements, such as `np.float32`."""
        return self._batch.dtype.type

    @property
    def is_sparse(self) -> bool:
        """Whether only the non-zero elements are stored."""
        return self._batch.is_sparse

    @property
    def is_valid(self) -> bool:
        """Always true: a value owns its memory, so no later computation overwrites it."""
        return True

    @property
    def data(self) -> NDArrayView:
        """The batch as one array. Sequences are copied, and padded with zeros."""
        return self._view()

    @property
    def mask(self) -> Array:
        """For each sequence and step: 2 where a new sequence starts, 1 at its other steps, and 0 after its end.

        A sequence that continues an earlier one starts with 1. A sample counts as a sequence of one step.

        Example:
            >>> P.Value.one_hot([[4, 0, 4], [2]], 5).mask.tolist()
            [[2, 1, 1], [2, 0, 0]]
        """
        batch = self._batch
        lengths = batch.layout.lengths if batch.layout else np.ones(batch.count, int)
        mask = (np.arange(lengths.max(initial=0)) < lengths[:, None]).astype(np.int8)
        if batch.continues is None:
            mask[:, :1] *= SEQUENCE_START
        else:
            is_new = np.array(batch.continues) < 0
            mask[is_new, :1] *= SEQUENCE_START
        return mask

    @entry_point
    def as_sequences(self, variable: VariableLike | None = None) -> list[Array | SparseMatrix]:
        """A list with an array or a CSR matrix for each sequence, without padding.

        The frames get the shape of `variable`, or with None keep the one that they have. A dense value without
        sequences is split along its first axis.

        Example:
            >>> x = P.sequence.input_variable(1)
            >>> value = P.Value.create(x, [[1, 2, 3], [4]])
            >>> [sequence.tolist() for sequence in value.as_sequences()]
            [[[1.0], [2.0], [3.0]], [[4.0]]]
        """
        batch = self._batch
        if not batch.is_sparse and (batch.layout is None or self._given_shape is not None):
            array = np.asarray(self.asarray())
            return list(array) if array.ndim else [array]
        shape = batch.shape if variable is None else variable.shape
        if batch.layout is None:
            return rectangular(batch.rows, self.shape, shape, OF_SEQUENCES).unpacked()
        return batch.refitted(shape, OF_SEQUENCES, batch.dtype).unpacked()

    @entry_point
    def deep_clone(self, read_only: bool | None = None) -> Value:
        """A copy that shares nothing. `read_only` protects it from changes; with None, it is protected if this is."""
        if isinstance(read_only, DeviceDescriptor):
            raise ArgumentError("the deep_clone of a Value takes read_only, and no device")
        clone = value_of(replace(self._batch, rows=self._batch.rows.copy()))
        clone._variable = self._variable
        clone._given_shape = self._given_shape
        clone._read_only = self._read_only if read_only is None else read_only
        return clone

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def _view(self) -> NDArrayView:
        if self._batch.store is not None:
            self._batch.store.share()
        return NDArrayView._of(self._batch.padded(), self.shape, self._read_only)


def value_of(batch: Batch) -> Value:
    value = Value.__new__(Value)
    value._batch = batch
    return value


def batch_of(value: Value) -> Batch:
    return value._batch


def ready_batch(variable: VariableLike, data: Any) -> Batch | None:
    """The batch of a `Value` that was made for this very variable, which needs no check."""
    return data._batch if type(data) is Value and data._variable is variable else None


def _given_shape(batch: Batch, data: Any) -> Dims | None:
    """The shape that a value reports, if it is not the batch's. As in CNTK, listed samples are sequences of one."""
    if isinstance(data, list) and batch.dynamic_axes == 1:
        return batch.count, 1, *batch.shape
    if isinstance(data, np.ndarray | NDArrayView) or is_sparse_matrix(data):
        dims: Dims = data.shape
        has_same_elements = math.prod(dims) == math.prod(batch.padded_shape) and data.dtype != object
        if has_same_elements and dims != batch.padded_shape:
            return dims
    return None


def _with_more_axes(variable: VariableLike, data: Any) -> Batch | None:
    """Samples that suit a variable make a value even if it lacks their dynamic axes; they can feed another."""
    for axes in range(len(variable.dynamic_axes) + 1, OF_SEQUENCES + 1):
        try:
            batch = pack(data, variable.shape, axes, np.dtype(variable.dtype))
        except DataError:
            continue
        if variable.dynamic_axes or not (batch.is_sparse or batch.is_ragged):
            return batch
    return None


class MinibatchData:
    """The part of a minibatch for one input, as a minibatch source returns it. It can be fed wherever a `Value` can.

    Build one yourself only in a source of your own. Its length is the number of its sequences.

    Args:
        value: The data. An array or a sparse matrix is wrapped in a `Value`.
        num_sequences: How many sequences the data holds. A sample without a sequence axis counts as one.
        num_samples: How many samples, or frames, there are in all the sequences together.
        sweep_end: Whether the minibatch holds the last sample of a sweep through the data.

    Example:
        >>> words = P.Value.one_hot([[4, 0, 4], [2]], 5)
        >>> part = P.io.MinibatchData(words, num_sequences=2, num_samples=4, sweep_end=False)
        >>> len(part), part.shape, part.mask.tolist()
        (2, (2, 3, 5), [[2, 1, 1], [2, 0, 0]])
    """

    def __init__(
        self, value: Value | ArrayLike | SparseMatrix, num_sequences: int, num_samples: int, sweep_end: bool
    ) -> None:
        self._value = value if isinstance(value, Value) else Value(value)
        self._sequences = int(num_sequences)
        self._samples = int(num_samples)
        self.sweep_end = bool(sweep_end)

    @property
    def data(self) -> Value:
        """The data itself."""
        return self._value

    @property
    def num_sequences(self) -> int:
        """The number of sequences."""
        return self._sequences

    @property
    def num_samples(self) -> int:
        """The number of samples in all the sequences together."""
        return self._samples

    number_of_sequences = num_sequences
    number_of_samples = num_samples

    @property
    def end_of_sweep(self) -> bool:
        """Whether the minibatch holds the last sample of a sweep through the data."""
        return self.sweep_end

    @property
    def shape(self) -> Dims:
        """The shape of the data, with every sequence as long as the longest."""
        return self.data.shape

    @property
    def mask(self) -> Array:
        """For each sequence and step: 2 where a new sequence starts, 1 at its other steps, and 0 after its end."""
        return self.data.mask

    @property
    def is_sparse(self) -> bool:
        """Whether only the non-zero elements are stored."""
        return self.data.is_sparse

    def asarray(self) -> Array | SparseMatrix:
        """A copy as a NumPy array, or as a CSR matrix if it is sparse and has at most two axes.

        Sequences that are shorter than the longest are padded with zeros.
        """
        return self.data.asarray()

    def as_sequences(self, variable: VariableLike | None = None) -> list[Array | SparseMatrix]:
        """A list with an array or a CSR matrix for each sequence, without padding.

        The frames get the shape of `variable`, or with None keep the one that they have.
        """
        return self.data.as_sequences(variable)

    def __len__(self) -> int:
        return self._sequences

    def __repr__(self) -> str:
        return f"MinibatchData(data={self.data!r}, samples={self.num_samples}, seqs={self.num_sequences})"


def batch_for(variable: VariableLike, data: Any, seq_starts: Sequence[bool] | None = None) -> Batch:
    """`data` as the variable takes it. A `Value` that fits is used as it is. A pair may be (data, seq_starts)."""
    shape = variable.shape
    axes = len(variable.dynamic_axes)
    dtype = np.dtype(variable.dtype)
    if brings_flags(variable, data):
        data, seq_starts = data
    flagged = seq_starts is not None and not _is_empty(seq_starts)
    if isinstance(data, MinibatchData):
        data = data.data
    if isinstance(data, Value):
        batch = data._batch.refitted(shape, axes, dtype)
    else:
        if flagged:
            data = foreign_array(data)
        # The first axis of an array counts the sequences that the flags speak of.
        if flagged and isinstance(data, np.ndarray) and data.shape[:1] == np.asarray(seq_starts).shape:
            data = list(data)
        batch = pack(data, shape, axes, dtype)
    return continuing(batch, seq_starts) if flagged else batch


def _is_empty(seq_starts: object) -> bool:
    """An empty list says nothing of the sequences. What is no list at all is left for `continuing` to refuse."""
    return isinstance(seq_starts, Sized) and len(seq_starts) == 0


def brings_flags(variable: VariableLike, pair: Any) -> bool:
    """Whether this is (data, seq_starts), and not two items of data."""
    if type(pair) is not tuple or len(pair) != 2:
        return False
    data, flags = pair
    if flags is None:
        return True
    if len(variable.dynamic_axes) != 2 or not _is_row_of((bool, np.bool_), flags):
        return False
    could_be_sequence = getattr(data, "ndim", None) == 1 or _is_row_of((Number, np.bool_), data)
    if isinstance(flags, list):
        return not (could_be_sequence and np.dtype(variable.dtype) == BOOL)
    return len(flags) > 0 and not could_be_sequence


def _is_row_of(kinds: tuple[type, ...], items: Any) -> bool:
    is_row = isinstance(items, list | tuple) or (isinstance(items, np.ndarray) and items.ndim == 1)
    return is_row and all(isinstance(item, kinds) for item in items)


@entry_point
def asarray(value: BatchLike, dtype: DTypeLike | None = None) -> Array | SparseMatrix:
    """The numbers of `value` as a NumPy array, or as a CSR matrix if they are sparse and have at most two axes.

    Args:
        value: A `Value`, `NDArrayView`, `MinibatchData`, parameter or constant, or an array, a tensor or a nested list.
            Sequences are padded with zeros.
        dtype: The element type to convert to. None keeps the one that the numbers have.

    Example:
        >>> P.asarray(P.parameter(2, init=0.5)).tolist()
        [0.5, 0.5]
    """
    value = foreign_array(value)
    if hasattr(value, "asarray"):
        array = value.asarray()
    elif is_sparse_matrix(value):
        array = value
    else:
        array = numbers(value)
    return array if dtype is None else array.astype(dtype)


@entry_point
def asvalue(variable: VariableLike, data_array: BatchLike) -> Value:
    """`data_array` as a `Value` for the input `variable`, by `Value.create`. A `Value` is returned as it is, unchecked.

    Example:
        >>> P.asvalue(P.input_variable(2), np.ones((3, 2))).shape
        (3, 2)
    """
    return data_array if isinstance(data_array, Value) else Value.create(variable, data_array)
