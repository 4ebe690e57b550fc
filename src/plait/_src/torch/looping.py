"""Running a cell over whole sequences.

A native loop repeats one graph. Where the first step is not like the others, because the cell then makes its state or
sets itself up, PyTorch takes that step.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from plait._src.base.errors import ArgumentError, GraphError, PlaitError, ShapeError, entry_point
from plait._src.base.location import Location
from plait._src.torch.capture.watching import Sighting
from plait._src.torch.cells import CellCall, Repeatable
from plait._src.torch.first_steps import starts_from_zeros
from plait._src.torch.forms import Reading, described, fits, flattened, map_tensors, readings
from plait._src.torch.refusals import CellFailed, Unlike, Untraceable
from plait._src.torch.sequences import Sequences
from plait._src.torch.tensors import HALF_TYPES, NO_CHANGE, calling_line, is_users

_AFTER_A_PAIR = "follows a first step whose result was a pair"


@entry_point
def run_loop(
    cell: Callable[..., Any], input: Any, state: Any, reverse: bool, only_pairs: bool = False
) -> tuple[Any, Any]:
    """The outputs of `cell(x, state)` at every step of the input, whose first axis is time, and the final state.

    With `only_pairs` the cell returns `(output, state)`. Otherwise it may also return just its state.
    """
    sequences = Sequences.of(input)
    packed = sequences.packed
    if packed and packed.sorted_indices is not None:
        state = _rows_at(state, packed.sorted_indices)
    with mixed_precision([*sequences.tensors, *flattened(state)[0]]):
        outputs, state = _Run(cell, reverse, only_pairs).over(sequences, state)
    if packed and packed.unsorted_indices is not None:
        state = _rows_at(state, packed.unsorted_indices)
    return map_tensors(sequences.like, outputs) if packed else outputs, state


def _rows_at(state: Any, indices: Tensor) -> Any:
    return map_tensors(lambda x: x.index_select(0, indices), state)


def mixed_precision(leaves: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Under autocast, half-precision inputs can meet weights of either precision."""
    halves = [x.dtype for x in leaves if isinstance(x, Tensor) and x.dtype in HALF_TYPES]
    if not halves or torch.is_autocast_enabled(leaves[0].device.type):
        return NO_CHANGE
    return torch.autocast(leaves[0].device.type, halves[0])


