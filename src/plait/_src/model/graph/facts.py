"""What other packages may know about a variable or a function, beyond what users see.

These are functions because a public attribute would enter the API reference, and on a `Function` it would hide a part
that the user gave the same name. `editing` has those that change something.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from plait._src.base.location import Location
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import DType
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.node import Node, sources
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.structure import Structure
from plait._src.model.graph.variable import Kind, Variable

# Where it comes from


@overload
def node_of(x: Structure) -> Node: ...
@overload
def node_of(x: Variable) -> Node | None: ...
def node_of(x: Structure | Variable) -> Node | None:
    """The node that computes it. A leaf has none."""
    return x._node


def operation_behind(x: Variable) -> Operation | None:
    return x._node.operation if x._node else None


def operands_of(x: Variable) -> Sequence[Variable]:
    """The inputs of its node. Unlike `sources`, this leaves blocks closed."""
    return x._node.inputs if x._node else ()


def nodes_behind(variables: Sequence[Variable]) -> list[Node]:
    """Every node that they are computed from, operands first, with blocks and the nodes inside them."""
    return list(dict.fromkeys(x._node for x in postorder(variables, sources) if x._node))


def kind_of(x: Variable) -> Kind:
    return x._kind


def location_of(x: Variable) -> Location:
    return x._location


def dialect_of(x: Variable) -> Dialect:
    return x._dialect


# Its type. Each part is None while it depends on a placeholder, where users see a stand-in.


def known_shape(x: Variable) -> Dims | None:
    return x._shape


def known_dtype(x: Variable) -> DType | None:
    return x._dtype


def known_axes(x: Variable) -> Axes | None:
    return x._axes


def shape_is_guess(x: Variable) -> bool:
    """Whether replacing a placeholder may still change it."""
    return x._shape_is_guess


def axes_are_guess(x: Variable) -> bool:
    return x._axes_are_guess


# Its value


def has_value(x: Stored) -> bool:
    """False until a use has settled its shape."""
    return x._storage is not None


def store_of(x: Stored) -> Store:
    return x._store


def number_of(x: Variable) -> float | None:
    """The one number that a constant holds everywhere, for as long as programs may compile it in."""
    return x._number if isinstance(x, Constant) else None
