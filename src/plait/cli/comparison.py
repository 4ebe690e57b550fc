"""Comparing a converted model with its source, on random input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plait.graph.function import Function
from plait.graph.node import sources
from plait.graph.variable import Variable
from plait.ir.errors import PlaitError
from plait.ir.traversal import postorder
from plait.ir.types import Array

TOLERANCE = 1e-3
"""Of the largest value in an output, or of 1."""
_LENGTHS = (11, 17, 6)
_FREE_SIZES = (8, 1, 96)


class NotCompared(Exception):
    """Why no comparison could be made."""


@dataclass(frozen=True)
class Side:
    """A function, run by Plait, or else an ONNX file that has its inputs and outputs, run by ONNX Runtime."""

    function: Function
    onnx_file: Path | None = None

    def runner(self) -> Callable[[Sequence[Any]], list[Any]]:
        """Takes the data for each argument in turn."""
        function = self.function
        if self.onnx_file is None:
            return lambda data: _evaluate(function, dict(zip(function.arguments, data, strict=True)))
        try:
            from plait.formats.onnx.running import Runner
        except ImportError:
            raise NotCompared("ONNX Runtime is not installed") from None
        run = Runner(self.onnx_file, function)
        return lambda data: run(dict(zip(function.arguments, data, strict=True)))


@dataclass(frozen=True)
class Difference:
    largest: float
    is_tolerable: bool


def _evaluate(function: Function, data: dict[Variable, Any]) -> list[Any]:
    _, values = function.forward(data, function.outputs)
    return [values[y] for y in function.outputs]


def _draw(x: Variable, free_size: int, as_ids: bool, rng: np.random.Generator) -> Any:
    shape = tuple(free_size if n < 0 else n for n in x.shape)

    def draw(*rows: int) -> Array:
        if x.is_sparse and shape:
            return (rng.integers(shape[-1], size=(*rows, *shape[:-1], 1)) == np.arange(shape[-1])).astype(x.dtype)
        size = (*rows, *shape)
        return np.asarray(rng.integers(2, size=size) if as_ids else rng.standard_normal(size), x.dtype)

    if x.has_sequence_axis():
        return [draw(length) for length in _LENGTHS]
    return draw(len(_LENGTHS)) if x.has_batch_axis() else draw()


def _trials(function: Function) -> Iterator[list[Any]]:
    """Nothing says which inputs are indices, or how large a free dimension must be."""
    rng, has_free = np.random.default_rng(0), any(n < 0 for x in function.arguments for n in x.shape)
    for free_size in _FREE_SIZES if has_free else _FREE_SIZES[:1]:
        for as_ids in (False, True):
            yield [_draw(x, free_size, as_ids, rng) for x in function.arguments]


def _is_random(function: Function) -> bool:
    nodes = {x._node for x in postorder(function.outputs, sources) if x._node}
    return any(node.operation.op_name == "RandomDistribution" for node in nodes)


def _flat(value: Any) -> Array:
    if isinstance(value, list):
        return np.concatenate([_flat(each) for each in value])
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, np.float64).reshape(-1)


def _difference(expected: Any, found: Any) -> Difference:
    want, got = _flat(expected), _flat(found)
    if want.shape != got.shape:
        return Difference(np.inf, False)
    differ = (want != got) & ~(np.isnan(want) & np.isnan(got))
    largest = float(np.nan_to_num(np.abs(want[differ] - got[differ]), nan=np.inf, posinf=np.inf).max(initial=0))
    return Difference(largest, bool(largest <= TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=1)))


def compare(source: Side, result: Side) -> Difference:
    """On the first random input that the source accepts."""
    if _is_random(source.function):
        raise NotCompared("the model draws random numbers")
    reason = ""
    for data in _trials(source.function):
        try:
            expected = source.runner()(data)
        except PlaitError as error:
            reason = reason or error.message
            continue
        each = [_difference(*pair) for pair in zip(expected, result.runner()(data), strict=True)]
        return Difference(max(x.largest for x in each), all(x.is_tolerable for x in each))
    raise NotCompared(f"the source refuses random input: {reason}")
