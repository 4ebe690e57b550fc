"""Comparing a converted model with its source, on random input."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.base.errors import PlaitError
from plait._src.base.memos import cached_property
from plait._src.engine.ir.types import Array
from plait._src.model.graph.facts import nodes_behind
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Variable, source_of

if TYPE_CHECKING:
    from plait._src.formats.onnx.running import Runner

_LENGTHS = (11, 17, 6)
_STREAM_LENGTHS = (100,)
"""A stream has one sequence, which should outlast the model's look-ahead."""
_FREE_SIZES = (96, 48, 8, 1)
"""The larger come first: given too little, ONNX Runtime may pool or broadcast as ONNX forbids, or even crash."""
_WAVEFORM_SIZE = 1600
_RANDOM = ("Categorical", "RandomDistribution", "RandomSample")


class NotCompared(Exception):
    """Why no comparison could be made."""


@dataclass(frozen=True)
class Side:
    """A function, run by Plait, or else an ONNX file that has its inputs and outputs, run by ONNX Runtime."""

    function: Function
    onnx_file: Path | None = None
    is_stream: bool = False

    @cached_property
    def _runner(self) -> Runner:
        assert self.onnx_file is not None
        try:
            from plait._src.formats.onnx.running import Runner, StreamRunner
        except ImportError:
            raise NotCompared("ONNX Runtime is not installed") from None
        return (StreamRunner if self.is_stream else Runner)(self.onnx_file, self.function)

    def run(self, values: Sequence[Any]) -> list[Any]:
        data = dict(zip(self.function.arguments, values, strict=True))
        if self.onnx_file is not None:
            return self._runner(data)
        _, results = self.function.forward(data, self.function.outputs)
        return [results[y] for y in self.function.outputs]


@dataclass(frozen=True)
class Difference:
    largest: float
    relative: float
    """To the largest value of its output, or to 1."""


def _draw(x: Variable, lengths: Sequence[int], free_size: int, as_ids: bool, rng: np.random.Generator) -> Any:
    shape = tuple(free_size if n < 0 else n for n in x.shape)

    def draw(*rows: int) -> Array:
        if x.is_sparse and shape:
            return (rng.integers(shape[-1], size=(*rows, *shape[:-1], 1)) == np.arange(shape[-1])).astype(x.dtype)
        size = (*rows, *shape)
        return np.asarray(rng.integers(2, size=size) if as_ids else rng.standard_normal(size), x.dtype)

    if x.has_sequence_axis():
        return [draw(length) for length in lengths]
    return draw(len(lengths)) if x.has_batch_axis() else draw()


def _ctc_labels(function: Function) -> set[Variable]:
    """The inputs that must be one-hot rows, with a 2 where a token begins."""
    nodes = (node for node in nodes_behind(function.outputs) if node.operation.op_name == "LabelsToGraph")
    return {source_of(node.inputs[0]) for node in nodes}


def _as_ctc_labels(scores: Array) -> Array:
    """With a new token in every third row, so that they fit as many frames."""
    if scores.ndim < 2:
        return scores
    steps = np.arange(len(scores))
    rows = scores.reshape(len(scores), -1)
    labels = np.zeros_like(rows)
    labels[steps, rows.argmax(1)[steps - steps % 3]] = np.where(steps % 3, 1, 2)
    return labels.reshape(scores.shape)


def _is_random(function: Function) -> bool:
    nodes = nodes_behind(function.outputs)
    return any(node.operation.op_name in _RANDOM for node in nodes)


def _free_sizes(arguments: Sequence[Variable]) -> Sequence[int]:
    free = [x for x in arguments if min(x.shape, default=0) < 0]
    if free and all(len(x.shape) == 1 and np.dtype(x.dtype).kind == "f" for x in free):
        return (_WAVEFORM_SIZE, *_FREE_SIZES)
    return _FREE_SIZES if free else _FREE_SIZES[:1]


def _flat(value: Any) -> Array:
    if isinstance(value, list):
        return np.concatenate([_flat(each) for each in value])
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, np.float64).reshape(-1)


def _difference(expected: Any, found: Any) -> Difference:
    want, got = _flat(expected), _flat(found)
    if want.shape != got.shape:
        return Difference(np.inf, np.inf)
    differ = (want != got) & ~(np.isnan(want) & np.isnan(got))
    largest = float(np.nan_to_num(np.abs(want[differ] - got[differ]), nan=np.inf, posinf=np.inf).max(initial=0))
    return Difference(largest, largest / float(np.abs(want[np.isfinite(want)]).max(initial=1)))


def compare(source: Side, result: Side) -> Difference:
    """On the first random input that the source accepts."""
    if _is_random(source.function):
        raise NotCompared("the model draws random numbers")
    arguments, rng, reason = source.function.arguments, np.random.default_rng(0), ""
    lengths = _STREAM_LENGTHS if result.is_stream else _LENGTHS
    labels = _ctc_labels(source.function)
    # Nothing says how large a free dimension must be, or which inputs of a CNTK model are indices.
    for free_size, all_ids in itertools.product(_free_sizes(arguments), (False, True)):
        try:
            data = [_draw(x, lengths, free_size, all_ids or np.dtype(x.dtype).kind != "f", rng) for x in arguments]
            data = [
                list(map(_as_ctc_labels, each)) if x in labels else each
                for x, each in zip(arguments, data, strict=True)
            ]
            expected = source.run(data)
        except PlaitError as error:
            reason = reason or error.message
            continue
        each = [_difference(*pair) for pair in zip(expected, result.run(data), strict=True)]
        return Difference(max(x.largest for x in each), max(x.relative for x in each))
    raise NotCompared(f"the source refuses random input: {reason}")
