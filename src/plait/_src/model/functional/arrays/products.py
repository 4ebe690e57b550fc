"""NumPy's products of arrays."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.base.location import user_location
from plait._src.model.functional.arrays.operands import array, call, expect_choice, sizes, traced, unified, whole
from plait._src.model.functional.arrays.traced import Traced
from plait._src.tensor.products import parse_einsum


def _factors(*arrays: Any) -> list[Any]:
    return unified(*map(array, arrays))


def dot(a: Any, b: Any) -> Any:
    return call("dot", *_factors(a, b))


def vdot(a: Any, b: Any) -> Any:
    return call("dot", *map(np.ravel, _factors(a, b)))


def inner(a: Any, b: Any) -> Any:
    a, b = _factors(a, b)
    return call("tensordot", a, b, [-1], [-1]) if a.ndim and b.ndim else a * b


def outer(a: Any, b: Any) -> Any:
    return call("outer", *_factors(a, b))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    ours, theirs = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return call("tensordot", *_factors(a, b), sizes(ours), sizes(theirs))


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


def _lettered(labels: Any) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if label is ... else letters[whole(label)] for label in labels)


def einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Any:
    """The order of the products is always optimised."""
    if isinstance(operands[0], str):
        equation, *arrays = operands
    else:
        arrays = list(operands[:-1:2])
        equation = ",".join(map(_lettered, operands[1::2]))
        equation += f"->{_lettered(operands[-1])}" if len(operands) % 2 else ""
    result = call("einsum", equation, *_factors(*(traced(x, dtype) for x in arrays)))
    if len(arrays) > 1 or not isinstance(arrays[0], Traced) or result.dtype != arrays[0].dtype or not result.ndim:
        return result
    (given,), wanted = parse_einsum(equation, [arrays[0].ndim])
    return result.as_view_of(arrays[0], lambda x: np.einsum(equation, x)) if set(given) == set(wanted) else result


def kron(a: Any, b: Any) -> Any:
    a, b = _factors(a, b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    spaced = a.reshape([n for size in left for n in (size, 1)]) * b.reshape([n for size in right for n in (1, size)])
    return spaced.reshape([ours * theirs for ours, theirs in zip(left, right, strict=True)])


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _factors(a, b)
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if not a.shape[-1] == b.shape[-1] == 3:
        raise ShapeError(f"cross needs vectors of 3 elements, not {a.shape[-1]} and {b.shape[-1]}", at=user_location())
    return np.moveaxis(np.roll(a, -1, -1) * np.roll(b, 1, -1) - np.roll(a, 1, -1) * np.roll(b, -1, -1), -1, axisc)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    expect_choice("convolve", "mode", mode, "full", "same", "valid")
    shorter, longer = sorted(map(np.atleast_1d, _factors(a, v)), key=len)
    if shorter.ndim != 1 or longer.ndim != 1:
        raise ArgumentError("convolve and correlate need vectors", at=user_location())
    reach = len(shorter) - 1
    widths = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    return call("windows", np.pad(longer, widths), 0, len(shorter)) @ shorter[::-1]


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _factors(a, v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
