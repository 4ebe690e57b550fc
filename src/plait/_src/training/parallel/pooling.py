"""Giving workers the loss of the whole minibatch, where that is not the sum of their shares' losses.

A mean over the batch is an example, or a sum over the batch plus a penalty on the weights. Whatever combines samples is
then pooled over the workers in the middle of the step, so all compute the same loss. Each takes a share of it, and the
shares add up to 1. The transpose of pooling is pooling, so their gradients add up to the whole one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.primitives.base import Multilinear, Site
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.sizes import Extent, atoms_in
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import FLOAT64, NONE, Array, RowCount, Type
from plait._src.engine.ir.value import Value, align
from plait._src.engine.runtime.workers import WorkerError, Workers
from plait._src.model.graph.facts import node_of, operation_behind
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.node import sources
from plait._src.model.graph.operation import Operation, source_of
from plait._src.model.graph.user_operation import UserDefined
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.cntk_values import reciprocal_or_zero, zero_with_slope
from plait._src.model.ops.criteria import Logistic, TopNError
from plait._src.model.ops.derivatives import Pullback, Pushforward
from plait._src.model.ops.products import Times
from plait._src.model.ops.recurrent.rules import MinibatchScalar
from plait._src.model.ops.reductions import ReduceElements
from plait._src.model.ops.sized import Sized
from plait._src.training.evaluation.criteria import counted_variable

_NEUTRAL = {"Max": -np.inf, "Min": np.inf, "LogSum": -np.inf, "Prod": 1}
_ALMOST_NO_SAMPLES = 1e-30
"""It keeps the shares' sum at 1 if every sequence is empty."""


def needs_pooling(criteria: Sequence[Variable]) -> bool:
    """Whether any of them is more than a sum over samples."""
    if not counted_variable(criteria[0]).dynamic_axes:
        return False
    if counts_other_samples(criteria):
        return True
    terms: list[Variable] = []
    for criterion in map(source_of, criteria):
        is_total = _leaves_batch(criterion) and _adds_up(operation_behind(criterion), len(sources(criterion)))
        terms += sources(criterion) if is_total else [criterion]
        if not is_total and not criterion.dynamic_axes:
            return True
    return any(map(_leaves_batch, postorder(terms, sources)))


def counts_other_samples(criteria: Sequence[Variable]) -> bool:
    """Whether a metric is averaged over other samples than the loss is. CNTK always divides by the loss's count."""
    loss_axes, metric_axes = (counted_variable(x).dynamic_axes for x in (criteria[0], criteria[-1]))
    is_cntk = any(node.is_cntk for node in map(node_of, map(source_of, criteria)) if node)
    return bool(loss_axes and metric_axes) and loss_axes != metric_axes and not is_cntk


def _leaves_batch(x: Variable) -> bool:
    return not x.dynamic_axes and any(source.dynamic_axes for source in sources(x))


def _adds_up(operation: Operation | None, operands: int) -> bool:
    """Of one that combines samples: whether its result is the sum of its results for parts of them."""
    if isinstance(operation, ReduceElements):
        return operation.reduction == "Sum"
    if isinstance(operation, Logistic):
        return operands == 2
    return isinstance(operation, MinibatchScalar | TopNError | Times | UserDefined)


def meet_at_the_end(workers: Workers, purpose: str, *figures: float) -> Array:
    """Like `Workers.meet`. A worker without data is early, and adds zeros to whatever the others still pool."""
    while True:
        rows = workers.meet(purpose, 0, *figures)
        if not (size := int(rows[:, 0].max())):
            return rows[:, 1:]
        workers.add_up([np.zeros(size)])


@dataclass(frozen=True)
class _Pool(Multilinear):
    """The sum over the workers. Its `number` lets them check that they sum the same thing."""

    workers: Workers = field(repr=False)
    purpose: str = field(repr=False)
    number: int
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, site: Site, *operands: Any) -> Array:
        total = np.array(operands[0], FLOAT64, order="C")
        requests = self.workers.meet(self.purpose, total.size, self.number)
        if (requests[requests[:, 0] > 0] != (total.size, self.number)).any():
            raise WorkerError(
                "the workers combine different values over the batch",
                at=site.location,
                hint="All must ask for the same outputs, and free dimensions must have the same sizes on all.",
            )
        self.workers.add_up([total])
        with np.errstate(over="ignore"):
            return total.astype(site.type.dtype)

    def transpose(self, cotangent: Value, operands: Sequence[Value], position: int) -> Value:
        return cotangent.apply(replace(self, number=-self.number))


