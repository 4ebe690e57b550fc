"""Batch normalisation."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import NONE, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.facts import has_value, store_of
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

_STATISTICS = ("scale", "bias", "running_mean", "running_inv_std")


@dataclass(frozen=True)
class BatchNormalization(Operation):
    """Operands: the data, the scale and the bias, then the running mean, variance and count of samples."""

    spatial: bool
    normalization_time_constant: float = 5000
    blend_time_constant: float = 0
    epsilon: float = 1e-5
    use_cudnn_engine: bool = False
    disable_regularization: bool = False
    assigns = (3, 4, 5)
    advice_for_cells = "It trains on all frames' statistics. Use LayerNormalization, or normalise the input alone."

    def __post_init__(self) -> None:
        if math.isnan(self.normalization_time_constant):
            raise ArgumentError("normalization_time_constant cannot be nan")
        for name in ("epsilon", "blend_time_constant"):
            if not getattr(self, name) >= 0:
                raise ArgumentError(f"{name} cannot be {getattr(self, name)}")

    def shape(self, *operands: Operand) -> Dims:
        x, *statistics, count = operands
        features = x.shape[:1] if self.spatial else x.shape
        for name, operand in zip(_STATISTICS, statistics, strict=True):
            if operand.variable.dynamic_axes and not operand.variable.is_placeholder:
                raise ShapeError(f"the {name} of batch_normalization cannot have a batch axis")
            if min(features, default=0) < 0:
                continue
            if operand.is_unsettled and len(operand.shape) in (1, len(features)):
                operand.settle((math.prod(features),) if len(operand.shape) == 1 else features)
            if INFERRED in operand.shape or math.prod(operand.shape) != math.prod(features):
                each = "channel" if self.spatial else "element"
                raise ShapeError(
                    f"batch_normalization needs a {name} of {math.prod(features)} elements, one for each {each} "
                    f"of shape {x.shape}, and it has shape {operand.shape}",
                    hint="With spatial=True there is one for each channel, and otherwise one for each element.",
                )
        count.settle((1,) * len(count.shape))
        if math.prod(count.shape) != 1:
            raise ShapeError(f"the running_count of batch_normalization is one number, not of shape {count.shape}")
        return x.shape

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return shapes[0]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        data, features = operands[0], operands[1].type.size
        have, cells = (data.shape[:1], data.shape[1:]) if self.spatial else (data.shape, ())
        context.build.require(features, volume(have), "batch_normalization has statistics for {} features, not {}")
        x = data.reshape((features, *cells))
        scale, bias, mean, variance = (v.reshape((features, *[1] * len(cells))) for v in operands[1:5])
        if not context.training:
            return ((x - mean) * (scale * self._inverse_deviation(variance)) + bias).reshape(data.shape)
        targets = context.node.inputs[3:]
        running = [
            _latest(context, *pair) for pair in zip(targets, (mean, variance, operands[5].reshape(())), strict=True)
        ]
        return (self._train(context, x, scale, *running) + bias).reshape(data.shape)

    def _inverse_deviation(self, variance: Value) -> Value:
        return 1 / (variance + self.epsilon).map("sqrt")

    def _train(self, context: Lowering, x: Value, scale: Value, *running: Value) -> Value:
        (old_mean, old_variance, seen), cells = running, range(1, len(x.shape))
        samples = context.build.fill(0, Type(x.dtype, NONE, ())) + x.space.rows
        count = (samples * volume(x.shape[1:])).map("max", 1)
        mean = x.sum(cells).reduce_rows() / count
        centred = x - mean
        variance = (centred * centred).sum(cells).reduce_rows() / count

        weight = samples.select(seen.select(self._weight(samples, seen), 1), 0)
        new_mean = old_mean + weight * (mean - old_mean)
        new_variance = old_variance + weight * (variance * (count / (count - 1).map("max", 1)) - old_variance)
        is_frozen = self.normalization_time_constant == self.blend_time_constant == math.inf
        new_count = seen.select(seen, samples) if is_frozen else seen + samples
        for target, value in zip(context.node.inputs[3:], (new_mean, new_variance, new_count), strict=True):
            context.assign(target, value)

        inverse = self._inverse_deviation(variance)
        if self.blend_time_constant:
            blend = seen.select(1 / (1 + samples / self.blend_time_constant), 0)
            if context.node.is_cntk:  # It overlooks the minibatch's share in the running statistics.
                new_mean, new_variance = new_mean.apply(StopGradient()), new_variance.apply(StopGradient())
            centred = centred + blend * (mean - new_mean)
            inverse = inverse + blend * (self._inverse_deviation(new_variance) - inverse)
        return centred * (scale * inverse)

    def _weight(self, samples: Value, seen: Value) -> Value:
        """The minibatch's share of the new running statistics."""
        if self.normalization_time_constant < 0:
            return samples / (samples + seen)
        if self.normalization_time_constant == 0:
            return samples.full(1)
        return -(samples / -self.normalization_time_constant).map("expm1")

    def attributes(self) -> dict[str, Any]:
        return {
            "spatial": self.spatial,
            "normalizationTimeConstant": self.normalization_time_constant,
            "blendTimeConstant": self.blend_time_constant,
            "epsilon": self.epsilon,
            "useCuDNNEngine": self.use_cudnn_engine,
            "disableRegularization": self.disable_regularization,
        }


