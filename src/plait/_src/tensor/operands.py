"""What the library's functions share: promoting and broadcasting operands, and reading axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.ir.primitives.sources import Iota
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.types import BOOL, FLOAT32, INT32, INT64, DType
from plait._src.engine.ir.value import Operand, Value, align, common_shape, common_space

Axes: TypeAlias = int | Sequence[int] | None
"""None stands for all of them."""

Ties: TypeAlias = Literal["shared", "first", "last"]
"""Which of several equal extremes gets the derivative."""


def common_type(*operands: Operand) -> DType:
    """The element type that the operands promote to. Python's numbers count only where no value can hold them."""
    dtypes = [x.dtype for x in operands if isinstance(x, Value)]
    if reals := [dtype for dtype in dtypes if dtype.kind == "f"]:
        return np.result_type(*reals)
    numbers = [x for x in operands if not isinstance(x, Value | bool)]
    if any(isinstance(x, float) for x in numbers):
        return FLOAT32
    dtype = np.result_type(BOOL, *dtypes)
    is_large = any(isinstance(x, int) and not -(2**31) <= x < 2**31 for x in numbers)
    return INT64 if is_large or (numbers and dtype == BOOL) else dtype


def real_type(*operands: Operand) -> DType:
    dtype = common_type(*operands)
    return dtype if dtype.kind == "f" else FLOAT32


def real(x: Value) -> Value:
    return x.cast(real_type(x))


def number(x: Value) -> Value:
    """Bools as integers, which have arithmetic."""
    return x.cast(INT32) if x.dtype == BOOL else x


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Sizes that are only known at run time are checked when a value is broadcast."""
    result = common_shape(shapes)
    for shape in shapes:
        for have, want in zip(reversed(shape), reversed(result), strict=False):
            if have != 1 and have != want and isinstance(have - want, int):
                listed = " and ".join(dict.fromkeys(map(str, shapes)))
                raise ShapeError(f"cannot pair the elements of shapes {listed}: {have} is not {want}")
    return result


def together(*operands: Operand, dtype: DType | None = None) -> list[Value]:
    """The operands in one type, shape and space."""
    dtype = common_type(*operands) if dtype is None else dtype
    broadcast_shapes(*(x.shape for x in operands if isinstance(x, Value)))
    return align(*(x.cast(dtype) if isinstance(x, Value) else x for x in operands))


def reals(*operands: Operand) -> list[Value]:
    return together(*operands, dtype=real_type(*operands))


def numbers(*operands: Operand) -> list[Value]:
    return [number(x) for x in together(*operands)]


def on_same_rows(*values: Value) -> list[Value]:
    space = common_space(values)
    return [x.broadcast_rows(space) for x in values]


def axis_of(shape: Sequence[object], axis: int, added: int = 0) -> int:
    """An axis counted from the front, once the shape has gained `added` more."""
    rank = len(shape) + added
    try:
        axis = operator.index(axis)
    except TypeError:
        raise ArgumentError(f"an axis must be a whole number, not {axis!r}") from None
    if not -rank <= axis < rank:
        raise ShapeError(f"there is no axis {axis} in shape {tuple(shape)}")
    return axis % rank


def axes_of(shape: Shape, axes: Axes, added: int = 0) -> list[int]:
    if axes is None:
        return list(range(len(shape)))
    listed = axes if isinstance(axes, Iterable) else [axes]
    found = [axis_of(shape, axis, added) for axis in listed]
    if len(set(found)) < len(found):
        raise ArgumentError(f"the axes {axes} name one twice")
    return found


def with_extent(shape: Shape, axis: int, *extents: Extent) -> Shape:
    """The shape with any number of axes in the place of one."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def around(x: Value, axis: int) -> Value:
    """With three axes: all before `axis`, that one, and all after it."""
    return x.reshape((volume(x.shape[:axis]), x.shape[axis], volume(x.shape[axis + 1 :])))


def known_size(extent: Extent, operation: str) -> int:
    if not isinstance(extent, int):
        raise ShapeError(f"{operation} needs an axis of a fixed size, and this one is a free dimension")
    return extent


def counting(like: Value, count: Extent) -> Value:
    """0, 1, 2 and so on, in the program that `like` belongs to."""
    return like.build.apply(Iota((count,), 0))


def positions(x: Value, axis: int) -> Value:
    """The indices along an axis of `x`, in a shape that broadcasts against it."""
    later_axes = [1] * len(x.shape[axis + 1 :])
    return counting(x, x.shape[axis]).reshape((x.shape[axis], *later_axes))


def as_value(operand: Operand, like: Value) -> Value:
    """A number or a value, as a value with the element type of `like`. It keeps its own shape and rows."""
    any_scalar = counting(like, 1).reshape(())  # It tells a number which program it belongs to.
    value, _ = together(operand, any_scalar, dtype=like.dtype)
    return value


def stacked(matrices: Value, stack: Sequence[Extent]) -> Value:
    """With three axes: `stack`, which all but the last two are broadcast to, and those two."""
    sides = matrices.shape[-2:]
    return matrices.broadcast_to((*stack, *sides)).reshape((volume(stack), *sides))


def finite(x: Value) -> Value:
    """Infinities become the largest numbers, which can be subtracted from themselves."""
    largest = float(np.finfo(x.dtype).max)
    return x.map("max", -largest).map("min", largest)


def one_of(choice: object, what: str, *choices: object) -> object:
    """The choice, once it is checked. `what` names it in the error."""
    if choice not in choices:
        raise ArgumentError(f"{what} must be one of {', '.join(map(repr, choices))}, not {choice!r}")
    return choice
