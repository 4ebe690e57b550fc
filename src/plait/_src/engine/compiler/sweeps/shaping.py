"""Giving a sweep's statements their axes of slices and lanes, and its private buffers their layouts."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Expression, Load, substituted
from plait._src.engine.compiler.sweeps.slicing import (
    Slicing,
    Stride,
    find_slicing,
    joining_buffers,
    numbers,
    on_axes,
    with_axis_at,
    without_axes,
)
from plait._src.engine.compiler.sweeps.sweep import Lanes, Machine, Slices
from plait._src.engine.compiler.tasks import Statement
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.types import NONE, DType, Type

_SMALL_SLICE, _LARGEST_SLICE = 64, 256
"""In vectors, of a slice's largest value. Several small ones fit the first-level cache, and a stretch of the largest
fits the second."""
_MOST_BLOCKS = 8
"""Wider slices would stream no faster, and would leave fewer for other threads."""
_ENOUGH_BLOCKS = 4
"""So many vectors side by side share the loads of scalars, and the folding of sums across lanes."""


@dataclass
class Shaped:
    """The domain of each statement is (*slices, *others, blocks, lanes), less what the kind of `lanes` has not.

    Their accesses are still to whole buffers. `twins` has the private counterpart of each that joins two statements.
    """

    statements: list[Statement]
    lanes: Lanes
    width: int
    slices: list[Slices] = field(default_factory=list)
    blocks: int = 1
    has_idle_lanes: bool = False
    taken_out: defaultdict[Buffer, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    twins: dict[Buffer, Buffer] = field(default_factory=dict)
    private: list[Buffer] = field(default_factory=list)

    @property
    def height(self) -> int:
        """The elements of the largest value in one lane of a slice."""
        return max(without_axes(numbers((x.type.size,))[0], axes) for x, axes in self.taken_out.items())

    def _new(self, name: str, dtype: DType, size: int) -> Buffer:
        self.private.append(Buffer(name, Type(dtype, NONE, (size,))))
        return self.private[-1]

    def like(self, buffer: Buffer, name: str) -> Buffer:
        return self._new(name, buffer.type.dtype, numbers(buffer.type.shape)[0])

    def add_twin(self, buffer: Buffer) -> None:
        size = without_axes(numbers((buffer.type.size,))[0], self.taken_out[buffer]) * self.blocks * self.width
        self.twins[buffer] = self._new(f"{buffer}.own", buffer.type.dtype, size)

    def privately(self, access: Access) -> Access:
        """The same element of a buffer's twin, at the step that the sweep has reached."""
        axes, unit = self.taken_out[access.buffer], self.blocks * self.width
        offset, *strides = (without_axes(x, axes) * unit for x in numbers((access.offset, *access.strides)))
        strides[: len(self.slices)] = [0] * len(self.slices)
        if self.lanes is Lanes.SLICES:
            strides[-2] = self.width
        if self.lanes is not Lanes.ANY:
            strides[-1] = 1
        return Access(self.twins[access.buffer], NONE, (), 0, offset, tuple(strides))

    def temporary(self, domain: Shape, access: Access, dtype: DType) -> Access:
        """A new private buffer with an element for each that an access reaches in one slice, and all the lanes."""
        extents, given = numbers(domain), numbers(access.strides)
        strides, size = [0] * len(domain), self.width
        if self.lanes is not Lanes.ANY:
            strides[-1] = 1
        for axis in sorted(self._inner_axes(domain), key=lambda axis: (abs(given[axis]), extents[axis])):
            if given[axis] and extents[axis] > 1:
                strides[axis], size = size, size * extents[axis]
        return Access(self._new(f"{access.buffer}.{len(self.private)}", dtype, size), NONE, (), 0, 0, tuple(strides))

    def _inner_axes(self, domain: Shape) -> range:
        return range(len(self.slices), len(domain) - (self.lanes is not Lanes.ANY))

    def written(self, domain: Shape, first: Access, *others: Access) -> tuple[Shape, list[Access]]:
        """The domain and the accesses, without the axes along which the first one is summed."""
        summed = [axis for axis in self._inner_axes(domain) if first.strides[axis] == 0 and domain[axis] != 1]
        kept = [axis for axis in range(len(domain)) if axis not in summed]
        accesses = [x.with_strides(tuple(x.strides[axis] for axis in kept)) for x in (first, *others)]
        return tuple(domain[axis] for axis in kept), accesses

    def densely(self, domain: Shape, whole: Access, private: Access) -> tuple[Shape, list[Access]]:
        """A domain for a copy, in which the last axis before the lanes runs along the whole buffer, if any does."""
        extents, outer, inner = numbers(domain), numbers(whole.strides), numbers(private.strides)
        block = len(domain) - 2 if self.lanes is Lanes.SLICES else None
        moving = [axis for axis in self._inner_axes(domain) if axis != block and outer[axis] and extents[axis] > 1]
        axes: list[tuple[int, int, int]] = []
        for axis in sorted(moving, key=lambda axis: -abs(outer[axis])):
            count = extents[axis]
            if axes and axes[-1][1:] == (outer[axis] * count, inner[axis] * count):
                count *= axes.pop()[0]
            axes.append((count, outer[axis], inner[axis]))
        if not axes or axes[-1][1] != 1:
            axes.append((1, 1, 0))
        if block is not None:
            axes.insert(0, (extents[block] if outer[block] else 1, outer[block], inner[block]))
        everything = list(zip(extents, outer, inner, strict=True))
        new_domain, new_outer, new_inner = zip(*everything[: len(self.slices)], *axes, everything[-1], strict=True)
        return new_domain, [whole.with_strides(new_outer), private.with_strides(new_inner)]

    def is_folded(self, target: Access) -> bool:
        return self.lanes is not Lanes.ANY and target.strides[-1] == 0

    def is_summed_across_slices(self, target: Access) -> bool:
        return any(x.count > 1 and stride == 0 for x, stride in zip(self.slices, target.strides, strict=False))

    def needs_transposing(self, access: Access) -> bool:
        if self.lanes is Lanes.ANY or access.strides[-1] == 0:
            return False
        if self.lanes is Lanes.SLICES:
            return access.strides[-1] != 1
        is_of_one_step = access.steps_back(self.statements[0].space) is not None
        return self.lanes is Lanes.STRETCHES or access.pitch != 1 or not is_of_one_step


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
    """A card wants as many slices as there can be."""
    _take_out(shaped, lanes)
    vectors = -(-lanes.extent // shaped.width)
    small = 1 if machine.is_card else _SMALL_SLICE // min(vectors, _ENOUGH_BLOCKS)
    while shaped.height > small and (another := _another_axis(shaped)):
        _take_out(shaped, another)
    most = max(min(_SMALL_SLICE // shaped.height, _MOST_BLOCKS), min(_ENOUGH_BLOCKS, _LARGEST_SLICE // shaped.height))
    fitting = [n for n in range(1, most + 1) if vectors % n == 0 and not machine.is_card]
    shaped.blocks, shaped.has_idle_lanes = max(fitting, default=1), lanes.extent % shaped.width != 0
    shaped.slices[0] = replace(shaped.slices[0], count=vectors // shaped.blocks)

    def in_vectors(statement: Statement) -> Statement:
        axes = [(count, Stride(axis, 1)) for axis, count in enumerate(numbers(statement.domain))]
        axes[0] = shaped.slices[0].count, Stride(0, shaped.blocks * shaped.width)
        return on_axes(statement, [*axes, (shaped.blocks, Stride(0, shaped.width)), (shaped.width, Stride(0, 1))])

    shaped.statements = list(map(in_vectors, shaped.statements))


def _take_out(shaped: Shaped, slicing: Slicing) -> None:
    place = len(shaped.slices)
    shaped.slices.append(Slices(slicing.extent, bool(slicing.sums)))
    shaped.statements = [with_axis_at(x, place, slicing.statements[x], slicing.extent) for x in shaped.statements]
    for buffer, spacing in slicing.buffers.items():
        shaped.taken_out[buffer].append((spacing, slicing.extent))


def _another_axis(shaped: Shaped) -> Slicing | None:
    """One like the heads of a layer. A sum across it is made once for each slice, so it had better be small."""
    first = max(shaped.statements, key=lambda x: math.prod(numbers(x.domain)))
    axes = range(len(shaped.slices), len(first.domain))
    found = [x for axis in axes if (x := find_slicing(shaped.statements, first, axis))]
    found = [x for x in found if all(stride.axis >= len(shaped.slices) for stride in x.statements.values())]

    def summed(slicing: Slicing) -> int:
        return slicing.extent * sum(numbers((x.assignment.target.buffer.type.size,))[0] for x in slicing.sums)

    cheap = [x for x in found if 4 * summed(x) <= math.prod(numbers(first.domain))]
    return min(cheap, key=summed, default=None)


def _across_rows(statement: Statement, width: int) -> Statement:
    axes = [(count, Stride(axis, 1)) for axis, count in enumerate(numbers(statement.domain))]
    statement = on_axes(statement, [*axes, (width, None)])

    def along_rows(access: Access) -> Access:
        return access.with_strides((*access.strides[:-1], access.pitch))

    def on_leaf(item: Expression) -> Expression | None:
        return Load(along_rows(item.access)) if isinstance(item, Load) else None

    store = replace(statement.assignment, target=along_rows(statement.assignment.target))
    return replace(statement, assignment=replace(store, value=substituted(store.value, on_leaf)))
