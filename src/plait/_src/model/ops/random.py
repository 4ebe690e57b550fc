"""Random tensors. Each call draws anew, in training and in evaluation alike, and a seed fixes the whole series."""

from __future__ import annotations

from typing import Any

from plait._src.base.arguments import real_number
from plait._src.base.errors import entry_point
from plait._src.engine.ir.types import FLOAT32
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dimensions import as_dims, as_real_dtype
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.variable import DEFAULT_DTYPE
from plait._src.model.ops.broadcasting import static_axis
from plait._src.model.ops.composing import unary
from plait._src.model.ops.distributions import Categorical, RandomDistribution
from plait._src.model.ops.stochastic import chosen_seed


def _numbers(settings: dict[str, float]) -> tuple[float, ...]:
    return tuple(real_number(value, key) for key, value in settings.items())


def _draw(kind: str, shape: Any, dtype: Any, seed: int | None, name: str, **settings: float) -> Function:
    element = as_real_dtype(resolve_default(None, "dtype", dtype) or FLOAT32)
    return apply(RandomDistribution(kind, _numbers(settings), chosen_seed(seed), as_dims(shape), element), name=name)


def _draw_like(kind: str, x: Any, seed: int | None, name: str, **settings: float) -> Function:
    return unary(RandomDistribution(kind, _numbers(settings), chosen_seed(seed)), x, name)


@entry_point
def uniform(
    shape: Any, dtype: Any = DEFAULT_DTYPE, low: float = 0.0, high: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Numbers spread evenly between `low` and `high`."""
    return _draw("uniform", shape, dtype, seed, name, low=low, high=high)


@entry_point
def uniform_like(x: Any, low: float = 0.0, high: float = 1.0, seed: int | None = None, name: str = "") -> Function:
    """Like `uniform`, with the shape, type and dynamic axes of `x`, so each sample gets draws of its own."""
    return _draw_like("uniform", x, seed, name, low=low, high=high)


@entry_point
def normal(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Normally distributed numbers, with standard deviation `scale`."""
    return _draw("normal", shape, dtype, seed, name, mean=mean, scale=scale)


@entry_point
def normal_like(x: Any, mean: float = 0.0, scale: float = 1.0, seed: int | None = None, name: str = "") -> Function:
    """Like `normal`, with the shape, type and dynamic axes of `x`, so each sample gets draws of its own."""
    return _draw_like("normal", x, seed, name, mean=mean, scale=scale)


@entry_point
def gumbel(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Gumbel-distributed numbers. The `argmax` of scores plus the default ones is a sample from their softmax."""
    return _draw("gumbel", shape, dtype, seed, name, loc=loc, scale=scale)


@entry_point
def gumbel_like(x: Any, loc: float = 0.0, scale: float = 1.0, seed: int | None = None, name: str = "") -> Function:
    """Like `gumbel`, with the shape, type and dynamic axes of `x`, so each sample gets draws of its own."""
    return _draw_like("gumbel", x, seed, name, loc=loc, scale=scale)


@entry_point
def bernoulli(
    shape: Any, dtype: Any = DEFAULT_DTYPE, mean: float = 0.5, seed: int | None = None, name: str = ""
) -> Function:
    """Ones with probability `mean`, and otherwise zeros."""
    return _draw("bernoulli", shape, dtype, seed, name, mean=mean)


@entry_point
def bernoulli_like(x: Any, mean: float = 0.5, seed: int | None = None, name: str = "") -> Function:
    """Like `bernoulli`, with the shape, type and dynamic axes of `x`, so each sample gets draws of its own."""
    return _draw_like("bernoulli", x, seed, name, mean=mean)


@entry_point
def categorical(logits: Any, axis: int = -1, seed: int | None = None, name: str = "") -> Function:
    """An int64 id along `axis`, drawn with the chances `softmax(logits)`. Each sample and frame gets its own draw."""
    return unary(Categorical(chosen_seed(seed), static_axis(axis)), logits, name)
