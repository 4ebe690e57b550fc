"""Giving a sweep's statements their axes of slices and lanes, and its private buffers their layouts."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Expression, Load, substituted
from plait._src.engine.compiler.sweeps.slicing import (
    BufferAxis,
    DomainAxis,
    Slicing,
    Stride,
    axes_of,
    find_slicing,
    joining_buffers,
    numbers,
    on_axes,
    size_of,
    with_axis_at,
    without_axes,
)
from plait._src.engine.compiler.sweeps.sweep import Lanes, Machine, Slices
from plait._src.engine.compiler.tasks import Statement
from plait._src.engine.ir.sizes import Shape, largest_divisor
from plait._src.engine.ir.types import NONE, DType, Type

_SMALL_SLICE = 64
_LARGEST_SLICE = 256
"""In vectors, of a slice's largest value. Several small ones fit the first-level cache, and a stretch of the largest
fits the second."""
_MOST_BLOCKS = 8
"""Wider slices would read memory no faster, and would leave fewer for other threads."""
ENOUGH_BLOCKS = 4
"""So many vectors side by side share the loads of scalars, and the folding of sums across lanes."""


class _CopyAxis(NamedTuple):
    """An axis of a copy, with its stride in a whole buffer and in a private one."""

    extent: int
    whole: int
    private: int


@dataclass
class Shaped:
    """A sweep's statements, each over (*slices, *others, blocks, lanes), less what the kind of `lanes` has not.

    Their accesses are still to whole buffers. `twins` has the private counterpart of each that joins two statements,
    and `taken_out` the axes of each that the slices run along. A slice has `blocks` vectors side by side.
    """

    statements: list[Statement]
    lanes: Lanes
    width: int
    slices: list[Slices] = field(default_factory=list)
    blocks: int = 1
    has_idle_lanes: bool = False
    taken_out: defaultdict[Buffer, list[BufferAxis]] = field(default_factory=lambda: defaultdict(list))
    twins: dict[Buffer, Buffer] = field(default_factory=dict)
    private: list[Buffer] = field(default_factory=list)

    @property
    def height(self) -> int:
        """The elements of the largest value in one lane of a slice."""
        return max(without_axes(size_of(buffer), axes) for buffer, axes in self.taken_out.items())

    def _new(self, name: str, dtype: DType, size: int) -> Buffer:
        buffer = Buffer(name, Type(dtype, NONE, (size,)))
        self.private.append(buffer)
        return buffer

    def like(self, buffer: Buffer, name: str) -> Buffer:
        """A new private buffer, with the type of another."""
        return self._new(name, buffer.type.dtype, size_of(buffer))

    def add_twin(self, buffer: Buffer) -> None:
        size = without_axes(size_of(buffer), self.taken_out[buffer]) * self.blocks * self.width
        self.twins[buffer] = self._new(f"{buffer}.own", buffer.type.dtype, size)

    def privately(self, access: Access) -> Access:
        """The same element of a buffer's twin, at the step that the sweep has reached."""
        axes = self.taken_out[access.buffer]
        unit = self.blocks * self.width
        offset, *strides = (without_axes(x, axes) * unit for x in numbers((access.offset, *access.strides)))
        strides[: len(self.slices)] = [0] * len(self.slices)
        if self.lanes is Lanes.SLICES:
            strides[-2] = self.width
        if self.lanes is not Lanes.ANY:
            strides[-1] = 1
        return Access.without_rows(self.twins[access.buffer], tuple(strides), offset)

    def temporary(self, domain: Shape, access: Access, dtype: DType) -> Access:
        """A new private buffer with an element for each that an access reaches in one slice, and all the lanes."""
        extents = numbers(domain)
        given = numbers(access.strides)
        strides = [0] * len(domain)
        size = self.width
        if self.lanes is not Lanes.ANY:
            strides[-1] = 1
        for axis in sorted(self._inner_axes(domain), key=lambda axis: (abs(given[axis]), extents[axis])):
            if given[axis] and extents[axis] > 1:
                strides[axis] = size
                size *= extents[axis]
        buffer = self._new(f"{access.buffer}.{len(self.private)}", dtype, size)
        return Access.without_rows(buffer, tuple(strides))

    def _inner_axes(self, domain: Shape) -> range:
        """Those between the slices and the lanes."""
        end = len(domain) if self.lanes is Lanes.ANY else len(domain) - 1
        return range(len(self.slices), end)

    def written(self, domain: Shape, first: Access, *others: Access) -> tuple[Shape, list[Access]]:
        """The domain and the accesses, without the axes along which the first one is summed."""
        summed = [axis for axis in self._inner_axes(domain) if first.strides[axis] == 0 and domain[axis] != 1]
        kept = [axis for axis in range(len(domain)) if axis not in summed]
        accesses = [x.with_strides(tuple(x.strides[axis] for axis in kept)) for x in (first, *others)]
        return tuple(domain[axis] for axis in kept), accesses

    def densely(self, domain: Shape, whole: Access, private: Access) -> tuple[Shape, list[Access]]:
        """A domain for a copy, in which the last axis before the lanes runs along the whole buffer, if any does."""
        given = list(map(_CopyAxis, numbers(domain), numbers(whole.strides), numbers(private.strides)))
        slices = given[: len(self.slices)]
        inner = [given[axis] for axis in self._inner_axes(domain)]
        blocks = []
        if self.lanes is Lanes.SLICES:
            block = inner.pop()
            blocks.append(block if block.whole else block._replace(extent=1))
        inner = _merged([axis for axis in inner if axis.whole and axis.extent > 1])
        if not inner or inner[-1].whole != 1:
            inner.append(_CopyAxis(extent=1, whole=1, private=0))
        new_domain, whole_strides, private_strides = zip(*slices, *blocks, *inner, given[-1], strict=True)
        return new_domain, [whole.with_strides(whole_strides), private.with_strides(private_strides)]

    def is_folded(self, target: Access) -> bool:
        """Whether all the lanes combine into one element."""
        return self.lanes is not Lanes.ANY and target.strides[-1] == 0

    def is_summed_across_slices(self, target: Access) -> bool:
        return any(axis.count > 1 and stride == 0 for axis, stride in zip(self.slices, target.strides, strict=False))

    def needs_transposing(self, access: Access) -> bool:
        """Whether the lanes are neither neighbours in memory nor all the same element."""
        if self.lanes is Lanes.ANY or access.strides[-1] == 0:
            return False
        if self.lanes is Lanes.SLICES:
            return access.strides[-1] != 1
        is_of_one_step = access.steps_back(self.statements[0].space) is not None
        return self.lanes is Lanes.STRETCHES or access.pitch != 1 or not is_of_one_step