class _Run:
    def __init__(self, cell: Callable[..., Any], reverse: bool, only_pairs: bool) -> None:
        self._cell, self._reverse, self._only_pairs = cell, reverse, only_pairs

    def _call(self, sequences: Sequences, state: Any) -> CellCall:
        return CellCall(self._cell, sequences, state, self._only_pairs)

    def over(self, sequences: Sequences, state: Any) -> tuple[Any, Any]:
        call, has_failed = self._call(sequences, state), False
        sighting = call.look()
        if sighting is None and not call.watcher.skips_first_steps:
            try:
                sighting = call.capture()
            except Untraceable:
                has_failed = True
        # Whether assignments can be repeated is found out by making them, which would spoil those of a first step.
        if sighting is not None and (not sighting.capture.assigned or Repeatable in sighting.capture.notes):
            if (loop := call.if_repeatable(sighting)) is not None:
                return call.run(sighting, loop, self._reverse)
            if state is None and (found := self._from_zeros(call, sighting, sequences)) is not None:
                return found
        found = self._after_first_step(sequences, state)
        call.watcher.skips_first_steps |= has_failed
        return found

    def _from_zeros(self, first: CellCall, sighting: Sighting, sequences: Sequences) -> tuple[Any, Any] | None:
        """The loop's results, if the cell takes None to mean zeros, as most do."""
        if sighting.capture.notes.get(starts_from_zeros) is False or not sequences.batch:
            return None
        returned = map_tensors(Tensor.detach, first.returned_for_zeros(sighting)[0])
        try:
            _, call, later = self._chosen(readings(returned, self._only_pairs), sequences, lambda state: state, True)
        except PlaitError:
            later = None
        if later is None or later.capture.assigned or not starts_from_zeros(sighting, later):
            sighting.capture.notes[starts_from_zeros] = False
            return None
        return call.run(later, call.repeatable(later), self._reverse)

    def _after_first_step(self, sequences: Sequences, state: Any) -> tuple[Any, Any]:
        frame, rest, join = sequences.split(self._reverse)
        returned = self._step_by_pytorch(frame, state)
        possible = readings(returned, self._only_pairs)
        if not possible:
            wanted = "a pair" if self._only_pairs else "its new state"
            raise ArgumentError(f"the cell must return {wanted}, and returned {described(returned)}", at=calling_line())
        possible = [x for x in possible if fits(state, x.state)] or possible
        if rest is None:
            reading = self._chosen(possible, sequences, lambda state: state, True)[0]
            output = map_tensors(torch.clone, reading.output)  # It may be a part of the state too.
            return map_tensors(lambda x: x if sequences.packed else x[None], output), reading.state
        going_on = rest.batch if rest.batch != sequences.batch else None

        def of_the_rest(state: Any) -> Any:
            return state if going_on is None else map_tensors(lambda x: x[:going_on], state)

        reading, call, sighting = self._chosen(possible, rest, of_the_rest, False)
        outputs, final = call.run(sighting, call.repeatable(sighting), self._reverse)
        if going_on is not None:
            final = _paired(lambda ended, last: torch.cat([last, ended[going_on:]]), reading.state, final)
        return _paired(join, reading.output, outputs), final

    def _chosen(
        self, possible: list[Reading], sequences: Sequences, chosen_rows: Callable[[Any], Any], is_trial: bool
    ) -> tuple[Reading, CellCall, Sighting]:
        """The first reading of a first step's result with whose state the cell goes on.

        In a trial, a cell that assigns is not checked further, since no loop would put its assignments right.
        """
        calls = [self._call(sequences, chosen_rows(reading.state)) for reading in possible]
        for position, (reading, call) in enumerate(zip(possible, calls, strict=True)):
            sighting = call.look()
            if sighting is not None and (_AFTER_A_PAIR if position else Repeatable) in sighting.capture.notes:
                return reading, call, sighting
        errors = []
        for position, (reading, call) in enumerate(zip(possible, calls, strict=True)):
            sighting = None
            try:
                sighting = call.look() or call.capture()
                if not (is_trial and sighting.capture.assigned):
                    call.repeatable(sighting)
            except (Untraceable, Unlike) as error:
                if sighting is not None and sighting.capture.assigned:
                    raise
                errors.append(error)
            else:
                if position:
                    sighting.capture.notes[_AFTER_A_PAIR] = True
                return reading, call, sighting
        raise min(errors, key=lambda error: isinstance(error, CellFailed))

    def _step_by_pytorch(self, frame: Any, state: Any) -> Any:
        try:
            return self._cell(*map_tensors(torch.clone, (frame, state)))
        except PlaitError:
            raise
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [Location(f.f_code.co_filename, n) for f, n in frames if is_users(f.f_code.co_filename)]
            raise GraphError(
                f"the cell failed: {str(error).strip() or type(error).__name__}",
                at=lines[-1] if lines else calling_line(),
                notes=[f"its input: {described(frame)}", f"its state: {described(state)}"],
                hint="Pass an initial state, or let the cell make one when it is given None." if state is None else "",
            ) from error


def _paired(function: Callable[[Tensor, Tensor], Tensor], first: Any, later: Any) -> Any:
    """Join what the first step gave to what the others gave."""
    try:
        return tree_map(lambda x, y: function(x.to(y.dtype), y) if isinstance(y, Tensor) else y, first, later)
    except (AttributeError, RuntimeError, ValueError) as error:
        raise ShapeError(
            "the cell's first output is not like its later ones",
            at=calling_line(),
            notes=[f"the first: {described(first)}", f"the others, together: {described(later)}"],
        ) from error
