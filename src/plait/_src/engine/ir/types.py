"""The type of a value: its element type, the space that its rows run over, and the shape of one row."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait._src.base.errors import AxisError
from plait._src.engine.ir.sizes import Atom, Extent, Shape, Size, volume

if TYPE_CHECKING:
    from plait._src.engine.ir.axis_rules import AxisRule
    from plait._src.engine.ir.geometry import Geometry

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
ELEMENT_TYPES = (BOOL, INT32, INT64, FLOAT32, FLOAT64)
"""Integers wrap around. A bool takes one byte, which holds 0 or 1."""
INDEX = INT32
"""The type of positions within a row, and of random bits."""

ALIGNMENT = 64
"""Bytes. Large arrays and all buffers start on a cache line."""


class SpaceKind(enum.Enum):
    NONE = "one row, as a parameter has"
    BATCH = "a row for each sequence or sample, in the user's order"
    SEQUENCE = "a row for each frame, packed as `Layout` describes"
    GRID = "a row for each sequence and each step up to the longest, sequence by sequence"


@dataclass(frozen=True)
class Space:
    """What a value's rows stand for. An axis with a `rule` derives its lengths from its `parent`."""

    name: str
    kind: SpaceKind = SpaceKind.SEQUENCE
    parent: Space | None = None
    rule: AxisRule | None = None

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_sequence(self) -> bool:
        return self.kind is SpaceKind.SEQUENCE

    @property
    def batch(self) -> Space:
        """The space with a row for each of its sequences."""
        return BATCH if self.parent is None else self.parent.batch

    @property
    def rows(self) -> Extent:
        if self.kind is SpaceKind.GRID:
            assert self.parent is not None
            return self.batch.rows * self.parent.longest
        return 1 if self.kind is SpaceKind.NONE else RowCount(self).size

    @property
    def longest(self) -> Size:
        return Longest(self).size

    @property
    def grid(self) -> Space:
        return Space(f"{self.name} padded", SpaceKind.GRID, self)

    def __str__(self) -> str:
        return self.name


NONE = Space("none", SpaceKind.NONE)
BATCH = Space("batch", SpaceKind.BATCH)


@dataclass(frozen=True)
class ResizedBatch(Space):
    """A batch of `count` samples that were cut out of the call's own. No table leads between the two."""

    count: Extent = 0
    __hash__ = Space.__hash__

    @staticmethod
    def of(count: Extent) -> ResizedBatch:
        return ResizedBatch(f"batch of {count}", SpaceKind.BATCH, count=count)

    @property
    def batch(self) -> Space:
        return self

    @property
    def rows(self) -> Extent:
        return self.count


@dataclass(frozen=True)
class _ResizedAxis(Space):
    """A sequence axis whose sequences are the rows of `owners`, a resized batch."""

    owners: Space = BATCH
    __hash__ = Space.__hash__

    @property
    def batch(self) -> Space:
        return self.owners


def new_axis(name: str, rule: AxisRule, batch: Space) -> Space:
    """An axis without a parent, that has a sequence for each row of `batch`."""
    if batch == BATCH:
        return Space(name, rule=rule)
    return _ResizedAxis(f"{name} in {batch}", rule=rule, owners=batch)


def check_same_batch(first: Space, second: Space) -> None:
    if first.batch != second.batch:
        raise AxisError(
            "to_batch changed the size of the batch, so its result cannot be paired with values of the original"
        )


@dataclass(frozen=True)
class RowCount(Atom):
    """How many rows a batch or a sequence axis has in one call."""

    space: Space

    def __hash__(self) -> int:
        return hash(self.space.name)

    @property
    def typical(self) -> int:
        return 1024 if self.space.is_sequence else 32

    def value(self, geometry: Geometry) -> int:
        return geometry.batch if self.space.kind is BATCH.kind else geometry.layout(self.space).rows

    def __str__(self) -> str:
        return f"rows({self.space})"


@dataclass(frozen=True)
class Longest(Atom):
    """The length of an axis's longest sequence in one call."""

    space: Space

    def value(self, geometry: Geometry) -> int:
        return geometry.layout(self.space).longest

    def __str__(self) -> str:
        return f"longest({self.space})"


class Storage(enum.Enum):
    DENSE = "an array of shape (rows, *shape)"
    SPARSE = "a CSR matrix whose columns are the shape's last axis"
    OPAQUE = "a Python object that only host primitives read"


@dataclass(frozen=True)
class Type:
    dtype: DType
    space: Space
    shape: Shape
    storage: Storage = Storage.DENSE

    @property
    def size(self) -> Extent:
        """The number of elements in one row."""
        return volume(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.storage is Storage.DENSE

    def with_shape(self, shape: Shape) -> Type:
        return Type(self.dtype, self.space, shape, self.storage)

    def with_space(self, space: Space) -> Type:
        return Type(self.dtype, space, self.shape, self.storage)

    def with_dtype(self, dtype: DType) -> Type:
        return replace(self, dtype=dtype)

    def __str__(self) -> str:
        storage = "" if self.is_dense else f"{self.storage.name.lower()} "
        space = "" if self.space == NONE else f"[{self.space}]"
        bits = 8 * self.dtype.itemsize
        extents = ", ".join(map(str, self.shape))
        return f"{storage}{self.dtype.kind}{bits}{space}({extents})"
