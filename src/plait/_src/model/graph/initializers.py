"""Recipes for a parameter's first values. They are drawn once its shape is settled."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import Dims

UNSPECIFIED_RANK = 2147483647
AUTOMATIC_SEED = 2**64 - 3


class Seeds:
    """The process's source of seeds. They count up unless they are fixed, so a script repeats exactly."""

    current = 1
    are_fixed = False


def next_seed() -> int:
    """The seed for something random that was given none."""
    seed = Seeds.current
    Seeds.current += not Seeds.are_fixed
    return seed


def restart_seeds(first: int, fixed: bool = False) -> None:
    Seeds.current, Seeds.are_fixed = _checked_seed(first), fixed


def _checked_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ArgumentError(f"a seed must be a whole number that is not negative, not {seed!r}")
    return int(seed)


def _is_given(rank: int | None) -> TypeGuard[int]:
    return rank not in (None, UNSPECIFIED_RANK)


class Initializer:
    """A recipe for a parameter's first values, which prints as the call that makes it."""

    def seeded(self) -> Initializer:
        """The same recipe with its seed chosen, so that a parameter and its clones draw the same values."""
        return self

    def draw(self, shape: Dims) -> Array:
        raise NotImplementedError


InitLike: TypeAlias = Initializer | ArrayLike
"""A parameter's first values: an initializer such as `glorot_uniform()`, one number for all, or an array."""


_MAKERS: dict[tuple[str, float | None, bool], str] = {
    ("uniform", None, False): "uniform",
    ("normal", None, False): "normal",
    ("truncated normal", None, False): "truncated_normal",
    ("uniform", 3, False): "xavier",
    ("uniform", 6, True): "glorot_uniform",
    ("normal", 2, True): "glorot_normal",
    ("uniform", 6, False): "he_uniform",
    ("normal", 2, False): "he_normal",
}
"""The public function for a distribution, a gain, and whether the outputs count."""


@dataclass(frozen=True)
class RandomInitializer(Initializer):
    """Draws with a spread of `scale`, times sqrt(gain / fan) if there is a `gain`.

    `distribution` is "uniform", "normal" or "truncated normal".
    """

    distribution: str
    scale: float
    seed: int | None = None
    gain: float | None = None
    counts_outputs: bool = False
    output_rank: int | None = None
    filter_rank: int | None = None

    def __post_init__(self) -> None:
        scale: Any = self.scale
        if not isinstance(scale, numbers.Real) or not 0 < float(scale) < math.inf:
            raise ArgumentError(
                f"the scale of an initializer must be a positive number, not {scale!r}",
                hint="To start from one number everywhere, pass that number as init.",
            )
        if self.seed is not None:
            _checked_seed(self.seed)
        if self.output_rank is not None:
            whole_number(self.output_rank, "output_rank")
        if self.filter_rank is not None:
            whole_number(self.filter_rank, "filter_rank", 0)

    def __repr__(self) -> str:
        maker = _MAKERS.get((self.distribution, self.gain, self.counts_outputs), type(self).__name__)
        arguments = [] if self.gain and self.scale == 1 else [str(self.scale)]
        if self.gain and _is_given(self.output_rank):
            arguments.append(f"output_rank={self.output_rank}")
        if self.gain and _is_given(self.filter_rank):
            arguments.append(f"filter_rank={self.filter_rank}")
        if self.seed not in (None, AUTOMATIC_SEED):
            arguments.append(f"seed={self.seed}")
        return f"{maker}({', '.join(arguments)})"

    def seeded(self) -> Initializer:
        return replace(self, seed=next_seed()) if self.seed in (None, AUTOMATIC_SEED) else self

    def _fans(self, shape: Dims) -> tuple[int, int]:
        """The outputs are the last `output_rank` axes, or with a negative rank the first. The window comes last."""
        filters = min(int(self.filter_rank), len(shape)) if _is_given(self.filter_rank) else 0
        outputs = int(self.output_rank) if _is_given(self.output_rank) else 1
        window, rest = math.prod(shape[len(shape) - filters :]), shape[: len(shape) - filters]
        fan_out = math.prod(rest[:-outputs] if outputs < 0 else rest[max(len(rest) - outputs, 0) :])
        return window * math.prod(rest) // max(fan_out, 1), window * fan_out

    def draw(self, shape: Dims) -> Array:
        rng = np.random.default_rng(self.seed)
        values = rng.uniform(-1, 1, shape) if self.distribution == "uniform" else rng.standard_normal(shape)
        while self.distribution == "truncated normal" and (outside := abs(values) > 2).any():
            values[outside] = rng.standard_normal(np.count_nonzero(outside))
        fan_in, fan_out = self._fans(shape)
        fan = fan_in + fan_out if self.counts_outputs else fan_in
        values *= self.scale * (math.sqrt(self.gain / max(fan, 1)) if self.gain else 1)
        return values


