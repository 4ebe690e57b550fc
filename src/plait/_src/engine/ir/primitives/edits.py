"""Counting the edits between sequences of tokens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plait._src.engine.ir.axis_rules import steps_within
from plait._src.engine.ir.primitives.base import Primitive, Site, expect
from plait._src.engine.ir.types import INDEX, NONE, Array, DType, Space, Type

_COST = 0
_EDITS = 1
"""The two numbers in each cell of the table of alignments."""


class _PaddedTokens(NamedTuple):
    """`tokens` is padded, and has a column for each sequence."""

    tokens: Array
    lengths: Array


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

    def evaluate(self, site: Site, *operands: Array) -> Array:
        source, target = (self._tokens(site, space, x) for space, x in zip(self.spaces, operands, strict=True))
        rate = _count_edits(source, target, self.comparison) / max(target.lengths.sum(), 1)
        return np.full(1, rate * len(operands[1]), self.dtype)

    def _tokens(self, site: Site, space: Space, rows: Array) -> _PaddedTokens:
        """The tokens that are not ignored."""
        count = site.geometry.size(space.batch.rows)
        owner = np.arange(count)
        if space.is_sequence:
            layout = site.geometry.layout(space)
            rows = layout.end_to_end(rows)
            owner = np.repeat(owner, layout.lengths)
        kept = ~np.isin(rows, self.comparison.ignored)
        lengths = np.bincount(owner[kept], minlength=count)
        tokens = np.zeros((lengths.max(initial=0), count), rows.dtype)
        tokens[steps_within(lengths), owner[kept]] = rows[kept]
        return _PaddedTokens(tokens, lengths)


def _one_edit(penalty: float) -> Array:
    """What an edit adds to the cost and to the count, in every cell of a diagonal."""
    return np.array([penalty, 1], np.float32)[:, None, None]


def _count_edits(source: _PaddedTokens, target: _PaddedTokens, comparison: Comparison) -> int:
    """Fills the usual table one anti-diagonal at a time, for all sequences at once, keeping the last two.

    Cell i of diagonal d pairs i tokens of the source with d - i of the target. It holds a cost and a count of edits.
    """
    longest_source, batch = source.tokens.shape
    longest_target = len(target.tokens)
    substitution = _one_edit(comparison.substitution)
    deletion = _one_edit(comparison.deletion)
    insertion = _one_edit(comparison.insertion)
    older, old, new = np.zeros((3, 2, longest_source + 1, batch), np.float32)
    last_diagonals = source.lengths + target.lengths
    total = 0
    for d in range(1, last_diagonals.max(initial=0) + 1):
        # From `low` to `high`, the cells have tokens of both sequences.
        low = max(1, d - longest_target)
        high = min(longest_source, d - 1)
        kept = older[:, low - 1 : high]
        changed = kept + substitution
        deleted = old[:, low - 1 : high] + deletion
        inserted = old[:, low : high + 1] + insertion
        best = np.where(deleted[_COST] < inserted[_COST], deleted, inserted)
        best = np.where(changed[_COST] <= best[_COST], changed, best)
        is_match = source.tokens[low - 1 : high] == target.tokens[d - high - 1 : d - low][::-1]
        new[:, low : high + 1] = np.where(is_match, kept, best)
        new[:, :1] = d * insertion
        new[:, d : d + 1] = d * deletion
        done = np.flatnonzero(last_diagonals == d)
        total += int(new[_EDITS, source.lengths[done], done].sum(dtype=np.int64))
        older, old, new = old, new, older
    return total
