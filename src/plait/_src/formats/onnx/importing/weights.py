"""Which of a file's arrays of real numbers are weights. Only Plait's own files say."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from plait._src.engine.ir.types import Array

_SINGLE_WEIGHT = re.compile(r"weight|bias|parameter|\.[wb]_\d+(_quantized)?$", re.IGNORECASE)
"""Paddle's names end in `.w_0` and `.b_0`."""
_MADE_UP = re.compile(r"(^|[/.])constant([/._\d]|$)|^onnx::|^\d+$", re.IGNORECASE)
_LAYERS = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "RNN", "GRU", "LSTM", "PRelu"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization"),
}
_FEWEST_FREQUENCIES = 8
_FOURIER_TOLERANCE = 0.05
"""Enough for a kernel that was quantised to 7 bits."""


def is_weight(name: str, array: Array) -> bool:
    """Plait's literals begin with `_k`, and CNTK names its constants by their kind."""
    if array.size <= 1:
        return array.size == 1 and bool(_SINGLE_WEIGHT.search(name))
    return not name.startswith(("_k", "Constant")) and is_tunable(array)


def is_tunable(array: Array) -> bool:
    return array.size > 1 and bool(np.isfinite(array).all()) and not _is_fourier_basis(array)


def is_made_up(name: str) -> bool:
    """Whether an exporter named a `Constant` node, which then holds a table from the model's code as a rule."""
    return bool(_MADE_UP.search(name))


def read_by_layers(nodes: Sequence[NodeProto]) -> set[str]:
    """The names that stand where a layer has its weights."""
    products = {name for node in nodes if node.op_type == "MatMul" for name in node.output}
    names: set[str] = set()
    for node in nodes:
        if node.op_type in _LAYERS:
            names.update(node.input[1:4] if node.op_type in ("RNN", "GRU", "LSTM") else node.input[1:])
        elif node.op_type == "Gather":
            names.update(node.input[:1])
        elif node.op_type == "Add" and not products.isdisjoint(node.input):
            names.update(node.input)
    return names


def _is_fourier_basis(array: Array) -> bool:
    """Whether it is the kernel of an STFT that was written as a convolution. Silence would make its gradient NaN.

    Under any window, the sines or cosines of neighbouring frequencies obey f(k - 1) + f(k + 1) = 2 cos(angle) f(k).
    """
    if array.ndim < 3 or len(array) < _FEWEST_FREQUENCIES or array[0].size != max(array.shape[1:]):
        return False
    rows = array[:_FEWEST_FREQUENCIES].reshape(_FEWEST_FREQUENCIES, -1).astype(np.float64)
    if rows.shape[1] < _FEWEST_FREQUENCIES or np.allclose(rows, rows[0]):
        return False
    angles = 2 * np.pi * np.arange(rows.shape[1]) / rows.shape[1]
    misfit = rows[:-2] + rows[2:] - 2 * np.cos(angles) * rows[1:-1]
    return bool(np.abs(misfit).max() < _FOURIER_TOLERANCE * np.abs(rows).max())
