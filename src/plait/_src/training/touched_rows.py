"""Narrowing the gradient of a large table to the rows that a minibatch has looked up.

The host finds the distinct ids and numbers them from 0. The same product or scatter then sums the gradient into a table
with just those rows, so a repeated id gets the very sum that it would get in the whole table.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait._src.engine.compiler.options import Options
from plait._src.engine.ir.primitives.base import Primitive, Site
from plait._src.engine.ir.primitives.indexing import AddToEntries, Gather, Scatter
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.products import Outer
from plait._src.engine.ir.primitives.shapes import Reshape, Transpose
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.primitives.sparse_bags import ReshapeSparse
from plait._src.engine.ir.sizes import Atom, Extent, Shape, Symbol, volume
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import INDEX, NONE, Array, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.executable import forced_backend, placement
from plait._src.engine.runtime.sparse_rows import csr
from plait._src.model.graph.stored import Parameter

SMALLEST_TABLE, SMALLEST_TABLE_ON_A_CARD = 1 << 19, 1 << 24
"""In elements. A smaller one is updated whole in the time that the host takes to find its rows."""
ID_COST, ELEMENT_COST = 100, 4
"""Of finding a row and of updating each of its elements, where an element of a whole table costs 1."""


class TouchedRows(NamedTuple):
    """Some entries of a parameter that is seen as a table (groups, entries, width), and their gradient."""

    view: Shape
    rows: Value
    """In order, and padded with -1s, whose gradient is zero."""
    gradient: Value
    counted: dict[Atom, int]
    """The symbols that each call must set to the number of entries in the sparse input at that position."""

    @property
    def saving(self) -> Extent:
        """Roughly the work that is spared. It is negative if a minibatch has too many ids for this table."""
        return volume(self.view) - self.rows.type.size * ID_COST - self.gradient.type.size * ELEMENT_COST

    def of(self, table: Value) -> Value:
        return table.reshape(self.view).apply(Gather(), self.rows.broadcast_to((self.view[0], *self.rows.shape)))

    def added_to(self, table: Value, amounts: Value) -> Value:
        return table.apply(AddToEntries(self.view), amounts, self.rows)


Touched: TypeAlias = Mapping[Parameter, TouchedRows]


def touched_rows(gradient: Value) -> TouchedRows | None:
    """None unless the gradient is large, and only lookups contribute to it."""
    smallest = SMALLEST_TABLE_ON_A_CARD if placement(forced_backend()) else SMALLEST_TABLE
    size, build = gradient.type.size, gradient.build
    if not isinstance(size, int) or size < smallest or not Options.from_environment().runs("sparse-updates"):
        return None
    views: dict[int, Shape] = {}
    for number in postorder([gradient.number], lambda n: [x.number for x in _parts(Value(build, n))]):
        value = Value(build, number)
        if (view := _view(value, [views[x.number] for x in _parts(value)])) is None:
            return None
        views[number] = view
    view, values = views[gradient.number], [Value(build, number) for number in views]
    height = view[1]
    assert isinstance(height, int)

    sources = {ids.number: ids for ids in (_ids(x) for x in values if not _parts(x))}.values()
    counted: dict[Atom, int] = {
        _entry_count(x): position for x in sources if (position := _input_position(x)) is not None
    }
    count = sum(x.space.rows * x.type.size if x.type.is_dense else _entry_count(x).size for x in sources)
    rows = build.apply(_DistinctIds(height, count), *sources)

    narrowed: dict[int, Value] = {}
    for value in values:
        groups, _, width = views[value.number]
        parts = [narrowed[x.number] for x in _parts(value)]
        with build.at(value.node.location):
            narrowed[value.number] = _narrowed(value, parts, rows, height).reshape((groups, count, width))
    return TouchedRows(view, rows, narrowed[gradient.number], counted)


def _parts(value: Value) -> list[Value]:
    """The operands whose zeros a value only moves, adds or scales."""
    if isinstance(value.primitive, Reshape | Transpose) or value.primitive == Map("add"):
        return value.operands
    if value.primitive == Map("mul"):
        varying = [x for x in value.operands if x.constant is None or not math.isfinite(x.constant)]
        return varying if len(varying) == 1 else []
    return []


def _view(value: Value, parts: list[Shape]) -> Shape | None:
    """The shape (groups, entries, width) in which all but a few of its entries are zero, given those of its parts."""
    match value.primitive:
        case Outer() if _input_position(value.operands[0]) is not None:
            return 1, *value.shape
        case Scatter(function="add") if value.space == NONE:
            return value.shape
        case Transpose():
            is_matrix = parts[0] == (1, *value.operands[0].shape)
            return (*value.shape, 1) if is_matrix else None
    return parts[0] if len(set(parts)) == 1 else None


def _narrowed(value: Value, parts: list[Value], rows: Value, height: int) -> Value:
    match value.primitive:
        case Outer():
            return _ids(value).apply(_Renumbered(height), rows).outer(value.operands[1])
        case Scatter() as scatter:
            return value.operands[0].apply(type(scatter)(rows.type.size), _ids(value).apply(_Renumbered(height), rows))
        case Transpose():
            return parts[0].transpose((2, 1, 0))
        case Map("add"):
            return parts[0] + parts[1]
        case Map("mul"):
            (factor,) = (x.constant for x in value.operands if x.constant is not None)
            return parts[0] * factor
    return parts[0]


def _ids(lookup: Value) -> Value:
    """A product's sparse operand, or a scatter's indices."""
    return lookup.operands[0 if isinstance(lookup.primitive, Outer) else 1]


def _input_position(value: Value) -> int | None:
    """Of the sparse input whose entries a value has, if there is one."""
    while isinstance(value.primitive, ReshapeSparse):
        (value,) = value.operands
    return value.primitive.position if isinstance(value.primitive, Input) and not value.type.is_dense else None


def _entry_count(sparse: Value) -> Symbol:
    return Symbol(f"in{_input_position(sparse)}.entries")


def _columns(ids: Any, height: int) -> Array:
    """As a scatter does, this takes an index outside the table for the nearest one."""
    return np.minimum(np.maximum(ids, 0), height - 1) if isinstance(ids, np.ndarray) else ids.indices


@dataclass(frozen=True)
class _DistinctIds(Primitive):
    """Of all its operands, which are indices or sparse matrices. They are in order, and -1s follow up to `count`."""

    height: int
    count: Extent
    is_row_local = False

    def result_type(self, *operands: Type) -> Type:
        return Type(INDEX, NONE, (self.count,))

    def evaluate(self, site: Site, *operands: Any) -> Array:
        ids = np.concatenate([[-1], *(_columns(x, self.height).ravel() for x in operands)], dtype=INDEX)
        ids.sort()
        distinct = ids[1:][ids[1:] != ids[:-1]]
        rows = np.full(site.shape, -1, INDEX)
        rows[0, : len(distinct)] = distinct
        return rows


@dataclass(frozen=True)
class _Renumbered(Primitive):
    """Indices, or a sparse matrix, with each id's position among the distinct ids in its place."""

    height: int

    def result_type(self, *operands: Type) -> Type:
        ids, distinct = operands
        return ids.with_dtype(INDEX) if ids.is_dense else ids.with_shape((*ids.shape[:-1], distinct.size))

    def evaluate(self, site: Site, *operands: Any) -> Any:
        ids, (distinct,) = operands
        positions = np.empty(self.height + 1, INDEX)  # Only what is written costs time. The last is for the -1s.
        positions[distinct] = np.arange(len(distinct), dtype=INDEX)
        found = positions.take(_columns(ids, self.height))
        return found if site.type.is_dense else csr(ids.data, found, ids.indptr, len(distinct))
