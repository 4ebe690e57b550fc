"""Evaluating one node with NumPy, over all of its rows or over one step's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Site
from plait._src.engine.ir.program import Node
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import Storage, Type


class Steps(dict[int, Any]):
    """The pieces of a sparse or opaque value that is made inside a loop, by each step's first row."""

    def joined(self, type: Type, geometry: Geometry) -> Any:
        """The value for readers after the loop. An opaque one stays in pieces."""
        if type.storage is not Storage.SPARSE:
            return self
        import scipy.sparse

        no_rows = scipy.sparse.csr_matrix((0, geometry.size(volume(type.shape[-1:]))), dtype=type.dtype)
        return scipy.sparse.vstack([no_rows, *(self[first] for first in sorted(self))], "csr")


def evaluate_rows(node: Node, operands: Sequence[tuple[Type, Any]], geometry: Geometry, rows: slice | None) -> Any:
    """`operands` are whole values. A sparse or opaque one that a loop is making is a `Steps`."""
    if rows is None:
        rows, arrays = slice(0, geometry.size(node.type.space.rows)), [value for _, value in operands]
    else:
        space = node.type.space if node.primitive.is_row_local else None
        arrays = [_some_rows(type, value, geometry, rows) if type.space == space else value for type, value in operands]
    return node.primitive.evaluate(Site(geometry, node.type, rows, node.location), *arrays)


def _some_rows(type: Type, value: Any, geometry: Geometry, rows: slice) -> Any:
    if isinstance(value, Steps):
        return value[rows.start]
    if type.storage is Storage.SPARSE:
        inner = geometry.size(volume(type.shape[:-1]))
        return value[rows.start * inner : rows.stop * inner]
    return value[rows] if type.is_dense else value
