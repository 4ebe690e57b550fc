"""One call of a stream's program, on the frames of several sequences."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np

from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.sizes import Atom
from plait._src.engine.ir.types import Array, Space
from plait._src.engine.runtime.batches import in_layout
from plait._src.engine.runtime.repeating import RepeatedCall
from plait._src.engine.runtime.sparse_rows import stack_rows
from plait._src.model.streaming.compiling import StreamProgram
from plait._src.model.streaming.patterns import Pattern

Arrays: TypeAlias = Sequence[Any]
Histories: TypeAlias = Sequence[Any]
"""Arrays or, after a batch, their bytes. Those are far quicker to part and join, and keep none of the batch alive."""


class StreamCall:
    """For sequences that move in these patterns."""

    def __init__(self, program: StreamProgram, sizes: Mapping[Atom, int], patterns: Sequence[Pattern]) -> None:
        geometry, whole = program.planner.patterns.geometry(sizes, patterns), program.executable.program
        self.run, self._count = RepeatedCall(program.executable, program.inputs, geometry), len(patterns)

        def layout_of(space: Space) -> Layout | None:
            return geometry.layout(space) if space.is_sequence else None

        self._inputs = [layout_of(type.space) for type in whole.inputs[: len(program.data_spaces)]]
        self._results = [layout_of(whole[n].type.space) for n in whole.outputs[: len(program.increment.output_clocks)]]
        self.rows = max(layout.rows for layout in self._inputs + self._results if layout)
        self._before, self._after = [], []
        for _, type, before, after, _, _ in program.increment.histories:
            width, old, new = geometry.size(type.size), geometry.layout(before), geometry.layout(after)
            self._before.append((old, (old.rows, width), type.dtype))
            self._after.append((new, _format_of(new, width * type.dtype.itemsize)))

    def run_together(
        self, inputs: Sequence[Arrays], histories: Sequence[Histories]
    ) -> tuple[list[Arrays], Sequence[Histories]]:
        """From those of each sequence: each result's frames for each sequence, and each sequence's next histories."""
        joined = []
        for parts, layout in zip(zip(*inputs, strict=True), self._inputs, strict=True):
            joined.append(stack_rows(parts) if layout is None else in_layout(stack_rows(parts), layout))
        for parts, (layout, shape, dtype) in zip(zip(*histories, strict=True), self._before, strict=True):
            joined.append(in_layout(np.ndarray(shape, dtype, bytearray().join(parts)), layout))
        results, _ = self.run(joined)
        results, kept = results[: len(self._results)], results[len(self._results) :]
        if self._count == 1:
            return [[rows] for rows in results], [kept]
        parted = []
        for rows, (layout, format) in zip(kept, self._after, strict=True):
            parted.append(struct.unpack(format, _in_turn(rows, layout)))
        return list(map(self._parted, results, self._results)), list(zip(*parted, strict=True)) or histories

    def _parted(self, rows: Array, layout: Layout | None) -> Arrays:
        if layout is None:  # What is on no clock is returned only at the end, which comes singly.
            return [rows] * self._count
        frames = _in_turn(rows, layout)
        if layout.rows == self._count * layout.longest:
            return list(frames.reshape((self._count, layout.longest, *rows.shape[1:])))
        return [frames[begin:end] for begin, end in pairwise(accumulate(layout.key, initial=0))]


def _in_turn(rows: Array, layout: Layout) -> Any:
    return layout.end_to_end(rows) if layout.longest > 1 else rows


def _format_of(layout: Layout, row_bytes: int) -> str:
    """With which `struct` cuts out each sequence's bytes."""
    return "".join([f"{length * row_bytes}s" for length in layout.key])
