"""A frame is the table of one call's sizes and addresses, from which routines take their arguments."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.arguments import (
    SPARSE_PARTS,
    FrameLayout,
    SparsePart,
    check_dense,
    checked_parts,
    checked_table,
)
from plait._src.engine.backends.stores import array_of
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.ir.geometry import Geometry


def _unbound() -> None:
    """Like a dead weak reference."""


class Frame:
    """The frame for one geometry. Calls with the same sizes reuse it, and rewrite only what has moved."""

    def __init__(self, layout: FrameLayout, geometry: Geometry, inputs: list[Buffer]) -> None:
        self._layout, self.geometry = layout, geometry
        self.words = layout.constants.copy()
        self.address = address_of(self.words)
        for slot, size in layout.sizes:
            self.words[slot] = geometry.size(size)
        for slot, recipe in layout.tables:
            self.words[slot] = address_of(checked_table(recipe, geometry))
        self.offsets, self.arena_bytes = layout.plan.offsets(geometry.size)
        self.arena_address, self._inputs = 0, inputs
        # Only for the dense inputs that native code reads: the others may be on axes that do not exist yet.
        self._input_sizes = [math.prod(geometry.array_shape(x.type)) if x in layout.slots else None for x in inputs]
        self.bound: list[Any] = [_unbound] * len(inputs)
        """Weak references to the arrays and stores whose addresses are in the frame."""
        self._held: dict[Buffer, Any] = {}

    def use_arena(self, address: int) -> None:
        self.words[self._layout.arena_slots] = address + self.offsets[self._layout.arena_places]
        self.arena_address = address

    def bind_input(self, position: int, value: Any) -> None:
        buffer, size = self._inputs[position], self._input_sizes[position]
        if is_array := size is not None and value is not None:
            check_dense(buffer, value, size or 0)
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
