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
    """The host's part in one call, with its copies of the card's values."""

    def __init__(self, call: CardCall) -> None:
        self._call = call
        self._geometry = call.geometry
        self._changing: set[Buffer] = set()
        """The buffers that the running loop writes."""
        self._copies: dict[tuple[Buffer, Type], Array] = {}
        """For the loop that is running, so that each step fetches only what is new."""
        self._error_words: dict[Verify, ReturningWord] = {}

    def _operand(self, buffer: Buffer, type: Type, rows: slice | None) -> Any:
        """A whole value, of which `rows`, if given, are all that will be read."""
        value = self._call.values.get(buffer)
        shape = self._geometry.array_shape(type)
        if not type.is_dense:
            return value
        if isinstance(value, np.ndarray):  # An input that the host has supplied, which takes no waiting.
            return value.reshape(shape)
        copy = self._copies.get((buffer, type))
        is_changing = buffer in self._changing
        if copy is not None and not is_changing:
            return copy
        if copy is None:
            copy = np.empty(shape, type.dtype)
            self._copies[buffer, type] = copy
        if rows is None or not is_changing:
            rows = slice(0, None)
        self._on_card(buffer, copy[rows], rows.start).read_into(copy[rows])
        return copy

    def _on_card(self, buffer: Buffer, like: Array, first_row: int) -> DeviceArray:
        address = self._call.address(buffer) + first_row * like[:1].nbytes
        return DeviceArray(self._call.card, address, like.shape, like.dtype, owner=self._call)

    def evaluate(self, task: Host, rows: slice | None) -> None:
        """For the `rows` of one step of a loop, or else for all."""
        node = task.node
        buffer = task.result.buffer
        operands = []
        for access, type in zip(task.operands, task.types, strict=True):
            reads_same_rows = node.primitive.is_row_local and type.space == task.space
            operands.append((type, self._operand(access.buffer, type, rows if reads_same_rows else None)))
        with np.errstate(all="ignore"):
            result = evaluate_rows(node, operands, self._geometry, rows)
        if rows is None:
            self._copies.clear()
        if buffer.type.is_dense:
            count, *shape = self._geometry.array_shape(node.type)
            first_row = 0
            if rows is not None:
                first_row = rows.start
                count = rows.stop - rows.start
            array = np.empty((count, *shape), node.type.dtype)
            array[...] = result
            target = self._on_card(buffer, array, first_row)
            self._call.card.copy(target.address, address_of(array), array.nbytes)
        elif rows is None:
            self._set_whole(buffer, result)
        else:
            self._call.values[buffer][rows.start] = result

    def ask_for_error_word(self, task: Verify) -> None:
        """Unless the host has supplied the ids, and so can check them without waiting."""
        ids, word = task.operands
        if not isinstance(self._call.values.get(ids.buffer), np.ndarray):
            self._error_words[task] = self._call.parcel.bring_back(self._call.address(word.buffer))

    def verify(self, task: Verify) -> None:
        """Raise the reference's error for a bad index, unless the card has found none."""
        if task in self._error_words and self._error_words[task].read() != 1:
            return
        ids, _ = task.operands
        type = task.types[0]
        operands = [(type, self._operand(ids.buffer, type, rows=None))]
        if task.backwards:
            layout = self._geometry.layout(task.space)
            for time in reversed(range(layout.longest)):
                evaluate_rows(task.node, operands, self._geometry, layout.step(time))
        evaluate_rows(task.node, operands, self._geometry, None)

    def _set_whole(self, buffer: Buffer, value: Any) -> None:
        self._call.values[buffer] = value
        self._call.bind_sparse(buffer, value)

    @contextmanager
    def stepping(self, loop: Loop, hosted: Sequence[Host]) -> Iterator[None]:
        """While a loop runs. Its sparse and opaque values are kept step by step, and joined at the end."""
        pieces = {task.result.buffer: Steps() for task in hosted if not task.result.buffer.type.is_dense}
        self._call.values.update(pieces)
        self._changing = {access.buffer for task in loop.body for access in task.writes}
        yield
        self._changing = set()
        self._copies = {}
        for buffer, steps in pieces.items():
            self._set_whole(buffer, steps.joined(buffer.type, self._geometry))

    def show_step(self, buffer: Buffer, rows: slice) -> None:
        """Let kernels read one step of a sparse value that the loop is still making."""
        steps = self._call.values[buffer]
        if isinstance(steps, Steps):
            first_line = rows.start * self._geometry.size(volume(buffer.type.shape[:-1]))
            self._call.bind_sparse(buffer, steps[rows.start], first_line)
