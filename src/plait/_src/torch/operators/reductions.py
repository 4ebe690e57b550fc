"""Sums, extremes, statistics, and the normalisations that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.value import Value, concatenate
from plait._src.torch.operators.elementwise import power, truth
from plait._src.torch.operators.shapes import sizes
from plait._src.torch.operators.site import Rule, Site, shape_of

Dims: TypeAlias = int | Sequence[int] | None


def _count(x: Value, axes: Sequence[int]) -> int:
    return math.prod(sizes(x)[axis] for axis in axes)


def _mean_along(x: Value, axes: Sequence[int]) -> Value:
    return x.sum(axes) / _count(x, axes)


def _sum(at: Site, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return at.number(x).sum(at.axes(dim)).reshape(at.shape)


def _mean(at: Site, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return _mean_along(at.number(x), at.axes(dim)).reshape(at.shape)


def _any(at: Site, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return truth(truth(x).sum([] if dim == [] else at.axes(dim))).reshape(at.shape)


def _product(at: Site, x: Value, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    x = at.number(x)
    for axis in at.axes(dim):
        x = x.pad(axis, 0, int(x.shape[axis] == 0), 1)
        while (size := sizes(x)[axis]) > 1:
            half = size // 2
            pairs = x.slice(axis, 0, half) * x.slice(axis, half, 2 * half)
            x = concatenate([pairs, x.slice(axis, 2 * half, size)], axis)
    return x.reshape(at.shape)


def _cumulative(function: str, identity: float) -> Rule:
    def scan(at: Site, x: Value, dim: int, dtype: Any = None) -> Value:
        x = at.number(x)
        for axis in at.axes(dim):
            size = sizes(x)[axis]
            for reach in (2**n for n in range((size - 1).bit_length())):
                x = x.map(function, x.slice(axis, 0, size - reach).pad(axis, reach, 0, identity))
        return x

    return scan


def _shared_extreme(x: Value, function: str, axes: Sequence[int]) -> Value:
    """Ties share the derivative equally."""
    extreme = x.reduce(function, axes)
    fixed, ties = extreme.apply(StopGradient()), x.map("equal", extreme).sum(axes)
    change = extreme - fixed  # Zero, with the derivatives of all the ties. It is NaN for an infinity.
    return fixed + change.map("equal", 0).select(change, 0) / ties.map("max", 1)


def _first_extreme(x: Value, function: str, axis: int) -> Value:
    """A NaN is the most extreme of all."""
    wins = x.map("equal", x.reduce(function, [axis])).map("max", x.map("not_equal", x))
    return wins.select(x.iota(axis), math.inf).reduce("min", [axis])


def _extreme(function: str) -> Rule:
    def find(at: Site, x: Value, dim: Dims = None, keepdim: bool = False) -> Value | list[Value]:
        axes = at.axes(dim)
        if len(at.results) == 1:
            return _shared_extreme(x, function, axes).reshape(at.shape)
        index = _first_extreme(x, function, axes[0])
        return [x.iota(axes[0]).map("equal", index).select(x, 0).sum(axes).reshape(at.shape), index.reshape(at.shape)]

    return find


def _extreme_index(function: str) -> Rule:
    def find(at: Site, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        axes = at.axes(dim)
        if dim is None:
            x, axes = x.reshape([x.type.size]), [0]
        return _first_extreme(x, function, axes[0]).reshape(at.shape)

    return find


def _root(x: Value, degree: float = 2) -> Value:
    """Its derivative at 0 is 0, as that of PyTorch's norms and deviations is."""
    return x.select(power(x.select(x, 1), x.full(1 / degree)), 0)


