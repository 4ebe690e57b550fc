"""Normalising each image by itself, or by fixed numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.model.graph.function import Function
from plait._src.model.ops.arithmetic import element_divide, exp, log, root_of_squares
from plait._src.model.ops.composing import block
from plait._src.model.ops.reductions import reduce_mean
from plait._src.model.ops.spatial.operands import image_shape, shape_if_known
from plait._src.model.ops.spatial.pools import AVG_POOLING, pooling


@entry_point
def local_response_normalization(
    operand: Any, depth_radius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """`x / (bias + alpha * m) ** beta`, where m is the mean square over `2 * depth_radius + 1` adjacent channels."""
    radius, shape = whole_number(depth_radius, "depth_radius", 0), shape_if_known(operand)
    window = (2 * radius + 1, *[1] * (2 if shape is None else len(shape) - 1))

    def body(x: Any) -> Function:
        mean_square = pooling(x * x, AVG_POOLING, window, auto_padding=[True], include_pad=True)
        result: Function = x * exp(-beta * log(bias + alpha * mean_square))
        return result

    settings = {"depthRadius": radius, "bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return block("LocalResponseNormalization", body, operand, name=name, attributes=settings)


@entry_point
def mean_variance_normalization(
    operand: Any,
    epsilon: float = 0.00001,
    use_stats_across_channels: bool = False,
    do_variance_scaling: bool = True,
    name: str = "",
) -> Function:
    """`(x - mean) / (deviation + epsilon)`, within each channel of an image or across all of them."""
    if epsilon < 0:
        raise ArgumentError(f"epsilon cannot be {epsilon}")
    shape, axes = shape_if_known(operand), None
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
def per_dim_mean_variance_normalize(operand: Any, mean: Any, inv_stddev: Any, name: str = "") -> Function:
    """`(operand - mean) * inv_stddev`."""
    return block("PerDimMeanVarianceNormalize", lambda x, m, s: (x - m) * s, operand, mean, inv_stddev, name=name)


@entry_point
def image_scaler(x: Any, scalar: float, biases: Any, name: str = "") -> Function:
    """`x * scalar`, plus a bias for each channel of an image (channels, height, width)."""
    shape, offsets = image_shape("image_scaler", x), np.reshape(np.asarray(biases, np.float64), (-1, 1, 1))
    if 0 <= shape[0] != len(offsets):
        raise ShapeError(f"image_scaler is given {len(offsets)} biases for an image of {shape[0]} channels")
    settings = {"Scaler": float(scalar), "Biases": offsets.ravel().tolist()}
    return block("ImageScaler", lambda image: image * scalar + offsets, x, name=name, attributes=settings)
