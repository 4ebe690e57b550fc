"""Random tensors. Each call draws anew, in training and in evaluation alike, and a seed fixes the whole series."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from plait._src.base.arguments import real_number
from plait._src.base.errors import entry_point
from plait._src.engine.ir.types import FLOAT32
from plait._src.model.graph.axis import AxisLike
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dimensions import ShapeLike, as_dims, as_real_dtype
from plait._src.model.graph.function import Function, TensorLike, apply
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
    shape: ShapeLike,
    dtype: DTypeLike = DEFAULT_DTYPE,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Numbers spread evenly between `low` and `high`.

    Each call draws anew, and all the samples of a minibatch share the draw. For a draw in each, use `uniform_like`.

    Args:
        shape: The shape of the result, with every size known.
        dtype: float32 or float64.
        low, high: The ends of the range. `low` must be the smaller.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> draws = P.random.uniform(10_000, low=2, high=4).eval()
        >>> bool(2 <= draws.min() and draws.max() <= 4), round(float(draws.mean()), 1)
        (True, 3.0)
    """
    return _draw("uniform", shape, dtype, seed, name, low=low, high=high)


@entry_point
def uniform_like(
    x: TensorLike, low: float = 0.0, high: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Numbers spread evenly between `low` and `high`, in the form of `x`.

    Each call draws anew, and each sample and frame gets numbers of its own.

    Args:
        x: The value whose shape, floating type and dynamic axes the result has. Its elements are not read.
        low, high: The ends of the range. `low` must be the smaller.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> x = P.input_variable(8)
        >>> first, second = P.random.uniform_like(x).eval(np.zeros((2, 8)))
        >>> first.shape, np.array_equal(first, second)
        ((8,), False)
    """
    return _draw_like("uniform", x, seed, name, low=low, high=high)


@entry_point
def normal(
    shape: ShapeLike,
    dtype: DTypeLike = DEFAULT_DTYPE,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Normally distributed numbers.

    Each call draws anew, and all the samples of a minibatch share the draw. For a draw in each, use `normal_like`.

    Args:
        shape: The shape of the result, with every size known.
        dtype: float32 or float64.
        mean: The centre of the distribution.
        scale: Its standard deviation.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> draws = P.random.normal(10_000, mean=5, scale=0.5).eval()
        >>> round(float(draws.mean()), 1), round(float(draws.std()), 1)
        (5.0, 0.5)
    """
    return _draw("normal", shape, dtype, seed, name, mean=mean, scale=scale)


@entry_point
def normal_like(
    x: TensorLike, mean: float = 0.0, scale: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Normally distributed numbers, in the form of `x`.

    Each call draws anew, and each sample and frame gets numbers of its own.

    Args:
        x: The value whose shape, floating type and dynamic axes the result has. Its elements are not read.
        mean: The centre of the distribution.
        scale: Its standard deviation.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> x = P.input_variable(100)
        >>> noisy = (x + P.random.normal_like(x, scale=0.5)).eval(np.ones((100, 100)))
        >>> round(float(noisy.mean()), 1), round(float(noisy.std()), 1)
        (1.0, 0.5)
    """
    return _draw_like("normal", x, seed, name, mean=mean, scale=scale)


@entry_point
def gumbel(
    shape: ShapeLike,
    dtype: DTypeLike = DEFAULT_DTYPE,
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Gumbel-distributed numbers. The `argmax` of scores plus the default ones is a sample from their softmax.

    Each call draws anew, and all the samples of a minibatch share the draw. For a draw in each, use `gumbel_like`.

    Args:
        shape: The shape of the result, with every size known.
        dtype: float32 or float64.
        loc: The distribution's mode. Its mean is about `loc + 0.577 * scale`.
        scale: How widely it spreads.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> round(float(P.random.gumbel(100_000).eval().mean()), 1)
        0.6
    """
    return _draw("gumbel", shape, dtype, seed, name, loc=loc, scale=scale)


@entry_point
def gumbel_like(
    x: TensorLike, loc: float = 0.0, scale: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Gumbel-distributed numbers in the form of `x`. The `argmax` of scores plus these samples from their softmax.

    Each call draws anew, and each sample and frame gets numbers of its own.

    Args:
        x: The value whose shape, floating type and dynamic axes the result has. Its elements are not read.
        loc: The distribution's mode. Its mean is about `loc + 0.577 * scale`.
        scale: How widely it spreads.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> scores = P.input_variable(2)
        >>> choice = P.argmax(scores + P.random.gumbel_like(scores))
        >>> round(float(choice.eval(np.log([[0.2, 0.8]] * 10_000)).mean()), 1)
        0.8
    """
    return _draw_like("gumbel", x, seed, name, loc=loc, scale=scale)


@entry_point
def bernoulli(
    shape: ShapeLike, dtype: DTypeLike = DEFAULT_DTYPE, mean: float = 0.5, seed: int | None = None, name: str = ""
) -> Function:
    """Ones with probability `mean`, and otherwise zeros.

    Each call draws anew, and all the samples of a minibatch share the draw. For a draw in each, use `bernoulli_like`.

    Args:
        shape: The shape of the result, with every size known.
        dtype: float32 or float64.
        mean: The chance of a one, from 0 to 1.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> draws = P.random.bernoulli(10_000, mean=0.2).eval()
        >>> np.unique(draws).tolist(), round(float(draws.mean()), 1)
        ([0.0, 1.0], 0.2)
    """
    return _draw("bernoulli", shape, dtype, seed, name, mean=mean)


@entry_point
def bernoulli_like(x: TensorLike, mean: float = 0.5, seed: int | None = None, name: str = "") -> Function:
    """Ones with probability `mean`, and otherwise zeros, in the form of `x`.

    Each call draws anew, and each sample and frame gets numbers of its own.

    Args:
        x: The value whose shape, floating type and dynamic axes the result has. Its elements are not read.
        mean: The chance of a one, from 0 to 1.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> x = P.input_variable(100)
        >>> masked = (x * P.random.bernoulli_like(x, mean=0.9)).eval(np.ones((100, 100)))
        >>> round(float(masked.mean()), 1)
        0.9
    """
    return _draw_like("bernoulli", x, seed, name, mean=mean)


@entry_point
def categorical(logits: TensorLike, axis: AxisLike = -1, seed: int | None = None, name: str = "") -> Function:
    """An int64 id, drawn with the chances `softmax(logits)`. Each call, sample and frame gets its own draw.

    Args:
        logits: A score for each class, before any softmax. Minus infinity rules a class out.
        axis: The axis of the classes, which the result lacks.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> logits = P.input_variable(3)
        >>> P.random.categorical(logits).eval([[0, -np.inf, -np.inf], [-np.inf, -np.inf, 0]]).tolist()
        [0, 2]
    """
    return unary(Categorical(chosen_seed(seed), static_axis(axis)), logits, name)
