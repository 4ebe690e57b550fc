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
        self.manifest, self._arena, self._plan, self._external = manifest, arena, plan, external

    def _value(self, buffer: Buffer, type: Type) -> Any:
        buffer, shape = buffer.alias or buffer, self.manifest.geometry.array_shape(type)
        if buffer not in self._plan.slot_of:
            return self._external[buffer].reshape(shape) if type.is_dense else self._external[buffer]
        offset = int(self.manifest.offsets[self._plan.slot_of[buffer]])
        return np.ndarray(shape, type.dtype, self._arena.memory.data, offset)

    def _set(self, buffer: Buffer, value: Any) -> None:
        self._external[buffer] = value
        self.manifest.bind(buffer, value)

    def evaluate(self, task: Host, rows: slice | None) -> None:
        operands = [(type, self._value(x.buffer, type)) for x, type in zip(task.operands, task.types, strict=True)]
        with np.errstate(all="ignore"):
            result = evaluate_rows(task.node, operands, self.manifest.geometry, rows)
        buffer = task.result.buffer
        if buffer.type.is_dense:
            self._value(buffer, task.node.type)[rows or ...] = result
        elif rows is None:
            self._set(buffer, result)
        else:
            self._external[buffer][rows.start] = result

    def verify(self, task: Verify) -> None:
        if self._value(task.operands[1].buffer, task.types[1])[0] != 1:
            return
        if task.backwards:
            layout = self.manifest.geometry.layout(task.space)
            for time in reversed(range(layout.longest)):
                self.evaluate(task, layout.step(time))
        self.evaluate(task, None)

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
        if isinstance(steps := self._external[buffer], Steps):
            first_line = rows.start * self.manifest.geometry.size(volume(buffer.type.shape[:-1]))
            self.manifest.bind(buffer, steps[rows.start], first_line)
