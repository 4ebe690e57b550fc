"""A manifest is the table of one call's sizes and addresses, from which routines take their arguments."""

from __future__ import annotations

import weakref
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import Arena, address_of
from plait._src.engine.backends.arguments import (
    SPARSE_PARTS,
    ManifestLayout,
    SparsePart,
    check_dense,
    checked_parts,
    checked_table,
)
from plait._src.engine.backends.cpu.manifest_plans import ManifestPlan
from plait._src.engine.backends.stores import array_of
from plait._src.engine.compiler.bounds import Bounds
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import Type


def _unbound() -> None:
    """Like a dead weak reference."""


class ManifestTemplate:
    """What the manifests of one program have in common."""

    def __init__(
        self, layout: ManifestLayout, bounds: Bounds, inputs: list[Buffer], outputs: list[Type], work: Extent
    ) -> None:
        self.layout = layout
        self.inputs = inputs
        # Only for the dense inputs that native code reads: the others may be on axes that do not exist yet.
        sizes = [buffer.type.space.rows * buffer.type.size if buffer in layout.slots else 0 for buffer in inputs]
        self.varying_inputs = [position for position, size in enumerate(sizes) if not isinstance(size, int)]
        shapes = [(type.space.rows, *type.shape) for type in outputs]
        self.plan = ManifestPlan(layout, bounds, [*sizes, *chain.from_iterable(shapes), work])
        boundaries = accumulate(map(len, shapes), initial=len(sizes))
        self.shapes = [slice(start, stop) for start, stop in pairwise(boundaries)]
        """Where each output's shape is among the sizes that the plan reports."""


class Manifest:
    """Calls with the same geometry reuse it, and rewrite only what has moved."""

    geometry: Geometry

    def __init__(self, template: ManifestTemplate) -> None:
        self._template = template
        self._layout = template.layout
        self._inputs = template.inputs
        self.words = template.plan.new_words()
        self._words = self.words.data  # Single numbers are quicker to reach this way.
        self.offsets = self.words[template.plan.offsets]
        self.address = address_of(self.words)
        self.arena_address = 0
        self._tables = Arena(0)
        self.bound: list[Any] = [_unbound] * len(self._inputs)
        """Weak references to the arrays and stores whose addresses are in the manifest."""
        self._held: dict[object, Any] = {}
        """The arrays that nothing else keeps alive while the manifest has their addresses."""

    def resize(self, geometry: Geometry) -> None:
        """Turn to another geometry. Inputs of a fixed size, such as parameters, stay bound."""
        plan = self._template.plan
        words = self._words
        self.geometry = geometry
        self._tables = plan.fill(geometry, words, self._tables, self.arena_address)
        for slot, recipe in plan.other_tables:
            table = checked_table(recipe, geometry)
            self._held[slot] = table
            words[slot] = address_of(table)
        for position in self._template.varying_inputs:
            self.bound[position] = _unbound
        sizes = tuple(words[plan.reported])  # The inputs' sizes, the outputs' shapes and the work.
        self._sizes = sizes
        self.output_shapes = [sizes[shape] for shape in self._template.shapes]
        self.work = sizes[-1]
        self.arena_bytes = words[plan.offsets.stop - 1]

    def use_arena(self, address: int) -> None:
        self.words[self._layout.buffer_slots] = address + self.offsets[self._layout.arena_slots]
        self.arena_address = address

    def bind_input(self, position: int, value: Any) -> None:
        buffer = self._inputs[position]
        is_array = buffer in self._layout.slots and value is not None
        if is_array:
            check_dense(buffer, value, self._sizes[position])
        self.bind(buffer, array_of(value))
        self.bound[position] = weakref.ref(value) if is_array else _unbound

    def bind(self, buffer: Buffer, value: Any, first_line: int | None = None) -> None:
        """Point a buffer that lives outside the arena at its value. A sparse one may be a step's lines."""
        slots = self._layout.slots
        slot = slots.get(buffer)
        if slot is not None:
            if not value.size:  # A missing row is read as row 0.
                value = np.zeros(self.geometry.size(buffer.type.size) + 1, value.dtype)
                self._held[buffer] = value
            self.words[slot] = address_of(value)
        elif SparsePart(buffer, "data") in slots:
            parts = checked_parts(buffer, value, self.geometry, is_whole=first_line is None)
            self._held[buffer] = parts
            for name, part in zip(SPARSE_PARTS, parts, strict=True):
                skipped = first_line * part.itemsize if first_line and name == "indptr" else 0
                self.words[slots[SparsePart(buffer, name)]] = address_of(part) - skipped
