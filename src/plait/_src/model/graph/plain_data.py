"""Small NumPy arrays with the shapes and types of an earlier call's, which need no second check."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plait._src.engine.ir.types import DType
from plait._src.model.graph.feeding import Feeder, Situation, convert
from plait._src.model.graph.variable import Variable

_MOST_ELEMENTS = 1 << 18
"""With more, checking is a small part of a call."""


def outline_of(data: Any) -> Hashable | None:
    """All but the numbers of an array, a list of arrays, or a dict of either. None for any other data."""
    if type(data) is np.ndarray:
        return data.shape, data.dtype
    outline: list[Hashable] = [type(data)]
    for key, each in data.items() if type(data) is dict else [(None, data)]:
        if type(each) is np.ndarray:
            outline += key, each.shape, each.dtype
        elif type(each) is list and set(map(type, each)) == {np.ndarray}:
            outline += key, *[(x.shape, x.dtype) for x in each]
        else:
            return None
    return tuple(outline)


class Recipe(NamedTuple):
    """Makes the rows of the input at `position` from data of one outline. They may share its memory."""

    position: int
    variable: Variable
    key: Any
    """In the dict, if the data is one."""
    dtype: DType
    shape: tuple[int, ...]
    needs_packing: bool

    def rows(self, data: Any) -> Any:
        _, variable, key, dtype, shape, needs_packing = self
        own = data if key is None else data[key]
        if needs_packing:
            return convert(variable, own).rows
        rows = np.asarray(own, dtype, "C")
        return rows if rows.shape == shape else rows.reshape(shape)


def recipes_for(
    feeder: Feeder, data: Any, inputs: Sequence[Any], situation: Situation, only: Variable | None = None
) -> list[Recipe]:
    """One for each input in `data`, which has an outline and gave `inputs`; or none at all.

    Data that is not a dict is that of `only`, or by default of the first input.
    """
    if not inputs or not all(isinstance(x, np.ndarray) for x in inputs) or sum(x.size for x in inputs) > _MOST_ELEMENTS:
        return []
    is_dict = type(data) is dict
    keys = feeder.named({key: key for key in data}) if is_dict else {only or feeder.variables[0]: None}
    recipes = []
    for position, (variable, rows) in enumerate(zip(feeder.variables, inputs, strict=True)):
        if variable not in keys:
            continue
        own = data[keys[variable]] if is_dict else data
        arrays = own if type(own) is list else [own]
        if any(x.dtype.hasobject for x in arrays):  # Their shapes and types are not in the outline.
            return []
        is_interleaved = variable.has_sequence_axis() and 1 < situation.geometry.batch < len(rows)
        may_not_fit = rows.dtype.kind != "f" and arrays[0].dtype != rows.dtype
        needs_packing = len(arrays) > 1 or may_not_fit or is_interleaved
        recipes.append(Recipe(position, variable, keys[variable], rows.dtype, rows.shape, needs_packing))
    return recipes
