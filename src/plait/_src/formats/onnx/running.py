"""Running an ONNX file in ONNX Runtime on data in Plait's form, to compare the two."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from plait._src.base.errors import DataError
from plait._src.base.files import FilePath
from plait._src.engine.ir.types import Array, DType
from plait._src.formats.onnx import LENGTHS, STATE
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Variable

_FATAL_ONLY = 4
_CUTS = (0, 1, 1, 8, 20, 45, 46, 80)


class Runner:
    """A file, and a function that has its inputs and outputs. A batch of sequences is a list of arrays."""

    def __init__(self, path: FilePath, function: Function) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
        with _reporting(path):
            self._session = onnxruntime.InferenceSession(os.fspath(path), options, ["CPUExecutionProvider"])
        self._path, self._inputs = path, {each.name: each for each in self._session.get_inputs()}
        self._function, names = function, [x.name for x in function.arguments]
        are_named = len(set(names)) == len(names) and self._inputs.keys() >= set(names)
        self._names = dict(zip(function.arguments, names if are_named else self._inputs, strict=False))

    def dtype(self, argument: Variable) -> DType:
        """The element type that the file declares."""
        return _dtype_of(self._inputs[self._names[argument]])

    def _feed(self, data: Mapping[Variable, Any], padding: float) -> tuple[dict[str, Array], dict[str, Array]]:
        """The file's inputs, and the lengths of the sequences by the name of their steps."""
        feed: dict[str, Array] = {}
        lengths: dict[str, Array] = {}
        for x, name in self._names.items():
            sizes, value = self._inputs[name].shape, data[x]
            if x.has_sequence_axis():
                lengths[sizes[0]] = np.array([len(each) for each in value], np.int64)
                if key := _lengths_of(name, self._inputs.keys() - self._names.values()):
                    feed[key] = lengths[sizes[0]]
                value = _padded(value, padding, x.dtype)
            are_ids = x.is_sparse and len(sizes) < np.ndim(value)
            feed[name] = np.asarray(np.argmax(value, -1) if are_ids else value, self.dtype(x))
        return feed, lengths

    def __call__(self, data: Mapping[Variable, Any], padding: float = 0) -> list[Any]:
        feed, lengths = self._feed(data, padding)
        outputs = self._session.get_outputs()
        with _reporting(self._path):
            arrays = self._session.run(None, feed)
        count = len(self._function.outputs)
        added = {each.name: array for each, array in zip(outputs[count:], arrays[count:], strict=True)}
        return [
            _unpadded(array, added.get(_lengths_of(each.name, added), lengths.get(each.shape[0])))
            if y.has_sequence_axis()
            else array
            for y, each, array in zip(self._function.outputs, outputs, arrays, strict=False)
        ]


class StreamRunner(Runner):
    """A file that carries its state. It is given a batch of one, in chunks of several lengths."""

    def __call__(self, data: Mapping[Variable, Any], padding: float = 0) -> list[Any]:
        state = {}
        for name, declared in self._inputs.items():
            if STATE in name:
                state[name] = np.zeros([n if isinstance(n, int) else 1 for n in declared.shape], _dtype_of(declared))
        pieces = []
        for begin, end in pairwise([*_CUTS, None]):
            chunk = {x: [value[0][begin:end]] if x.has_sequence_axis() else value for x, value in data.items()}
            feed, _ = self._feed(chunk, padding)
            feed |= state | {self._session.get_overridable_initializers()[0].name: np.array([end is None])}
            with _reporting(self._path):
                arrays = self._session.run(None, feed)
            pieces.append([array[:, 0] for array in arrays[: len(self._function.outputs)]])
            state = dict(zip(state, arrays[-len(state) :], strict=True))
        return [np.concatenate(frames) for frames in zip(*pieces, strict=True)]


def _dtype_of(declared: Any) -> DType:
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name.upper()))


def _lengths_of(name: str, added: Iterable[str]) -> str:
    """Which of the added inputs or outputs has the lengths, if any. It has a number if the user took its name."""
    return next((each for each in added if re.fullmatch(rf"{re.escape(name + LENGTHS)}(_\d+)?", each)), "")


@contextmanager
def _reporting(path: FilePath) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no other base in common.
        raise DataError(f"ONNX Runtime cannot run {os.fspath(path)!r}: {error}") from None


def _padded(sequences: Sequence[Array], padding: float, dtype: DType) -> Array:
    """Integers cannot hold a NaN, so they get one that is no valid index."""
    if np.isnan(padding) and np.issubdtype(dtype, np.integer):
        padding = np.iinfo(dtype).min
    first = np.asarray(sequences[0])
    padded = np.full((max(1, *map(len, sequences)), len(sequences), *first.shape[1:]), padding, dtype)
    for n, frames in enumerate(sequences):
        padded[: len(frames), n] = frames
    return padded


def _unpadded(padded: Array, lengths: Array | None) -> list[Array]:
    return [padded[: None if lengths is None else lengths[n], n] for n in range(padded.shape[1])]
