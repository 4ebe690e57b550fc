"""The changes that other packages may make to a variable in place, as they build, load or share it."""

from __future__ import annotations

from plait._src.base.location import Location
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.variable import Variable


def rename(x: Variable, name: str) -> None:
    """Its node takes the name too, unless that has other outputs."""
    if x._node is not None and len(x._node.outputs) == 1:
        x._node.rename(name)
    x._name = name


def relocate(x: Variable, location: Location) -> None:
    """Have messages cite this place for the variable and its node."""
    x._location = location
    if x._node is not None:
        x._node.location = location


def settle(x: Variable, shape: Dims) -> None:
    """Give the inferred dimensions of a leaf their sizes."""
    x._settle(shape)


def hold(x: Stored, store: Store) -> None:
    """Make memory that something else owns the variable's value, without a copy or a check."""
    x._shape, x._storage = store.shape, store


def make_changeable(x: Constant) -> None:
    """Keep programs from compiling its number in."""
    x._make_changeable()


def share(x: Stored) -> Array:
    """Its array, for someone who may write to it."""
    return x._shared()


def restore_leaf(x: Variable, uid: str, dialect: Dialect, *, is_literal: bool, is_whole: bool) -> None:
    """Give a new leaf what a file says of it. Files do not keep the order in which inputs were declared."""
    x._uid, x._declaration = uid, None
    x._dialect = Dialect.UNSTATED if x.is_placeholder else dialect
    if isinstance(x, Constant):
        x._is_literal, x._is_whole = is_literal, is_whole
        x._may_narrow = x._may_narrow or is_literal


def restore_output(x: Variable, uid: str, axes: Axes | None) -> None:
    """Give a new node's output what a file says of it."""
    x._uid, x._axes = uid, axes
