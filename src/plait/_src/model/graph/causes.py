"""Tracing what is wrong with an operand back to the line that decided it.

A size, an axis or an element type often passes through several layers before it clashes with another.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait._src.base.errors import AxisError, PlaitError, ShapeError
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.runtime.batches import Dims, fits
from plait._src.model.graph.node import Node, sources
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable


class Causes(NamedTuple):
    """The aspect of its operands that an error is about, and for each operand the variable that set it."""

    aspect: str
    setters: dict[Variable, Variable]


def causes(node: Node, error: PlaitError) -> Causes:
    operands = [x for x in node.inputs if not isinstance(source_of(x), Stored)]
    if len(operands) > 2 or not isinstance(error, AxisError | ShapeError):
        return Causes("", {})  # With more operands, so many lines would be cited that none stood out.
    if isinstance(error, AxisError):
        return Causes("dynamic axes", {x: _declarer(x, "_axes") for x in operands})
    if len({x._dtype for x in node.inputs if not source_of(x).is_constant}) > 1:
        return Causes("element type", {x: _declarer(x, "_dtype") for x in operands})
    return Causes("size", {x: _sizer(x, operands) for x in operands})


def sizer(variable: Variable) -> Variable:
    """The variable that set its shape."""
    return _sizer(variable, [])


def axis_maker(variable: Variable) -> Node | None:
    """What made its sequence axis, unless an input declares that."""
    if not variable.has_sequence_axis():
        return None
    upstream = postorder([variable], lambda x: [y for y in sources(x) if y._axes == variable._axes])
    starts = [x for x in upstream if not any(y._axes == variable._axes for y in sources(x))]
    return starts[0]._node if starts and all(x.is_output for x in starts) else None


def resized(node: Node) -> tuple[Variable, Dims] | None:
    """If a clone's operands changed their shapes: the value that began it, and the shape that it replaced."""

    def changes(clone: Node | None) -> dict[Variable, Dims]:
        pairs = zip(clone.inputs, clone.former_shapes, strict=False) if clone else ()
        return {source_of(x): old for x, old in pairs if old is not None and not fits(x.shape, old)}

    for clone in postorder([node], lambda clone: [x._node for x in changes(clone) if x._node]):
        for variable, former in changes(clone).items():
            if variable._shape is not None and not changes(variable._node):
                return variable, former
    return None


def outermost(node: Node) -> Node:
    """The block around a node that the user applied, or else the node."""
    while node.enclosing is not None and node.enclosing is not node:
        node = node.enclosing
    return node


def _furthest(
    start: Variable, agrees: Callable[[Variable], bool], decides: Callable[[Variable], bool] = lambda x: False
) -> Variable:
    """The first variable upstream that has the property without inheriting it, as the user wrote it."""

    def donors(variable: Variable) -> list[Variable]:
        if decides(variable):
            return []
        return [x for x in sources(variable) if not isinstance(source_of(x), Stored) and agrees(x)]

    found = next((x for x in postorder([start], donors) if not donors(x)), start)
    if found._node is None or (block := outermost(found._node)) is found._node:
        return found
    return block.outputs[0]


def _declarer(operand: Variable, attribute: str) -> Variable:
    return _furthest(operand, lambda x: getattr(x, attribute) == getattr(operand, attribute))


def _sizer(operand: Variable, operands: Sequence[Variable]) -> Variable:
    """Only the sizes that differ between the operands matter. Weights with such a size are what set it."""
    shape = operand.shape
    others = [x.shape for x in operands if x is not operand and len(x.shape) == len(shape)]
    axes = [n for n, size in enumerate(shape) if any(size != other[n] for other in others)] or range(len(shape))

    def has_sizes(x: Variable) -> bool:
        return len(x.shape) == len(shape) and all(x.shape[n] == shape[n] for n in axes)

    def sets_size(x: Variable) -> bool:
        weights = [w for w in sources(x) if isinstance(w, Stored) and len(w.shape) > 1]
        return any(shape[n] in w.shape for w in weights for n in axes)

    return _furthest(operand, has_sizes, sets_size)