def _merged(axes: list[_CopyAxis]) -> list[_CopyAxis]:
    """In the whole buffer's order, with neighbours as one axis where they are contiguous in both buffers."""
    merged: list[_CopyAxis] = []
    for axis in sorted(axes, key=lambda axis: -abs(axis.whole)):
        outer = merged[-1] if merged else None
        if outer and outer.whole == axis.whole * axis.extent and outer.private == axis.private * axis.extent:
            merged[-1] = axis._replace(extent=outer.extent * axis.extent)
        else:
            merged.append(axis)
    return merged


def shape_statements(
    statements: list[Statement], lanes: Lanes, slicing: Slicing | None, width: int, machine: Machine
) -> Shaped:
    shaped = Shaped(statements, lanes, 1 if lanes is Lanes.ANY else width, has_idle_lanes=lanes.are_rows)
    joining = joining_buffers(statements)
    if slicing:
        _slice(shaped, slicing, machine)
    elif lanes.are_rows:
        shaped.statements = [_across_rows(statement, width) for statement in statements]
    for buffer in joining:
        shaped.add_twin(buffer)
    return shaped


def _slice(shaped: Shaped, lanes: Slicing, machine: Machine) -> None:
    """Put one axis in the lanes, and slice along others until a slice is small. A card wants all that it can get."""
    _take_out(shaped, lanes)
    vectors = math.ceil(lanes.extent / shaped.width)
    small = 1 if machine.is_card else _SMALL_SLICE // min(vectors, ENOUGH_BLOCKS)
    while shaped.height > small:
        another = _another_axis(shaped)
        if another is None:
            break
        _take_out(shaped, another)
    shaped.blocks = 1 if machine.is_card else _blocks_in_a_slice(vectors, shaped.height)
    shaped.has_idle_lanes = lanes.extent % shaped.width != 0
    shaped.slices[0] = replace(shaped.slices[0], count=vectors // shaped.blocks)

    # The first axis, which has an element for each lane, becomes three.
    of_slices = DomainAxis(shaped.slices[0].count, Stride(0, shaped.blocks * shaped.width))
    of_blocks = DomainAxis(shaped.blocks, Stride(0, shaped.width))
    of_lanes = DomainAxis(shaped.width, Stride(0, 1))
    shaped.statements = [
        on_axes(statement, [of_slices, *axes_of(statement)[1:], of_blocks, of_lanes]) for statement in shaped.statements
    ]


def _blocks_in_a_slice(vectors: int, height: int) -> int:
    """As many as keep the slice small, or a few even if it is not. They must divide the vectors evenly."""
    while_small = min(_SMALL_SLICE // height, _MOST_BLOCKS)
    even_if_large = min(_LARGEST_SLICE // height, ENOUGH_BLOCKS)
    most = max(while_small, even_if_large, 1)
    return largest_divisor(vectors, most)


def _take_out(shaped: Shaped, slicing: Slicing) -> None:
    place = len(shaped.slices)
    shaped.slices.append(Slices(slicing.extent, is_summed=bool(slicing.sums)))
    shaped.statements = [with_axis_at(x, place, slicing.statements[x], slicing.extent) for x in shaped.statements]
    for buffer, spacing in slicing.spacings.items():
        shaped.taken_out[buffer].append(BufferAxis(spacing, slicing.extent))


def _another_axis(shaped: Shaped) -> Slicing | None:
    """One like the heads of a layer. A sum across it is made once for each slice, so it had better be small."""

    def elements(statement: Statement) -> int:
        return math.prod(numbers(statement.domain))

    def summed_elements(slicing: Slicing) -> int:
        return slicing.extent * sum(size_of(statement.target.buffer) for statement in slicing.sums)

    largest = max(shaped.statements, key=elements)
    taken = len(shaped.slices)
    candidates = []
    for axis in range(taken, len(largest.domain)):
        slicing = find_slicing(shaped.statements, largest, axis)
        if slicing is None or any(stride.axis < taken for stride in slicing.statements.values()):
            continue
        if 4 * summed_elements(slicing) <= elements(largest):
            candidates.append(slicing)
    return min(candidates, key=summed_elements, default=None)


def _across_rows(statement: Statement, width: int) -> Statement:
    """The statement with a last axis of lanes, which are consecutive rows."""
    statement = on_axes(statement, [*axes_of(statement), DomainAxis(width, stride=None)])

    def along_rows(access: Access) -> Access:
        return access.with_strides((*access.strides[:-1], access.pitch))

    def on_leaf(item: Expression) -> Expression | None:
        return Load(along_rows(item.access)) if isinstance(item, Load) else None

    value = substituted(statement.assignment.value, on_leaf)
    return statement.with_target(along_rows(statement.target)).with_value(value)
