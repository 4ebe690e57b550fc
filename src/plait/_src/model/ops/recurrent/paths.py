"""The sum over all paths through a weighted graph: a recurrence on logarithms, whose derivatives nest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.types import FLOAT32, INDEX, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.facts import known_dtype
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.promotion import is_real
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.reductions import length_of, over_time
from plait._src.model.ops.sequence.rules import expect_sequence
from plait._src.tensor.arcs import ArcVectors, follower, log_of_sum, steady_shift
from plait._src.tensor.elementary import logaddexp
from plait._src.tensor.indexing import checked_indices


def _log_sum(x: Value) -> Value:
    shift = steady_shift(x.reduce("max"))
    return shift + log_of_sum((x - shift).map("exp").sum())


def _with_leak(states: Value, initial: Value, leak: float) -> Value:
    if not leak:
        return states
    return logaddexp(states, initial + (_log_sum(states) + math.log(leak)))


def log_sum_of_paths(scores: Value, arcs: ArcVectors, initial: Value, final: Value, leak: float) -> Value:
    """A number for each sequence. Each step takes the largest logarithm out of the states, which keeps their digits."""
    build, space = scores.build, scores.space
    follow, start = follower(arcs, initial.shape[0], scores), _with_leak(initial, initial, leak)
    after = build.declare(initial.type.with_space(space))
    arrived = follow(after.has_frame(1).select(after.shift(1), start))
    shift = steady_shift(arrived.reduce("max"))
    states = _with_leak(arrived - shift, initial, leak)
    build.define(after, states)
    last = length_of(shift).select(states.gather_rows(Frame(space, -1)), start)
    return (over_time("add", shift) + _log_sum(last + final)).reshape(())


@dataclass(frozen=True)
class GraphLogLikelihood(Operation):
    """Of the scores, the arcs' sources, targets, labels and weights, and the states' initial and final weights."""

    leak: float

    def __post_init__(self) -> None:
        if not 0 <= self.leak < math.inf:
            raise ArgumentError(f"the leak must be a finite number that is not negative, and is {self.leak}")

    def guess_shape(self, *shapes: Dims | None) -> Dims:
        return ()

    def shape(self, *operands: Operand) -> Dims:
        scores, *graph = (x.shape for x in operands)
        if len(scores) != 1:
            raise ShapeError(f"{self.title} needs a vector of scores, with one for each label, not shape {scores}")
        for shapes, what in ((graph[:4], "arc"), (graph[4:], "state")):
            if any(len(shape) != 1 for shape in shapes) or len({shape for shape in shapes if shape[0] >= 0}) > 1:
                found = ", ".join(map(str, shapes))
                raise ShapeError(f"the graph needs vectors with an element for each {what}, and has shapes {found}")
        return ()

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0], "operand of scores")
        if any(len(axes) > 1 for axes in operands[-2:]):
            raise ShapeError("a graph's initial and final weights cannot be sequences")
        return super().axes(*operands)[:1]

    def dtype(self, *operands: Variable) -> DType | None:
        return known_dtype(operands[0]) if is_real(operands[0]) else super().dtype(operands[0])

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        real = result or FLOAT32
        return [real, INDEX, INDEX, INDEX, real, real, real]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        scores, sources, targets, labels, weights, initial, final = operands
        (count,), (states,) = weights.shape, initial.shape
        for end in (sources, targets, labels):
            context.build.require(end.shape[0], count, "the graph has {} ends of arcs and {} weights")
        context.build.require(final.shape[0], states, "the graph has {} final weights and {} initial ones")
        for size, what in ((states, "state"), (scores.shape[0], "score")):
            context.build.require(1, size, f"there must be at least {{}} {what}, not {{}}", at_most=True)
        no_state, no_score = "an arc has state {}, and there are {}", "an arc has label {}, and there are {} scores"
        arcs = ArcVectors(
            checked_indices(sources.reshape([count]), states, from_end=False, complaint=no_state),
            checked_indices(targets.reshape([count]), states, from_end=False, complaint=no_state),
            checked_indices(labels.reshape([count]), scores.shape[0], from_end=False, complaint=no_score),
            weights,
        )
        return log_sum_of_paths(scores, arcs, initial, final.reshape([states]), self.leak)
