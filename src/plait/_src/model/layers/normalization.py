"""Layers that rescale their input."""

from __future__ import annotations

import math
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.defaults import default_override_or
from plait._src.model.graph.dialects import following_operands
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function
from plait._src.model.graph.initializers import InitLike
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.layers.constructors import OFF, ON, constructor
from plait._src.model.layers.wiring import block, identity
from plait._src.model.ops import batch_normalization, reduce_mean, softplus
from plait._src.model.ops.arithmetic import root_of_squares

_EPSILON: Any = default_override_or(1e-5)
_NO_MAP_RANK: Any = default_override_or(None)
_TIME_CONSTANT: Any = default_override_or(5000)


@constructor
def BatchNormalization(
    map_rank: int | None = _NO_MAP_RANK,
    init_scale: InitLike = 1,
    normalization_time_constant: float = _TIME_CONSTANT,
    blend_time_constant: float = 0,
    epsilon: float = _EPSILON,
    use_cntk_engine: bool = OFF,
    disable_regularization: bool = OFF,
    name: str = "",
) -> Function:
    """A layer that standardises each element over the minibatch, then applies a learned `scale` and `bias`.

    Outside training it uses running averages, which it keeps in the constants `aggregate_mean` and
    `aggregate_variance`. They are 0 until the first training step, so an untrained layer evaluates to
    `x / sqrt(epsilon)`. They and the two parameters are vectors, with a number for each element or, with `map_rank=1`,
    for each channel.

    `default_options` can set `map_rank`, `normalization_time_constant`, `epsilon`, `use_cntk_engine` and
    `disable_regularization`.

    Args:
        map_rank: With 1, all positions of a channel (the first axis) share their statistics, as suits a convolution's
            output. With None, each element has its own.
        init_scale: The first values of `scale`. `bias` starts at 0.
        normalization_time_constant: About how many samples the running averages remember. With -1, all count equally.
        blend_time_constant: For how many samples the running averages count in training, beside the minibatch.
        epsilon: What is added to the variance, under the root.
        use_cntk_engine: A tuning hint, which has no effect.
        disable_regularization: Whether a learner's L1 and L2 penalties leave out `scale` and `bias`.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.BatchNormalization()(P.input_variable(1))
        >>> _, training = y.forward([[10], [30]], keep_for_backward=[y])
        >>> training[y.output].round(3).tolist()
        [[-1.0], [1.0]]
        >>> y.aggregate_mean.value.tolist()
        [20.0]
    """
    if map_rank not in (None, 1):
        raise ArgumentError(f"map_rank of BatchNormalization must be 1 or None, not {map_rank!r}")
    scale, bias = Parameter(INFERRED, init_scale, name="scale"), Parameter(INFERRED, 0, name="bias")
    mean, variance, count = (
        Constant(0, shape, scale.dtype, name=f"aggregate_{what}")
        for what, shape in (("mean", INFERRED), ("variance", INFERRED), ("count", ()))
    )

    @following_operands()
    def normalize(x: Any) -> Function:
        return batch_normalization(
            x,
            scale,
            bias,
            mean,
            variance,
            spatial=map_rank == 1,
            normalization_time_constant=normalization_time_constant,
            blend_time_constant=blend_time_constant,
            epsilon=epsilon,
            use_cudnn_engine=not use_cntk_engine,
            disable_regularization=disable_regularization,
            running_count=count,
        )

    return block("BatchNormalization", name, normalize)


@constructor
def LayerNormalization(
    initial_scale: InitLike = 1, initial_bias: InitLike = 0, epsilon: float = _EPSILON, name: str = ""
) -> Function:
    """A layer that standardises each sample or frame: `(x - mean) / (deviation + epsilon) * scale + bias`.

    The mean and the standard deviation are those of all its elements. The parameters `scale` and `bias` are vectors as
    long as its last axis.

    `default_options` can set `epsilon`.

    Args:
        initial_scale, initial_bias: The first values of `scale` and `bias`.
        epsilon: What is added to the deviation, and not to the variance.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> P.layers.LayerNormalization()(P.input_variable(2)).eval([[10, 30], [5, 1]]).round(3).tolist()
        [[-1.0, 1.0], [1.0, -1.0]]
    """
    scale, bias = Parameter(INFERRED, initial_scale, name="scale"), Parameter(INFERRED, initial_bias, name="bias")

    @following_operands()
    def normalize(x: Any) -> Function:
        centred = x - reduce_mean(x)
        return centred / (root_of_squares(reduce_mean(centred * centred)) + epsilon) * scale + bias

    return block("LayerNormalization", name, normalize)


@constructor
@following_operands()
def Stabilizer(steepness: float = 4, enable_self_stabilization: bool = ON, name: str = "") -> Function:
    """A layer that multiplies by a learned positive number, `softplus(alpha, steepness)`, which starts at 1.

    The parameter `alpha` is a scalar. `default_options` can set `enable_self_stabilization`.

    Args:
        steepness: How sharply the softplus bends, a positive number.
        enable_self_stabilization: If false, the layer is `identity`, without a parameter or a name.
        name: The layer's name, by which `model.<name>` finds it.

    Example:
        >>> y = P.layers.Stabilizer()(P.input_variable(2))
        >>> y.eval([[2, -3]]).round(3).tolist(), y.alpha.shape
        ([[2.0, -3.0]], ())
    """
    if not enable_self_stabilization:
        return identity
    if steepness <= 0:
        raise ArgumentError(f"steepness of Stabilizer must be positive, not {steepness}")
    alpha = Parameter((), 1 + math.log(-math.expm1(-steepness)) / steepness, name="alpha")
    return block("Stabilizer", name, lambda x: softplus(alpha, steepness) * x)
