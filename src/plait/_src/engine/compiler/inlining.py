"""Writing a node as an expression over stored values, by sending an index back through its views."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from plait._src.engine.compiler.buffers import Access, Buffer, Lookup
from plait._src.engine.compiler.expressions import Apply, Entry, Expression, Literal, Load, Position
from plait._src.engine.compiler.materialize import Materialization
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.primitives.maps import Cast, Map, Mark, StopGradient
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows, Regroup
from plait._src.engine.ir.primitives.shapes import Broadcast, Reshape, Slice, Strided, Transpose, split_axes
from plait._src.engine.ir.primitives.sources import Fill, Iota, RowIndex, SizeOf
from plait._src.engine.ir.sizes import Extent, Shape, row_major_strides
from plait._src.engine.ir.stopping import Going
from plait._src.engine.ir.tables import RowMap
from plait._src.engine.ir.types import INDEX, NONE, DType, Type


@dataclass(frozen=True)
class Affine:
    """`offset + index . strides`, where the index runs over a statement's domain."""

    offset: Extent
    strides: Shape


Index: TypeAlias = tuple[Affine, ...]
"""A position along each axis of a value."""
Path: TypeAlias = tuple[RowMap, ...]


class Inliner:
    """Builds expressions for a statement that runs over `shape`. Its domain leaves out the axes of one element."""

    def __init__(self, choice: Materialization, buffers: Mapping[int, Buffer], shape: Shape) -> None:
        self._program = choice.program
        self._choice = choice
        self._buffers = buffers
        kept = [axis for axis, extent in enumerate(shape) if extent != 1]
        self.domain: Shape = tuple(shape[axis] for axis in kept)
        self.index: Index = tuple(
            Affine(0, tuple(1 if other == axis else 0 for other in kept)) for axis in range(len(shape))
        )
        """The element of `shape` that the statement has reached."""
        self.zero = Affine(0, (0,) * len(kept))
        self._known: dict[tuple[int, Index, Path], Expression] = {}

    def combine(self, index: Iterable[Affine], weights: Iterable[Extent], offset: Extent = 0) -> Affine:
        """The position `offset + index . weights`."""
        strides = self.zero.strides
        for term, weight in zip(index, weights, strict=True):
            offset = offset + term.offset * weight
            strides = tuple(total + stride * weight for total, stride in zip(strides, term.strides, strict=True))
        return Affine(offset, strides)

    def access(self, buffer: Buffer, type: Type, index: Index, path: Path = ()) -> Access:
        """An element of `buffer`, which holds a contiguous value of this type."""
        flat = self.combine(index, row_major_strides(type.shape))
        if type.space == NONE:
            return Access.without_rows(buffer, flat.strides, flat.offset)
        return Access(buffer, type.space, path, pitch=type.size, offset=flat.offset, strides=flat.strides)

    def flat(self, position: Affine, shape: Shape) -> Index:
        """An index that reaches `position` in a contiguous row, by overrunning the last axis."""
        if not shape:
            return ()
        leading = [self.zero] * (len(shape) - 1)
        return (*leading, position)

    def moved(self, index: Index, axis: int, distance: Extent) -> Index:
        """The index of the element that lies `distance` further along an axis."""
        term = index[axis]
        return (*index[:axis], replace(term, offset=distance + term.offset), *index[axis + 1 :])

    def size(self, extent: Extent, dtype: DType) -> Expression:
        return Position(extent, self.zero.strides, dtype)

    def read(self, number: int, index: Index, path: Path = ()) -> Expression:
        """An element of a node, in the row that `path` leads to: loaded if the node is stored, and else computed."""
        if number in self._choice.stored:
            return Load(self.access(self._buffers[number], self._program[number].type, index, path))
        key = number, index, path
        if key not in self._known:
            self._known[key] = self.compute(number, index, path)
        return self._known[key]

    def compute(self, number: int, index: Index, path: Path = ()) -> Expression:
        """The node in terms of its operands, even if it is stored."""
        node = self._program[number]
        dtype = node.type.dtype
        match node.primitive:
            case Fill(value):
                return Literal(Fill.of(value, Type(dtype, NONE, ())))
            case Iota(_, axis):
                return Position(index[axis].offset, index[axis].strides, INDEX)
            case SizeOf(extent):
                return self.size(extent, dtype)
            case RowIndex(table):
                return Entry(path, table)
            case Map(function):
                return Apply(function, tuple(self.read(operand, index, path) for operand in node.operands), dtype)
            case Cast():
                return Apply("cast", (self.read(node.operands[0], index, path),), dtype)
            case Gather():
                return self._gather(*node.operands, index=index, path=path)
            case CheckedIndices(count, _, from_end):
                return self._as_index(self.read(node.operands[0], index, path), count, from_end)
            case Regroup():
                source = self._buffers[self._choice.beneath(node.operands[0], Trait.KEEPS_MEMORY)]
                return Load(self.access(source, node.type, index, path))
            case BroadcastRows():
                return self.read(node.operands[0], index)
            case GatherRows(rows):
                found = self.read(node.operands[0], index, (*path, rows))
                return found if rows.is_total else Apply("if_found", (Entry(path, rows), found), dtype)
        return self.read(node.operands[0], self._operand_index(number, index), path)

    def _gather(self, table: int, indices: int, *, index: Index, path: Path) -> Expression:
        """The table is a view of memory, so its entries are evenly spaced, and its first two show by how much."""
        group, position, element = index
        first = self.read(table, (group, self.zero, element), path)
        second = self.read(table, (group, replace(self.zero, offset=1), element), path)
        chosen = self.read(indices, (group, position), path)
        _, entries, _ = self._program[table].type.shape
        return _at_entry(first, second, chosen, entries)

    def _as_index(self, ids: Expression, count: Extent, from_end: bool) -> Expression:
        """Whatever this gives for an id out of range, a `Verify` keeps it from the caller."""
        index = Apply("cast", (ids,), INDEX)
        if not from_end:
            return index
        is_negative = Apply("less", (index, self.size(0, INDEX)), INDEX)
        wrapped = Apply("add", (index, self.size(count, INDEX)), INDEX)
        return Apply("select", (is_negative, wrapped, index), INDEX)

    def _operand_index(self, number: int, index: Index) -> Index:
        """Where an element of a view lies in its operand."""
        node = self._program[number]
        before = self._program[node.operands[0]].type.shape
        match node.primitive:
            case StopGradient() | Mark() | Going():
                return index
            case Transpose(order):
                return tuple(index[order.index(axis)] for axis in range(len(order)))
            case Broadcast():
                return tuple(self.zero if extent == 1 else term for term, extent in zip(index, before, strict=True))
            case Slice(axis, begin, _):
                return self.moved(index, axis, begin)
            case Strided(lattice):
                return self.flat(self.combine(index, lattice.strides, lattice.offset), before)
            case Reshape(after):
                groups = split_axes(before, after)
                if groups is None or self._is_contiguous(node.operands[0]):
                    return self.flat(self.combine(index, row_major_strides(after)), before)
                return tuple(self._along_joined_axes(index, after, group) for group in groups)
        raise AssertionError(f"{node.primitive} is not a view")

    def _along_joined_axes(self, index: Index, shape: Shape, axes: Sequence[int]) -> Affine:
        """The position along the one axis that a reshape has split into these."""
        strides = row_major_strides(tuple(shape[axis] for axis in axes))
        return self.combine([index[axis] for axis in axes], strides)

    def _is_contiguous(self, number: int) -> bool:
        return self._choice.beneath(number, Trait.KEEPS_ELEMENTS | Trait.KEEPS_MEMORY) in self._choice.stored


def _at_entry(first: Expression, second: Expression, index: Expression, entries: Extent) -> Expression:
    """From the reads of a table's first and second entries, the read of the entry at `index`."""
    if isinstance(first, Load) and isinstance(second, Load):
        lookup = Lookup(entries, second.access.offset - first.access.offset)
        return Load(replace(first.access, lookup=lookup), index)
    assert isinstance(first, Apply) and isinstance(second, Apply)  # The table's row may be missing.
    row, first_if_found = first.arguments
    _, second_if_found = second.arguments
    return replace(first, arguments=(row, _at_entry(first_if_found, second_if_found, index, entries)))
