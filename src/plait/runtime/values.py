"""`Value`: a minibatch that is converted once and can be fed many times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from plait.ir.errors import DataError, UnsupportedError, entry_point
from plait.ir.layout import Layout
from plait.ir.types import FLOAT32, DType
from plait.runtime.batches import Batch, Dims, fits, pack
from plait.runtime.devices import DeviceDescriptor, check_device, cpu


class Receiver(Protocol):
    """What a value needs to know of the variable that it is for."""

    @property
    def shape(self) -> Dims: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def dynamic_axes(self) -> Sequence[object]: ...


class Value:
    """A batch of samples or of sequences, dense or sparse."""

    _batch: Batch
    _receiver: Receiver | None = None
    """A variable that the batch is known to fit, which saves checking it on every step."""

    @classmethod
    def _of(cls, batch: Batch) -> Value:
        value = cls.__new__(cls)
        value._batch = batch
        return value

    @staticmethod
    @entry_point
    def create(
        var: Receiver,
        data: Any,
        seq_starts: Sequence[bool] | None = None,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
    ) -> Value:
        """Convert data for the variable `var`: an array, a sparse matrix, or a list with one for each sequence."""
        check_device(device)
        if seq_starts is not None and not all(seq_starts):
            raise UnsupportedError("seq_starts: a sequence cannot continue from the previous minibatch")
        value = Value._of(batch_for(var, data))
        value._receiver = var
        return value

    @staticmethod
    @entry_point
    def one_hot(
        batch: Sequence[Any], num_classes: int, dtype: Any = None, device: DeviceDescriptor | None = None
    ) -> Value:
        """Sparse one-hot rows from class numbers: a list of them for samples, or a list of lists for sequences."""
        import scipy.sparse

        check_device(device)
        layout = Layout.of([len(sequence) for sequence in batch]) if len(batch) and np.ndim(batch[0]) else None
        classes = np.concatenate(batch)[layout.position] if layout else np.asarray(batch)
        if (wrong := (classes < 0) | (classes >= num_classes) | (classes % 1 != 0)).any():
            raise DataError(f"{classes[wrong][0]} is not the number of one of {num_classes} classes")
        parts = (
            np.ones(len(classes), dtype or FLOAT32),
            classes.astype(np.int32),
            np.arange(len(classes) + 1, dtype=np.int32),
        )
        rows = scipy.sparse.csr_matrix(parts, (len(classes), num_classes))
        return Value._of(Batch(rows, (num_classes,), 2 if layout else 1, layout))

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self._batch.dtype.type

    @property
    def is_sparse(self) -> bool:
        """Whether only the non-zero elements are stored."""
        return self._batch.is_sparse

    @property
    def device(self) -> DeviceDescriptor:
        """Where the data is."""
        return cpu()

    def __len__(self) -> int:
        return self._batch.count


def batch_for(variable: Receiver, data: Any) -> Batch:
    """`data` as the variable takes it. A `Value` that fits is used as it is."""
    shape, axes = variable.shape, len(variable.dynamic_axes)
    dtype: DType = np.dtype(variable.dtype)
    if not isinstance(data, Value):
        return pack(data, shape, axes, dtype)
    batch = data._batch
    if batch.dynamic_axes == axes and batch.dtype == dtype and fits(batch.shape, shape):
        return batch
    return pack(batch.unpacked(), shape, axes, dtype)