class PoolingLowering(Lowering):
    """Its workers must end the step in `meet_at_the_end`, for the same `purpose`."""

    def __init__(
        self,
        roots: Sequence[Variable],
        forms: Mapping[Variable, InputForm],
        training: bool,
        workers: Workers | None,
        purpose: str,
    ) -> None:
        """Without `workers` it pools nothing."""
        self._workers, self._purpose, self._pools = workers, purpose, 0
        super().__init__(roots, forms, training)

    def own_part(self, criterion: Variable, total: Value, samples: Extent) -> Value:
        """Of a criterion's total. A worker that updates its own model needs a share in proportion to its samples."""
        if self._workers is None or _is_divided(self[criterion]):
            return total
        with self.build.at(total.node.location):
            return total * self._share(self._size(samples).map("max", _ALMOST_NO_SAMPLES)).cast(total.dtype)

    def whole_count(self, samples: Extent) -> Value:
        return self._size(samples) if self._workers is None else self._pool(self._size(samples))

    def lower_operation(self, operation: Operation, operands: Sequence[Value]) -> Value | Sequence[Value]:
        lowered = super().lower_operation(operation, operands)
        if self._workers is None or isinstance(operation, Pushforward):
            return lowered
        results = [lowered] if isinstance(lowered, Value) else lowered
        if isinstance(operation, Pullback):
            return self._whole_gradients(results, operands[operation.sources])
        if not any(map(_is_divided, operands)) or any(x.dynamic_axes for x in self.node.outputs):
            return lowered
        return [x if _is_divided(x) else self._whole(x, operation, operands) for x in results]

    def _whole(self, own: Value, operation: Operation, operands: Sequence[Value]) -> Value:
        """From an operation's result for this worker's samples to that for all."""
        if _adds_up(operation, len(operands)):
            return self._pool(own)
        if isinstance(operation, ReduceElements) and operation.reduction == "Mean":
            count = self._size(_elements(operands[0]))
            return self._pool(count.cast(own.dtype).select(own, 0) * self._share(count).cast(own.dtype))
        if isinstance(operation, ReduceElements) and operation.reduction in _NEUTRAL:
            results = self._stacked(own.cast(FLOAT64), _NEUTRAL[operation.reduction])
            return ReduceElements(operation.reduction, (0,), keep_dimensions=False).lower(self, results).cast(own.dtype)
        if isinstance(operation, Logistic):
            return self._whole_weighted_loss(own, align(*operands)[2])
        if isinstance(operation, Sized) or any(x.dynamic_axes for x in self.node.inputs):
            return own  # Sizes and the statistics of a batch normalisation are meant for this worker's samples.
        raise UnsupportedError(
            f"{operation.title} cannot combine an unpacked batch that is divided among workers",
            hint="Combine the samples with reduce_sum, reduce_mean or their like.",
        )

    def _whole_weighted_loss(self, own: Value, weights: Value) -> Value:
        """It is the weighted mean of the elements' losses, times their number."""
        elements = self._share(self._size(_elements(weights))).cast(own.dtype)
        whole = self._pool(own * self._share(weights.total()) * reciprocal_or_zero(elements))
        return whole.apply(StopGradient()) + zero_with_slope(self._pool(own)) if self.node.is_cntk else whole

    def _whole_gradients(self, gradients: Sequence[Value], differentiated: Value) -> list[Value]:
        wholes = [x if _is_divided(x) else self._pool(x) for x in gradients]
        if _is_divided(differentiated):
            return wholes
        # Every worker has differentiated the same value, so it has been counted once for each.
        share = self._share(self._size(1))
        return [x * share.cast(x.dtype) for x in wholes]

    def _pool(self, own: Value) -> Value:
        assert self._workers is not None
        self._pools += 1
        return own.apply(_Pool(self._workers, self._purpose, self._pools))

    def _share(self, amount: Value) -> Value:
        return amount * reciprocal_or_zero(self._pool(amount))

    def _size(self, extent: Extent) -> Value:
        return self.build.fill(0, Type(FLOAT64, NONE, ())) + extent

    def _stacked(self, own: Value, absent: float) -> Value:
        """Each worker's value along a new first axis, and `absent` for one that has no data."""
        assert self._workers is not None
        is_own = own.broadcast_to((self._workers.size, *own.shape)).iota(0).map("equal", self._workers.rank)
        return self._pool(is_own).select(self._pool(is_own.select(own, 0)), absent)


def _is_divided(x: Value) -> bool:
    """Whether each worker has only its own samples' part of it. An unpacked batch has them along a static axis."""
    return x.space != NONE or any(isinstance(atom, RowCount) for atom in atoms_in(x.type.size))


def _elements(x: Value) -> Extent:
    return x.space.rows * x.type.size
