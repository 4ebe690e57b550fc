"""`NDArrayView`: a dense or sparse array of any rank."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait._src.base.errors import ArgumentError, DataError, PlaitError, ShapeError, entry_point
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.devices import DeviceDescriptor, check_device, cpu
from plait._src.engine.runtime.elements import check_convertible, element_type, sparse_element_type, type_that_holds
from plait._src.engine.runtime.foreign import DLPACK_CPU, dense_array, foreign_array
from plait._src.engine.runtime.sparse_rows import SparseMatrix, checked_copy, is_sparse_matrix, take_rows, with_width


def sizes(shape: Any) -> Dims:
    """A shape from one size or several."""
    try:
        found = tuple(map(operator.index, shape)) if hasattr(shape, "__iter__") else (operator.index(shape),)
    except TypeError:
        raise ArgumentError(f"a shape is a whole number or a tuple of them, not {shape!r}") from None
    if min(found, default=0) < 0:
        raise ArgumentError(f"the shape of data cannot have a negative size: {found}")
    return found


class Viewable(abc.ABC):
    """What views and values have in common.

    `numpy.asarray` gives a copy. Through DLPack, as in `torch.from_dlpack`, other libraries share the memory, unless
    it is read-only or sparse, or holds sequences that must be rearranged.
    """

    _read_only = False

    @property
    @abc.abstractmethod
    def shape(self) -> Dims:
        """The size of each axis."""

    @abc.abstractmethod
    def _view(self) -> NDArrayView: ...

    @property
    def device(self) -> DeviceDescriptor:
        """Always the processor, even if a GPU keeps a copy of the data."""
        return cpu()

    @property
    def is_read_only(self) -> bool:
        """Whether the data is protected from `set_value`, and from libraries that would share its memory."""
        return self._read_only

    def asarray(self) -> Array | SparseMatrix:
        """A copy as a NumPy array, or as a CSR matrix if it is sparse and has at most two axes.

        Sequences that are shorter than the longest are padded with zeros.
        """
        view = self._view()
        if view.is_sparse and len(view.shape) > 2:
            return view._dense()
        return view._elements.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False and not self._is_one_array():
            raise DataError(f"{self!r} is sparse or packed, so it cannot become an array without a copy")
        return np.array(self._shared(), dtype, copy=copy is not False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False and not self._is_one_array():
            raise BufferError(f"{self!r} is sparse or packed, so it cannot be exported without a copy")
        # Not every library respects DLPack's mark for read-only data.
        array = self._shared()
        if self._read_only and copy is None:
            array = array.copy()
        return array.__dlpack__(copy=copy, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

    def _is_one_array(self) -> bool:
        """Whether `_view` gives the data itself, and not a new copy each time."""
        first, second = self._view(), self._view()
        return not first.is_sparse and (np.may_share_memory(first._elements, second._elements) or 0 in self.shape)

    def _shared(self) -> Array:
        array = self._view()._dense().view()
        if self._read_only:
            array.flags.writeable = False
        return array

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.shape))
        return f"{type(self).__name__}([{shape}], {self.device})"


class NDArrayView(Viewable):
    """A dense or sparse array of any rank, as CNTK's programs use it. A NumPy array serves wherever one is taken.

    The constructor makes a dense one of zeros, and the `from_` methods convert data. `numpy.asarray` gives a copy.
    Through DLPack, as in `torch.from_dlpack`, other libraries share the memory, unless it is read-only or sparse.

    Args:
        shape: The size of each axis, or one size for a vector.
        data_type: The element type: float32, float64, int32, int64 or bool. None means float32.
        device: Checked and otherwise ignored, here and in the methods: a view is always in main memory.

    Example:
        >>> view = P.NDArrayView((2, 3), np.float32)
        >>> view.set_value(7)
        >>> view.asarray().tolist()
        [[7.0, 7.0, 7.0], [7.0, 7.0, 7.0]]
    """

    _elements: Any
    """An array, or a valid CSR matrix whose columns are the last axis."""
    _shape: Dims

    @entry_point
    def __init__(
        self, shape: int | Sequence[int], data_type: DTypeLike | None, device: DeviceDescriptor | None = None
    ) -> None:
        check_device(device)
        self._shape = sizes(shape)
        self._elements = np.zeros(self._shape, element_type(data_type))

    @staticmethod
    def _of(elements: Any, shape: Dims, read_only: bool = False) -> NDArrayView:
        view = NDArrayView.__new__(NDArrayView)
        if isinstance(elements, np.ndarray):
            view._elements = elements.reshape(shape)
        else:
            view._elements = with_width(elements, math.prod(shape[-1:]))
        view._shape = shape
        view._read_only = read_only
        return view

    @staticmethod
    @entry_point
    def from_dense(
        np_array: ArrayLike, device: DeviceDescriptor | None = None, read_only: bool = False, borrow: bool = False
    ) -> NDArrayView:
        """A view with the numbers of a NumPy array, or of another library's tensor.

        Args:
            np_array: The data. Bools, floats and integers of 32 bits or more keep their numbers exactly. Shorter
                integers become float32. NumPy's float16 is refused.
            device: Checked and otherwise ignored.
            read_only: Whether to protect the view from changes. One that borrows a read-only array always is.
            borrow: Whether to share the array's memory, if it is contiguous and keeps its type. Otherwise it is copied.

        Example:
            >>> array = np.zeros(2)
            >>> view = P.NDArrayView.from_dense(array, borrow=True)
            >>> array[0] = 5
            >>> view.asarray().tolist()
            [5.0, 0.0]
        """
        check_device(device)
        np_array = foreign_array(np_array)
        if not isinstance(np_array, np.ndarray) or np_array.dtype.kind not in "biuf":
            found = f"an array of {np_array.dtype}" if isinstance(np_array, np.ndarray) else type(np_array).__name__
            raise ArgumentError(f"from_dense takes a NumPy array of real numbers, not {found}")
        dtype = type_that_holds(np_array.dtype)
        check_convertible(np_array, dtype)
        elements = np.array(np_array, dtype, copy=None if borrow else True, order="C")
        return NDArrayView._of(elements, np_array.shape, read_only or not elements.flags.writeable)

    @staticmethod
    @entry_point
    def from_csr(
        csr_array: SparseMatrix,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
        borrow: bool = False,
        shape: Sequence[int] | None = None,
    ) -> NDArrayView:
        """A sparse view with a copy of a sparse matrix.

        Args:
            csr_array: A matrix in any of SciPy's sparse formats, or PyTorch's. Integers and bools become float32.
            device: Checked and otherwise ignored.
            read_only: What `is_read_only` says. No sparse view can be changed.
            borrow: Ignored: the matrix is always copied.
            shape: A shape that splits the rows into several axes, and whose last axis is the columns. With None,
                the matrix's own.

        Example:
            >>> import scipy.sparse
            >>> view = P.NDArrayView.from_csr(scipy.sparse.eye(6, 4), shape=(2, 3, 4))
            >>> view.shape, view.is_sparse
            ((2, 3, 4), True)
        """
        check_device(device)
        matrix = foreign_array(csr_array)
        if not is_sparse_matrix(matrix):
            raise ArgumentError(f"from_csr takes a SciPy sparse matrix, not {type(matrix).__name__}")
        dims = sizes(matrix.shape if shape is None else shape)
        if dims[-1:] != matrix.shape[-1:] or math.prod(dims) != math.prod(matrix.shape):
            raise ShapeError(f"the rows of a matrix of shape {matrix.shape} do not make up the shape {dims}")
        dtype = sparse_element_type(matrix.dtype.type if matrix.dtype.kind == "f" else None)
        return NDArrayView._of(checked_copy([matrix], dtype), dims, read_only)

    @staticmethod
    @entry_point
    def from_data(
        data: ArrayLike | SparseMatrix | NDArrayView,
        device: DeviceDescriptor | None = None,
        read_only: bool = False,
        borrow: bool = False,
    ) -> NDArrayView:
        """A dense or sparse view, by `from_dense` or `from_csr`, whichever suits the data.

        Args:
            data: An array, a tensor or a sparse matrix, but not a list. A view is not copied.
            device: Checked and otherwise ignored.
            read_only: Whether to protect the view from changes.
            borrow: Whether to share the memory of a dense array, if it is contiguous and keeps its type.

        Example:
            >>> P.NDArrayView.from_data(np.ones((2, 3)))
            NDArrayView([2 x 3], CPU)
        """
        if isinstance(data, NDArrayView):
            check_device(device)
            return NDArrayView._of(data._elements, data._shape, read_only=True) if read_only else data
        array = foreign_array(data)
        if is_sparse_matrix(array):
            return NDArrayView.from_csr(array, device, read_only, borrow)
        if not isinstance(array, np.ndarray | np.number):
            raise ArgumentError(f"the data must be a NumPy array or a SciPy sparse matrix, not {type(array).__name__}")
        return NDArrayView.from_dense(np.asarray(array), device, read_only, borrow)

    @property
    def shape(self) -> Dims:
        """The size of each axis."""
        return self._shape

    @property
    def dtype(self) -> type[np.generic]:
        """The type of the elements, such as `np.float32`."""
        return self._elements.dtype.type

    @property
    def is_sparse(self) -> bool:
        """Whether only the non-zero elements are stored."""
        return not isinstance(self._elements, np.ndarray)

    @entry_point
    def as_shape(self, shape: int | Sequence[int]) -> NDArrayView:
        """A view of the same elements in another `shape`, in which no size may be -1. Dense elements are shared.

        Example:
            >>> P.NDArrayView.from_dense(np.arange(4)).as_shape((2, 2)).asarray().tolist()
            [[0, 1], [2, 3]]
        """
        dims = sizes(shape)
        if math.prod(dims) != math.prod(self._shape):
            raise ShapeError(f"a view of shape {self._shape} cannot take the shape {dims}")
        return NDArrayView._of(self._elements, dims, self._read_only)

    @entry_point
    def slice_view(self, start_offset: Sequence[int], extent: Sequence[int], read_only: bool = True) -> NDArrayView:
        """A view of a rectangular part. Dense elements are shared, and sparse ones copied.

        Args:
            start_offset: The index at which the part begins, along every axis.
            extent: The shape of the part. Leading axes that it leaves out are indexed, and dropped.
            read_only: Whether to protect the part from changes. That of a read-only view always is.

        Example:
            >>> view = P.NDArrayView.from_dense(np.arange(6).reshape(2, 3))
            >>> view.slice_view((1, 1), (2,)).asarray().tolist()
            [4, 5]
        """
        starts = sizes(start_offset)
        dims = sizes(extent)
        rank = len(self._shape)
        spans = (1,) * (rank - len(dims)) + dims
        has_every_axis = len(starts) == len(spans) == rank
        if not has_every_axis or (np.add(starts, spans) > self._shape).any():
            raise ShapeError(f"a view of shape {self._shape} has no part of shape {dims} at {starts}")
        part = tuple(slice(start, start + span) for start, span in zip(starts, spans, strict=True))
        if self.is_sparse:
            rows = np.arange(self._elements.shape[0]).reshape(self._shape[:-1])[part[:-1]]
            whole_rows = take_rows(self._elements, rows.ravel())
            elements = checked_copy([whole_rows[:, part[-1]]], self._elements.dtype)
        else:
            elements = self._elements[(*part, ...)]
        return NDArrayView._of(elements, dims, read_only or self._read_only)

    @entry_point
    def deep_clone(self, device: DeviceDescriptor | bool | None = None, read_only: bool | None = None) -> NDArrayView:
        """A copy that shares nothing.

        Args:
            device: Checked and otherwise ignored. True or False in this place is taken for `read_only`.
            read_only: Whether to protect the copy from changes. With None, it is protected if this view is.
        """
        if isinstance(device, bool):
            read_only = device
        else:
            check_device(device)
        if read_only is None:
            read_only = self._read_only
        return NDArrayView._of(self._elements.copy(), self._shape, read_only)

    @entry_point
    def set_value(self, value: ArrayLike | SparseMatrix) -> None:
        """Overwrite every element of a dense view with `value`: one number, or an array of the view's shape.

        The element type stays, so a view of integers refuses a fraction. A sparse or read-only view cannot be set.
        """
        if self._read_only or self.is_sparse:
            reason = "read-only" if self._read_only else "sparse"
            raise DataError(f"{self!r} cannot be changed: it is {reason}")
        try:
            value = dense_array(value)
        except PlaitError:
            raise
        except ValueError:
            raise DataError("the rows differ in length") from None
        if value.dtype.kind not in "biuf":
            raise DataError(f"a view can be set only to real numbers, not to {value.dtype}")
        if value.shape not in ((), self._shape):
            raise ShapeError(f"a view of shape {self._shape} cannot be set to data of shape {value.shape}")
        check_convertible(value, self._elements.dtype)
        self._elements[...] = value

    def _view(self) -> NDArrayView:
        return self

    def _dense(self) -> Array:
        return self._elements.toarray().reshape(self._shape) if self.is_sparse else self._elements
