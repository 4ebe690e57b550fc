"""A call's buffers as Python sees them, for the tasks that have no native code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait._src.engine.backends.arena import Arena
from plait._src.engine.backends.cpu.manifests import Manifest
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.memory import MemoryPlan
from plait._src.engine.compiler.tasks import Host, Verify
from plait._src.engine.ir.hosting import Steps, evaluate_rows
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import Type


class HostView:
    """`external` holds the inputs and outputs, and collects the sparse and opaque values as they are made."""

    def __init__(self, manifest: Manifest, arena: Arena, plan: MemoryPlan, external: dict[Buffer, Any]) -> None:
        self.manifest = manifest
        self._arena = arena
        self._plan = plan
        self._external = external

    def _value(self, buffer: Buffer, type: Type) -> Any:
        buffer = buffer.alias or buffer
        shape = self.manifest.geometry.array_shape(type)
        if buffer not in self._plan.slot_of:
            value = self._external[buffer]
            return value.reshape(shape) if type.is_dense else value
        offset = int(self.manifest.offsets[self._plan.slot_of[buffer]])
        return np.ndarray(shape, type.dtype, self._arena.memory.data, offset)

    def _set(self, buffer: Buffer, value: Any) -> None:
        self._external[buffer] = value
        self.manifest.bind(buffer, value)

    def evaluate(self, task: Host, rows: slice | None) -> None:
        """On the rows of one step, or else on all."""
        operands = [(type, self._value(x.buffer, type)) for x, type in zip(task.operands, task.types, strict=True)]
        with np.errstate(all="ignore"):
            result = evaluate_rows(task.node, operands, self.manifest.geometry, rows)
        buffer = task.result.buffer
        if buffer.type.is_dense:
            self._value(buffer, task.node.type)[... if rows is None else rows] = result
        elif rows is None:
            self._set(buffer, result)
        else:
            self._external[buffer][rows.start] = result

    def verify(self, task: Verify) -> None:
        """If a kernel has set the error word, evaluate the node, which raises."""
        _, error_word = task.operands
        _, error_type = task.types
        if self._value(error_word.buffer, error_type)[0] != 1:
            return
        if task.backwards:
            layout = self.manifest.geometry.layout(task.space)
            for time in reversed(range(layout.longest)):
                self.evaluate(task, layout.step(time))
        self.evaluate(task, rows=None)

    @contextmanager
    def stepping(self, results: Iterable[Buffer]) -> Iterator[None]:
        """Around a loop whose host tasks write these buffers."""
        pieces = {buffer: Steps() for buffer in results if not buffer.type.is_dense}
        self._external.update(pieces)
        yield
        for buffer, steps in pieces.items():
            self._set(buffer, steps.joined(buffer.type, self.manifest.geometry))

    def show_step(self, buffer: Buffer, rows: slice) -> None:
        """Let native code read one step of a sparse value that the loop is still making."""
        steps = self._external[buffer]
        if isinstance(steps, Steps):
            first_line = rows.start * self.manifest.geometry.size(volume(buffer.type.shape[:-1]))
            self.manifest.bind(buffer, steps[rows.start], first_line)
