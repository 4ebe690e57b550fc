"""The loops of one capture: with a row for each sequence if that can be, and for every size of a context."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from plait._src.base.errors import PlaitError
from plait._src.base.location import Location
from plait._src.engine.ir.sizes import Extent, Symbol
from plait._src.torch.operators.complex_numbers import parts_of
from plait._src.torch.refusals import NeedsWholeBatch, batch_size_error
from plait._src.torch.sequences import Sequences, even_layout
from plait._src.torch.sizes import Sizes
from plait._src.torch.tensors import calling_line
from plait._src.torch.traces import ORIGIN, Trace, is_symbolic
from plait._src.torch.unrolling import Loop, Wiring

_LOOPS_KEPT = 32
_MOST_WIDTHS = 16
"""Layers of one class share a capture, and known sizes make much faster loops. Past so many, the sizes just vary."""
_MOST_SINGLE_NUMBERS = 256


class _Plan(NamedTuple):
    """A loop for the calls whose sizes include those that are `fixed`. It is told those that are `free`."""

    loop: Loop
    reverse: bool
    has_rows: bool
    fixed: dict[Any, int]
    free: dict[Any, Symbol]


def _symbols_in(size: Any) -> set[Any]:
    return set() if isinstance(size, int) else size.free_symbols


def _value(size: Any, sizes: Mapping[Any, int]) -> int:
    return size if isinstance(size, int) else int(size.xreplace(sizes))


def _equations(trace: Trace, wiring: Wiring) -> Iterator[tuple[Any, Any]]:
    """The sizes of old and new states that are different formulas, and so are equal only for some calls."""
    for position, result in wiring.feedback.items():
        shapes = (parts_of(x)[0].meta["val"].shape for x in (trace.inputs[position], trace.outputs[result]))
        for sizes in zip(*shapes, strict=True):
            old, new = (size if isinstance(size, int) else size.node.expr for size in sizes)
            if old != new:
                yield old, new


class Planner:
    def __init__(self, trace: Trace, wiring: Wiring, mixed_precision: bool) -> None:
        self._trace, self._wiring, self._mixed_precision = trace, wiring, mixed_precision
        self._plans: list[_Plan] = []
        self._equations = list(_equations(trace, wiring))
        self._pinned = {symbol for pair in self._equations for size in pair for symbol in _symbols_in(size)}

    def keeps_shapes(self, sizes: Mapping[Any, int]) -> bool:
        """Whether, at these sizes, each new state has the shape of the old one."""
        return not self._equations or all(_value(old, sizes) == _value(new, sizes) for old, new in self._equations)

    def run(
        self, tensors: Sequence[Tensor], sizes: Mapping[Any, int], sequences: Sequences, reverse: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        # A packed batch shrinks, and an empty one was captured as a larger one.
        needs_rows = sequences.batch == 0 or (sequences.packed is not None and sequences.batch != 1)
        for plan in self._plans:
            if plan.reverse == reverse and (plan.has_rows or not needs_rows) and plan.fixed.items() <= sizes.items():
                break
        else:
            plan = self._make(sizes, sequences, reverse, needs_rows)
            self._plans = [*self._plans[1 - _LOOPS_KEPT :], plan]
        symbols = tuple([(ours, sizes[theirs]) for theirs, ours in plan.free.items()])
        if not plan.has_rows:
            outputs, finals = plan.loop(tensors, even_layout(sequences.steps, 1), (sequences.steps,), symbols)
            return [x.flatten(0, 1) for x in outputs] if sequences.packed else outputs, finals
        leading = sequences.tensors[0].shape[: 1 if sequences.packed else 2]
        return plan.loop(tensors, sequences.layout(), leading, symbols)

    def _make(self, sizes: Mapping[Any, int], sequences: Sequences, reverse: bool, needs_rows: bool) -> _Plan:
        batch = self._batch_symbol() if sequences.batch is not None else None
        widths = self._widths() if len(self._plans) < _MOST_WIDTHS else set()
        others = [symbol for symbol in sizes if symbol != batch and symbol not in widths]
        if needs_rows and batch is None:
            raise batch_size_error(self._fixing_line(sequences.batch))
        if needs_rows or (batch is not None and not self._is_one_long_vector(sizes[batch])):
            try:
                return self._first_that_works(sizes, others, batch, reverse)
            except NeedsWholeBatch:
                if needs_rows:
                    raise
        # Sizes that are known make faster code, so the size of the batch is free only once it has varied.
        has_varied = batch is not None and any(plan.reverse == reverse for plan in self._plans)
        return self._first_that_works(sizes, [*others, batch] if has_varied else others, None, reverse)

    def _first_that_works(self, sizes: Mapping[Any, int], free: Sequence[Any], batch: Any, reverse: bool) -> _Plan:
        free = [symbol for symbol in free if symbol not in self._pinned]
        if free:
            try:
                return self._plan(sizes, free, batch, reverse)
            except (TypeError, PlaitError):
                pass  # Some rule needs a number. Any other fault is found again.
        return self._plan(sizes, [], batch, reverse)

    def _plan(self, sizes: Mapping[Any, int], free: Sequence[Any], batch: Any, reverse: bool) -> _Plan:
        symbols = {symbol: Symbol(f"size{n}") for n, symbol in enumerate(free)}
        fixed = {symbol: size for symbol, size in sizes.items() if symbol not in symbols and symbol != batch}
        extents: dict[Any, Extent] = {**fixed, **{theirs: ours.size for theirs, ours in symbols.items()}}
        if batch is not None:
            extents[batch] = 1
        loop = Loop(self._trace, self._wiring, Sizes(extents, batch), reverse, self._mixed_precision)
        return _Plan(loop, reverse, batch is not None, fixed, symbols)

    def _examples(self, positions: Any) -> list[Tensor]:
        return [parts_of(self._trace.inputs[n])[0].meta["val"] for n in positions]

    def _batch_symbol(self) -> Any:
        size: Any = self._examples(self._wiring.frames)[0].shape[0]
        return size.node.expr if is_symbolic(size) and size.node.expr.is_Symbol else None

    def _widths(self) -> set[Any]:
        """The sizes of frames and states, but for those of a context, which the cell hands on unchanged."""
        trace, feedback = self._trace, self._wiring.feedback
        contexts = [n for n, result in feedback.items() if trace.outputs[result] == trace.inputs[n]]

        def symbols(positions: Any) -> set[Any]:
            sizes: Any = (size for example in self._examples(positions) for size in example.shape if is_symbolic(size))
            return {symbol for size in sizes for symbol in size.node.expr.free_symbols}

        return symbols([*self._wiring.frames, *feedback]) - symbols(contexts)

    def _is_one_long_vector(self, batch: int) -> bool:
        """So many sequences of single numbers are best read a whole step at a time."""
        examples = self._examples([*self._wiring.frames, *self._wiring.feedback])
        return batch > _MOST_SINGLE_NUMBERS and all(x.ndim < 2 for x in examples)

    def _fixing_line(self, batch: int | None) -> Location:
        """Where the cell likely fixed the size of the batch: at its first use of another tensor of that size."""
        for position, given in enumerate(self._trace.inputs):
            node = parts_of(given)[0]
            is_outside = position not in self._wiring.frames and position not in self._wiring.feedback
            if is_outside and node.users and str(batch) in map(str, node.meta["val"].shape):
                return next(iter(node.users)).meta[ORIGIN].location
        return calling_line()
