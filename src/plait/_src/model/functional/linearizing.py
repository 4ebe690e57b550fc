"""A function's value now, and its gradients for any cotangents later: what `vjp` and `jacobian` share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ShapeError
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model import ops
from plait._src.model.functional.arrays.operands import traced
from plait._src.model.functional.points import ArgNums, Point
from plait._src.model.functional.staging import is_staged, is_symbolic, tracing, transformed, variable_for
from plait._src.model.functional.tracing.closed import ClosedGraph, without_rows
from plait._src.model.functional.tracing.trace import Trace
from plait._src.model.functional.trees import flatten


class Linear:
    """Leaves are in the order of `flatten`."""

    value: Any
    aux: Any

    def __init__(self, function: Callable[..., Any], at: Point) -> None:
        self._function, self._at = function, at

    def pull(self, cotangents: Sequence[Any]) -> list[Any]:
        """From a cotangent for each leaf of the value, to a gradient for each leaf of the arguments."""
        raise NotImplementedError

    def _stacked(self, rows: list[Any], shape: tuple[int, ...], dtype: Any) -> Any:
        raise NotImplementedError

    def blocks(self, position: int, shape: tuple[int, ...]) -> list[Any]:
        """The Jacobians of one leaf of the value, which is given this shape, for each leaf of the arguments."""
        rows = []
        for element in range(math.prod(shape)):
            seeds = [np.zeros(y.shape) for y in self._at.outputs]
            seeds[position].flat[element] = 1
            rows.append(self.pull(seeds))
        return [self._stacked([row[n] for row in rows], shape + x.shape, x.dtype) for n, x in enumerate(self._at.wrt)]


class _InGraph(Linear):
    def __init__(self, function: Callable[..., Any], arguments: Any, point: Callable[[], Point]) -> None:
        def build() -> Any:
            Linear.__init__(self, function, point())
            return self._at.value, self._at.aux

        self.value, self.aux = transformed(function, arguments, build)

    def pull(self, cotangents: Sequence[Any]) -> list[Any]:
        return list(transformed(self._function, self._at.wrt, lambda: list(self._at.pull(cotangents))))

    def _stacked(self, rows: list[Any], shape: tuple[int, ...], dtype: Any) -> Any:
        def build() -> Any:
            flat = [ops.reshape(variable_for(row), (math.prod(row.shape),)) for row in rows]
            return ops.reshape(ops.splice(*flat), shape) if rows else traced(np.zeros(shape, dtype))

        return transformed(self._function, self._at.wrt, build)


class _OnTape(Linear):
    """The gradients are those of the very value that was returned, whatever is drawn or changed afterwards."""

    def __init__(self, function: Callable[..., Any], at: Point, trace: Trace) -> None:
        super().__init__(function, at)
        leaves, structure = flatten(at.aux)
        extra = [variable_for(leaf) for leaf in leaves if is_symbolic(leaf)]
        graph = ClosedGraph([*at.outputs, *extra, *at.wrt], trace)
        results, self._tape = graph.run_forward(len(at.outputs), len(at.wrt))
        values = (array[()] for array in results)
        self.value = at.output_structure.fill(values)
        self.aux = structure.fill(next(values) if is_symbolic(leaf) else leaf for leaf in leaves)

    def pull(self, cotangents: Sequence[Any]) -> list[Any]:
        if any(map(is_symbolic, cotangents)):
            return list(transformed(self._function, cotangents, lambda: self._through_jacobian(cotangents)))
        seeds = []
        for cotangent, y in zip(cotangents, self._at.outputs, strict=True):
            seed = np.asarray(dense_array(cotangent), y.dtype, order="C")
            if seed.shape != y.shape and (seed.shape or math.prod(y.shape) != 1):
                raise ShapeError(f"a cotangent of shape {seed.shape} cannot go with a value of shape {y.shape}")
            seeds.append(seed.reshape(1, *y.shape))
        return [array[()] for array in without_rows(self._tape.gradients(seeds))]

    def _through_jacobian(self, cotangents: Sequence[Any]) -> list[Any]:
        """A tape takes only numbers, so a cotangent that is itself being differentiated multiplies the whole matrix."""
        terms = [
            [np.tensordot(traced(cotangent).reshape(y.shape), block, len(y.shape)) for block in self.blocks(n, y.shape)]
            for n, (cotangent, y) in enumerate(zip(cotangents, self._at.outputs, strict=True))
        ]
        return [sum(column) for column in zip(*terms, strict=True)]

    def _stacked(self, rows: list[Any], shape: tuple[int, ...], dtype: Any) -> Any:
        return np.array(rows, dtype).reshape(shape)[()]


def linearize(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: ArgNums, has_aux: bool
) -> Linear:
    if is_staged(args, kwargs):
        return _InGraph(function, (args, kwargs), lambda: Point(function, args, kwargs, argnums, has_aux))
    with tracing(function, args, kwargs) as trace:
        at = Point(function, args, kwargs, argnums, has_aux)
    return _OnTape(function, at, trace)
