"""Layers that rescale their input."""

from __future__ import annotations

import math
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.defaults import default_override_or
from plait._src.model.graph.dialects import following_operands
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Constant, Parameter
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
    init_scale: Any = 1,
    normalization_time_constant: float = _TIME_CONSTANT,
    blend_time_constant: float = 0,
    epsilon: float = _EPSILON,
    use_cntk_engine: bool = OFF,
    disable_regularization: bool = OFF,
    name: str = "",
) -> Function:
    """Standardise each element over the minibatch, then apply a learned `scale` and `bias`.

    With `map_rank=1`, all positions of a channel share their statistics. Outside training it uses running averages
    over about `normalization_time_constant` samples. `use_cntk_engine` is a tuning hint, and has no effect.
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
    initial_scale: Any = 1, initial_bias: Any = 0, epsilon: float = _EPSILON, name: str = ""
) -> Function:
    """`(x - mean) / (deviation + epsilon) * scale + bias`, with the mean and deviation of each sample's elements."""
    scale, bias = Parameter(INFERRED, initial_scale, name="scale"), Parameter(INFERRED, initial_bias, name="bias")

    @following_operands()
    def normalize(x: Any) -> Function:
        centred = x - reduce_mean(x)
        return centred / (root_of_squares(reduce_mean(centred * centred)) + epsilon) * scale + bias

    return block("LayerNormalization", name, normalize)


@constructor
@following_operands()
def Stabilizer(steepness: float = 4, enable_self_stabilization: bool = ON, name: str = "") -> Function:
    """Multiply by a learned positive number, `softplus(alpha, steepness)`, which starts at 1."""
    if not enable_self_stabilization:
        return identity
    if steepness <= 0:
        raise ArgumentError(f"steepness of Stabilizer must be positive, not {steepness}")
    alpha = Parameter((), 1 + math.log(-math.expm1(-steepness)) / steepness, name="alpha")
    return block("Stabilizer", name, lambda x: softplus(alpha, steepness) * x)
