"""Memory for values, and the ways of addressing it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent, Shape, round_up, row_major_strides
from plait._src.engine.ir.tables import RowMap, RowTable, Shifted
from plait._src.engine.ir.types import NONE, Array, Space, Type

_CACHE_LINES = 128
"""Bytes that keep two threads' rows apart, given that processors fetch lines in pairs."""


@dataclass(eq=False)
class Buffer:
    """Memory for one value. If it is `external` it is an input or an output; otherwise it lives in the arena.

    A buffer has all the rows of its space, or only those of the last `depth` steps, or one row `per_thread`.
    One with an `alias` is an update, and has no memory but that of the input that it overwrites.
    """

    name: str
    type: Type
    external: bool = False
    depth: int = 0
    per_thread: bool = False
    alias: Buffer | None = None

    @property
    def pitch(self) -> Extent:
        """Elements from one row to the next."""
        size = self.type.size
        return round_up(size, _CACHE_LINES // self.type.dtype.itemsize) if self.per_thread else size

    def elements(self, threads: int) -> Extent:
        if self.per_thread:
            return threads * self.pitch
        if self.depth:
            return self.depth * self.type.space.batch.rows * self.pitch
        return self.type.space.rows * self.pitch

    def whole(self) -> Access:
        return Access.to(self, self.type)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class RingRow(RowTable):
    """Where each frame goes in a buffer that keeps only the last `depth` steps."""

    axis: Space
    depth: int

    @property
    def target(self) -> Space:
        return self.axis

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        return layout.time % self.depth * len(layout.key) + layout.rank


@dataclass(frozen=True)
class Lookup:
    """An axis along which a computed index moves an access. An index outside it means the nearest entry.

    Without entries, a load gives zero and an assignment does nothing.
    """

    entries: Extent
    stride: Extent


@dataclass(frozen=True)
class Access:
    """The element `row * pitch + offset + index . strides` of a buffer that is read as rows of `space`.

    `row` is the current row, sent through each map of `path` in turn.
    """

    buffer: Buffer
    space: Space
    path: tuple[RowMap, ...]
    pitch: Extent
    offset: Extent
    strides: Shape
    lookup: Lookup | None = None

    @staticmethod
    def to(buffer: Buffer, type: Type) -> Access:
        """All of a buffer, seen as a contiguous value of this type."""
        pitch = 0 if type.space == NONE else type.size
        return Access(buffer, type.space, path=(), pitch=pitch, offset=0, strides=row_major_strides(type.shape))

    @staticmethod
    def without_rows(buffer: Buffer, strides: Shape, offset: Extent = 0, lookup: Lookup | None = None) -> Access:
        """A buffer seen as one flat run of elements, whatever rows it has."""
        return Access(buffer, NONE, path=(), pitch=0, offset=offset, strides=strides, lookup=lookup)

    def with_strides(self, strides: Shape) -> Access:
        return replace(self, strides=strides)

    @property
    def shift(self) -> int:
        """How many steps back the shifts of its path lead in all, whatever else the path does."""
        return sum(rows.steps for rows in self.path if isinstance(rows, Shifted))

    def steps_back(self, space: Space) -> int | None:
        """How many steps earlier the row is than that of a task over `space`; None if it is not in that sequence."""
        if not (space == self.space == self.buffer.type.space) or len(self.path) > 1:
            return None
        if not self.path:
            return 0
        (rows,) = self.path
        return rows.steps if isinstance(rows, Shifted) else None

    def is_local(self, space: Space) -> bool:
        """Whether it is in the very row that a task over `space` has reached."""
        return self.steps_back(space) == 0

    def __str__(self) -> str:
        terms = [f"i{n}" if stride == 1 else f"{stride}*i{n}" for n, stride in enumerate(self.strides) if stride != 0]
        if self.offset != 0:
            terms.insert(0, str(self.offset))
        if self.lookup:
            terms.append(f"{self.lookup.stride}*entry")
        element = " + ".join(terms) or "0"
        subscript = ", ".join([*map(str, self.path), element])
        return f"{self.buffer}[{subscript}]"
