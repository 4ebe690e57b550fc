"""Counting the edits between sequences of tokens."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.types import INDEX, NONE, Array, DType, Space, Type


@dataclass(frozen=True)
class Comparison:
    """The penalties choose the cheapest alignment, whose edits then count as one each."""

    substitution: float
    deletion: float
    insertion: float
    ignored: tuple[int, ...]


@dataclass(frozen=True)
class EditRate(Primitive):
    """The edits that turn the first operand into the second, over the second's tokens, times its rows.

    Each row holds a token. A row of the batch is a sequence of one token.
    """

    spaces: tuple[Space, Space]
    comparison: Comparison
    dtype: DType
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        expect(operands == tuple(Type(INDEX, space, ()) for space in self.spaces), self, *operands)
        return Type(self.dtype, NONE, ())

    def is_differentiable(self, position: int) -> bool:
        return False

    def evaluate(self, at: Site, *operands: Array) -> Array:
        source, target = (self._tokens(at, space, x) for space, x in zip(self.spaces, operands, strict=True))
        rate = _count_edits(*source, *target, self.comparison) / max(target[1].sum(), 1)
        return np.full(1, rate * len(operands[1]), self.dtype)

    def _tokens(self, at: Site, space: Space, rows: Array) -> tuple[Array, Array]:
        """A padded matrix of the tokens that count, with a column for each sequence, and their numbers."""
        count = at.geometry.size(space.batch.rows)
        owner = np.arange(count)
        if space.is_sequence:
            layout = at.geometry.layout(space)
            rows, owner = layout.end_to_end(rows), np.repeat(owner, layout.lengths)
        kept = ~np.isin(rows, self.comparison.ignored)
        rows, owner = rows[kept], owner[kept]
        lengths = np.bincount(owner, minlength=count)
        tokens = np.zeros((lengths.max(initial=0), len(lengths)), rows.dtype)
        tokens[np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[owner], owner] = rows
        return tokens, lengths


def _count_edits(source: Array, source_lengths: Array, target: Array, target_lengths: Array, rules: Comparison) -> int:
    """Fills the usual table one anti-diagonal at a time, for all sequences at once, keeping the last two.

    Cell i of diagonal d pairs i tokens of the source with d - i of the target. It holds a cost and a count of edits.
    """
    (n, batch), m = source.shape, len(target)
    substitution, deletion, insertion = (
        np.array([penalty, 1], np.float32)[:, None, None]
        for penalty in (rules.substitution, rules.deletion, rules.insertion)
    )
    older, old, new = np.zeros((3, 2, n + 1, batch), np.float32)
    ends, total = source_lengths + target_lengths, 0
    for d in range(1, ends.max(initial=0) + 1):
        low, high = max(1, d - m), min(n, d - 1)
        kept = older[:, low - 1 : high]
        changed, deleted, inserted = (
            kept + substitution,
            old[:, low - 1 : high] + deletion,
            old[:, low : high + 1] + insertion,
        )
        best = np.where(deleted[0] < inserted[0], deleted, inserted)
        best = np.where(changed[0] <= best[0], changed, best)
        new[:, low : high + 1] = np.where(source[low - 1 : high] == target[d - high - 1 : d - low][::-1], kept, best)
        new[:, :1], new[:, d : d + 1] = d * insertion, d * deletion
        done = np.flatnonzero(ends == d)
        total += int(new[1, source_lengths[done], done].sum(dtype=np.int64))
        older, old, new = old, new, older
    return total
