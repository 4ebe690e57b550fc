"""Sums, extremes, statistics, and the normalisations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from plait._src import tensor
from plait._src.engine.ir.value import Value
from plait._src.torch.operators.site import Rule, Site, sizes

Dims: TypeAlias = int | Sequence[int] | None
_Function: TypeAlias = Callable[..., Value]


def _reduce(function: _Function, at: Site, x: Value, dim: Dims = None, keepdim: bool = False, **_: Any) -> Value:
    return function(at.number(x), axis=at.axes(dim)).reshape(at.shape)


def _any(at: Site, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return tensor.any(x, [] if dim == [] else at.axes(dim)).reshape(at.shape)


def _scan(function: _Function, at: Site, x: Value, dim: int, dtype: Any = None) -> Value:
    return function(at.number(x), at.axis(dim) if x.shape else None).reshape(at.shape)


def _extreme_index(function: _Function, at: Site, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    axes = at.axes(dim)
    return function(x, axes[0] if len(axes) == 1 else None).reshape(at.shape)


def _extreme(
    function: _Function, locate: _Function, at: Site, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value | list[Value]:
    """Ties share the derivative, unless the result comes with the index of one of them."""
    if dim is None:
        return _reduce(function, at, x)
    return [_reduce(partial(function, ties="first"), at, x, dim), _extreme_index(locate, at, x, dim)]


def _spread(
    function: _Function, at: Site, x: Value, dim: Dims = None, correction: float | None = None, **_: Any
) -> Value:
    return _reduce(partial(function, ddof=1 if correction is None else correction), at, x, dim)


def _spread_and_mean(function: _Function, at: Site, x: Value, dim: Dims = None, **options: Any) -> list[Value]:
    return [_spread(function, at, x, dim, **options), _reduce(tensor.mean, at, x, dim)]


def _norm(at: Site, x: Value, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return _reduce(partial(tensor.vector_norm, order=order), at, x, dim)


def _lengths(differences: Value, order: float) -> Value:
    """Unlike in a norm, each of several largest elements has the whole derivative."""
    if order == math.inf:
        return tensor.max(tensor.absolute(differences), -1, ties="all")
    return tensor.vector_norm(differences, order, -1)


def _distances(at: Site, left: Value, right: Value, order: float, compute_mode: int | None = None) -> Value:
    """Between each row of one and each row of the other."""
    at.axis(-1)
    return _lengths(tensor.expand_dims(left, -2) - tensor.expand_dims(right, -3), order)


def _distances_within(at: Site, x: Value, order: float = 2) -> Value:
    """Between each row and those after it."""
    count = sizes(x)[at.axes(None)[0]]
    differences = [x.slice(0, row, row + 1) - x.slice(0, row + 1, count) for row in range(count)]
    return _lengths(tensor.concatenate(differences), order)


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With the mean, and the reciprocal of the deviation, which PyTorch takes for constants."""
    mean, scale = tensor.mean(x, axes, keepdims=True), tensor.rsqrt(tensor.var(x, axes, keepdims=True) + epsilon)
    return tensor.standardize(x, axes, epsilon), tensor.stop_gradient(mean), tensor.stop_gradient(scale)


def _affine(x: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    """`trailing` axes of `x` come after those of the weight and the bias."""
    for function, operand in (tensor.multiply, weight), (tensor.add, bias):
        if operand is not None:
            x = function(x, operand.cast(x.dtype).reshape((*operand.shape, *[1] * trailing)))
    return x


def _layer_norm(at: Site, x: Value, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> list[Value]:
    standard, mean, scale = _standardized(x, at.axes(range(-len(shape), 0)), epsilon)
    return [_affine(standard, weight, bias), mean, scale]


def _group_norm(at: Site, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value]:
    *_, groups, epsilon = settings
    at.axes(range(1, len(x.shape)))
    grouped = x.reshape((x.shape[0], groups, math.prod(sizes(x)[1:]) // groups))
    standard, *statistics = _standardized(grouped, [2], epsilon)
    result = _affine(standard.reshape(x.shape), weight, bias, len(x.shape) - 2)
    return [result, *(each.reshape(at.shape_of(at.results[1])) for each in statistics)]


def _batch_norm_in_evaluation(
    at: Site, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value | None]:
    trailing = len(x.shape) - 2
    standard = _affine(_affine(x, None, -mean, trailing), tensor.rsqrt(variance + epsilon), None, trailing)
    return [_affine(standard, weight, bias, trailing), None, None]


def _batch_norm_in_training(at: Site, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value | None]:
    """Instance normalisation comes to this, with the batch among the channels."""
    axes = at.axes([axis for axis in range(len(x.shape)) if axis != 1])
    if len(settings) != 3:
        raise at.refusal("running statistics")
    return [_affine(tensor.standardize(x, axes, settings[-1]), weight, bias, len(x.shape) - 2), None, None]


SIZED_BY_RESULT = ("native_group_norm",)

RULES: dict[str, Rule] = {
    **{name: partial(_reduce, tensor.BY_NAME[name]) for name in ("sum", "mean", "prod", "logsumexp")},
    "any": _any,
    "cumsum": partial(_scan, tensor.cumsum),
    "cumprod": partial(_scan, tensor.cumprod),
    "amax": partial(_reduce, tensor.max),
    "amin": partial(_reduce, tensor.min),
    "argmax": partial(_extreme_index, tensor.argmax),
    "argmin": partial(_extreme_index, tensor.argmin),
    "max": partial(_extreme, tensor.max, tensor.argmax),
    "min": partial(_extreme, tensor.min, tensor.argmin),
    "var": partial(_spread, tensor.var),
    "std": partial(_spread, tensor.std),
    "var_mean": partial(_spread_and_mean, tensor.var),
    "std_mean": partial(_spread_and_mean, tensor.std),
    "linalg_vector_norm": _norm,
    "_cdist_forward": _distances,
    "_pdist_forward": _distances_within,
    "_softmax": lambda at, x, dim, half_to_float: tensor.softmax(x, at.axes(dim)),
    "_log_softmax": lambda at, x, dim, half_to_float: tensor.log_softmax(x, at.axes(dim)),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_native_batch_norm_legit_no_training": _batch_norm_in_evaluation,
    "_native_batch_norm_legit": _batch_norm_in_training,
}
