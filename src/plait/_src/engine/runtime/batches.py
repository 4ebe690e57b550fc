"""A minibatch of one variable, packed as programs read it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.base.memos import cached_property
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import Array, DType
from plait._src.engine.runtime.elements import converted
from plait._src.engine.runtime.sparse_rows import csr, offsets, take_rows, with_width

Dims = tuple[int, ...]
"""A declared shape. A negative entry stands for any size."""

OF_SEQUENCES = 2
"""The `dynamic_axes` of a batch of sequences, which is the most that there are."""


def fits(found: Dims, shape: Dims) -> bool:
    """Whether data of the shape `found` has the declared `shape`."""
    if found == shape:
        return True
    return len(found) == len(shape) and all(want < 0 or have == want for have, want in zip(found, shape, strict=True))


def across_checkpoint(position: int) -> int:
    """Turns a position in the last minibatch before a checkpoint into an entry of `Batch.continues`, and back.

    The entry is negative, so the sequence is new to all but a trainer that has restored the state of that minibatch.
    """
    return -2 - position


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` is an array (rows, *shape), or a valid CSR matrix with a row for each of those rows.

    `dynamic_axes` is 0 for a single value, 1 for samples, and 2 for sequences, whose rows follow `layout`.
    `continues` gives, for each sequence, the position in the previous minibatch of the sequence that it continues,
    or -1 if it is new; see also `across_checkpoint`. It is None where no one has said, and then no state is kept for
    the next minibatch.
    """

    rows: Any
    shape: Dims
    dynamic_axes: int
    layout: Layout | None = None
    continues: tuple[int, ...] | None = None
    store: Store | None = field(default=None, init=False)
    """The owner of `rows`, if they may stay on a card from call to call."""

    def stored(self) -> Batch:
        """A copy of a dense batch, which a card needs to upload only once."""
        batch = replace(self, rows=self.rows.copy())
        object.__setattr__(batch, "store", Store(batch.rows))
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "store": None}

    @staticmethod
    def of_output(rows: Any, shape: Dims, dynamic_axes: int, layout: Layout | None = None) -> Batch:
        """A batch from rows as programs return them. Dense ones bring their own shape."""
        if isinstance(rows, np.ndarray):
            return Batch(rows, rows.shape[1:], dynamic_axes, layout)
        return Batch(with_width(rows, math.prod(shape)), shape, dynamic_axes, layout)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.rows, np.ndarray)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.rows.dtype
        return dtype

    @property
    def count(self) -> int:
        """The number of sequences or samples."""
        return len(self.layout.key) if self.layout else int(self.rows.shape[0])

    @property
    def is_ragged(self) -> bool:
        return self.layout is not None and self.layout.rows != self.count * self.layout.longest

    @property
    def padded_shape(self) -> Dims:
        """The shape of one array that holds the batch, with every sequence as long as the longest."""
        longest = self.layout.longest if self.layout else 1
        return (self.count, longest)[: self.dynamic_axes] + self.shape

    @cached_property
    def outline(self) -> tuple[object, ...]:
        """Everything but the numbers. Batches with equal outlines share sizes and tables."""
        return self.layout or self.count, self.shape, self.is_sparse

    @cached_property
    def program_input(self) -> Any:
        """The rows as programs take them: a sparse matrix has just the last axis as its columns."""
        return with_width(self.rows, math.prod(self.shape[-1:])) if self.is_sparse else self.rows

    def frames(self) -> Any:
        """The rows of each sequence in turn."""
        if self.layout is None:
            return self.rows
        if self.is_sparse:
            return take_rows(self.rows, self.layout.end_to_end(np.arange(self.layout.rows)))
        return self.layout.end_to_end(self.rows)

    def padded(self) -> Any:
        """The rows of each sequence in turn, with rows of zeros after the shorter ones."""
        if self.layout is None or not self.is_ragged:
            return self.frames()
        layout = self.layout
        places = layout.owner * layout.longest + layout.time
        height = self.count * layout.longest
        if not self.is_sparse:
            rows = np.zeros((height, *self.shape), self.dtype)
            rows[places] = self.rows
            return rows
        frames = self.frames()
        counts = np.zeros(height, np.int64)
        counts[places] = np.diff(self.rows.indptr)
        return csr(frames.data, frames.indices, offsets(counts), frames.shape[1])

    def unpacked(self) -> Any:
        """A list with an array for each sequence; else one array, with a leading axis if there are samples.

        Sparse data comes as CSR matrices where two axes suffice.
        """
        frames = self.frames()
        rank = len(self.shape) + 1 if self.dynamic_axes else len(self.shape)
        if rank > 2 and self.is_sparse:
            frames = frames.toarray().reshape(frames.shape[0], *self.shape)
        if self.layout is not None:
            ends = np.cumsum(self.layout.lengths).tolist()
            return [frames[end - length : end] for end, length in zip(ends, self.layout.key, strict=True)]
        if self.dynamic_axes:
            return frames
        return frames.reshape(self.shape) if isinstance(frames, np.ndarray) else self.program_input

    def refitted(self, shape: Dims, dynamic_axes: int, dtype: DType) -> Batch:
        """The batch as an input of that shape, those axes and that type takes it."""
        batch = self if self.dtype == dtype else replace(self, rows=self._rows_as(dtype))
        if self.dynamic_axes == dynamic_axes and fits(self.shape, shape):
            return batch
        found = _same_sample(self.shape, shape) if self.dynamic_axes and dynamic_axes else None
        if found is not None:
            rows = _shaped(batch.rows, found)
            if dynamic_axes == self.dynamic_axes:
                return Batch(rows, found, dynamic_axes, self.layout, self.continues)
            if self.layout and self.layout.longest == 1 and not self.is_ragged:
                return Batch(rows, found, dynamic_axes=1)
        if self.layout and dynamic_axes < OF_SEQUENCES and self.layout.longest > 1 and len(shape) <= len(self.shape):
            raise DataError(
                f"it has no sequence axis, and got sequences of up to {self.layout.longest} steps",
                hint="Declare it with sequence.input_variable.",
            )
        if self.is_ragged:
            raise misfit(shape, self.shape, "samples")
        return rectangular(batch.frames(), self.padded_shape, shape, dynamic_axes)

    def _rows_as(self, dtype: DType) -> Any:
        """Only floats are ever sparse."""
        if not self.is_sparse:
            return converted(self.rows, dtype)
        if dtype.kind == "f":
            return self.rows.astype(dtype)
        return converted(self.rows.toarray().reshape(self.rows.shape[0], *self.shape), dtype)