@dataclass(frozen=True)
class Bilinear(Initializer):
    width: int
    height: int

    def __repr__(self) -> str:
        return f"bilinear({self.width}, {self.height})"

    def draw(self, shape: Dims) -> Array:
        if len(shape) != 4 or shape[0] != shape[1] or shape[2:] != (self.height, self.width):
            raise ShapeError(
                f"bilinear needs a kernel of shape (channels, channels, {self.height}, {self.width}), not {shape}"
            )
        rows, columns = (1 - abs(np.arange(n) - (n - 1) / 2) / ((n + 1) // 2) for n in shape[2:])
        return np.multiply.outer(np.eye(shape[0]), np.outer(rows, columns))


@entry_point
def uniform(scale: float, seed: int | None = None) -> Initializer:
    """An initializer that draws uniformly between `-scale` and `scale`.

    Args:
        scale: The bound, a positive number.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter(10_000, init=P.uniform(0.5, seed=1)).value
        >>> print(f"{values.min():.1f} {values.max():.1f}")
        -0.5 0.5
    """
    return RandomInitializer("uniform", scale, seed)


@entry_point
def normal(
    scale: float, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """An initializer that draws from a normal distribution around 0.

    Args:
        scale: The standard deviation, a positive number.
        output_rank, filter_rank: Accepted as by the other initializers. The spread does not depend on them.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter(10_000, init=P.normal(0.5, seed=1)).value
        >>> print(f"{values.std():.1f}")
        0.5
    """
    return RandomInitializer("normal", scale, seed, None, False, output_rank, filter_rank)


@entry_point
def truncated_normal(stdev: float, seed: int | None = None) -> Initializer:
    """An initializer that draws from a normal distribution around 0, and again wherever it gets beyond `2 * stdev`.

    Args:
        stdev: The standard deviation before the truncation. That of the values is about 0.88 of it.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter(10_000, init=P.truncated_normal(0.5, seed=1)).value
        >>> print(f"{abs(values).max():.1f}")
        1.0
    """
    return RandomInitializer("truncated normal", stdev, seed)


@entry_point
def xavier(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """An initializer that draws uniformly within `scale * sqrt(3 / fan_in)` of 0.

    For a matrix, fan_in is the number of rows, and fan_out that of columns.

    Args:
        scale: A positive factor for all values.
        output_rank: How many of the parameter's axes are outputs: those just before the window, or if negative the
            first. None leaves it to the layer, and otherwise means 1.
        filter_rank: How many of the last axes are a window, whose size multiplies both fans. None leaves it to the
            layer, and otherwise means 0.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter((300, 100), init=P.xavier(seed=1)).value
        >>> print(f"{abs(values).max():.2f}")
        0.10
    """
    return RandomInitializer("uniform", scale, seed, 3, False, output_rank, filter_rank)


@entry_point
def glorot_uniform(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """An initializer that draws uniformly within `scale * sqrt(6 / (fan_in + fan_out))` of 0.

    For a matrix, fan_in is the number of rows, and fan_out that of columns. It is the layers' default.

    Args:
        scale: A positive factor for all values.
        output_rank: How many of the parameter's axes are outputs: those just before the window, or if negative the
            first. None leaves it to the layer, and otherwise means 1.
        filter_rank: How many of the last axes are a window, whose size multiplies both fans. None leaves it to the
            layer, and otherwise means 0.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter((400, 200), init=P.glorot_uniform(seed=1)).value
        >>> print(f"{abs(values).max():.2f}")
        0.10
    """
    return RandomInitializer("uniform", scale, seed, 6, True, output_rank, filter_rank)


@entry_point
def glorot_normal(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """An initializer that draws normally, with the standard deviation `scale * sqrt(2 / (fan_in + fan_out))`.

    For a matrix, fan_in is the number of rows, and fan_out that of columns.

    Args:
        scale: A positive factor for all values.
        output_rank: How many of the parameter's axes are outputs: those just before the window, or if negative the
            first. None leaves it to the layer, and otherwise means 1.
        filter_rank: How many of the last axes are a window, whose size multiplies both fans. None leaves it to the
            layer, and otherwise means 0.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter((150, 50), init=P.glorot_normal(seed=1)).value
        >>> print(f"{values.std():.2f}")
        0.10
    """
    return RandomInitializer("normal", scale, seed, 2, True, output_rank, filter_rank)


@entry_point
def he_uniform(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """An initializer that draws uniformly within `scale * sqrt(6 / fan_in)` of 0.

    For a matrix, fan_in is the number of rows, and fan_out that of columns. It suits layers with `relu`.

    Args:
        scale: A positive factor for all values.
        output_rank: How many of the parameter's axes are outputs: those just before the window, or if negative the
            first. None leaves it to the layer, and otherwise means 1.
        filter_rank: How many of the last axes are a window, whose size multiplies both fans. None leaves it to the
            layer, and otherwise means 0.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter((600, 100), init=P.he_uniform(seed=1)).value
        >>> print(f"{abs(values).max():.2f}")
        0.10
    """
    return RandomInitializer("uniform", scale, seed, 6, False, output_rank, filter_rank)


@entry_point
def he_normal(
    scale: float = 1, output_rank: int | None = None, filter_rank: int | None = None, seed: int | None = None
) -> Initializer:
    """An initializer that draws normally, with the standard deviation `scale * sqrt(2 / fan_in)`.

    For a matrix, fan_in is the number of rows, and fan_out that of columns. It suits layers with `relu`.

    Args:
        scale: A positive factor for all values.
        output_rank: How many of the parameter's axes are outputs: those just before the window, or if negative the
            first. None leaves it to the layer, and otherwise means 1.
        filter_rank: How many of the last axes are a window, whose size multiplies both fans. None leaves it to the
            layer, and otherwise means 0.
        seed: Fixes the values, which are then the same for all parameters of one shape. With None each parameter gets
            the process's next seed, so a script still repeats exactly.

    Example:
        >>> values = P.parameter((200, 100), init=P.he_normal(seed=1)).value
        >>> print(f"{values.std():.2f}")
        0.10
    """
    return RandomInitializer("normal", scale, seed, 2, False, output_rank, filter_rank)


def bilinear(kernel_width: int, kernel_height: int) -> Initializer:
    """An initializer with which a transposed convolution enlarges each channel by bilinear interpolation.

    The parameter's shape must be `(channels, channels, kernel_height, kernel_width)`.

    Example:
        >>> P.parameter((1, 1, 3, 3), init=P.bilinear(3, 3)).value[0, 0].tolist()
        [[0.25, 0.5, 0.25], [0.5, 1.0, 0.5], [0.25, 0.5, 0.25]]
    """
    return Bilinear(kernel_width, kernel_height)


def initializer_with_rank(
    initializer: InitLike, output_rank: int | None = None, filter_rank: int | None = None
) -> InitLike:
    """A copy of an initializer that knows how many axes are outputs and how many are a window.

    Layers call it for their weights. A rank that the initializer was given already stays.

    Args:
        initializer: Numbers, arrays and initializers that need no ranks are returned as they are.
        output_rank: How many axes are outputs: those just before the window, or if negative the first.
        filter_rank: How many of the last axes are a window.

    Example:
        >>> P.initializer_with_rank(P.he_normal(filter_rank=1), output_rank=-1, filter_rank=2)
        he_normal(output_rank=-1, filter_rank=1)
    """
    if not isinstance(initializer, RandomInitializer):
        return initializer
    if not _is_given(initializer.output_rank):
        initializer = replace(initializer, output_rank=output_rank)
    if not _is_given(initializer.filter_rank):
        initializer = replace(initializer, filter_rank=filter_rank)
    return initializer
