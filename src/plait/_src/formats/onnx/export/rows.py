"""The primitives that move and combine rows, on padded tensors."""

from __future__ import annotations

from plait._src.engine.ir.axis_rules import Sliced
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.rotations import Rotated
from plait._src.engine.ir.selections import Unpadded
from plait._src.engine.ir.tables import Frame, Inverse, Origin, Owner, Padded, RowMap, Shifted, Supplied
from plait._src.engine.ir.types import BATCH, Space, SpaceKind, Type
from plait._src.formats.onnx.export.axes import Axes
from plait._src.formats.onnx.export.tensors import FAR, Tensor


def whole(axes: Axes, x: Tensor, type: Type) -> Tensor:
    """With every row and every element written out."""
    return x.expand((*axes.lead(type.space), *type.shape))


def masked(axes: Axes, x: Tensor, type: Type, padding: float = 0) -> Tensor:
    """Like `whole`, with a known number in the padding."""
    return whole(axes, x.where(axes.has_frame(type.space).trailed(len(type.shape)), padding), type)


def gather_rows(axes: Axes, x: Tensor, type: Type, rows: RowMap) -> Tensor:
    rank = len(type.shape)
    match rows:
        case Owner():
            return x
        case Inverse(forward):
            return reduce_rows(axes, x, type, "add", forward)
        case Supplied():
            return _at_steps(whole(axes, x, type).pad(0, 1, 0), axes.supplied[rows]())
        case Rotated(space, distance):
            if space.is_sequence:
                return _rotated_frames(axes, whole(axes, x, type), space, distance)
            return whole(axes, x, type).take(0, (x.graph.count(space.rows) + distance) % space.rows)
    steps, exists = axes.steps(rows)
    if len(x.shape) < rank + 2:  # It is the same at every step.
        return x.where(exists.trailed(rank), 0)
    x, source = whole(axes, x, type), axes[rows.source]
    match rows:
        case Shifted(_, delay) if delay > 0:
            return x.pad(0, delay, 0).slice(0, 0, source.width)
        case Shifted(_, delay):
            return masked(axes, x, type).pad(0, 0, -delay).slice(0, -delay, source.width - delay)
        case Padded() | Unpadded() if not source.is_ragged:
            return x.slice(0, 0, axes[rows.target].width).where(exists.trailed(rank), 0)
        case Frame(_, 0 | -1 as step) if not source.is_ragged:
            return x.take(0, x.graph.constant(step))
        case Origin(axis) if isinstance(rule := axis.rule, Sliced) and not source.is_ragged:
            bounds = rule.begin or 0, FAR if rule.end is None else rule.end, 0, rule.stride
            return x.apply("Slice", *map(x.graph.size, bounds), shape=(axes[axis].width, *x.shape[1:]))
    steps = steps.clip(0, source.width - 1)
    if exists.number:
        return _at_steps(x, steps)
    # Reading one more step, of zeros, is several times as fast in ONNX Runtime as selecting afterwards.
    return _at_steps(x.pad(0, 0, 1), steps.where(exists, source.width))


def _rotated_frames(axes: Axes, x: Tensor, space: Space, distance: int) -> Tensor:
    """In the order in which Plait packs frames: step by step, and within a step the longest sequence first."""
    width, batch, *shape = x.shape
    lengths, sequences, time = axes[space].lengths.expand((batch,)), x.graph.count(batch), axes.time(space)
    is_tied = lengths.map("Equal", lengths.trailed(1)) & (sequences < sequences.trailed(1))
    ranks = ((lengths > lengths.trailed(1)) | is_tied).cast(lengths.dtype).reduce("add", [1])
    rows = lengths.map("Min", time).reduce("add", [1], keep=True) + ranks
    # For each row, its place in the padded tensor. Padding goes to one more row, which nothing reads.
    real_rows = rows.where(time < lengths, space.rows).reshape((width * batch,))
    places = x.graph.count(width * batch).scatter(0, real_rows, space.rows + 1)
    total = x.graph.size(space.rows).map("Max", 1)
    return x.reshape((width * batch, *shape)).take(0, places.take(0, (rows + distance) % total))


def _at_steps(x: Tensor, steps: Tensor) -> Tensor:
    if steps.shape[-1] == 1:
        return x.take(0, steps.reshape(steps.shape[:-1]))
    width, batch, *shape = x.shape
    return x.reshape((width * batch, *shape)).take(0, steps * batch + x.graph.count(batch))


def reduce_rows(axes: Axes, x: Tensor, type: Type, function: str, groups: RowMap | None) -> Tensor:
    if groups is None or isinstance(groups, Owner):
        over = [0] if groups else range(len(axes.lead(type.space)))
        return masked(axes, x, type, identity(function, x.dtype)).reduce(function, over)
    assert function == "add", "only sums are taken over other groups than sequences"
    (steps, exists), width, x = axes.steps(groups), axes[groups.source].width, whole(axes, x, type)
    # Rows that belong nowhere go to one more step, which is dropped.
    places = steps.where(exists & axes.has_frame(type.space), width).trailed(len(type.shape))
    return (x.reshape((1, *x.shape)) if type.space == BATCH else x).scatter(0, places, width + 1).slice(0, 0, width)


def regroup(axes: Axes, x: Tensor, type: Type, result: Type) -> Tensor:
    """A grid's rows run sequence by sequence, but its tensor has the steps first like any other."""
    x, lead = whole(axes, x, type), axes.lead(result.space)
    if type.space.kind is SpaceKind.GRID:
        x = x.swap(0, 1)
    x = x.reshape((*lead[::-1], *result.shape))
    return x.swap(0, 1) if result.space.kind is SpaceKind.GRID else x
