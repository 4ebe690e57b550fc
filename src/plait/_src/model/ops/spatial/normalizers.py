"""Normalising each image by itself, or by fixed numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.ops.arithmetic import element_divide, exp, log, root_of_squares
from plait._src.model.ops.composing import block
from plait._src.model.ops.reductions import reduce_mean
from plait._src.model.ops.spatial.operands import image_shape, shape_if_known
from plait._src.model.ops.spatial.pools import AVG_POOLING, pooling


@entry_point
def local_response_normalization(
    operand: TensorLike, depth_radius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """`operand / (bias + alpha * m) ** beta`, where m is the mean square over adjacent channels at the same place.

    Args:
        operand: An image, whose first axis is the channels.
        depth_radius: How many channels on each side count, so the mean is over `2 * depth_radius + 1`. Those past the
            ends count as zeros.
        bias: What keeps the divisor above 0.
        alpha: The factor of the mean square.
        beta: The exponent of the divisor.
        name: The name of the result.

    Example:
        >>> y = P.local_response_normalization(np.ones((3, 1, 1)), depth_radius=1, bias=0, alpha=1, beta=1)
        >>> y.eval().round(3).ravel().tolist()
        [1.5, 1.0, 1.5]
    """
    radius = whole_number(depth_radius, "depth_radius", 0)
    bias, alpha, beta = real_number(bias, "bias"), real_number(alpha, "alpha"), real_number(beta, "beta")
    shape = shape_if_known(operand)
    window = (2 * radius + 1, *[1] * (2 if shape is None else len(shape) - 1))

    def body(x: Any) -> Function:
        mean_square = pooling(x * x, AVG_POOLING, window, auto_padding=[True], include_pad=True)
        result: Function = x * exp(-beta * log(bias + alpha * mean_square))
        return result

    settings = {"depthRadius": radius, "bias": bias, "alpha": alpha, "beta": beta}
    return block("LocalResponseNormalization", body, operand, name=name, attributes=settings)


@entry_point
def mean_variance_normalization(
    operand: TensorLike,
    epsilon: float = 0.00001,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
    name: str = "",
) -> Function:
    """`(operand - mean) / (deviation + epsilon)`, with the statistics of each sample by itself.

    Args:
        operand: An image, whose first axis is the channels. A vector is normalised as a whole.
        epsilon: What is added to the standard deviation, to keep the divisor above 0.
        use_stats_across_channels: Whether the whole image has one mean and deviation, and not each channel its own.
        do_variance_scaling: Whether to divide at all. Otherwise only the mean is subtracted.
        name: The name of the result.

    Example:
        >>> P.mean_variance_normalization([[1, 3], [10, 50]]).eval().round(3).tolist()
        [[-1.0, 1.0], [-1.0, 1.0]]
    """
    if not real_number(epsilon, "epsilon") >= 0:
        raise ArgumentError(f"epsilon cannot be {epsilon}")
    shape = shape_if_known(operand)
    axes = None
    if shape is None and not use_stats_across_channels:
        raise ShapeError("mean_variance_normalization needs its operand's shape", hint="Give the placeholder a shape.")
    if shape is not None and len(shape) > 1 and not use_stats_across_channels:
        axes = list(range(1, len(shape)))

    def body(x: Any) -> Function:
        centred: Function = x - reduce_mean(x, axes)
        if not do_variance_scaling:
            return centred
        return element_divide(centred, root_of_squares(reduce_mean(centred * centred, axes)) + epsilon)

    settings = {
        "epsilon": float(epsilon),
        "useStatsAcrossChannels": bool(use_stats_across_channels),
        "doVarianceScaling": bool(do_variance_scaling),
    }
    return block("MeanVarianceNormalization", body, operand, name=name, attributes=settings)


@entry_point
def per_dim_mean_variance_normalize(
    operand: TensorLike, mean: TensorLike, inv_stddev: TensorLike, name: str = ""
) -> Function:
    """`(operand - mean) * inv_stddev`, for statistics that are known beforehand.

    `inv_stddev` is one over the standard deviation. It and `mean` broadcast against `operand`.

    Example:
        >>> P.per_dim_mean_variance_normalize([12, 12], mean=[10, 20], inv_stddev=[0.5, 0.25]).eval().tolist()
        [1.0, -2.0]
    """
    return block("PerDimMeanVarianceNormalize", lambda x, m, s: (x - m) * s, operand, mean, inv_stddev, name=name)


@entry_point
def image_scaler(x: TensorLike, scalar: float, biases: ArrayLike, name: str = "") -> Function:
    """`x * scalar`, plus `biases`, which has a number for each channel of the image (channels, height, width).

    Example:
        >>> P.image_scaler(np.full((2, 1, 2), 8), 0.5, [1, -1]).eval().tolist()
        [[[5.0, 5.0]], [[3.0, 3.0]]]
    """
    shape = image_shape("image_scaler", x)
    offsets = np.reshape([real_number(bias, "each of the biases") for bias in np.ravel(biases)], (-1, 1, 1))
    if 0 <= shape[0] != len(offsets):
        raise ShapeError(f"image_scaler is given {len(offsets)} biases for an image of {shape[0]} channels")
    settings = {"Scaler": real_number(scalar, "scalar"), "Biases": offsets.ravel().tolist()}
    return block("ImageScaler", lambda image: image * scalar + offsets, x, name=name, attributes=settings)
