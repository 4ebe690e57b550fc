"""BrainScript's column-major shapes and axes, in terms of Python's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plait._src.base.errors import ShapeError
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.facts import known_axes
from plait._src.model.graph.function import as_variable
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import reconcile_dynamic_axes, reshape

MOST_AXES = 12
MOST_TENSOR_ELEMENTS = 2**31


class Misfit(ShapeError):
    """An error that is worded for BrainScript already."""


def python_shape(sizes: Sequence[int]) -> Dims:
    if len(sizes) > MOST_AXES or math.prod(filter(None, sizes)) > MOST_TENSOR_ELEMENTS:
        raise Misfit(f"a tensor may have {MOST_AXES} axes and {MOST_TENSOR_ELEMENTS:,} elements at most")
    return tuple(size or INFERRED for size in reversed(sizes))


def written(shape: Dims) -> str:
    """A shape of Python's, as BrainScript's logs show it."""
    return f"[{' x '.join(str(max(size, 0)) for size in reversed(shape or (1,)))}]"


def reshaped(x: Any, shape: Dims) -> Variable:
    variable = as_variable(x)
    return variable if variable.shape == shape else reshape(variable, shape).output


def flat(x: Variable) -> Variable:
    return x if len(x.shape) == 1 else reshaped(x, (math.prod(x.shape),))


def with_rank(x: Variable, rank: int) -> Variable:
    """With axes of size 1 added, as far as they are lacking."""
    if rank > MOST_AXES:
        raise Misfit(f"a tensor may have {MOST_AXES} axes at most")
    return x if len(x.shape) >= rank else reshaped(x, (1,) * (rank - len(x.shape)) + x.shape)


def along(x: Variable, axis: int) -> tuple[Variable, int]:
    """`x` with at least `axis` axes, and Python's number for that axis."""
    if axis < 1:
        raise Misfit(f"its axis is {axis}, but here axes count from 1")
    return with_rank(x, axis), -axis


def on_one_axis(*operands: Variable) -> list[Any]:
    """CNTK pairs the steps of any two sequences, and checks at each call that their lengths agree."""
    like = next((x for x in operands if x.has_sequence_axis()), None)
    return [
        reconcile_dynamic_axes(x, like).output
        if like and x.has_sequence_axis() and known_axes(x) != known_axes(like)
        else x
        for x in operands
    ]


# Guesses, which get the shapes of a cycle started


def like_first(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    return shapes[0]


def like_last(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    return shapes[-1]


def like_largest(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    known = [shape for shape in shapes if shape is not None and INFERRED not in shape]
    return max(known, key=lambda shape: (math.prod(shape), len(shape)), default=None)
