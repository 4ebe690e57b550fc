"""A small call that is set up once, and then made again and again with other numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import Arena, aligned_empty
from plait._src.engine.backends.cpu.kept_weights import Candidate, lend
from plait._src.engine.backends.cpu.manifests import Manifest
from plait._src.engine.backends.scratch import Borrower, host_arenas
from plait._src.engine.backends.stores import array_of
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.schedule import Schedule
from plait._src.engine.ir.types import Array


class Replay:
    """It has its own manifest, inputs and outputs, since copying a small array is quicker than checking and binding it.

    `inputs` has None in the places that each call fills. One thread may use it at a time.
    """

    def __init__(
        self,
        schedule: Schedule,
        manifest: Manifest,
        candidates: list[Candidate],
        inputs: Sequence[Any],
        borrower: Borrower,
        run: Callable[[Arena, dict[Buffer, Any]], None],
    ) -> None:
        self._manifest = manifest
        self._candidates = candidates
        self._borrower = borrower
        self._run = run
        self._words = manifest.words.data
        self._inputs = list(inputs)
        self._data: list[Array] = []
        for position, buffer in enumerate(schedule.inputs):
            if inputs[position] is None:
                own = aligned_empty(manifest.geometry.array_shape(buffer.type), buffer.type.dtype)
                self._inputs[position] = own
                self._data.append(own)
            manifest.bind_input(position, self._inputs[position])
        self._outputs = []
        for buffer, shape in zip(schedule.outputs, manifest.output_shapes, strict=True):
            output = aligned_empty(shape, buffer.type.dtype)
            self._outputs.append(output)
            manifest.bind(buffer, output)
        arrays = [*self._outputs, *map(array_of, self._inputs)]
        self._external = dict(zip([*schedule.outputs, *schedule.inputs], arrays, strict=True))

    def __call__(self, data: Sequence[Array]) -> list[Array]:
        for position, own in enumerate(self._data):
            own[...] = data[position]
        manifest = self._manifest
        loans = lend(self._candidates, self._inputs, self._words)
        lease = host_arenas.borrow(manifest.arena_bytes, self._borrower)
        arena = lease.arena
        try:
            if arena.address != manifest.arena_address:
                manifest.use_arena(arena.address)
            self._run(arena, self._external)
        finally:
            host_arenas.give_back(lease)
        for copy in loans:
            copy.is_filled = True
        return list(map(np.ndarray.copy, self._outputs))
