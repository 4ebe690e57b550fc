"""From what a file holds to a graph."""

from __future__ import annotations

import re
from contextlib import suppress

import numpy as np

from plait._src.base.errors import PlaitError, UnsupportedError
from plait._src.base.files import damaged
from plait._src.base.location import Location
from plait._src.engine.ir.types import INDEX
from plait._src.engine.runtime.batches import Dims
from plait._src.formats import user_functions
from plait._src.formats.anchors import without_anchors
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import MOST_AXES, is_possible
from plait._src.formats.operations import BLOCKS, READERS, WRITERS
from plait._src.formats.operations.criteria import with_sums_apart
from plait._src.formats.operations.operands import check_input_count
from plait._src.formats.operations.table import Rewired, Stored
from plait._src.formats.records import (
    CUSTOM_ATTRIBUTES,
    MOST_BLOCK_NESTING,
    Body,
    FunctionRecord,
    Leaf,
    StoredModel,
    interpreting,
    output_uid,
)
from plait._src.formats.terms import Expansion, is_block_of
from plait._src.model.graph.dialects import Dialect, speaking
from plait._src.model.graph.dimensions import as_dims
from plait._src.model.graph.editing import relocate, restore_leaf, restore_output
from plait._src.model.graph.facts import known_axes, known_shape
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.node import Block, Node, draws_made, leaves_under
from plait._src.model.graph.operation import Combine, Operation
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import Kind, Variable, as_axes, new_variable, reserve_uids


def build_graph(model: StoredModel, file: str) -> Node:
    """Errors and schedules will place each part at the file's name and its own uid, in place of a source line."""
    with interpreting():
        numbers = (re.search(r"\d{1,9}$", uid) for uid in [*model.leaves, *model.calls])
        reserve_uids(max((int(found[0]) for found in numbers if found), default=0))
        builder = _Builder(with_sums_apart(without_anchors(model)), file)
        root = builder.scope(model.root, 0)
        infer_graph(root.outputs)
        builder.check_shapes()
    return root


def draws_of(call: FunctionRecord) -> int:
    return int(call.attributes.get("rngOffset", 0)) % np.iinfo(INDEX).max


def _variable(leaf: Leaf) -> Variable:
    with speaking(Dialect.PLAIT):  # Which leaves the element type as it is.
        variable = _declared(leaf)
    restore_leaf(variable, leaf.uid, leaf.dialect, is_literal=bool(leaf.literal), is_whole=leaf.literal == "whole")
    return variable


def _declared(leaf: Leaf) -> Variable:
    variable: Variable
    if leaf.kind is Kind.PARAMETER:
        variable = Parameter(leaf.shape, leaf.value, leaf.dtype, name=leaf.name)
    elif leaf.kind is Kind.CONSTANT:
        variable = Constant(leaf.value, leaf.shape, leaf.dtype, name=leaf.name)
    elif leaf.kind is Kind.INPUT:
        variable = Variable(leaf.shape, leaf.dtype, leaf.needs_gradient, leaf.is_sparse, leaf.axes or (), leaf.name)
    else:
        shape = None if leaf.shape is None else as_dims(leaf.shape)
        variable = new_variable(Kind.PLACEHOLDER, leaf.name, shape, leaf.dtype, as_axes(leaf.axes))
    return variable


