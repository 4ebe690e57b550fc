"""Where Plait gives a value a sequence axis without being told, CNTK needs a ReconcileDynamicAxis.

One case is a value of each sequence that is combined with every frame. The other is a cycle that reads no sequence, as
a decoder may, and runs along the axis that its placeholders declared. The extra functions are marked, so that Plait
loads the graph as it was built.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.formats.codes import Op
from plait._src.formats.records import FunctionRecord, StoredModel
from plait._src.model.graph.facts import known_axes, node_of
from plait._src.model.graph.node import Block, Node, leaves_under, producers
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.user_operation import UserDefined
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.derivatives import Pullback, Pushforward
from plait._src.model.ops.sequence.delays import Delay
from plait._src.model.ops.sequence.rules import KeepsElements
from plait._src.model.ops.sequence.selecting import PackedIndex

_MARK = "plaitAnchor"
_TAKE_MIXED_AXES = Block, Combine, Delay, KeepsElements, PackedIndex, Pullback, Pushforward, UserDefined


def anchors_under(root: Node) -> dict[Node, dict[int, Variable]]:
    """By node and position, the operands that need the axes of another variable."""
    inputs = {known_axes(x): x for x in leaves_under(root) if x.has_sequence_axis()}
    anchors = {}
    for members in components([root], producers):
        inside, recurs = set(members), is_cycle(members, producers)
        read = {known_axes(x) for node in members for x in node.inputs if node_of(x) not in inside}
        for node in members:
            anchors[node] = dict(_repeated_operands(node))
            if (
                recurs
                and node.operation.delays
                and (axes := known_axes(node.outputs[0])) in inputs
                and axes not in read
            ):
                anchors[node][0] = inputs[axes]
    return anchors


def _repeated_operands(node: Node) -> Iterator[tuple[int, Variable]]:
    sequences = [x for x in node.inputs if x.has_sequence_axis()]
    if sequences and not isinstance(node.operation, _TAKE_MIXED_AXES):
        yield from ((n, sequences[0]) for n, x in enumerate(node.inputs) if len(known_axes(x) or ()) == 1)


def anchor(uid: str, operand: str, like: str) -> FunctionRecord:
    return FunctionRecord(uid, Op.ReconcileDynamicAxis, [operand, like], {_MARK: True})


def without_anchors(model: StoredModel) -> StoredModel:
    def bare(uid: str) -> str:
        found = model.source(uid)
        return found[0].inputs[0] if found and _MARK in found[0].attributes else uid

    calls = {uid: replace(call, inputs=list(map(bare, call.inputs))) for uid, call in model.calls.items()}
    return replace(model, calls=calls)
