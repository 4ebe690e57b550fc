"""Refusing data that is given by position, when the order of the inputs is in doubt."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, PlaitError
from plait._src.engine.runtime.values import batch_for
from plait._src.model.graph.describing import origin
from plait._src.model.graph.signatures import check_argument
from plait._src.model.graph.structure import Structure
from plait._src.model.graph.variable import Variable

_SAMPLES_TRIED = 2


def has_a_declared_place(variable: Variable) -> bool:
    """Whether its user may expect it to come in the order of declaration. A loaded model has none, nor has CNTK."""
    return variable.is_input and variable._declaration is not None and not variable._dialect.is_cntk


def _has_a_signature(function: Structure) -> bool:
    return function._signature is not None and function._signature.describes(function.arguments)


def check_fit(variable: Variable, given: Any) -> None:
    """Raise unless the input could take this value of a graph, stream of a reader, or minibatch."""
    if isinstance(given, Variable | Structure):
        check_argument(variable, given.outputs[0] if isinstance(given, Structure) else given)
    elif not hasattr(given, "sample_shape"):
        batch_for(variable, given)
    elif min(variable.shape, default=0) >= 0 and math.prod(variable.shape) != math.prod(given.sample_shape):
        raise DataError(f"{variable!r} cannot take the samples of {given!r}")


def check_fit_of_data_set(variable: Variable, data: Any) -> None:
    is_sliceable = isinstance(data, list) or (isinstance(data, np.ndarray) and data.ndim > 0)
    check_fit(variable, data[:_SAMPLES_TRIED] if is_sliceable else data)


def check_positions(
    function: Structure, given: Mapping[Variable, Any], check: Callable[[Variable, Any], object] = check_fit
) -> None:
    """`given` has what came by position, matched to the inputs in the order in which the graph uses them.

    That is refused if the order of their declaration is another, and would suit the data too. `check` raises for a pair
    that does not suit.
    """
    used = list(given)
    if len(used) < 2 or not all(map(has_a_declared_place, used)):
        return
    declared = sorted(used, key=lambda x: x._declaration or 0)
    moved = [n for n, x in enumerate(used) if x is not declared[n]]
    if all(used[n].name for n in moved) or _has_a_signature(function):
        return
    try:
        for n in moved:
            check(declared[n], given[used[n]])
    except PlaitError:
        return
    raise ArgumentError(
        "the order of these unnamed inputs is in doubt: they were declared in one order, and are used in another",
        notes=[
            f"argument {n + 1} would go to input {declared.index(x) + 1} of {len(used)}, {origin(x)}"
            for n, x in enumerate(used)
        ],
        hint="Say which is which with a dict, as in model.eval({x: a, y: b}),"
        " or fix the order by defining the model with @Function.",
    )