class _Builder:
    def __init__(self, model: StoredModel, file: str) -> None:
        self._model, self._file = model, file
        self._inferred: set[Variable] = set()
        self._nodes: dict[str, Node] = {}
        self._leaves: dict[str, Variable] = {}
        self._pending: set[Variable] = set()
        """Placeholders for outputs that a cycle reads before they exist."""

    def scope(self, root: str, depth: int) -> Node:
        if depth > MOST_BLOCK_NESTING:
            raise UnsupportedError(f"it has blocks nested more than {MOST_BLOCK_NESTING} deep")
        nodes = []
        for call in self._model.scope(root):
            if call.uid in self._nodes:
                raise damaged(f"{call.uid} is both inside a block and outside it")
            self._nodes[call.uid] = node = self._node(call, depth)
            self._label(node, call)
            nodes.append(node)
        for node in nodes:
            if not self._pending.isdisjoint(node.inputs):
                node.connect([self._input(x.uid) if x in self._pending else x for x in node.inputs])
        return self._nodes[root]

    def check_shapes(self) -> None:
        for x in (x for node in self._nodes.values() for x in (*node.inputs, *node.outputs)):
            if not is_possible(known_shape(x) or ()):
                raise damaged(f"{x.uid} has the impossible shape {x.shape[:MOST_AXES]}")

    def _place(self, uid: str) -> Location:
        return Location(f"{self._file}:{uid}", 0)

    def _infer(self, variables: list[Variable]) -> None:
        """Ahead of the whole graph, for what cannot be built without its operands' shapes."""
        infer_graph(variables, until=self._inferred)
        self._inferred.update(variables)

    def _label(self, node: Node, call: FunctionRecord) -> None:
        node.uid, node.custom_attributes = call.uid, dict(call.attributes.get(CUSTOM_ATTRIBUTES, {}))
        node.location, node.dialect = self._place(call.uid), call.dialect
        if "rngOffset" in call.attributes:
            draws_made(node).write(draws_of(call))
        for position, output in enumerate([] if call.op is Op.Combine else node.outputs):
            uid = output_uid(call.uid, position)
            # A cycle with no sequence among its inputs has only this to say which axis it runs along.
            declared = self._model.leaves.get(uid)
            restore_output(output, uid, as_axes(declared.axes) if declared else known_axes(output))

    def _input(self, uid: str) -> Variable:
        call, position = self._model.source(uid) or (None, 0)
        if call is not None and call.uid in self._nodes:
            return self._nodes[call.uid].outputs[position]
        if uid not in self._leaves and call is None:
            self._leaves[uid] = _variable(self._model.leaves[uid])
            relocate(self._leaves[uid], self._place(uid))
        elif uid not in self._leaves:
            self._leaves[uid] = _variable(self._model.leaves.get(uid) or Leaf(uid, Kind.PLACEHOLDER, axes=None))
            self._pending.add(self._leaves[uid])
        return self._leaves[uid]

    def _node(self, call: FunctionRecord, depth: int) -> Node:
        inputs = [self._input(uid) for uid in call.arguments]
        check_input_count(call)
        if call.op is None:
            self._infer(inputs)
            return user_functions.rebuild(call, inputs)
        if call.body is not None:
            if (direct := self._recognised(call, call.body)) is not None:
                return Node(direct, inputs, call.name)
            body, placeholders = self.scope(call.body.root, depth + 1), tuple(map(self._input, call.body.placeholders))
            held = [x for x in leaves_under(body, stored_order=True) if x not in placeholders]
            if not all(x.is_placeholder for x in placeholders) or any(x.is_placeholder or x.is_input for x in held):
                raise damaged(f"the arguments of {call.uid} are not the placeholders of its body")
            settings = {key: value for key, value in call.attributes.items() if key != CUSTOM_ATTRIBUTES}
            return Node(Block(call.body.op_name, body, placeholders, settings), [*held, *inputs], call.name)
        if call.op is Op.Combine:
            return Node(Combine(), inputs, call.name)
        if call.op not in READERS:
            raise UnsupportedError(f"it uses the operation {call.op.name}, which is not supported")

        def input_shape(position: int) -> Dims | None:
            self._infer([inputs[position]])
            return known_shape(inputs[position])

        read = READERS[call.op](Stored(call, self._model, input_shape))
        if isinstance(read, Rewired):
            return Node(read.operation, [inputs[position] for position in read.positions], call.name)
        return Node(read, inputs[::-1] if read.stored_reversed else inputs, call.name)

    def _recognised(self, call: FunctionRecord, body: Body) -> Operation | None:
        """The one operation that a block is the stored form of, if there is one. It runs faster than the parts."""
        if body.op_name not in BLOCKS:
            return None
        operands = [self._model.leaves[uid] for uid in body.placeholders]
        # A user's block may have any name, and then lacks the attributes or the operands that are expected.
        with suppress(PlaitError, AttributeError, KeyError, IndexError, TypeError, ValueError):
            for operation in BLOCKS[body.op_name](Stored(call, self._model)):
                written = WRITERS[type(operation)](operation, *operands)
                if isinstance(written, Expansion) and is_block_of(written, self._model, body):
                    return operation
        return None
