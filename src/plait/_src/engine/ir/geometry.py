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


class Table(Protocol):
    """A hashable recipe for an array of integers."""

    def build(self, geometry: Geometry) -> Array: ...


class Geometry:
    """Immutable but for its memos, so calls with equal sizes may share one."""

    def __init__(
        self,
        symbols: Mapping[Atom, int] | None = None,
        layouts: Mapping[Space, Layout] | None = None,
        origins: Mapping[Space, Array] | None = None,
        tables: Mapping[Table, Array] | None = None,
    ) -> None:
        """`tables` holds the `Supplied` ones."""
        self.symbols = dict(symbols or {})
        self._layouts, self._origins = dict(layouts or {}), dict(origins or {})
        for space, layout in self._layouts.items():
            if self.symbols.setdefault(BATCH_SIZE, len(layout.key)) != len(layout.key) and space.batch is BATCH:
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
        if rows <= 2048 * len(self._layouts) and self.symbols.get(BATCH_SIZE) == 1:
            return 64
        return 8 if rows <= 1 << 15 else 2

    def size(self, extent: Extent) -> int:
        if isinstance(extent, int):
            return extent
        if extent.plain_atom is not None:
            return extent.plain_atom.value(self)
        if (known := self._sizes.get(extent)) is None:
            known = 0
            for atoms, term in extent.terms:
                for atom in atoms:
                    term *= atom.value(self)
                known += term
            self._sizes[extent] = known
        return known

    def sizes(self, extents: Iterable[Extent]) -> tuple[int, ...]:
        return tuple([x if isinstance(x, int) else self.size(x) for x in extents])

    def array_shape(self, type: Type) -> tuple[int, ...]:
        return self.sizes((type.space.rows, *type.shape))

    def table(self, table: Table) -> Array:
        if (known := self._tables.get(table)) is None:
            known = self._tables[table] = np.ascontiguousarray(table.build(self), np.int64)
        return known

    def layout(self, space: Space) -> Layout:
        if (known := self._layouts.get(space)) is not None:
            return known
        if space.rule is not None and (lengths := space.rule.lengths_alone(self, space)) is not None:
            return self._add_layout(space, lengths)
        return self._derive(space, None)

    def origin(self, space: Space) -> Array:
        """For each row of a derived axis, the step of its parent that it came from."""
        if space not in self._origins:
            self._derive(space, None)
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
        layout = self._layouts[space] = Layout.of(lengths)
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
