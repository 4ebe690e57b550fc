"""Edit distance, NDCG and the sampling of classes, which Plait computes on the host, in ONNX's operators."""

from __future__ import annotations

import numpy as np

from plait._src.engine.ir.primitives.edits import Comparison, EditRate
from plait._src.engine.ir.primitives.ranking import RankingLoss, TopGain
from plait._src.engine.ir.primitives.sampling import DrawClasses, ExpectedCounts
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INT64, Space
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.tensors import Scope, Tensor


def _frames(axes: Axes, space: Space, x: Tensor) -> tuple[Tensor, Tensor]:
    """A scalar for each row as (steps, batch), and which of those are real. A sample is a sequence of one frame."""
    shape = (1, 1, *axes.lead(space))[-2:]
    return x.expand(shape), axes.has_frame(space).expand(shape)


def _previous(x: Tensor) -> Tensor:
    return x.pad(0, 1, 0).slice(0, 0, x.shape[0])


def _tokens(axes: Axes, space: Space, x: Tensor, rules: Comparison) -> tuple[Tensor, Tensor]:
    """The tokens that count, moved together from step 1 on, and their numbers."""
    x, kept = _frames(axes, space, x)
    for token in rules.ignored:
        kept = kept & ~x.map("Equal", token)
    places = kept.cast(INT64).running_sum().where(kept, 0)
    return x.scatter(0, places, x.shape[0] + 1), kept.cast(INT64).reduce("add", [0])


def edit_rate(axes: Axes, primitive: EditRate, *operands: Tensor) -> Tensor:
    """One step for each anti-diagonal of the table, whose cell i pairs i tokens of the source with the rest.

    A cell holds a cost and a count of edits, along the last axis.
    """
    graph, rules, body = axes.graph, primitive.comparison, Scope(is_body=True)
    (source, source_lengths), (target, target_lengths) = (
        _tokens(axes, space, x, rules) for space, x in zip(primitive.spaces, operands, strict=True)
    )
    cells, shape = graph.count(source.shape[0]), (*source.shape, 2)
    older, old, diagonal = (graph.parameter(body, *each) for each in ((FLOAT32, shape), (FLOAT32, shape), (INT64, ())))
    substitution, deletion, insertion = (
        graph.constant([penalty, 1], FLOAT32) for penalty in (rules.substitution, rules.deletion, rules.insertion)
    )
    kept = _previous(older)
    changed, deleted, inserted = kept + substitution, _previous(old) + deletion, old + insertion
    best = deleted.where(deleted.slice(2, 0, 1) < inserted.slice(2, 0, 1), inserted)
    best = best.where(best.slice(2, 0, 1) < changed.slice(2, 0, 1), changed)
    matches = source.map("Equal", target.take(0, (diagonal - cells).clip(0, target.shape[0] - 1)))
    new = kept.where(matches.trailed(1), best).where((cells > 0).trailed(2), diagonal.cast(FLOAT32) * insertion)
    new = new.where((cells < diagonal).trailed(2), diagonal.cast(FLOAT32) * deletion)
    edits = new.take(2, graph.constant(1)).take_along(0, source_lengths.reshape((1, source.shape[1])))
    finished = edits.where(diagonal.map("Equal", source_lengths + target_lengths), 0).reduce("add", [0, 1])

    zeros, diagonals = graph.constant(0, FLOAT32).expand(shape), graph.count(source.shape[0] + target.shape[0])
    (counts,) = graph.scan(body, [(zeros, older, old), (zeros, old, new)], [(diagonals, diagonal)], [finished])
    tokens = target_lengths.reduce("add", [0]).map("Max", 1).cast(primitive.dtype)
    return (counts.reduce("add", [0]).cast(primitive.dtype) / tokens * primitive.spaces[1].rows).reshape(())


def ranking(axes: Axes, primitive: TopGain | RankingLoss, *operands: Tensor) -> Tensor:
    """Ranks by comparing all pairs of samples, so the memory grows with the square of the minibatch."""
    graph, rows = axes.graph, primitive.space.rows
    scores, gains, numbers = (_end_to_end(axes, primitive.space, x) for x in operands)
    order = graph.count(rows)
    is_start = ~(numbers.map("Equal", _previous(numbers)) & (order > 0))
    group = is_start.cast(INT64).running_sum() - 1

    def discounted_gain(*keys: Tensor) -> Tensor:
        """For each group, when it is sorted by the first key, and ties by the next."""
        is_ahead = order < order.trailed(1)
        for key in reversed(keys):
            is_ahead = (key < key.trailed(1)) | (key.map("Equal", key.trailed(1)) & is_ahead)
        ranks = (is_ahead & group.map("Equal", group.trailed(1))).cast(gains.dtype).reduce("add", [1])
        terms = gains / (ranks + 2).map("Log")
        return (terms.where(ranks < 1, 0) if isinstance(primitive, TopGain) else terms).scatter(0, group, rows)

    found, ideal = discounted_gain(-scores, gains), discounted_gain(-gains)
    groups = is_start.cast(gains.dtype).reduce("add", [0]).map("Max", 1)
    mean = (found / ideal).where(ideal, 0).reduce("add", [0]) / groups
    return ((mean if isinstance(primitive, TopGain) else mean.like(1) - mean) * (100 * rows)).reshape(())


def _end_to_end(axes: Axes, space: Space, x: Tensor) -> Tensor:
    """The real frames of each sequence in turn."""
    x, is_real = (each.swap(0, 1).reshape((each.shape[0] * each.shape[1],)) for each in _frames(axes, space, x))
    return x.apply("Compress", is_real, shape=(space.rows,), axis=0)


def drawn_classes(primitive: DrawClasses, weights: Tensor) -> Tensor:
    """Each class waits an exponential time, at its weight's rate. Those that come first are drawn."""
    races, winners = (primitive.draws, 1) if primitive.with_replacement else (1, primitive.draws)
    graph, rates = weights.graph, weights.cast(FLOAT64).expand((races, *weights.shape))
    (uniform,) = graph.emit("RandomUniformLike", [rates], [(FLOAT64, rates.shape)], graph.main)
    results = [(FLOAT64, (races, winners)), (INT64, (races, winners))]
    _, ids = graph.emit("TopK", [uniform.map("Log") / rates, graph.size(winners)], results)
    return ids.reshape((primitive.draws,)).cast(weights.dtype)


def expected_counts(primitive: ExpectedCounts, weights: Tensor) -> Tensor:
    """Without replacement, a bisection finds the logarithm of the tries that give `draws` different classes."""
    graph, draws, body = weights.graph, primitive.draws, Scope(is_body=True)
    chances = weights.cast(FLOAT64) / weights.cast(FLOAT64).reduce("add", [0])
    if primitive.with_replacement or draws == 1:
        return (chances * draws).cast(weights.dtype)
    misses = (chances.like(1) - chances).map("Log")

    def counts(log_tries: Tensor) -> Tensor:
        return misses.like(1) - (misses * log_tries.map("Exp")).map("Exp")

    low, step = (graph.parameter(body, FLOAT64, ()) for _ in range(2))
    new_low = (low + step).where(counts(low + step).reduce("add", [0]) < draws, low)
    steps = graph.constant(256 * 0.5 ** np.arange(60), FLOAT64)
    (lows,) = graph.scan(body, [(low.like(0), low, new_low)], [(steps, step)], [new_low])
    return counts(lows.take(0, graph.constant(-1))).cast(weights.dtype)
