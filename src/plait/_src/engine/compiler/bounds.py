"""The last check before native code, which checks nothing: that no primitive reaches outside its operands.

Operations check their own settings, with better messages. This does not trust them, nor the files that they came from.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from plait._src.base.errors import ShapeError
from plait._src.base.location import Location
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.convolution import Correlate, CorrelateWeights
from plait._src.engine.ir.primitives.ordering import Leaders
from plait._src.engine.ir.primitives.rows import Regroup
from plait._src.engine.ir.primitives.shapes import Lattice, Place, Reshape, Slice, Strided
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Type

MOST_ELEMENTS = 1 << 44
"""Of one value. It keeps every address within 64 bits."""


class _LatticeInRow(NamedTuple):
    """A lattice that must lie within a row of this size."""

    lattice: Lattice
    size: Extent


_Limit = Extent | _LatticeInRow
"""One that is an extent must not be negative."""


class Bounds:
    """What is known in advance is checked at once, and the rest for each new geometry."""

    def __init__(self, program: Program) -> None:
        limits: dict[_Limit, tuple[Primitive, Location]] = {}
        sizes: dict[Extent, Location] = {}
        for node in program.nodes:
            for limit in _limits(node, [program[x].type for x in node.operands]):
                limits.setdefault(limit, (node.primitive, node.location))
            if node.type.is_dense:
                sizes.setdefault(node.type.space.rows * node.type.size, node.location)
                sizes.setdefault(node.type.size, node.location)
        self._limits = {limit: origin for limit, origin in limits.items() if _is_known(limit)}
        self._sizes: dict[Extent, Location] = {size: at for size, at in sizes.items() if isinstance(size, int)}
        self.check(Geometry())
        # Those are done with, so only the others are kept.
        self._limits = {limit: origin for limit, origin in limits.items() if not _is_known(limit)}
        self._sizes = {size: at for size, at in sizes.items() if not isinstance(size, int)}
        self._lattices = [limit for limit in self._limits if isinstance(limit, _LatticeInRow)]
        self.margins = [limit for limit in self._limits if not isinstance(limit, _LatticeInRow)]
        """If none of these is negative, `check_lattices` is all that remains of `check`."""
        self.margins += [MOST_ELEMENTS - size for size in self._sizes]

    def check_lattices(self, geometry: Geometry) -> None:
        for lattice, size in self._lattices:
            if not _is_inside(lattice, size, geometry):
                self.check(geometry)

    def check(self, geometry: Geometry) -> None:
        for limit, (primitive, location) in self._limits.items():
            holds = _is_inside(*limit, geometry) if isinstance(limit, _LatticeInRow) else geometry.size(limit) >= 0
            if not holds:
                raise ShapeError(f"these sizes make {primitive} reach outside its operand", at=location)
        for size, location in self._sizes.items():
            count = geometry.size(size)
            if count > MOST_ELEMENTS:
                raise ShapeError(f"a value would have {count:,} elements, and the limit is 2**44", at=location)


def _limits(node: Node, operands: list[Type]) -> Iterator[_Limit]:
    yield from node.type.shape
    match node.primitive:
        case Slice(axis, begin, end):
            yield from (begin, operands[0].shape[axis] - end)
        case Reshape():
            yield operands[0].size - node.type.size
            yield node.type.size - operands[0].size
        case Regroup():
            have, want = (type.space.rows * type.size for type in (operands[0], node.type))
            yield from (have - want, want - have)
        case Leaders(count):
            yield operands[0].shape[-1] - count
        case Strided(lattice):
            yield _LatticeInRow(lattice, operands[0].size)
        case Place(lattice):
            yield _LatticeInRow(lattice, node.type.size)
        case Correlate(offsets) | CorrelateWeights(offsets):
            image, other = operands
            result = node.type if isinstance(node.primitive, Correlate) else other
            for offset in offsets:
                yield from (offset, image.shape[2] - result.shape[2] - offset)


def _is_known(limit: _Limit) -> bool:
    if not isinstance(limit, _LatticeInRow):
        return isinstance(limit, int)
    lattice, size = limit
    return all(isinstance(extent, int) for extent in (size, lattice.offset, *lattice.shape, *lattice.strides))


def _is_inside(lattice: Lattice, size: Extent, geometry: Geometry) -> bool:
    counts = geometry.sizes(lattice.shape)
    offset = geometry.size(lattice.offset)
    moves = [stride * (count - 1) for count, stride in zip(counts, geometry.sizes(lattice.strides), strict=True)]
    lowest = offset + sum(min(move, 0) for move in moves)
    highest = offset + sum(max(move, 0) for move in moves)
    return 0 in counts or 0 <= lowest <= highest < geometry.size(size)
