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

        columns = geometry.size(volume(type.shape[-1:]))
        no_rows = scipy.sparse.csr_matrix((0, columns), dtype=type.dtype)  # The loop may have taken no step.
        pieces = [self[first_row] for first_row in sorted(self)]
        return scipy.sparse.vstack([no_rows, *pieces], format="csr")


def evaluate_rows(node: Node, operands: Sequence[tuple[Type, Any]], geometry: Geometry, rows: slice | None) -> Any:
    """These `rows` of the node's value, or with None all of them.

    `operands` are whole values. A sparse or opaque one that a loop is making is a `Steps`.
    """
    arrays = [value for _, value in operands]
    if rows is None:
        rows = slice(0, geometry.size(node.type.space.rows))
    elif node.primitive.is_row_local:
        for position, (type, value) in enumerate(operands):
            if type.space == node.type.space:
                arrays[position] = _some_rows(type, value, geometry, rows)
    return node.primitive.evaluate(Site(geometry, node.type, rows, node.location), *arrays)


def _some_rows(type: Type, value: Any, geometry: Geometry, rows: slice) -> Any:
    if isinstance(value, Steps):
        return value[rows.start]
    if type.storage is Storage.SPARSE:
        vectors_per_row = geometry.size(volume(type.shape[:-1]))
        return value[rows.start * vectors_per_row : rows.stop * vectors_per_row]
    return value[rows] if type.is_dense else value
