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
        self.layout, self.inputs = layout, inputs
        # Only for the dense inputs that native code reads: the others may be on axes that do not exist yet.
        sizes = [x.type.space.rows * x.type.size if x in layout.slots else 0 for x in inputs]
        self.varying_inputs = [position for position, size in enumerate(sizes) if not isinstance(size, int)]
        shapes = [(type.space.rows, *type.shape) for type in outputs]
        self.plan = ManifestPlan(layout, bounds, [*sizes, *chain.from_iterable(shapes), work])
        self.shapes = [slice(*ends) for ends in pairwise(accumulate(map(len, shapes), initial=len(sizes)))]
        """Where each output's shape is among the sizes that the plan reports."""


class Manifest:
    """Calls with the same geometry reuse it, and rewrite only what has moved."""

    geometry: Geometry

    def __init__(self, template: ManifestTemplate) -> None:
        self._template, self._layout, self._inputs = template, template.layout, template.inputs
        self.words = template.plan.new_words()
        self._words = self.words.data  # Single numbers are quicker to reach this way.
        self.offsets = self.words[template.plan.offsets]
        self.address, self.arena_address, self._tables = address_of(self.words), 0, Arena(0)
        self.bound: list[Any] = [_unbound] * len(self._inputs)
        """Weak references to the arrays and stores whose addresses are in the manifest."""
        self._held: dict[object, Any] = {}

    def resize(self, geometry: Geometry) -> None:
        """Turn to another geometry. Inputs of a fixed size, such as parameters, stay bound."""
        plan, words = self._template.plan, self._words
        self.geometry = geometry
        self._tables = plan.fill(geometry, words, self._tables, self.arena_address)
        for slot, recipe in plan.other_tables:
            table = self._held[slot] = checked_table(recipe, geometry)
            words[slot] = address_of(table)
        for position in self._template.varying_inputs:
            self.bound[position] = _unbound
        self._sizes = sizes = tuple(words[plan.reported])
        self.output_shapes = [sizes[shape] for shape in self._template.shapes]
        self.work, self.arena_bytes = sizes[-1], words[plan.offsets.stop - 1]

    def use_arena(self, address: int) -> None:
        self.words[self._layout.arena_slots] = address + self.offsets[self._layout.arena_places]
        self.arena_address = address

    def bind_input(self, position: int, value: Any) -> None:
        buffer = self._inputs[position]
        if is_array := buffer in self._layout.slots and value is not None:
            check_dense(buffer, value, self._sizes[position])
        self.bind(buffer, array_of(value))
        self.bound[position] = weakref.ref(value) if is_array else _unbound

    def bind(self, buffer: Buffer, value: Any, first_line: int | None = None) -> None:
        """Point a buffer that lives outside the arena at its value. A sparse one may be a step's lines."""
        slots = self._layout.slots
        if (slot := slots.get(buffer)) is not None:
            if not value.size:  # A missing row is read as row 0.
                value = self._held[buffer] = np.zeros(self.geometry.size(buffer.type.size) + 1, value.dtype)
            self.words[slot] = address_of(value)
        elif SparsePart(buffer, "data") in slots:
            parts = self._held[buffer] = checked_parts(buffer, value, self.geometry, is_whole=first_line is None)
            for name, part in zip(SPARSE_PARTS, parts, strict=True):
                skipped = (first_line or 0) * part.itemsize if name == "indptr" else 0
                self.words[slots[SparsePart(buffer, name)]] = address_of(part) - skipped
