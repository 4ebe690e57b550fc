"""A minibatch's rows as a component sees them, without the copy that joining its frames would make."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plait._src.kaldi.components.products import along, weighted
from plait._src.kaldi.tokens import Array


class Columns(NamedTuple):
    """Rows of a matrix: all of them, or those that a table names, each at most once. In a table, -1 gives zeros."""

    matrix: Array
    table: Array | None = None

    def taken(self, values: Array) -> Array:
        """From an array with a row for each of the matrix's."""
        if self.table is None:
            return values
        rows = values[self.table]
        rows[self.table < 0] = 0
        return rows

    def put_back(self, values: Array) -> Array:
        """The transpose of `taken`."""
        if self.table is None:
            return values
        rows = np.zeros((len(self.matrix) + 1, values.shape[1]), values.dtype)
        rows[self.table] = values
        return rows[:-1]


@dataclass(frozen=True)
class Joined:
    """A matrix whose parts lie side by side. With `has_ones`, its last column is the 1 that a bias multiplies."""

    parts: tuple[Columns, ...]
    has_ones: bool = False

    @staticmethod
    def of(matrix: Array) -> Joined:
        return Joined((Columns(matrix),))

    def __len__(self) -> int:
        matrix, table = self.parts[0]
        return len(matrix if table is None else table)

    @property
    def width(self) -> int:
        return sum(part.matrix.shape[1] for part in self.parts) + int(self.has_ones)

    def only(self, rows: Array) -> Joined:
        """The rows at these positions, which are in order."""
        if len(rows) == len(self):
            return self
        parts = (Columns(matrix, rows if table is None else table[rows]) for matrix, table in self.parts)
        return replace(self, parts=tuple(parts))

    def dense(self) -> Array:
        blocks = [part.taken(part.matrix) for part in self.parts]
        if self.has_ones:
            blocks.append(np.ones((len(self), 1), np.float32))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _by_matrix(self) -> Iterator[tuple[Array, list[tuple[Columns, slice]]]]:
        """Each matrix with its parts and their columns. The frames of a window share one, which is then read once."""
        found: dict[int, list[tuple[Columns, slice]]] = {}
        begin = 0
        for part in self.parts:
            end = begin + part.matrix.shape[1]
            found.setdefault(id(part.matrix), []).append((part, slice(begin, end)))
            begin = end
        return ((uses[0][0].matrix, uses) for uses in found.values())

    def squared_norm(self) -> float:
        total = float(len(self)) if self.has_ones else 0.0
        for matrix, uses in self._by_matrix():
            squares = np.vecdot(matrix, matrix)
            total += sum(float(part.taken(squares).sum(dtype=np.float64)) for part, _ in uses)
        return total

    def along(self, basis: Array) -> Array:
        """`self @ basis.T`."""
        terms = []
        for matrix, uses in self._by_matrix():
            products = along(matrix, np.vstack([basis[:, columns] for _, columns in uses]))
            terms += [part.taken(x) for (part, _), x in zip(uses, np.hsplit(products, len(uses)), strict=True)]
        coordinates: Array = sum(terms[1:], terms[0])
        return coordinates + basis[:, -1] if self.has_ones else coordinates

    def weighted_by(self, weights: Array) -> Array:
        """`weights.T @ self`."""
        sums = np.empty((weights.shape[1], self.width), weights.dtype)
        for matrix, uses in self._by_matrix():
            products = weighted(matrix, np.hstack([part.put_back(weights) for part, _ in uses]))
            for (_, columns), block in zip(uses, np.vsplit(products, len(uses)), strict=True):
                sums[:, columns] = block
        if self.has_ones:
            sums[:, -1] = weights.sum(0)
        return sums
