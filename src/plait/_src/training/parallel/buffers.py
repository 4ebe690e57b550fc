"""Many arrays in one piece of memory, so that they travel in few messages and without being copied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import DataError
from plait._src.engine.backends.arena import aligned_empty
from plait._src.engine.ir.types import ALIGNMENT, Array
from plait._src.model.graph.facts import store_of
from plait._src.model.graph.stored import Parameter


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Buffers:
    """An array of zeros like each parameter, in `views` of one flat array for each element type.

    Each view starts at a multiple of `unit` elements, and each flat array is a multiple of `multiple` units long.
    """

    def __init__(self, parameters: Sequence[Parameter], unit: int = ALIGNMENT // 4, multiple: int = 1) -> None:
        self.flat: list[Array] = []
        self.views: dict[Parameter, Array] = {}
        self._gaps: list[Array] = []
        for dtype in dict.fromkeys(store_of(x).dtype for x in parameters):
            members = [x for x in parameters if store_of(x).dtype == dtype]
            starts = np.cumsum([0, *(_rounded_up(store_of(x).size, unit) for x in members)]).tolist()
            self.flat.append(flat := aligned_empty((_rounded_up(starts[-1], unit * multiple),), dtype))
            flat[...] = 0
            for parameter, start, following in zip(members, starts, [*starts[1:-1], len(flat)], strict=False):
                end = start + store_of(parameter).size
                self.views[parameter] = flat[start:end].reshape(parameter.shape)
                self._gaps.append(flat[end:following])

    def clear_gaps(self) -> None:
        for gap in self._gaps:
            gap[...] = 0


def saved_arrays(arrays: Mapping[Parameter, Array], parameters: Sequence[Parameter]) -> list[Array | None]:
    return [arrays[x].copy() if x in arrays else None for x in parameters]


def restored_arrays(saved: Sequence[Any], parameters: Sequence[Parameter]) -> dict[Parameter, Array]:
    arrays = {x: np.array(each, x.dtype) for x, each in zip(parameters, saved, strict=False) if each is not None}
    for parameter, array in arrays.items():
        if array.shape != parameter.shape:
            raise DataError(f"the saved learner keeps an array of shape {array.shape} for {parameter!r}")
    return arrays
