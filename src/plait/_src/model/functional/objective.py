"""A user's scalar function, as the optimisers and the sampler see it: a function of one float64 vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src.base.memos import cached_property
from plait._src.engine.ir.types import Array
from plait._src.model.functional.points import Point
from plait._src.model.functional.staging import tracing
from plait._src.model.functional.tracing.closed import ClosedGraph
from plait._src.model.functional.tracing.trace import Argument
from plait._src.model.functional.trees import flatten
from plait._src.model.functional.vectors import Raveler


def _set(arguments: Sequence[Any], tree: Any) -> None:
    for argument, leaf in zip(arguments, flatten(tree)[0], strict=True):
        argument.array = np.asarray(leaf, argument.dtype)


class _Recording:
    """One trace of the function, to run at any point."""

    def __init__(self, function: Callable[..., Any], x: Any, args: tuple[Any, ...]) -> None:
        with tracing(function, x, args) as self.trace:
            self._at = Point(function, (x, *args), {}, 0, has_aux=False)
            value = self._at.scalar()
            self._gradients = self._at.pull([1.0])
        self._graph = ClosedGraph([value, *self._gradients], self.trace)

    def value_and_gradients(self, x: Any) -> list[Array]:
        _set(self._at.arguments, x)
        return self._graph.run()

    @cached_property
    def _second_order(self) -> tuple[list[Argument], ClosedGraph]:
        tangents = [Argument(np.zeros(x.shape, x.dtype), self.trace) for x in self._at.wrt]
        return tangents, ClosedGraph(self._at.push(tangents, self._gradients), self.trace)

    def curvatures(self, x: Any, direction: Any) -> list[Array]:
        tangents, graph = self._second_order
        _set(self._at.arguments, x)
        _set(tangents, direction)
        return graph.run()


class Objective:
    """It is traced once, unless Python looks at its values: such a trace holds only at its own point."""

    def __init__(self, function: Callable[..., Any], x0: Any, args: tuple[Any, ...]) -> None:
        self.raveler, self.evaluations = Raveler(x0), 0
        self._function, self._args = function, args
        self._recording: _Recording | None = None
        self._traced_at: Array | None = None
        self._last: tuple[Array, float, Array] | None = None

    def forget_trace(self) -> None:
        """What the function reads may have changed."""
        self._recording = self._last = None

    def _recording_for(self, x: Array) -> _Recording:
        known = self._recording
        if known is None or (known.trace.has_looked and not np.array_equal(self._traced_at, x)):  # type: ignore[arg-type]
            known = self._recording = _Recording(self._function, self.raveler.unravel(x), self._args)
            self._traced_at = x.copy()
        return known

    def __call__(self, x: Array) -> tuple[float, Array]:
        """The value and the gradient. A line search asks for the two separately, so the last point is remembered."""
        if self._last is None or not np.array_equal(self._last[0], x):
            value, *gradients = self._recording_for(x).value_and_gradients(self.raveler.unravel(x))
            self._last = x.copy(), value.item(), self.raveler.ravel(gradients)
            self.evaluations += 1
        return self._last[1:]

    def is_finite(self, x: Array) -> bool:
        value, gradient = self(x)
        return bool(np.isfinite(value) and np.isfinite(gradient).all())

    def value(self, x: Array) -> float:
        """Outside the function's domain it is infinite, which every search backs off from."""
        return self(x)[0] if self.is_finite(x) else np.inf

    def gradient(self, x: Array) -> Array:
        return self(x)[1]

    def curvature(self, x: Array, direction: Array) -> Array:
        """The Hessian times a direction."""
        unravel = self.raveler.unravel
        return self.raveler.ravel(self._recording_for(x).curvatures(unravel(x), unravel(direction)))
