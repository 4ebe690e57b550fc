"""Copying graphs, filling their placeholders, and wrapping them as blocks."""

from __future__ import annotations

import copy
import enum
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from plait._src.base.errors import GraphError, ShapeError
from plait._src.engine.ir.traversal import postorder
from plait._src.model.graph.describing import origin, signature
from plait._src.model.graph.dialects import Dialect, speaking
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.node import Block, Node, leaves_under, nodes_under, producers
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.stored import Constant, Parameter, Stored
from plait._src.model.graph.variable import Kind, Variable, new_uid, new_variable


class CloneMethod(enum.Enum):
    """What `Function.clone` does with parameters. A member's name, as a string, will also do.

    Attributes:
        share: The copy uses the same parameters, so training either changes both.
        clone: The copy has parameters of its own, which start from the present values.
        freeze: The copy has constants with the present values, and learns nothing.
    """

    share = "share"
    clone = "clone"
    freeze = "freeze"


def clone_graph(
    root: Node, method: CloneMethod, substitutions: Mapping[Variable, Variable]
) -> tuple[Node, Mapping[Variable, Variable]]:
    """The copy, and what each variable became. Inputs and placeholders are new. Nodes keep their originals' lines."""
    if any(x in substitutions for x in root.outputs) and not isinstance(root.operation, Combine):
        replacement = substitutions.get(root.outputs[0], root.outputs[0])._node
        if len(root.outputs) == 1 and replacement is not None and len(replacement.outputs) == 1:
            return replacement, substitutions
        root = Node(Combine(), root.outputs, root.name)
    cloner = _Cloner(method, substitutions)
    result = cloner.clone(root)
    infer_graph(result.outputs, until=substitutions.values())
    return result, cloner.new


def outside_values(root: Node, parameters: Collection[Variable]) -> list[Variable]:
    """The values that a graph takes from outside: they vary with its other arguments, and not with `parameters`."""
    if not (others := [x for x in leaves_under(root) if not isinstance(x, Stored) and x not in parameters]):
        return []
    users: dict[Variable, list[Variable]] = {}
    for node in nodes_under(root):
        for x in node.inputs if not isinstance(node.operation, Combine) else ():
            users.setdefault(x, []).extend(node.outputs)
    inside, outside = (set(postorder(start, lambda x: users.get(x, ()))) for start in (parameters, others))
    edge = [*root.outputs, *(x for x, results in users.items() if not inside.isdisjoint(results))]
    return list(dict.fromkeys(x for x in edge if x in outside and x not in inside))


def _is_within(variable: Variable, block: Node) -> bool:
    if isinstance(variable, Stored):
        return variable in block.inputs[: len(block.inputs) - len(block.bindings)]
    node = variable._node
    while node is not None and node is not block:
        node = node.enclosing
    return node is block and variable._node is not block


class _Cloner:
    def __init__(self, method: CloneMethod, substitutions: Mapping[Variable, Variable]) -> None:
        self._method, self._substituted, self.new = method, set(substitutions), dict(substitutions)
        self._computed = [old for old, new in substitutions.items() if not isinstance(new, Stored) and old is not new]

    def clone(self, root: Node) -> Node:
        def needed(node: Node) -> list[Node]:
            return [x._node for x in node.inputs if x._node is not None and x not in self._substituted]

        # All outputs exist before any input is connected, because a cycle reads a later node's.
        copies = {node: self._unconnected(node) for node in postorder([root], needed)}
        for node, twin in copies.items():
            if isinstance(block := twin.operation, Block):
                arguments = [*(x for _, x in node.bindings), *self._passed_into(node)]
                twin.connect([*_held_by(block.body, block.placeholders), *map(self._variable, arguments)])
            else:
                twin.connect([self._variable(x) for x in node.inputs])
        return copies[root]

    def _passed_into(self, block: Node) -> list[Variable]:
        """What replaces a variable inside a block, unless it is a stored value, becomes an argument of the block."""
        return [x for x in self._computed if _is_within(x, block)]

    def _block(self, node: Node, block: Block) -> Block:
        outer = {x: self.new[x] for x in self._passed_into(node)}
        inner = {x: new_variable(Kind.PLACEHOLDER, x.name) for x in (*block.placeholders, *outer)}
        self.new.update(inner)
        is_replaced = any(x in outer for x in block.body.outputs)
        body = self.clone(Node(Combine(), block.body.outputs) if is_replaced else block.body)
        self.new.update(outer)
        return Block(block.name, body, tuple(inner.values()), block.settings)

    def _unconnected(self, node: Node) -> Node:
        operation = node.operation
        operation = self._block(node, operation) if isinstance(operation, Block) else operation.for_clone()
        twin = Node(operation, [], node.name, connected=False)
        twin.location, twin.state, twin.custom_attributes = (
            node.location,
            copy.deepcopy(node.state),
            copy.deepcopy(node.custom_attributes),
        )
        twin.dialect, twin.layer = node.dialect, node.layer
        if not isinstance(operation, Block):
            pairs = zip_longest(node.inputs, node.former_shapes)
            twin.former_shapes = [former if x._shape_is_guess else x._shape for x, former in pairs]
        for output, new in zip(node.outputs, twin.outputs, strict=False):
            new._axes = output._axes if not output._axes_are_guess else None
            self.new.setdefault(output, new)
        return twin

    def _variable(self, variable: Variable) -> Variable:
        if variable not in self.new:
            self.new[variable] = self._leaf(variable)
        return self.new[variable]

    def _leaf(self, variable: Variable) -> Variable:
        if not isinstance(variable, Stored):
            twin = copy.copy(variable)
            twin._uid, twin._alias = new_uid(variable._kind.value), None
            return twin
        if self._method is CloneMethod.share:
            return variable
        initial: Any = variable._initial if variable._storage is None else variable._store.read()
        if isinstance(variable, Constant) and variable._number is not None:
            initial = variable._number
        with speaking(Dialect.PLAIT):  # Which leaves the element type as it is.
            if variable.is_parameter and self._method is CloneMethod.clone:
                twin = Parameter(variable.shape, initial, variable.dtype, name=variable.name)
            else:
                twin = Constant(initial, variable.shape, variable.dtype, name=variable.name)
        if isinstance(variable, Constant) and isinstance(twin, Constant):
            twin._may_narrow = variable._may_narrow
            twin._is_literal, twin._is_whole = variable._is_literal, variable._is_whole
        twin._location, twin._settled_at, twin._dialect = variable._location, variable._settled_at, variable._dialect
        return twin


