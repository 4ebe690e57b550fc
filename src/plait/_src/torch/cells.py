"""A cell with its arguments, and the capture of it that can be repeated at every step."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from plait._src.torch.capture.watching import Capture, Sighting, Watcher
from plait._src.torch.forms import Form, are_alike, described, readings, taken_apart
from plait._src.torch.operators.complex_numbers import parts_of
from plait._src.torch.planning import Planner
from plait._src.torch.refusals import Unlike, side_effect_error
from plait._src.torch.sequences import Sequences
from plait._src.torch.tensors import HALF_TYPES, calling_line, check_tensor, is_transformed, outside_transforms
from plait._src.torch.traces import ancestors
from plait._src.torch.unrolling import Wiring

_Kind: TypeAlias = tuple[Sequence[int], torch.dtype, torch.device, bool]
"""What a stand-in is made from."""


class Repeatable(NamedTuple):
    """A capture whose new state is like the old one. `states` are the graph's results that make up that state."""

    planner: Planner
    wiring: Wiring
    output_form: Form
    states: list[int]


@functools.lru_cache(maxsize=256)
def _watcher(*key: Hashable) -> Watcher:
    return Watcher()


def _code_of(cell: Any) -> Any:
    """Closures and modules that are made anew have the same code, and Dynamo's guards tell the others apart."""
    while isinstance(cell, functools.partial):
        cell = cell.func
    if isinstance(cell, types.FunctionType) and hasattr(cell, "__wrapped__"):
        return cell.__code__, _code_of(cell.__wrapped__)
    return getattr(cell, "__code__", None) or type(cell)