def _variance(at: Site, x: Value, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Value:
    axes = at.axes(dim)
    centred, freedom = x - _mean_along(x, axes), _count(x, axes) - (1 if correction is None else correction)
    return ((centred * centred).sum(axes) / max(freedom, 0)).reshape(at.shape)


def _deviation(at: Site, x: Value, *args: Any, **options: Any) -> Value:
    return _root(_variance(at, x, *args, **options))


def _with_mean(spread: Rule) -> Rule:
    def both(at: Site, x: Value, dim: Dims = None, **options: Any) -> list[Any]:
        return [spread(at, x, dim, **options), _mean(at, x, dim)]

    return both


def _norm(at: Site, x: Value, order: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Value:
    x, axes = at.number(x), at.axes(dim)
    if math.isinf(order):
        norm = _shared_extreme(x.map("abs"), "max" if order > 0 else "min", axes)
    elif order == 0:
        norm = truth(x).sum(axes)
    else:
        norm = _root(power(x if order == 2 else x.map("abs"), x.full(order)).sum(axes), order)
    return norm.reshape(at.shape)


def _below_largest(x: Value, axes: Sequence[int]) -> Value:
    return x - x.reduce("max", axes).apply(StopGradient())


def _softmax(at: Site, x: Value, dim: int, half_to_float: bool) -> Value:
    exponentials = _below_largest(x, axes := at.axes(dim)).map("exp")
    return exponentials * (1 / exponentials.sum(axes))


def _log_softmax(at: Site, x: Value, dim: int, half_to_float: bool) -> Value:
    shifted = _below_largest(x, axes := at.axes(dim))
    return shifted - shifted.map("exp").sum(axes).map("log")


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With the mean, and the reciprocal of the deviation."""
    mean = _mean_along(x, axes)
    scale = 1 / (_mean_along((x - mean) * (x - mean), axes) + epsilon).map("sqrt")
    return (x - mean) * scale, mean, scale


def _affine(x: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    """`trailing` axes of `x` come after those of the weight and the bias."""
    for function, operand in ("mul", weight), ("add", bias):
        if operand is not None:
            x = x.map(function, operand.cast(x.dtype).reshape((*operand.shape, *[1] * trailing)))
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
    return [result, *(each.reshape(shape_of(at.results[1])) for each in statistics)]


def _batch_norm_in_evaluation(
    at: Site, x: Value, weight: Any, bias: Any, mean: Value, variance: Value, momentum: float, epsilon: float
) -> list[Value | None]:
    trailing = len(x.shape) - 2
    standard = _affine(_affine(x, None, -mean, trailing), 1 / (variance + epsilon).map("sqrt"), None, trailing)
    return [_affine(standard, weight, bias, trailing), None, None]


def _batch_norm_in_training(at: Site, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value | None]:
    """Instance normalisation comes to this, with the batch among the channels."""
    axes = at.axes([axis for axis in range(len(x.shape)) if axis != 1])
    if len(settings) != 3:
        raise at.refusal("running statistics")
    return [_affine(_standardized(x, axes, settings[-1])[0], weight, bias, len(x.shape) - 2), None, None]


SIZED_BY_RESULT = ("native_group_norm",)

RULES: dict[str, Rule] = {
    "sum": _sum,
    "mean": _mean,
    "any": _any,
    "prod": _product,
    "cumsum": _cumulative("add", 0),
    "cumprod": _cumulative("mul", 1),
    **dict.fromkeys(("max", "amax"), _extreme("max")),
    **dict.fromkeys(("min", "amin"), _extreme("min")),
    "argmax": _extreme_index("max"),
    "argmin": _extreme_index("min"),
    "var": _variance,
    "std": _deviation,
    "var_mean": _with_mean(_variance),
    "std_mean": _with_mean(_deviation),
    "linalg_vector_norm": _norm,
    "_softmax": _softmax,
    "_log_softmax": _log_softmax,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_native_batch_norm_legit_no_training": _batch_norm_in_evaluation,
    "_native_batch_norm_legit": _batch_norm_in_training,
    "_native_batch_norm_legit_functional": _batch_norm_in_training,
}
