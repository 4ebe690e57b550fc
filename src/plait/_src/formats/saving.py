"""From a graph to what a file holds."""

from __future__ import annotations

import itertools

import numpy as np

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import FLOAT32, FLOAT64, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.formats import user_functions
from plait._src.formats.anchors import anchor, anchors_under
from plait._src.formats.codes import Op
from plait._src.formats.operations import WRITERS
from plait._src.formats.records import (
    CUSTOM_ATTRIBUTES,
    MOST_BLOCK_NESTING,
    Body,
    FunctionRecord,
    Leaf,
    StoredModel,
    output_uid,
)
from plait._src.formats.terms import Expansion, Input, SecondOutput, Term
from plait._src.model.graph.describing import blaming
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.dimensions import as_real_dtype
from plait._src.model.graph.facts import (
    axes_are_guess,
    dialect_of,
    kind_of,
    known_axes,
    known_dtype,
    known_shape,
    node_of,
    shape_is_guess,
    store_of,
)
from plait._src.model.graph.node import Block, Node, draws_made, nodes_under, sources
from plait._src.model.graph.operation import Combine, source_of
from plait._src.model.graph.promotion import is_literal, is_whole_literal
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.user_operation import UserDefined
from plait._src.model.graph.variable import Kind, Variable


class Recorder:
    """Records a graph as `model`, whose arrays are the live ones. `origins` maps uids back to the graph."""

    def __init__(self, root: Node) -> None:
        self.model = StoredModel(name=root.name)
        self.origins: dict[str, Node | Variable] = {}
        self._uids: dict[Node | Variable, str] = {}
        self._numbers = itertools.count()
        self._dialect = Dialect.CNTK
        """That of the node which is being written, for the terms that it is written as."""
        self._read_as: dict[Variable, set[DType | None]] = {}
        self.model.root = self._scope(root, 0)
        # A constant adapts to the operation that reads it. CNTK can widen one to do so, but not narrow it.
        for constant, dtypes in self._read_as.items():
            if dtypes == {FLOAT32} and constant not in root.outputs:
                self.model.leaves[self._uid(constant)].dtype = FLOAT32

    def shape_of(self, uid: str) -> Dims | None:
        call, position = self.model.source(uid) or (None, 0)
        origin = self.origins.get(call.uid if call else uid)
        variable = origin.outputs[position] if isinstance(origin, Node) else origin
        return None if variable is None else known_shape(variable)

    def _uid(self, item: Node | Variable) -> str:
        """An item's own uid, unless another has it, as when one file was loaded twice."""
        if isinstance(item, Variable) and (node := node_of(item)) is not None:
            return output_uid(self._uid(node), node.outputs.index(item))
        if item not in self._uids:
            uid = item.uid
            while uid in self.origins or uid in self.model.leaves or uid in self.model.calls:
                uid = self._new_uid(item.uid)
            self._uids[item], self.origins[uid] = uid, item
        return self._uids[item]

    def _new_uid(self, stem: str) -> str:
        taken = (self.origins, self.model.leaves, self.model.calls)
        return next(uid for n in self._numbers if (uid := f"{stem}_{n}") and not any(uid in uids for uids in taken))

    def _describe(self, variable: Variable, uid: str, kind: Kind = Kind.PLACEHOLDER) -> Leaf:
        shape = None if shape_is_guess(variable) else known_shape(variable)
        axes = None if axes_are_guess(variable) else known_axes(variable)
        needs_gradient = variable.needs_gradient and kind is not Kind.PLACEHOLDER
        facts = shape, known_dtype(variable), axes, variable.name, variable.is_sparse, needs_gradient
        leaf = Leaf(uid, kind, *facts, variable=variable, dialect=dialect_of(variable))
        if is_literal(variable):
            leaf.literal = "whole" if is_whole_literal(variable) else "real"
        return leaf

    def _input(self, variable: Variable) -> str:
        uid = self._uid(variable)
        if uid not in self.model.leaves:
            if (node := node_of(variable)) is None:
                self.model.leaves[uid] = self._describe(variable, uid, kind_of(variable))
                self.model.leaves[uid].value = store_of(variable).read() if isinstance(variable, Stored) else None
            elif self._uid(node) not in self.model.calls:
                self.model.leaves[uid] = self._describe(variable, uid)
        return uid

    def _scope(self, root: Node, depth: int) -> str:
        if depth > MOST_BLOCK_NESTING:
            raise UnsupportedError(f"cannot save blocks nested more than {MOST_BLOCK_NESTING} deep")
        anchors = anchors_under(root)
        for node in nodes_under(root):
            call = self._call(node, anchors[node], depth)
            call.name, call.dialect = node.name, node.dialect
            if node.custom_attributes:
                call.attributes[CUSTOM_ATTRIBUTES] = dict(node.custom_attributes)
            if "rngSeed" in call.attributes:
                call.attributes["rngOffset"] = int(draws_made(node).read())
            self.model.calls[call.uid] = call
        return self._uid(root)

    def _call(self, node: Node, anchors: dict[int, Variable], depth: int) -> FunctionRecord:
        operation, uid = node.operation, self._uid(node)
        if isinstance(operation, Block):
            return self._block(node, operation, depth)
        inputs = [self._input(x) for x in node.inputs]
        if isinstance(operation, Combine):
            return FunctionRecord(uid, Op.Combine, inputs)
        read_as = operation.operand_dtypes(known_dtype(node.outputs[0]), *node.inputs)
        for source, dtype in zip(map(source_of, node.inputs), read_as, strict=True):
            if source.is_constant and known_dtype(source) == FLOAT64:
                self._read_as.setdefault(source, set()).add(dtype)
        with blaming(node):
            if isinstance(operation, UserDefined):
                return FunctionRecord(uid, None, inputs, user_functions.describe(node))
            if type(operation) not in WRITERS:
                raise UnsupportedError(f"{operation.title} cannot be saved")
            operands = [self._describe(x, stored) for x, stored in zip(node.inputs, inputs, strict=True)]
            for position, like in anchors.items():
                call = anchor(self._new_uid("Anchor"), inputs[position], self._input(like))
                self.model.calls[call.uid] = call
                operands[position].uid, operands[position].axes = output_uid(call.uid), known_axes(like)
            written = WRITERS[type(operation)](operation, *operands)
        dtype, self._dialect = as_real_dtype(known_dtype(node.outputs[0]) or FLOAT32), node.dialect
        if isinstance(written, Expansion):
            return self._expansion(uid, written, operands, dtype)
        return self._term(uid, written, dtype, {}, [])

    def _block(self, node: Node, block: Block, depth: int) -> FunctionRecord:
        used = set(postorder(block.body.outputs, lambda x: () if x in block.placeholders else sources(x)))
        inputs, placeholders = ([self._input(x) for x in each] for each in (node.inputs, block.placeholders))
        unread = frozenset(self._uid(x) for x in block.placeholders if x not in used)
        body = Body(block.name, self._scope(block.body, depth + 1), placeholders, unread)
        return FunctionRecord(self._uid(node), Op.Block, inputs, dict(block.attributes()), body=body)

    def _expansion(self, uid: str, expansion: Expansion, operands: list[Leaf], dtype: DType) -> FunctionRecord:
        arguments, constants = [x.uid for x in operands], list[str]()
        for operand in operands:  # The terms hold these very objects, so they now read the block's placeholders.
            operand.uid, operand.name = self._new_uid("Placeholder"), ""
            self.model.leaves[operand.uid] = operand
        root = self._inner(expansion.root, dtype, {}, constants)
        body = Body(expansion.op_name, root, [x.uid for x in operands])
        return FunctionRecord(uid, Op.Block, constants + arguments, dict(expansion.attributes), body=body)

    def _inner(self, term: Term, dtype: DType, done: dict[Term, str], constants: list[str]) -> str:
        if term not in done:
            done[term] = uid = self._new_uid(term.op.name)
            self.model.calls[uid] = self._term(uid, term, dtype, done, constants)
        return done[term]

    def _term(self, uid: str, term: Term, dtype: DType, done: dict[Term, str], constants: list[str]) -> FunctionRecord:
        def stored(x: Input) -> str:
            if isinstance(x, Leaf):
                return x.uid
            if isinstance(x, Term):
                return output_uid(self._inner(x, dtype, done, constants))
            if isinstance(x, SecondOutput):
                return output_uid(self._inner(x.of, dtype, done, constants), 1)
            value = np.asarray(x, dtype)
            constant = Leaf(self._new_uid("Constant"), Kind.CONSTANT, value.shape, dtype, value=value)
            constant.dialect = Dialect.UNSTATED
            self.model.leaves[constant.uid] = constant
            constants.append(constant.uid)
            return constant.uid

        return FunctionRecord(
            uid, term.op, [stored(x) for x in term.inputs], dict(term.attributes), dialect=self._dialect
        )