def misfit(shape: Dims, dims: Dims, what: str) -> DataError:
    """The error for data of the wrong shape, with the likeliest cure."""
    extra = len(dims) - len(shape)
    takes_vectors = len(shape) == 1 and shape[0] > 1
    has_single_numbers = len(dims) <= 1 or dims[-1] == 1
    hint = ""
    if extra >= 0 and sorted(dims[extra:]) == sorted(shape):
        hint = f"Its axes are in another order: use transpose{_order_that_gives(shape, dims)}."
    elif any(math.prod(dims[n:]) == math.prod(shape) for n in range(len(dims))):
        hint = f"Reshape it to {(-1, *shape)}."
    elif takes_vectors and has_single_numbers and what != "samples":
        hint = f"If these are class numbers, feed Value.one_hot(numbers, {shape[0]})."
    return DataError(f"it takes samples of shape {shape}, and got {what} of shape {dims}", hint=hint)


def _order_that_gives(shape: Dims, dims: Dims) -> tuple[int, ...]:
    """The order of the axes of `dims` in which the last ones are `shape`. Any before those stay."""
    order = list(range(len(dims) - len(shape)))
    for size in shape:
        candidates = [axis for axis in range(len(dims)) if dims[axis] == size and axis not in order]
        order.append(candidates[0])
    return tuple(order)


def _same_sample(found: Dims, shape: Dims) -> Dims | None:
    """The shape to read a sample as. Files hold samples flat, so a vector may take any shape of its size."""
    if fits(found, shape):
        return found
    is_free = min(shape, default=0) < 0
    if is_free or math.prod(found) != math.prod(shape):
        return None
    have = [size for size in found if size != 1]
    want = [size for size in shape if size != 1]
    is_either_a_vector = len(have) <= 1 or len(want) <= 1
    return shape if have == want or is_either_a_vector else None


def _shaped(rows: Any, shape: Dims) -> Any:
    return rows.reshape(len(rows), *shape) if isinstance(rows, np.ndarray) else rows


def rectangular(data: Any, dims: Dims, shape: Dims, dynamic_axes: int) -> Batch:
    """Read an array of shape `dims`, dense or CSR, as ([sequences,] [steps,] *shape). They may share memory."""
    extra = len(dims) - len(shape)
    leading = dims[:extra]
    found = dims[extra:]
    if extra < 0 or not fits(found, shape):
        raise misfit(shape, dims, "an array")
    if any(n != 1 for n in leading[dynamic_axes:]):
        takes = ("one value", "a batch of samples", "a batch of sequences of samples")[dynamic_axes]
        could_be_sequences = dynamic_axes == 1 and extra == 2
        raise DataError(
            f"it takes {takes} of shape {shape}, and got an array of shape {dims}",
            hint="For sequences, declare it with sequence.input_variable." if could_be_sequences else "",
        )
    height = math.prod(leading)
    rows = data.reshape(height, *found) if isinstance(data, np.ndarray) else with_width(data, math.prod(found))
    if dynamic_axes < OF_SEQUENCES:
        return Batch(rows, found, dynamic_axes)
    if extra >= 2:
        count, steps = leading[:2]
    else:  # One sequence, or one frame.
        count = 1
        steps = height
    layout = Layout.of((steps,) * count)
    return Batch(in_layout(rows, layout), found, OF_SEQUENCES, layout)


def in_layout(frames: Any, layout: Layout) -> Any:
    """Pack the frames of each sequence in turn. The result may share their memory."""
    return frames if len(layout.key) == 1 or layout.longest == 1 else take_rows(frames, layout.position)


def continuing(batch: Batch, seq_starts: Any) -> Batch:
    """The batch with each sequence whose flag is false marked as continuing the one in its place."""
    flags: Array = np.asarray(seq_starts)
    if batch.layout is None:
        raise DataError("seq_starts were given, but it has no sequence axis")
    if flags.shape != (batch.count,) or flags.dtype.kind not in "biu":
        raise DataError(f"seq_starts must be a list with True or False for each of its {batch.count} sequences")
    return replace(batch, continues=tuple(np.where(flags, -1, np.arange(len(flags))).tolist()))
