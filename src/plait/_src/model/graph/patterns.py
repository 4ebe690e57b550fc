"""Building the same few nodes again without checking them again.

Every call of a function builds its graph anew. The rules for shapes and types would take most of that time, and they
give the same for the same operation on the same types. So an operation is built once on stand-ins, and then copied.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from plait._src.base.location import Location, user_location
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import Array, DType
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dialects import Dialect, speaking, spoken_dialect
from plait._src.model.graph.function import Function
from plait._src.model.graph.node import Node, sources
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.variable import DEFAULT_DTYPE, Kind, Variable, new_variable

_Copied = TypeVar("_Copied", Variable, Constant, Node)
_PLAIN = frozenset((int, str, NoneType, EllipsisType, Axis))
_MOST_PATTERNS = 4096
_copies = itertools.count()


def is_array(x: Variable) -> bool:
    """Whether it is one array: of a known shape and type, and without a batch or a sequence axis."""
    is_known = not (x._shape_is_guess or x._axes_are_guess or x._dtype is None)
    return is_known and not x._axes and (not x._shape or min(x._shape) >= 0)


def _copy(original: _Copied) -> _Copied:
    twin = object.__new__(type(original))
    twin.__dict__ = original.__dict__.copy()
    return twin


def copy_of(original: Any, location: Location) -> Any:
    """A new variable that is like another."""
    twin = _copy(original)
    twin._uid, twin._location = f"Traced{next(_copies)}", location
    return twin


@functools.cache
def _example(dtype: DType) -> Constant:
    with speaking(Dialect.PLAIT):
        return Constant(0, dtype=dtype)


def constant_holding(array: Array) -> Constant:
    """A constant that takes over an array, which needs none of the checks that a user's does."""
    result: Constant = copy_of(_example(array.dtype), user_location())
    result._shape, result._storage = array.shape, Store(array)
    result._number = array.item() if array.size == 1 else None
    return result


def leaf_traits(x: Variable) -> Hashable:
    """All that operations can tell about a leaf without axes, but for its value."""
    adapts = isinstance(x, Constant) and (x._is_literal, x._is_whole, x._may_narrow)
    return adapts, x._dialect, x._shape, x._dtype


class _Step(NamedTuple):
    made: Node | Constant
    operands: list[int]
    """Their places among the pattern's operands, what it shares, and all that it has made so far."""


class _Pattern:
    """The nodes and constants between some operands and some results. The boundaries of blocks are left out."""

    def __init__(self, operands: Sequence[Variable], results: Sequence[Variable], shares_stored: bool) -> None:
        """A layer's parameters and constants are shared by all its uses. An operation makes new constants."""
        order = postorder(results, sources)
        self._shared = [x for x in order if shares_stored and isinstance(x, Stored)]
        places = {x: n for n, x in enumerate([*operands, *self._shared])}
        self._steps: list[_Step] = []
        for x in order:
            if x in places or x._alias is not None:
                continue
            if isinstance(x, Constant):
                self._steps.append(_Step(x, []))
                places[x] = len(places)
            elif x._node is not None and _is_repeatable(x._node):
                self._steps.append(_Step(x._node, [places[source_of(y)] for y in x._node.inputs]))
                places.update({y: len(places) + n for n, y in enumerate(x._node.outputs)})
            else:
                raise _NoPattern
        self._results = [places[source_of(x)] for x in results]

    def copy_onto(self, operands: Sequence[Variable]) -> list[Variable]:
        values, location = [*operands, *self._shared], user_location()
        for made, places in self._steps:
            if not isinstance(made, Node):
                values.append(copy_of(made, location))
                continue
            node = _copy(made)
            node.location, node.inputs, node.outputs = location, [values[n] for n in places], []
            node._function = node.enclosing = None
            for original in made.outputs:
                output = copy_of(original, location)
                output._node = node
                node.outputs.append(output)
            values += node.outputs
        return [values[n] for n in self._results]


class _NoPattern(Exception):
    pass


def _is_repeatable(node: Node) -> bool:
    """Whether it has nothing of its own, such as a seed, a user's code or a new axis."""
    operation = node.operation
    has_state = operation.settable or operation.assigns or operation.observes_gradients or operation.delays
    return not has_state and all(map(is_array, node.outputs))


def _encoded(argument: Any, operands: list[Variable]) -> Hashable:
    """With variables as their types. Arguments that are equal but of different kinds, such as 1 and 1.0, differ."""
    kind = type(argument)
    if kind in _PLAIN:
        plain: Hashable = argument
        return plain
    if isinstance(argument, Variable) and is_array(argument):
        operands.append(argument)
        return Variable, argument._shape, argument._dtype
    if kind is tuple or kind is list:
        return kind, *[_encoded(item, operands) for item in argument]
    if kind is slice:
        return slice, argument.start, argument.stop, argument.step
    if kind is float:
        return float, argument.hex()
    if isinstance(argument, bool | type | np.dtype):
        return object, kind, argument
    raise _NoPattern


def _decoded(code: Any, stand_ins: list[Variable]) -> Any:
    if not isinstance(code, tuple):
        return code
    kind, *parts = code
    if kind is Variable:
        stand_ins.append(new_variable(Kind.INPUT, "", parts[0], parts[1], ()))
        return stand_ins[-1]
    if kind is tuple or kind is list:
        return kind(_decoded(part, stand_ins) for part in parts)
    return slice(*parts) if kind is slice else float.fromhex(parts[0]) if kind is float else parts[1]


def _new_pattern(
    function: Callable[..., Any], defaults: Hashable, names: tuple[str, ...], *codes: Hashable
) -> _Pattern | None:
    """`defaults` are the dialect and the element type in force, which new nodes and constants take."""
    stand_ins: list[Variable] = []
    arguments = [_decoded(code, stand_ins) for code in codes]
    unnamed = len(arguments) - len(names)
    try:
        result = function(*arguments[:unnamed], **dict(zip(names, arguments[unnamed:], strict=True)))
        if type(result) is not Function:
            return None
        return _Pattern(stand_ins, result.outputs, shares_stored=isinstance(function, Function))
    except Exception:  # The real call reports a mistake, in terms of the real operands.
        return None


_pattern_of_operation = functools.lru_cache(_MOST_PATTERNS)(_new_pattern)
_of_layers: weakref.WeakKeyDictionary[Function, dict[Hashable, _Pattern | None]] = weakref.WeakKeyDictionary()


def _pattern_of_layer(layer: Any, *key: Any) -> _Pattern | None:
    """It holds the layer's parameters, so it is kept no longer than the layer is."""
    known = _of_layers.setdefault(layer, {})
    if key not in known:
        if len(known) > _MOST_PATTERNS:
            known.clear()
        known[key] = _new_pattern(layer, *key)
    return known.get(key)


def repeated(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Variable] | None:
    """The outputs of an operation or a layer on variables that are arrays, or None if it must really be called.

    What it builds must depend on nothing but these arguments.
    """
    operands: list[Variable] = []
    try:
        codes = [_encoded(argument, operands) for argument in (*args, *kwargs.values())]
    except _NoPattern:
        return None
    find = _pattern_of_layer if isinstance(function, Function) else _pattern_of_operation
    defaults = spoken_dialect(), resolve_default(Constant, "dtype", DEFAULT_DTYPE)
    pattern = find(function, defaults, tuple(kwargs), *codes)
    return None if pattern is None else pattern.copy_onto(operands)
