"""What is known about the call that is being recorded."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.base.location import Location, user_location
from plait._src.base.memos import cached_property
from plait._src.engine.backends.garbage import note_array
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import Array, DType
from plait._src.model.graph.node import sources
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable

running: ContextVar[Trace | None] = ContextVar("running", default=None)
_random_calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class Trace:
    """One call of a transformation, with all those that are nested in it."""

    def __init__(self, function: Callable[..., Any], given: list[Any], dtype: DType | None) -> None:
        """`given` holds the leaves of the arguments. Without a `dtype`, the call is part of a larger graph."""
        self.function, self.given, self.dtype = function, given, dtype
        self.perturbed: set[Variable] = set()
        """What the functions that are running now are being differentiated for."""
        self.has_looked = False
        """Whether Python has seen numbers that came from the arguments, so that the graph may fit no others."""
        self.has_made_objects = False
        """Whether NumPy has put traced scalars into an array of objects."""
        self.captured: dict[Hashable, tuple[weakref.ref[Array], Constant]] = {}
        """The constants made for large arrays, by the arrays' memory, each after the owner of that memory."""
        self.made: list[Variable] = []
        """What the traced arrays have been given so far."""
        self._replaced: list[tuple[weakref.ref[Array], Location]] = []

    @property
    def has_numbers(self) -> bool:
        return self.dtype is not None

    @cached_property
    def earlier_calls(self) -> int:
        """How many traces of this function have asked. It keeps an operation with a fixed seed drawing anew."""
        function = self.function.__func__ if inspect.ismethod(self.function) else self.function
        count = 0
        with suppress(TypeError):  # Not everything that can be called can be a key.
            count = _random_calls.get(function, 0)
            _random_calls[function] = count + 1
        return count

    def note_replaced(self, array: Array) -> None:
        """One of NumPy's own arrays was the target of an operator such as `+=`, which gave a traced array instead."""
        replaced, written_at = self._replaced, user_location()

        def forget_if_in_time(dead: weakref.ref[Array]) -> None:
            if user_location() == written_at:
                replaced[:] = [entry for entry in replaced if entry[0] is not dead]

        replaced.append((weakref.ref(array, forget_if_in_time), written_at))

    def check_replaced(self) -> None:
        """An array that has outlived that line has another name, under which it would show the old numbers."""
        if self._replaced:
            _, written_at = self._replaced[0]
            raise UnsupportedError(
                "a plain NumPy array cannot be overwritten with values that are being differentiated",
                at=written_at,
                hint="Write a = a + b, or make the array with np.zeros_like(x) or np.zeros(shape, like=x).",
            )

    def check_may_change(self, stored: Variable) -> None:
        """The graph reads a parameter only when the function has returned, so earlier uses would see the change."""
        if self.has_numbers and stored in set(postorder(self.made, sources)):
            raise UnsupportedError(
                f"{stored!r} cannot be changed by a function that is being differentiated and has already used it",
                at=user_location(),
                hint="Change it before its first use or after the call, or compute with plait.apply_with_vector.",
            )


class Argument(Variable):
    """An input that carries its data. A constant would not do, since a layer that is applied copies what it reads."""

    def __init__(self, array: Array, trace: Trace) -> None:
        super().__init__(array.shape, array.dtype, dynamic_axes=())
        self.array, self.trace = np.array(array, order="C"), trace
        note_array(self.array)