class CellCall:
    """Dynamo is shown stand-ins for the frames and the state, which have only their shapes."""

    def __init__(self, cell: Callable[..., Any], sequences: Sequences, state: Any, only_pairs: bool) -> None:
        self._cell, self._sequences, self._only_pairs = cell, sequences, only_pairs
        self._form, self._states = taken_apart(state, "the state")
        for x in self._states:
            check_tensor(x, "the state")
        self._given = [*sequences.tensors, *self._states]
        self._transformed = transformed = is_transformed()
        with outside_transforms():
            self._show(_shared_stand_ins(self._kinds(), torch.is_inference_mode_enabled()))
        self.watcher = _watcher(_code_of(cell), sequences.structure, self._form, only_pairs, transformed)

    def _kinds(self) -> tuple[_Kind, ...]:
        sequences, learns = self._sequences, torch.is_grad_enabled()
        kinds = []
        for x, shape in zip(sequences.tensors, sequences.frame_shapes, strict=True):
            kinds.append((shape, x.dtype, x.device, learns and (x.requires_grad or self._transformed)))
        for x in self._states:  # One that has no gradient yet is usually given one by the first step.
            kinds.append((x.shape, x.dtype, x.device, learns))
        if sequences.batch == 0:
            kinds = [((2, *kind[0][1:]), *kind[1:]) if kind[0][:1] == (0,) else kind for kind in kinds]
        return tuple(kinds)

    def _show(self, stand_ins: list[Tensor]) -> None:
        count = len(self._sequences.tensors)
        self._stand_ins = stand_ins
        self._arguments = self._sequences.frame(stand_ins[:count]), self._form.filled(stand_ins[count:])

    def look(self) -> Sighting | None:
        return self.watcher.look(self._cell, *self._arguments)

    def capture(self) -> Sighting:
        with outside_transforms():  # They will be marked, so they must be this call's own.
            self._show([_stand_in(*kind) for kind in self._kinds()])
        batch = self._stand_ins[0].shape[:1] if self._sequences.batch is not None else None
        batched = [x for x in self._stand_ins if x.shape[:1] == batch]
        for x in batched:
            torch._dynamo.maybe_mark_dynamic(x, 0)
        # A mask or a record of attention may have a context's length too. Dynamo fixes the sizes that weights need.
        lengths = {size for n in self.watcher.contexts for size in self._stand_ins[n].shape[1:]}
        for x in self._stand_ins:
            torch._dynamo.maybe_mark_dynamic(x, [axis for axis, size in enumerate(x.shape) if size in lengths])
        sighting = self.watcher.capture(self._cell, *self._arguments, batched)
        contexts = {n for n in _handed_on(sighting.capture) if self._stand_ins[n].ndim > 1}
        if contexts <= self.watcher.contexts:
            return sighting
        self.watcher.start_afresh(self.watcher.contexts | contexts)
        return self.capture()

    def returned_for_zeros(self, sighting: Sighting) -> tuple[Any, list[Tensor]]:
        """What the cell returns if its graph gives zeros, and those zeros. Its assignments are carried out."""
        sizes, device = sighting.sizes, self._given[0].device
        with outside_transforms():
            zeros = [_zeros(example, sizes, device) for example in sighting.capture.results]
        return self.watcher.finish(self._cell, *self._arguments, zeros), zeros

    def if_repeatable(self, sighting: Sighting) -> Repeatable | None:
        notes = sighting.capture.notes
        if (loop := notes.get(Repeatable)) is not None:
            return loop if loop.planner.keeps_shapes(sighting.sizes) else None
        if Unlike not in notes:
            try:
                return self.repeatable(sighting)
            except Unlike:
                notes[Unlike] = True
        return None

    def repeatable(self, sighting: Sighting) -> Repeatable:
        """Raises an error unless the capture is right for the next step too. The first time, it assigns zeros."""
        capture = sighting.capture
        if Repeatable in capture.notes:
            if self.if_repeatable(sighting) is None:
                raise Unlike("the cell's new state has other shapes than the one that it was given", at=calling_line())
            return capture.notes[Repeatable]
        if capture.step.starts_a_gradient:
            raise Unlike("at each step the cell gives a gradient to another tensor that it keeps", at=calling_line())
        returned, zeros = self.returned_for_zeros(sighting)
        state = self._arguments[1]
        reading = next((x for x in readings(returned, self._only_pairs) if are_alike(state, x.state)), None)
        if reading is None:
            raise Unlike(
                "the cell's new state is not like the one that it was given",
                at=calling_line(),
                notes=[f"it was given: {described(state)}", f"it returned: {described(returned)}"],
                hint="A cell returns its state, whose first item is the output, or else (output, state).",
            )
        numbers = {id(x): n for n, x in enumerate(zeros)}
        output_form, outputs = taken_apart(reading.output, "the cell's output")
        states = [numbers[id(x)] for x in taken_apart(reading.state, "the state")[1]]
        count, step = len(self._sequences.tensors), capture.step
        feedback = dict(zip(capture.own[count:], states, strict=True))
        feedback |= {position: len(zeros) + n for n, position in enumerate(step.written)}
        last_step = list(feedback.values())
        if capture.assigned:
            feedback |= self._carried(sighting, zeros)
            last_step = list(range(len(step.trace.outputs)))
        wiring = Wiring(capture.own[:count], feedback, [numbers[id(x)] for x in outputs], last_step)
        is_mixed = torch.is_autocast_enabled(self._given[0].device.type) or any(
            x.dtype in HALF_TYPES for x in sighting.tensors
        )
        planner = Planner(step.trace, wiring, is_mixed)
        capture.notes[Repeatable] = found = Repeatable(planner, wiring, output_form, states)
        return found

    def _carried(self, sighting: Sighting, zeros: list[Tensor]) -> dict[int, int]:
        """The inputs at which the next step finds what this one has assigned. All else must be as it was."""
        error = side_effect_error(" or ".join(sighting.capture.assigned), calling_line())
        numbers, following = {id(x): n for n, x in enumerate(zeros)}, self.look()
        if following is None or following.capture is not sighting.capture:
            # The state's stand-ins have gradients, and the state may not. What is never read need not be told so.
            for n in self._without_gradient(sighting):
                zeros[n].requires_grad_(False)
                del numbers[id(zeros[n])]
            following = self.look()
        if following is None or following.capture is not sighting.capture or following.sizes != sighting.sizes:
            raise error
        carried = {}
        for position, (old, new) in enumerate(zip(sighting.tensors, following.tensors, strict=True)):
            if id(new) in numbers:
                carried[position] = numbers[id(new)]
            elif new is not old and not new.is_set_to(old):
                raise error
        return carried

    def _without_gradient(self, sighting: Sighting) -> list[int]:
        """The results that have a gradient only because of the stand-ins."""
        trace, inputs = sighting.capture.step.trace, self._inputs(sighting)
        learned = {
            node for given, x in zip(trace.inputs, inputs, strict=True) if x.requires_grad for node in parts_of(given)
        }
        results = enumerate(sighting.capture.results)
        return [n for n, x in results if x.requires_grad and learned.isdisjoint(ancestors([trace.outputs[n]]))]

    def _inputs(self, sighting: Sighting) -> list[Tensor]:
        """Those of the step's trace, with whole sequences in the place of frames."""
        capture, tensors = sighting.capture, list(sighting.tensors)
        for position, x in zip(capture.own, self._given, strict=True):
            tensors[position] = x
        for position in capture.step.written:  # The backward pass needs the values from before the writes.
            tensors[position] = tensors[position].clone()
        return [*tensors, *capture.step.prologue(tensors, self._given[0].device)]

    def run(self, sighting: Sighting, loop: Repeatable, reverse: bool) -> tuple[Any, Any]:
        """The outputs, with the rows of packed ones, and the final state."""
        capture = sighting.capture
        outputs, found = loop.planner.run(self._inputs(sighting), sighting.sizes, self._sequences, reverse)
        finals, count = dict(zip(loop.wiring.last_step, found, strict=True)), len(capture.results)
        if capture.assigned:
            self.watcher.finish(self._cell, *self._arguments, found[:count])
        for n, position in enumerate(capture.step.written):
            target = sighting.tensors[position]
            is_weight = target.is_leaf and target.requires_grad
            with torch.set_grad_enabled(torch.is_grad_enabled() and not is_weight):
                (target.data if position in capture.step.statistics else target).copy_(finals[count + n])
        return loop.output_form.filled(outputs), self._form.filled([finals[n] for n in loop.states])


def _handed_on(capture: Capture) -> list[int]:
    """Which of the cell's arguments are parts of the state that it returns unchanged."""
    trace = capture.step.trace
    return [n for n, at in enumerate(capture.own) if n >= capture.frame_count and trace.inputs[at] in trace.outputs]


@functools.lru_cache(maxsize=256)
def _shared_stand_ins(kinds: tuple[_Kind, ...], is_inference: bool) -> list[Tensor]:
    """Dynamo's guards can tell a tensor that was made in inference mode."""
    return [_stand_in(*kind) for kind in kinds]


def _stand_in(shape: Sequence[int], dtype: torch.dtype, device: torch.device, may_be_learned: bool) -> Tensor:
    is_learned = may_be_learned and (dtype.is_floating_point or dtype.is_complex)
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device, requires_grad=is_learned)


def _zeros(example: Any, sizes: dict[Any, int], device: torch.device) -> Tensor:
    shape = [size if isinstance(size, int) else int(size.node.expr.xreplace(sizes)) for size in example.shape]
    return torch.zeros(shape, dtype=example.dtype, device=device, requires_grad=example.requires_grad)
