"""NumPy's ufuncs, and their methods."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src import tensor
from plait._src.base.errors import ArgumentError
from plait._src.base.location import user_location
from plait._src.engine.ir.types import BOOL, DType
from plait._src.model.functional.arrays import special
from plait._src.model.functional.arrays.indexing import updated
from plait._src.model.functional.arrays.operands import (
    along,
    array,
    axes_of,
    call,
    element_type,
    merged_last,
    plain,
    requested_type,
    traced,
    variable_of,
)
from plait._src.model.functional.arrays.traced import Traced, refuse
from plait._src.model.functional.tracing.recording import record

_OTHER_NAMES = {"fabs": "absolute", "float_power": "power", "expit": "sigmoid", "log_expit": "log_sigmoid"}
_LN2 = math.log(2)
_COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "logaddexp2": lambda x, y: np.logaddexp(x * _LN2, y * _LN2) / _LN2,
    "heaviside": lambda x, y: np.where(x == 0, y, np.maximum(np.sign(x), 0)),
    "ldexp": lambda x, y: x * np.exp2(traced(y, x.dtype)),
    "divmod": lambda x, y: (x // y, x % y),
    "modf": lambda x: (x - np.trunc(x), np.trunc(x)),
    "vecdot": lambda x, y: np.sum(x * y, -1),
    "matvec": lambda x, y: (x @ y[..., None])[..., 0],
    "vecmat": lambda x, y: (x[..., None, :] @ y)[..., 0, :],
    **special.UFUNCS,
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.sum,
    "multiply": np.prod,
    "maximum": np.max,
    "minimum": np.min,
    "fmax": np.nanmax,
    "fmin": np.nanmin,
    "logical_and": np.all,
    "logical_or": np.any,
    "logaddexp": lambda x, axis, keepdims: call("logsumexp", x, axis, keepdims),
}
_ASSOCIATIVE = ("maximum", "minimum", "fmax", "fmin", "logaddexp", "logaddexp2", "logical_and", "logical_or")
_SCATTERS = {"add": "add", "multiply": "multiply", "maximum": "max", "minimum": "min"}


def _kind(x: Any) -> Any:
    """What `resolve_dtypes` takes: a type of Python's for a number that adapts, and else a dtype."""
    if isinstance(x, Traced):
        return float if x.is_weak else x.dtype
    return x.dtype if isinstance(x, np.ndarray) else BOOL if type(x) is bool else type(x)


@functools.cache
def _loop_types(
    ufunc: np.ufunc, kinds: tuple[Any, ...], adapting: tuple[bool, ...], dtype: DType | None
) -> list[DType]:
    """Of the operands and then the results. `adapting` is for the cache, to which `float` equals float64."""
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return list(map(element_type, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature)))


def apply(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None) -> Any:
    name = _OTHER_NAMES.get(ufunc.__name__, ufunc.__name__)
    if name not in _COMPOSED and name not in tensor.BY_NAME:
        if all(np.dtype(_kind(x)).kind != "f" for x in operands if isinstance(x, Traced)):
            return ufunc(*(plain(x, name, "x") if isinstance(x, Traced) else x for x in operands))
        refuse(f"the ufunc {name}")
    kinds = tuple(map(_kind, operands))
    try:
        adapting = tuple(isinstance(kind, type) for kind in kinds)
        types = _loop_types(ufunc, kinds, adapting, None if dtype is None else requested_type(dtype))
    except TypeError as error:
        raise ArgumentError(str(error), at=user_location()) from None
    variables = list(map(variable_of, operands, types))
    if name not in _COMPOSED:
        result = Traced(record(name, *variables)[0])
        return result if result.dtype == types[-1] else traced(result, types[-1])
    result = _COMPOSED[name](*map(Traced, variables))
    return result if ufunc.nout > 1 else traced(result, types[-1])


def reduce(ufunc: np.ufunc, x: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False, **options: Any) -> Any:
    x = traced(x, dtype)
    if ufunc.__name__ in _REDUCTIONS and (not options or ufunc.__name__ != "logaddexp"):
        result = _REDUCTIONS[ufunc.__name__](x, axis=axes_of(x, axis), keepdims=keepdims, **options)
        return traced(result, dtype)
    if options:
        refuse(f"the keyword {min(options)} of {ufunc.__name__}.reduce")
    lines = np.moveaxis(merged_last(x, axes_of(x, axis)), -1, 0)
    result = traced(functools.reduce(ufunc, lines))
    return np.expand_dims(result, axes_of(x, axis)) if keepdims else result


def accumulate(ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None) -> Any:
    x = traced(x, dtype)
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(x, axis, dtype)
    if ufunc.__name__ not in _ASSOCIATIVE:
        refuse(f"{ufunc.__name__}.accumulate")
    reach = 1
    while reach < x.shape[axis]:
        combined = ufunc(x[along(axis, slice(-reach))], x[along(axis, slice(reach, None))])
        x = np.concatenate([traced(x[along(axis, slice(reach))], combined.dtype), combined], axis)
        reach *= 2
    return x


def reduceat(ufunc: np.ufunc, x: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    x, starts = traced(x, dtype), plain(indices, "reduceat", "indices").tolist()
    ends = [*starts[1:], x.shape[axis]]
    parts = [x[along(axis, slice(start, max(end, start + 1)))] for start, end in zip(starts, ends, strict=True)]
    return np.stack([reduce(ufunc, part, axis) for part in parts], axis)


def outer(ufunc: np.ufunc, x: Any, y: Any, dtype: Any = None) -> Any:
    x, y = array(x), array(y)
    return apply(ufunc, [x.reshape(x.shape + (1,) * y.ndim), y], dtype)


def at(ufunc: np.ufunc, x: Any, key: Any, values: Any = None) -> None:
    if not isinstance(x, Traced):
        refuse(f"{ufunc.__name__}.at into a plain NumPy array", hint="Make it with np.zeros(shape, like=x).")
    if ufunc is np.subtract:
        ufunc, values = np.add, -array(values)
    if ufunc.__name__ not in _SCATTERS:
        refuse(f"{ufunc.__name__}.at")
    x.overwrite(updated(x, key, values, _SCATTERS[ufunc.__name__]).variable)


METHODS: dict[str, Callable[..., Any]] = {
    "reduce": reduce,
    "accumulate": accumulate,
    "reduceat": reduceat,
    "outer": outer,
    "at": at,
}