def _latest(context: Lowering, variable: Variable, value: Value) -> Value:
    """A running statistic as earlier uses of the same layer left it, so that each use adds its samples."""
    if isinstance(stored := source_of(variable), Stored):
        update = context.updates.get(context.position_of(store_of(stored)))
        value = value if update is None else update.cast(value.dtype).reshape(value.shape)
    return value.apply(StopGradient())


def _holds_statistics(variance: Any) -> bool:
    if isinstance(variance, Stored):
        return has_value(variance) and bool(variance.value.any())
    return not isinstance(variance, Variable | Function) and bool(np.any(variance))


@entry_point
def batch_normalization(
    operand: TensorLike,
    scale: TensorLike,
    bias: TensorLike,
    running_mean: TensorLike,
    running_inv_std: TensorLike,
    spatial: bool,
    normalization_time_constant: float = 5000,
    blend_time_constant: float = 0,
    epsilon: float = 0.00001,
    use_cudnn_engine: bool = False,
    disable_regularization: bool = False,
    name: str = "",
    running_count: TensorLike | None = None,
) -> Function:
    """`(operand - mean) / sqrt(variance + epsilon) * scale + bias`. The layer `BatchNormalization` makes the operands.

    Training uses the minibatch's mean and variance, and folds them into three constants that evaluation then uses. With
    both time constants infinite, these statistics are frozen.

    Args:
        operand: The data.
        scale, bias: The learned factor and offset, with one number for each element of a sample, or for each channel.
        running_mean: A constant of the same size, for the mean.
        running_inv_std: Another for the variance, despite its name.
        spatial: Whether the statistics are for each channel, which is the first axis, and not for each element.
        normalization_time_constant: About how many samples the running statistics remember. With -1 all count equally,
            and with 0 only the last minibatch does.
        blend_time_constant: In training, how many samples the running statistics count for beside the minibatch.
        epsilon: What is added to the variance, to keep the divisor above 0.
        use_cudnn_engine: It is only saved with the model.
        disable_regularization: Whether a trainer's L1 and L2 penalties leave out `scale` and `bias`.
        name: The name of the result.
        running_count: A constant that counts the samples seen. While it is 0 there are no statistics yet, and a
            minibatch replaces them. With None it starts at 0; or at 1, if `normalization_time_constant` is infinite and
            a variance is given.

    Example:
        >>> x, scale, bias = P.input_variable(2), P.parameter(2, init=1), P.parameter(2)
        >>> mean, variance, count = P.constant([10, 20]), P.constant([4, 25]), P.constant(100)
        >>> y = P.batch_normalization(x, scale, bias, mean, variance, spatial=False, running_count=count)
        >>> y.eval([[12, 10]]).round(3).tolist()
        [[1.0, -2.0]]
    """
    if running_count is None:
        if spoken_dialect().is_cntk:
            warnings.warn("batch_normalization should be given a running_count, such as constant(0)", stacklevel=5)
        # With a count of 0, the first minibatch replaces the statistics. Those that are meant to last must not be lost.
        is_lasting = normalization_time_constant == math.inf and _holds_statistics(running_inv_std)
        running_count = 1 if is_lasting else 0
    operation = BatchNormalization(
        bool(spatial),
        real_number(normalization_time_constant, "normalization_time_constant"),
        real_number(blend_time_constant, "blend_time_constant"),
        real_number(epsilon, "epsilon"),
        bool(use_cudnn_engine),
        bool(disable_regularization),
    )
    return apply(operation, operand, scale, bias, running_mean, running_inv_std, running_count, name=name)
