"""The tasks that Python evaluates in the middle of a call. Their operands come from the card, and results go back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.engine.backends.arena import address_of
from plait._src.engine.backends.cuda.memory import DeviceArray, ReturningWord
from plait._src.engine.compiler.buffers import Buffer
from plait._src.engine.compiler.tasks import Host, Loop, Verify
from plait._src.engine.ir.hosting import Steps, evaluate_rows
from plait._src.engine.ir.sizes import volume
from plait._src.engine.ir.types import Array, Type

if TYPE_CHECKING:
    from plait._src.engine.backends.cuda.calls import CardCall


class HostSide:
    def __init__(self, call: CardCall) -> None:
        self._call, self._geometry = call, call.geometry
        self._changing: set[Buffer] = set()
        self._copies: dict[tuple[Buffer, Type], Array] = {}
        """For the loop that is running, so that each step fetches only what is new."""
        self._error_words: dict[Verify, ReturningWord] = {}

    def _operand(self, buffer: Buffer, type: Type, rows: slice | None) -> Any:
        """A whole value, of which `rows`, if given, are all that will be read."""
        value, shape = self._call.values.get(buffer), self._geometry.array_shape(type)
        if not type.is_dense:
            return value
        if isinstance(value, np.ndarray):  # An input that the host has supplied, which takes no waiting.
            return value.reshape(shape)
        copy = self._copies.get((buffer, type))
        if copy is None or buffer in self._changing:
            if copy is None:
                copy = self._copies[buffer, type] = np.empty(shape, type.dtype)
            rows = rows if rows and buffer in self._changing else slice(0, None)
            self._on_card(buffer, copy[rows], rows.start).read_into(copy[rows])
        return copy

    def _on_card(self, buffer: Buffer, like: Array, first_row: int) -> DeviceArray:
        address = self._call.address(buffer) + first_row * like[:1].nbytes
        return DeviceArray(self._call.card, address, like.shape, like.dtype, self._call)

    def evaluate(self, task: Host, rows: slice | None) -> None:
        node, buffer = task.node, task.result.buffer
        operands = [
            (
                type,
                self._operand(
                    x.buffer, type, rows if node.primitive.is_row_local and type.space == task.space else None
                ),
            )
            for x, type in zip(task.operands, task.types, strict=True)
        ]
        with np.errstate(all="ignore"):
            result = evaluate_rows(node, operands, self._geometry, rows)
        if rows is None:
            self._copies.clear()
        if buffer.type.is_dense:
            count, *shape = self._geometry.array_shape(node.type)
            array = np.empty((rows.stop - rows.start if rows else count, *shape), node.type.dtype)
            array[...] = result
            self._call.card.copy(
                self._on_card(buffer, array, rows.start if rows else 0).address, address_of(array), array.nbytes
            )
        elif rows is None:
            self._set(buffer, result)
        else:
            self._call.values[buffer][rows.start] = result

    def ask_for_error_word(self, task: Verify) -> None:
        """Unless the host has supplied the ids, and so can check them without waiting."""
        ids, word = task.operands
        if not isinstance(self._call.values.get(ids.buffer), np.ndarray):
            self._error_words[task] = self._call.parcel.bring_back(self._call.address(word.buffer))

    def verify(self, task: Verify) -> None:
        if task in self._error_words and self._error_words[task].read() != 1:
            return
        ids = [(task.types[0], self._operand(task.operands[0].buffer, task.types[0], None))]
        if task.backwards:
            layout = self._geometry.layout(task.space)
            for time in reversed(range(layout.longest)):
                evaluate_rows(task.node, ids, self._geometry, layout.step(time))
        evaluate_rows(task.node, ids, self._geometry, None)

    def _set(self, buffer: Buffer, value: Any) -> None:
        self._call.values[buffer] = value
        self._call.bind_sparse(buffer, value)

    @contextmanager
    def stepping(self, loop: Loop, hosted: Sequence[Host]) -> Iterator[None]:
        pieces = {task.result.buffer: Steps() for task in hosted if not task.result.buffer.type.is_dense}
        self._call.values.update(pieces)
        self._changing = {access.buffer for task in loop.body for access in task.writes}
        yield
        self._changing, self._copies = set(), {}
        for buffer, steps in pieces.items():
            self._set(buffer, steps.joined(buffer.type, self._geometry))

    def show_step(self, buffer: Buffer, rows: slice) -> None:
        """Let kernels read one step of a sparse value that the loop is still making."""
        if isinstance(steps := self._call.values[buffer], Steps):
            first_line = rows.start * self._geometry.size(volume(buffer.type.shape[:-1]))
            self._call.bind_sparse(buffer, steps[rows.start], first_line)
