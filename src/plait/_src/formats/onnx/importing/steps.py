"""Recurrences. For the length of one, an axis of its tensors becomes a sequence axis."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from plait._src.base.errors import UnsupportedError
from plait._src.base.memos import cached_property
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import FLOAT32
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.arrays import arange, full, move_axis, narrow, pick
from plait._src.formats.onnx.importing.nodes import output, sized
from plait._src.formats.onnx.importing.tensors import (
    BatchConflict,
    Tensor,
    batched,
    constant,
    storage_type,
    unbatched,
    with_static,
)
from plait._src.model.graph.function import apply
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.variable import Kind, Variable, new_variable
from plait._src.model.ops.copies import Cast
from plait._src.model.ops.sequence.broadcasts import ReconcileDynamicAxis
from plait._src.model.ops.sequence.delays import Delay
from plait._src.model.ops.sequence.padding import ToSequence, ToSequenceLike, UnpackBatch, UnpackSequence
from plait._src.model.ops.sequence.slicing import SequenceSlice
from plait._src.model.ops.sized import ReshapeTo


@dataclass
class BatchAxis:
    """A function has one batch size, so all its recurrences must agree on it.

    If the inputs have no batch axis, the first recurrence chooses `size`. With a `size` of 1 they all fit: each then
    has one sequence, whose frames hold its tensors whole.
    """

    size: Extent | None
    is_of_inputs: bool = False
    steps: Steps | None = None
    """The recurrence that is being built."""


class Steps:
    """A recurrence under construction. `size` is that of the batch axis which its tensors may have."""

    def __init__(self, batch: BatchAxis, length: Extent, size: Extent, backwards: bool = False) -> None:
        if batch.steps:
            raise UnsupportedError("Plait cannot express a recurrence within a recurrence")
        batch.size = size if batch.size is None else batch.size
        if batch.size not in (size, 1):
            raise BatchConflict(f"it runs over {size} sequences, in a model whose batch has {batch.size}")
        self._batch, self._size, self._length, self._backwards = batch, batch.size, length, backwards
        self._samples = batched(full((self._size, length), 0, FLOAT32), 0, self._size).variable
        self._clock = output(ToSequence(), self._samples)
        self._states: dict[Tensor, Variable] = {}
        self._initials: list[Tensor] = []

    def __enter__(self) -> Steps:
        self._batch.steps = self
        return self

    def __exit__(self, *_: object) -> None:
        self._batch.steps = None

    def _placed(self, x: Tensor, batch: int | None, time: int | None = None) -> Tensor:
        """With `batch` as its batch axis, or by default the axis that looks like one."""
        if self._size == 1:
            return unbatched(x)
        likely = (axis for axis, size in enumerate(x.shape) if size == self._size and axis != time)
        batch = x.batch if batch is None and x.batch != time else batch
        batch = next(likely, None) if batch is None else batch
        return unbatched(x) if batch is None else batched(x, batch, self._size)

    def frames(self, x: Tensor, axis: int, batch: int | None = None) -> Tensor:
        """The element along `axis` that belongs to each step."""
        sizes.simplest([x.shape[axis], self._length])
        x = move_axis(with_static(self._placed(x, batch, axis), axis), axis, 0)
        rows = sized(ReshapeTo, (self._length, *x.static_shape[1:]), x.variable)
        if x.batch is None:
            rows = output(ReconcileDynamicAxis(), rows, self._samples)
        variable = output(ToSequenceLike(), rows, self._clock)
        return Tensor(x.shape[1:], x.dtype, variable, None if x.batch is None else x.batch - 1, work=math.inf)

    @cached_property
    def counter(self) -> Tensor:
        """The number of the step."""
        return self.frames(arange(self._length), 0)

    def at_current_step(self, x: Tensor, index: Tensor, axis: int) -> Tensor | None:
        """`x` at `index`, if that is the counter and `x` is from outside. A gather would copy `x` for each step."""
        if index is not self.counter or x.variable.has_sequence_axis():
            return None
        return self.frames(narrow(x, axis, 0, self._length), axis)

    def state(self, initial: Tensor, batch: int | None = None) -> Tensor:
        """What the step before left."""
        initial, dtype = self._placed(initial, batch), storage_type(initial.dtype)
        dims = sizes.declared(initial.static_shape)
        new = new_variable(Kind.PLACEHOLDER, "", dims, dtype, self._clock.dynamic_axes)
        earlier = output(Delay(-1 if self._backwards else 1), new, initial.variable)
        state = Tensor(initial.shape, initial.dtype, earlier, initial.batch, work=math.inf)
        self._states[state] = new
        self._initials.append(initial if self._batch.is_of_inputs else unbatched(initial))
        return state

    def _at_each_step(self, x: Tensor) -> Tensor:
        """With its type spelled out, which gives the inference around the cycle a firm start."""
        dtype = storage_type(x.dtype)
        rows = output(ReconcileDynamicAxis(), output(Cast(dtype), x.variable), self._clock)
        return Tensor(x.shape, x.dtype, sized(ReshapeTo, x.static_shape, rows), x.batch, work=math.inf)

    def close(self, new_states: list[Tensor], results: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Gives the states after the last step, and the results of all steps, stacked along a new first axis."""
        closing = []
        for state, new in zip(self._states, new_states, strict=True):
            pairs = zip(sizes.declared(state.shape), sizes.declared(new.shape), strict=False)
            if new.rank != state.rank or any(min(pair) >= 0 and len(set(pair)) > 1 for pair in pairs):
                raise UnsupportedError(f"its state changes its shape from {state.shape} to {new.shape}")
            new = unbatched(new) if state.batch is None else batched(new, state.batch, self._size)
            closing.append(self._at_each_step(replace(new, shape=state.shape)))
        results = [self._at_each_step(x) for x in results]
        if closing:
            replacements = dict(zip(self._states.values(), (x.variable for x in closing), strict=True))
            apply(Combine(), *(x.variable for x in closing + results)).replace_placeholders(replacements)
        end = SequenceSlice(0, 1) if self._backwards else SequenceSlice(-1, 0)
        finals = [self._outside(replace(x, source=output(end, x.variable))) for x in closing]
        if sizes.lowest(self._length) < 1:  # With no steps, the states are as they were given.
            finals = [(constant(self._length) > 0).select(*pair) for pair in zip(finals, self._initials, strict=True)]
        return finals, [self._outside(self._stacked(x)) for x in results]

    def _stacked(self, x: Tensor) -> Tensor:
        rows = sized(ReshapeTo, (self._length, *x.static_shape), output(UnpackSequence(0, False), x.variable))
        return Tensor((self._length, *x.shape), x.dtype, rows, None if x.batch is None else x.batch + 1, work=math.inf)

    def _outside(self, x: Tensor) -> Tensor:
        if x.batch is not None:
            return x if self._batch.is_of_inputs else unbatched(x)
        # Every sequence has computed the same.
        shape = (self._size, *x.shape)
        copies = sized(ReshapeTo, shape, output(UnpackBatch(), x.variable))
        return pick(Tensor(shape, x.dtype, copies, work=math.inf), 0, 0)
