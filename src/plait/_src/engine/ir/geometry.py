"""The sizes and layouts of one call, from which every extent and row table follows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from plait._src.base.errors import InvalidProgram, ShapeError
from plait._src.base.location import Location
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Atom, Extent, Size, atoms_in
from plait._src.engine.ir.types import BATCH, Array, RowCount, Space, Type

BATCH_SIZE = RowCount(BATCH)
_UNEVEN = "the axes of one call differ in their number of sequences"
_SHORT_SEQUENCE = 2048
_SMALL_BATCH = 1 << 15
"""Both in frames."""


class Table(Protocol):
    """A hashable recipe for an array of integers."""

    def build(self, geometry: Geometry) -> Array: ...


class Geometry:
    """One call's sizes and layouts. It is immutable but for its memos, so calls with equal sizes may share one."""

    def __init__(
        self,
        symbols: Mapping[Atom, int] | None = None,
        layouts: Mapping[Space, Layout] | None = None,
        origins: Mapping[Space, Array] | None = None,
        tables: Mapping[Table, Array] | None = None,
    ) -> None:
        """`tables` holds the `Supplied` ones."""
        self.symbols = dict(symbols or {})
        self._layouts = dict(layouts or {})
        self._origins = dict(origins or {})
        for space, layout in self._layouts.items():
            sequences = len(layout.key)
            batch_size = self.symbols.setdefault(BATCH_SIZE, sequences)
            if sequences != batch_size and space.batch is BATCH:
                raise InvalidProgram(_UNEVEN)
        self._sizes: dict[Size, int] = {}
        self._tables = {table: np.ascontiguousarray(rows, np.int64) for table, rows in (tables or {}).items()}

    @property
    def batch(self) -> int:
        return self.symbols[BATCH_SIZE]

    @property
    def worth_keeping(self) -> int:
        """How many like this one a cache should hold. Only the sizes of a lone sequence often recur, and are small."""
        rows = 0
        for layout in self._layouts.values():
            rows += layout.rows
        if rows <= _SHORT_SEQUENCE * len(self._layouts) and self.symbols.get(BATCH_SIZE) == 1:
            return 64
        return 8 if rows <= _SMALL_BATCH else 2

    def size(self, extent: Extent) -> int:
        if isinstance(extent, int):
            return extent
        if extent.plain_atom is not None:
            return extent.plain_atom.value(self)
        total = self._sizes.get(extent)
        if total is None:
            total = 0
            for atoms, coefficient in extent.terms:
                product = coefficient
                for atom in atoms:
                    product *= atom.value(self)
                total += product
            self._sizes[extent] = total
        return total

    def sizes(self, extents: Iterable[Extent]) -> tuple[int, ...]:
        return tuple([x if isinstance(x, int) else self.size(x) for x in extents])

    def array_shape(self, type: Type) -> tuple[int, ...]:
        return self.sizes((type.space.rows, *type.shape))

    def table(self, table: Table) -> Array:
        rows = self._tables.get(table)
        if rows is None:
            rows = np.ascontiguousarray(table.build(self), np.int64)
            self._tables[table] = rows
        return rows

    def layout(self, space: Space) -> Layout:
        known = self._layouts.get(space)
        if known is not None:
            return known
        if space.rule is not None:
            lengths = space.rule.lengths_alone(self, space)
            if lengths is not None:
                return self._add_layout(space, lengths)
        return self._derive(space, data=None)

    def origin(self, space: Space) -> Array:
        """For each row of a derived axis, the step of its parent that it came from."""
        if space not in self._origins:
            self._derive(space, data=None)
        return self._origins[space]

    def with_axis(self, space: Space, data: Array) -> Geometry:
        """This geometry and one more axis, whose rule reads `data`."""
        extended = Geometry(self.symbols, self._layouts, self._origins, self._tables)
        extended._derive(space, data)
        return extended

    def with_symbols(self, values: Mapping[Atom, int]) -> Geometry:
        return Geometry({**self.symbols, **values}, self._layouts, self._origins, self._tables)

    def _derive(self, space: Space, data: Array | None) -> Layout:
        assert space.rule is not None, f"no lengths were given for axis {space}"
        lengths, steps = space.rule.derive(self, space, data)
        layout = self._add_layout(space, lengths)
        self._origins[space] = layout.time if steps is None else steps[layout.position]
        return layout

    def _add_layout(self, space: Space, lengths: Sequence[int] | Array) -> Layout:
        if len(lengths) != self.size(space.batch.rows):
            raise InvalidProgram(_UNEVEN)
        layout = Layout.of(lengths)
        self._layouts[space] = layout
        return layout


@dataclass(frozen=True)
class Requirement:
    """A relation between extents that could not be proved, and so is checked before each call.

    `message` is formatted with the two values.
    """

    left: Extent
    right: Extent
    message: str
    location: Location
    at_most: bool = False

    def atoms(self) -> set[Atom]:
        return {*atoms_in(self.left), *atoms_in(self.right)}

    def enforce(self, geometry: Geometry) -> Geometry:
        """Check the relation. If no input has a batch axis, equating the batch size to something sets it."""
        right = geometry.size(self.right)
        if BATCH_SIZE not in geometry.symbols and self.left == BATCH.rows:
            return geometry.with_symbols({BATCH_SIZE: right})
        left = geometry.size(self.left)
        if left > right or (left < right and not self.at_most):
            raise ShapeError(self.message.format(left, right), at=self.location)
        return geometry
