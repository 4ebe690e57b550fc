"""Values as CNTK hands them to a user function: with methods where the public classes have properties.

Each such property's answer can also be called, and then gives itself. So `value.shape` and `value.shape()` both work.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.devices import DeviceDescriptor, cpu
from plait._src.engine.runtime.values import SEQUENCE_START, Value
from plait._src.engine.runtime.views import NDArrayView, Viewable


class _Shape(tuple[int, ...]):
    def __call__(self) -> _Shape:
        return self

    def dimensions(self) -> tuple[int, ...]:
        return tuple(self)

    def rank(self) -> int:
        return len(self)

    def total_size(self) -> int:
        return math.prod(self)


class _Flag(int):
    def __call__(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))


class _Mask(np.ndarray[Any, Any]):
    def __call__(self) -> _Mask | None:
        """None unless a sequence is padded or continued."""
        is_plain = self.all() and (self[:, :1] == SEQUENCE_START).all()
        return None if is_plain else self

    def to_ndarray(self) -> Array:
        return np.array(self)


class _Device(DeviceDescriptor):
    def __call__(self) -> DeviceDescriptor:
        return DeviceDescriptor(self._kind, self._id)

    def __eq__(self, other: object) -> bool:
        return self() == other

    __hash__ = DeviceDescriptor.__hash__


class _Native(Viewable):
    """It comes first among a class's bases, and wraps the answers of the next."""

    @property
    def shape(self) -> _Shape:
        return _Shape(super().shape)  # type: ignore[safe-super]

    @property
    def is_sparse(self) -> Any:
        return _Flag(super().is_sparse)  # type: ignore[misc]

    @property
    def is_read_only(self) -> Any:
        return _Flag(self._read_only)

    @property
    def device(self) -> DeviceDescriptor:
        return _Device(cpu().type(), cpu().id())


class _NativeView(_Native, NDArrayView):
    def __init__(self, view: NDArrayView) -> None:
        vars(self).update(vars(view))

    def __call__(self) -> _NativeView:
        return self

    def to_ndarray(self) -> Array:
        return self._dense().copy()

    def as_shape(self, shape: int | Sequence[int]) -> NDArrayView:
        return _NativeView(super().as_shape(shape))

    def slice_view(self, start_offset: Sequence[int], extent: Sequence[int], read_only: bool = True) -> NDArrayView:
        return _NativeView(super().slice_view(start_offset, extent, read_only))

    def deep_clone(self, device: DeviceDescriptor | bool | None = None, read_only: bool | None = None) -> NDArrayView:
        return _NativeView(super().deep_clone(device, read_only))


class NativeValue(_Native, Value):
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    @property
    def is_valid(self) -> Any:
        return _Flag(True)

    @property
    def data(self) -> NDArrayView:
        return _NativeView(self._view())

    @property
    def mask(self) -> Array:
        return super().mask.view(_Mask)

    def masked_count(self) -> int:
        return int(np.count_nonzero(super().mask == 0))

    def deep_clone(self, read_only: bool | None = None) -> Value:
        clone = super().deep_clone(read_only)
        clone.__class__ = NativeValue
        return clone