def rewire(root: Node, substitutions: Mapping[Variable, Variable]) -> None:
    """Make a graph read other variables, in place."""
    for node in postorder([root], lambda node: [x._node for x in node.inputs if x._node and x not in substitutions]):
        if any(x in substitutions for x in node.inputs):
            node.connect([substitutions.get(x, x) for x in node.inputs])


def replace_placeholders(root: Node, substitutions: Mapping[Variable, Variable]) -> None:
    """A replacement may be computed from its own placeholder, which closes a cycle. A failure changes nothing.

    Only the part of the graph that is still open is visited, so a stack of recurrences is built in linear time.
    """
    wiring = [(node, node.inputs) for node in _open_nodes(root) if any(x in substitutions for x in node.inputs)]
    for node, inputs in wiring:
        node.connect([substitutions.get(x, x) for x in inputs])
    nodes = _open_nodes(root)
    closed = [x for node in nodes for x in node.inputs if x._node and x._node.is_closed]
    try:
        infer_graph(root.outputs, until=closed)
        for placeholder, replacement in substitutions.items():
            check_declared_shape(placeholder, replacement)
    except Exception:
        for node, inputs in wiring:
            node.connect(inputs)
        infer_graph(root.outputs)
        raise
    readers: dict[Node, list[Node]] = {}
    for node in nodes:
        for producer in producers(node):
            readers.setdefault(producer, []).append(node)
    waiting = [node for node in nodes if any(x.is_placeholder for x in node.inputs)]
    for node in set(nodes).difference(postorder(waiting, lambda node: readers.get(node, ()))):
        node.is_closed = True


def _open_nodes(root: Node) -> list[Node]:
    return postorder([root], lambda node: [producer for producer in producers(node) if not producer.is_closed])


def check_declared_shape(placeholder: Variable, replacement: Variable) -> None:
    declared, found = placeholder._shape, replacement._shape
    if declared is None or found is None or replacement._shape_is_guess or min((*declared, *found), default=0) < 0:
        return
    if [size for size in declared if size != 1] != [size for size in found if size != 1]:
        raise ShapeError(
            f"a placeholder of shape {declared} cannot stand for a value of shape {found}",
            notes=[
                f"placeholder: {origin(placeholder)}",
                f"value: shape {signature(replacement)}, {origin(replacement)}",
            ],
        )


def _held_by(body: Node, placeholders: Sequence[Variable]) -> list[Variable]:
    return [x for x in leaves_under(body, stored_order=True) if x not in placeholders]


def make_block(
    body: Node,
    arguments: Sequence[tuple[Variable, Variable]],
    op_name: str,
    name: str = "",
    attributes: Mapping[str, Any] | None = None,
    *,
    body_is_in_use: bool = False,
) -> Node:
    """A node that computes `body`, with each (placeholder, value) of `arguments` bound.

    It takes over the body, or a copy if the body is in use or belongs to another block.
    """
    placeholders = tuple(placeholder for placeholder, _ in arguments)
    if wrong := [x for x in placeholders if not x.is_placeholder]:
        raise GraphError(f"the arguments of the block {op_name} must be placeholders, and {wrong[0]!r} is not")
    if body_is_in_use or any(x._alias is not None for x in placeholders):
        fresh = {x: new_variable(Kind.PLACEHOLDER, x.name) for x in placeholders}
        others = {x: x for x in leaves_under(body)}
        body, placeholders = clone_graph(body, CloneMethod.share, others | fresh)[0], tuple(fresh.values())
    held = _held_by(body, placeholders)
    if unbound := [x for x in held if not isinstance(x, Stored)]:
        raise GraphError(
            f"the block {op_name} uses {unbound[0]!r}, which is not among its arguments", notes=[origin(unbound[0])]
        )
    node = Node(Block(op_name, body, placeholders, attributes or {}), [*held, *(value for _, value in arguments)], name)
    infer_graph(node.outputs, until=node.inputs)
    return node
