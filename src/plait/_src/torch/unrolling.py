"""The program that runs a captured cell over whole sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import TreeSpec

from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.types import BATCH, INDEX, NONE, Space, Type
from plait._src.engine.ir.value import Value
from plait._src.torch.assertions import Assertion
from plait._src.torch.autograd import Differentiable
from plait._src.torch.capture import Form, Row, Step, capture
from plait._src.torch.guards import Guard
from plait._src.torch.lowering import lower_step
from plait._src.torch.operators.site import Context
from plait._src.torch.tensors import ELEMENT_TYPES, TORCH_TYPES, check_tensor, random_seed

_TIME = Space("time")


@functools.lru_cache(maxsize=16)
def _geometry(layout: Layout) -> Geometry:
    return Geometry({}, {_TIME: layout})


class CompiledCell:
    """A cell for one form of input and state. It is valid while `guard` sees no change."""

    def __init__(
        self, cell: Callable[..., Any], inputs: Form, state: Form | None, reverse: bool, batch: int, caller: Location
    ) -> None:
        self.cell, self.guard, self._caller, self._build = cell, Guard(cell), caller, Builder()
        self._build.location = caller
        for tensor, place in zip(self.guard.fetch(), self.guard.tensors, strict=True):
            if isinstance(tensor, torch.nn.Parameter):
                check_tensor(tensor, place.name)
        first = None if state else capture(cell, self.guard, inputs, None, batch, caller)
        step = capture(cell, self.guard, inputs, first.form if first else state, batch, caller)
        self.form = step.form
        self.output_structure = _first_item(step.form.structure)
        self._sources: list[Callable[[], Tensor]] = []
        """What to pass for the program's inputs after the frames and the state."""
        self._owned: dict[int, Value] = {}
        frames = [self._build.input(self._type(row, _TIME)) for row in inputs.rows]
        initial = [self._build.input(self._type(row, BATCH)) for row in (state.rows if state else ())]
        states, assertions = self._unroll(step, first, frames, initial, -1 if reverse else 1)
        outputs = states[: self.output_structure.num_leaves]
        self._handed_on = [is_same and bool(state) for is_same in step.unchanged]
        finals = [
            x.gather_rows(Frame(_TIME, 0 if reverse else -1))
            for x, is_same in zip(states, self._handed_on, strict=True)
            if not is_same
        ]
        checks = [assertion.checked() for assertion in assertions]
        self._function = Differentiable(self._build.finish([*outputs, *finals, *checks]), constant=len(checks))
        self._dtypes = [TORCH_TYPES[type.dtype] for type in self._build.inputs]

    def gather(self, frames: Sequence[Tensor], initial: Sequence[Tensor]) -> list[Tensor]:
        """The program's inputs, with the cell's tensors as they are now."""
        given = (*frames, *initial, *(source() for source in self._sources))
        return [x if x.dtype is dtype else x.to(dtype) for x, dtype in zip(given, self._dtypes, strict=True)]

    def __call__(
        self, inputs: Sequence[Tensor], initial: Sequence[Tensor], layout: Layout, leading: Sequence[int]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, whose first axes are `leading`, and the final state."""
        results, rows = iter(self._function(inputs, _geometry(layout))[0]), self.form.rows
        outputs = [_shaped(next(results), leading, row) for row in rows[: self.output_structure.num_leaves]]
        finals = [
            initial[n] if self._handed_on[n] else _shaped(next(results), [len(layout.key)], row)
            for n, row in enumerate(rows)
        ]
        return outputs, finals

    def _type(self, row: Row, space: Space) -> Type:
        if row.dtype not in ELEMENT_TYPES:
            raise UnsupportedError(
                f"the cell's state is of {row.dtype}, and Plait cannot compile that", at=self._caller
            )
        return Type(ELEMENT_TYPES[row.dtype], space, (1, *row.shape))

    def _unroll(
        self, step: Step, first: Step | None, frames: list[Value], initial: list[Value], direction: int
    ) -> tuple[list[Value], list[Assertion]]:
        """The state after each frame, and the assertions. `first` is what the cell does when it is given no state."""
        build, types = self._build, [self._type(row, _TIME) for row in step.form.rows]
        opening: list[Value] = []
        asserted_first: list[Assertion] = []
        if first is not None:
            initial = [build.fill(0, type.with_space(NONE)) for type in types]
            # Equal nodes are made only once, so this shows whether None means zeros, as it does to most cells.
            ends = [x.gather_rows(Frame(_TIME, 0 if direction > 0 else -1)) for x in frames]
            opening, asserted_first = self._lower(first, ends, [], BATCH)
            from_zeros, _ = self._lower(step, ends, initial, BATCH)
            if [x.number for x in opening] == [x.number for x in from_zeros]:
                opening = []
            else:
                initial = opening  # The first frame's ordinary step is discarded, but its derivative must be finite.

        def unless_first(later: Value, start: Value) -> Value:
            return build.fill(1, later.type.with_shape(())).shift(direction).select(later, start)

        declared = [build.declare(type) for type in types]
        previous = [
            start if is_same else x.shift(direction) if start.constant == 0 else unless_first(x.shift(direction), start)
            for x, start, is_same in zip(declared, initial, step.unchanged, strict=True)
        ]
        states, assertions = self._lower(step, frames, [x.broadcast_rows(_TIME) for x in previous], _TIME)
        if opening:
            states = list(map(unless_first, states, opening))
        if first is not None:
            assertions = [x._replace(failures=unless_first(x.failures, x.failures.full(0))) for x in assertions]
        for declaration, value in zip(declared, states, strict=True):
            build.define(declaration, value)
        return states, asserted_first + assertions

    def _lower(
        self, step: Step, frames: list[Value], states: list[Value], space: Space
    ) -> tuple[list[Value], list[Assertion]]:
        arguments: dict[fx.Node, Value] = dict(zip([*step.inputs, *step.states], [*frames, *states], strict=True))
        for node, place in zip(step.owned, self.guard.tensors, strict=True):
            if node.users:
                fetch = functools.partial(place.holder.get, place.key, None)
                arguments[node] = self._tensor_input(id(place), fetch, place.name)
        for node, tensor in step.constants.items():
            if node.users:
                arguments[node] = self._tensor_input(
                    id(tensor), functools.partial(_same, tensor), "a tensor of the cell"
                )
        context = Context(self._build, space, lambda: self._seed)
        return lower_step(step, arguments, context, self._caller)

    def _tensor_input(self, identity: int, fetch: Callable[[], Any], name: str) -> Value:
        def checked() -> Tensor:
            check_tensor(tensor := fetch(), name)
            return tensor

        if identity not in self._owned:
            self._sources.append(checked)
            tensor = checked()
            type = Type(ELEMENT_TYPES[tensor.dtype], NONE, tuple(tensor.shape))
            self._owned[identity] = self._build.input(type)
        return self._owned[identity]

    @functools.cached_property
    def _seed(self) -> Value:
        self._sources.append(random_seed)
        return self._build.input(Type(INDEX, NONE, ()))


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _first_item(structure: TreeSpec) -> TreeSpec:
    return structure if structure.is_leaf() else structure.child(0)


def _shaped(rows: Tensor, leading: Sequence[int], row: Row) -> Tensor:
    shaped = rows.view(*leading, *row.shape)
    return shaped if shaped.dtype is row.dtype else shaped.to(row.dtype)
