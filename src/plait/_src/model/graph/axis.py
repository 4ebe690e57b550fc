"""Names for the axes of a variable."""

from __future__ import annotations

import itertools
import numbers
import operator
from collections.abc import Sequence
from typing import TypeAlias

from plait._src.base.errors import ArgumentError

_DYNAMIC, _ALL_STATIC, _ALL, _NEW_LEADING = 2147483647, 2147483646, 2147483643, 2147483644
_BATCH_NAME, _SEQUENCE_NAME = "defaultBatchAxis", "defaultDynamicAxis"
_SPECIAL_NAMES = {_ALL: "AllAxes", _ALL_STATIC: "AllStaticAxes"}
_unique = itertools.count()


class Axis:
    """A static axis, `Axis(1)`, or a dynamic one, `Axis("source")`.

    Static axes are those of a variable's shape, and a plain number will do for one. Dynamic axes get their sizes from
    the data: the batch axis, and sequence axes. Those with one name are the same axis. Inputs on one sequence axis must
    be given equal lengths, and only such inputs can be combined frame by frame.

    Args:
        *args: A position in the shape, or the name of a sequence axis. A second argument sets `is_ordered`, which a
            sequence axis must leave true.

    Example:
        >>> source = P.sequence.input_variable(3, sequence_axis=P.Axis("source"))
        >>> source.dynamic_axes
        (Axis('defaultBatchAxis'), Axis('source'))
    """

    def __init__(self, *args: int | str | bool) -> None:
        if len(args) not in (1, 2) or not isinstance(args[0], str | numbers.Integral):
            raise ArgumentError(f"an Axis takes a name or an index, not {args}")
        first = args[0]
        self._index = _DYNAMIC if isinstance(first, str) else operator.index(first)
        self._name = (
            first if isinstance(first, str) else _SPECIAL_NAMES.get(self._index, f"staticAxisIdx={self._index}")
        )
        self._is_ordered = bool(args[1]) if len(args) > 1 else True

    @property
    def name(self) -> str:
        """The axis's name."""
        return self._name

    @property
    def is_ordered(self) -> bool:
        """Whether the order along the axis matters. Along the batch axis it does not."""
        return self._is_ordered

    @property
    def is_dynamic_axis(self) -> bool:
        """Whether this is the batch axis or a sequence axis."""
        return self._index == _DYNAMIC

    @property
    def is_static_axis(self) -> bool:
        """Whether this is an axis of the shape."""
        return self._index not in (_DYNAMIC, _ALL_STATIC, _ALL)

    @property
    def is_batch_axis(self) -> bool:
        """Whether this is the batch axis."""
        return self.is_dynamic_axis and self._name == _BATCH_NAME

    @property
    def is_sequence_axis(self) -> bool:
        """Whether this is a sequence axis."""
        return self.is_dynamic_axis and self._is_ordered

    def static_axis_index(self, checked: bool = True) -> int:
        """The position of a static axis in the shape, which may be negative.

        For another axis it is an error, or without `checked` a large number that stands for its kind.
        """
        if checked and not self.is_static_axis:
            raise ArgumentError(f"{self!r} is not a static axis")
        return self._index

    @staticmethod
    def default_batch_axis() -> Axis:
        """The batch axis, along which the samples or sequences of a minibatch lie.

        Example:
            >>> x = P.input_variable(2)
            >>> P.reduce_sum(x, axis=P.Axis.default_batch_axis()).eval([[1, 2], [3, 4]]).tolist()
            [4.0, 6.0]
        """
        return Axis(_BATCH_NAME, False)

    @staticmethod
    def default_dynamic_axis() -> Axis:
        """The sequence axis that inputs share unless they name another."""
        return Axis(_SEQUENCE_NAME)

    @staticmethod
    def default_input_variable_dynamic_axes() -> tuple[Axis, ...]:
        """The batch axis and the default sequence axis."""
        return Axis.default_batch_axis(), Axis.default_dynamic_axis()

    @staticmethod
    def unknown_dynamic_axes() -> tuple[Axis, ...]:
        """What `dynamic_axes` gives while they depend on a placeholder."""
        return (Axis("UnknownAxes"),)

    @staticmethod
    def all_static_axes() -> Axis:
        """Stands for every axis of the shape, in a reduction.

        Example:
            >>> P.reduce_sum(P.input_variable(2), axis=P.Axis.all_static_axes()).eval([[1, 2], [3, 4]]).tolist()
            [3.0, 7.0]
        """
        return Axis(_ALL_STATIC)

    @staticmethod
    def all_axes() -> Axis:
        """Stands for every axis, dynamic ones included, in a reduction.

        Example:
            >>> P.reduce_sum(P.input_variable(2), axis=P.Axis.all_axes()).eval([[1, 2], [3, 4]]).tolist()
            10.0
        """
        return Axis(_ALL)

    @staticmethod
    def new_leading_axis() -> Axis:
        """Stands for the place before the first axis of the shape, where `splice` or `reshape` can add one.

        Example:
            >>> x = P.input_variable(3)
            >>> P.splice(x, x, axis=P.Axis.new_leading_axis()).shape
            (2, 3)
        """
        return Axis(_NEW_LEADING)

    @staticmethod
    def new_unique_dynamic_axis(name: str) -> Axis:
        """A sequence axis that equals no other. Its name is `name` and a number.

        Example:
            >>> P.Axis.new_unique_dynamic_axis("words") == P.Axis.new_unique_dynamic_axis("words")
            False
        """
        return Axis(f"{name}_{next(_unique)}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and (self._index, self._name) == (other._index, other._name)

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"Axis({self._name!r})"


Axes = tuple[Axis, ...]
"""No axis, the batch axis, or the batch axis and then a sequence axis."""
AxisLike: TypeAlias = int | Axis
"""The number of a static axis, negative to count from the end, or an `Axis`."""
AxesLike: TypeAlias = AxisLike | Sequence[AxisLike]
"""One axis or several."""
