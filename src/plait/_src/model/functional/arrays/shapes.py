"""The functions of NumPy's that give views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays.operands import along, array, axes_of, call, expect_choice, sizes, traced, whole
from plait._src.model.functional.arrays.traced import Traced


def _view(a: Any, result: Traced, derive: Callable[[Any], Any], is_certain: bool = True) -> Traced:
    return result.as_view_of(a, derive, is_certain) if isinstance(a, Traced) and a.ndim else result


def _long_axes(a: Any) -> list[int]:
    return [size for size in a.shape if size != 1]


def _reshaped(a: Any, result: Traced) -> Traced:
    is_certain = len(_long_axes(a)) <= 1 or _long_axes(a) == _long_axes(result)
    return _view(a, result, operator.methodcaller("reshape", result.shape), is_certain)


def reshape(a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Any:
    expect_choice("reshape", "order", order, "C", "F")
    shape = sizes(newshape if shape is None else shape)
    if order == "F":
        return np.transpose(reshape(np.transpose(a), shape[::-1]))
    return _reshaped(a, call("reshape", a, shape))


def ravel(a: Any, order: str = "C") -> Any:
    """Unlike `reshape`, NumPy's copies even a vector if that is strided."""
    expect_choice("ravel", "order", order, "C", "F")
    a = np.transpose(a) if order == "F" else a
    return _view(a, call("ravel", a), np.ravel, is_certain=False)


def squeeze(a: Any, axis: Any = None) -> Any:
    return _reshaped(a, call("squeeze", a, whole(axis)))


def expand_dims(a: Any, axis: Any) -> Any:
    return _reshaped(a, call("expand_dims", a, whole(axis)))


def _at_least(arrays: tuple[Any, ...], function: Callable[[Any], Any]) -> Any:
    results = tuple(np.reshape(x, function(np.broadcast_to(False, x.shape)).shape) for x in map(array, arrays))
    return results[0] if len(results) == 1 else results


def atleast_1d(*arrays: Any) -> Any:
    return _at_least(arrays, np.atleast_1d)


def atleast_2d(*arrays: Any) -> Any:
    return _at_least(arrays, np.atleast_2d)


def atleast_3d(*arrays: Any) -> Any:
    return _at_least(arrays, np.atleast_3d)


def transpose(a: Any, axes: Any = None) -> Any:
    axes = None if axes is None else sizes(axes)
    return _view(a, call("transpose", a, axes), lambda x: np.transpose(x, axes))


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    return _view(a, call("swapaxes", a, axis1, axis2), lambda x: np.swapaxes(x, axis1, axis2))


def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -2, -1)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    source, destination = whole(source), whole(destination)
    return _view(a, call("moveaxis", a, source, destination), lambda x: np.moveaxis(x, source, destination))


def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    (axis,) = axes_of(a, axis)
    start = start + a.ndim if start < 0 else start
    return moveaxis(a, axis, start - 1 if axis < start else start)


def flip(m: Any, axis: Any = None) -> Any:
    return m[tuple(slice(None, None, -1 if n in axes_of(m, axis) else 1) for n in range(m.ndim))]


def flipud(m: Any) -> Any:
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m = m[...]
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


def broadcast_to(array: Any, shape: Any) -> Any:
    shape = sizes(shape)
    return _view(array, call("broadcast_to", array, shape), lambda x: np.broadcast_to(x, shape))


def broadcast_arrays(*args: Any) -> Any:
    arrays = list(map(array, args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(np.broadcast_to(x, shape) for x in arrays)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return _view(a, call("diagonal", a, offset, axis1, axis2), lambda x: np.diagonal(x, offset, axis1, axis2))


def diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag needs a vector or a matrix, not shape {v.shape}", at=user_location())
    return call("diag_embed", v, k) if v.ndim == 1 else diagonal(v, k)


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    result = traced(x)
    for size, each in zip(sizes(window_shape), range(x.ndim) if axis is None else sizes(axis), strict=True):
        result = call("windows", result, axes_of(x, each)[0], size)
    return _view(x, result, lambda x: np.lib.stride_tricks.sliding_window_view(x, window_shape, axis))


def real(val: Any) -> Any:
    return val


def real_if_close(a: Any, tol: float = 100) -> Any:
    return a


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    cuts = whole(indices_or_sections)
    if isinstance(cuts, int):
        cuts = np.cumsum([len(part) for part in np.array_split(np.arange(ary.shape[axis]), cuts)])[:-1]
    return [ary[along(axis, slice(*bounds))] for bounds in itertools.pairwise([0, *cuts, None])]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(count := whole(indices_or_sections), int) and ary.shape[axis] % count:
        raise ShapeError(f"an axis of {ary.shape[axis]} elements has no {count} equal parts", at=user_location())
    return array_split(ary, indices_or_sections, axis)


def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


def unstack(x: Any, *, axis: int = 0) -> Any:
    return tuple(moveaxis(x, axis, 0))


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return x if not copy and np.dtype(dtype) == x.dtype else traced(x, dtype)


def asarray(a: Any, dtype: Any = None) -> Any:
    """NumPy passes on a call that has `like`."""
    return a if isinstance(a, Traced) and (dtype is None or np.dtype(dtype) == a.dtype) else traced(a, dtype)


def asanyarray(a: Any, dtype: Any = None) -> Any:
    return asarray(a, dtype)
