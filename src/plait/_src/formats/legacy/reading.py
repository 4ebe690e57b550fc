"""From a version 1 network to the records of version 2."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.ir.traversal import postorder
from plait._src.formats.codes import Op
from plait._src.formats.legacy.formulas import FORMULAS, gather_from_table
from plait._src.formats.legacy.names import axes_named, axis_numbered, unmangled
from plait._src.formats.legacy.network import INPUT_ORDERS, PLAIN, LegacyNode, Network, read_network
from plait._src.formats.records import FunctionRecord, Leaf, StoredModel, interpreting, output_uid
from plait._src.formats.terms import Input, Term
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.variable import Kind

_Payload = dict[str, Any]
_INPUTS, _STATISTICS = ("InputValue", "SparseInputValue"), ("Mean", "InvStdDev")
_LEAVES = (*_INPUTS, *_STATISTICS, "LearnableParameter", "DynamicAxis")
_KEEP_FIRST_AXIS = ("Minus", "Pass", "Plus", "Times")
_SCALARS = """
    ClassBasedCrossEntropyWithSoftmax ClassificationError CrossEntropy CrossEntropyWithSoftmax EditDistanceError
    ForwardBackward LambdaRank Logistic MatrixL1Reg MatrixL2Reg NDCG1Eval SquareError SumElements
""".split()  # noqa: SIM905
"""Version 1 gives these an axis of size 1, so that a matrix product can scale them."""
_SEQUENCE_AXIS = -2
_VARIANCE_SINCE, _ASSUMED_MINIBATCH = 13, 16
"""Earlier batch normalisation kept the inverse deviation, and counted minibatches."""


def parse(data: bytes) -> StoredModel:
    with interpreting():
        return _Converter(read_network(data)).model


def _reduction(payload: _Payload) -> _Payload:
    numbers, keeps = [item["axis"] for item in payload["axes"]], payload["reductionKeepDimensions"]
    if _SEQUENCE_AXIS in numbers:
        raise UnsupportedError("it has a ReduceElements node along the sequence axis, which is not supported")
    return {
        "axisVec": [axis_numbered(number) for number in numbers],
        "reductionOpName": {"Plus": "Sum"}.get(payload["reductionOpName"], payload["reductionOpName"]),
        "reductionKeepDimensions": numbers[0] > 0 if keeps is None else keeps,
    }


def _reshape(payload: _Payload) -> _Payload:
    edges = {key: axis_numbered(n) for key, n in (("beginAxis", payload["begin"]), ("endAxis", payload["end"])) if n}
    return {"newShape": tuple(size or INFERRED for size in payload["shape"]), **edges}


def _slice(payload: _Payload) -> _Payload:
    ranges = payload["ranges"]
    return {
        "axisVec": [axis_numbered(each["axis"]) for each in ranges],
        "beginIndexVec": [each["begin"] for each in ranges],
        "endIndexVec": [each["begin"] + each["size"] for each in ranges],
        "sliceStridesVec": [each["step"] for each in ranges],
    }


def _transposition(payload: _Payload) -> _Payload:
    if payload["order"]:
        return {"axisVec": [axis_numbered(index + 1) for index in payload["order"]]}
    return {"axis1": axis_numbered(payload["first"]), "axis2": axis_numbered(payload["second"])}


def _windowed(payload: _Payload) -> _Payload:
    if not payload["is_planar"]:
        raise UnsupportedError("it has images with interleaved channels (HWC), which are not supported")
    window_keys = "kernelShape", "poolingWindowShape", "unpoolingWindowShape"
    return payload | dict.fromkeys(window_keys, payload["window"]) | {"poolingType": payload["pooling"] - 1}


def _old_pooling(payload: _Payload, kind: int) -> _Payload:
    window, strides = (payload["height"], payload["width"]), (payload["down"], payload["across"])
    padding = {"autoPadding": [False], "lowerPad": (0,), "upperPad": (0,)}
    return _windowed(payload | padding | {"window": window, "strides": strides, "pooling": kind})


def _new_axes(payload: _Payload) -> _Payload:
    return {"newDynamicAxes": list(axes_named(payload["axis"])[::-1]), "sequenceAxis": "toSequence_"}


_CONVERSIONS: dict[str, tuple[Op, Callable[[_Payload], _Payload]]] = {
    "AveragePooling": (Op.Pooling, lambda payload: _old_pooling(payload, 2)),
    "BatchNormalization": (Op.BatchNormalization, lambda x: x | {"useCuDNNEngine": not x["avoids_cudnn"]}),
    "Convolution": (Op.Convolution, _windowed),
    "ConvolutionSequenceShape": (Op.ConvolutionSequenceShape, _windowed),
    "Crop": (Op.Crop, lambda payload: {"offset": [int(payload["x"]), int(payload["y"])]}),
    "Dropout": (Op.Dropout, lambda payload: payload | {"dropoutRate": 0.0}),  # The rate was a setting of training.
    "MaxPooling": (Op.Pooling, lambda payload: _old_pooling(payload, 1)),
    "MaxUnpooling": (Op.Unpooling, _windowed),
    "Pooling": (Op.Pooling, _windowed),
    "ReduceElements": (Op.ReduceElements, _reduction),
    "Reshape": (Op.Reshape, _reshape),
    "ROIPooling": (Op.ROIPooling, lambda payload: payload | {"poolingType": payload["pooling"] - 1}),
    "RowStack": (Op.Splice, lambda payload: {"axis": axis_numbered(payload["axis"])}),
    "Slice": (Op.Slice, _slice),
    "ToSequence": (Op.ToSequence, _new_axes),
    "Trace": (Op.Pass, lambda _: {}),
    "TransposeDimensions": (Op.TransposeAxes, _transposition),
    "Where": (Op.Where, _new_axes),
}
"""The remaining kinds have the name and the attributes of a primitive."""


def _computed_from_data(network: Network) -> set[str]:
    readers: dict[str, list[str]] = {name: [] for name in network.nodes}
    for node in network.nodes.values():
        if node.kind not in _STATISTICS:
            for name in node.inputs:
                readers[name].append(node.name)
    return set(postorder([node.name for node in network.nodes.values() if node.kind in _INPUTS], readers.__getitem__))


def _origins_of_first_axes(network: Network) -> dict[str, str]:
    """For each node, the earliest one that is known to have its first axis."""
    sources = {name: x.inputs[:1] if x.kind in _KEEP_FIRST_AXIS else [] for name, x in network.nodes.items()}
    origins: dict[str, str] = {}
    for name in postorder(sources, sources.__getitem__):
        origins[name] = origins.get(sources[name][0], name) if sources[name] else name
    return origins


class _Converter:
    def __init__(self, network: Network) -> None:
        self.model, self._network = StoredModel(), network
        self._uids: dict[str, str] = {}
        self._from_data = _computed_from_data(network)
        self._origins = _origins_of_first_axes(network)
        taken: set[str] = set()
        for number, node in enumerate(network.nodes.values()):
            uid = unmangled(node.name)[0]
            self._uids[node.name] = uid = f"{node.kind}_{number}" if uid is None or uid in taken else uid
            taken.add(uid)
        for node in network.nodes.values():
            if node.kind in _LEAVES and node.kind != "DynamicAxis":
                self.model.leaves[self._uids[node.name]] = self._leaf(node)
        for node in network.nodes.values():
            if node.kind not in (*_LEAVES, "OutputMultiplexer"):
                self._add(self._call(node))
        read = {name for node in network.nodes.values() for name in node.inputs}
        ends = {
            name for name in [*network.roots, *network.nodes.keys() - read] if network.nodes[name].kind not in _LEAVES
        }
        # Scripts pick outputs by position, so these are CNTK's: sorted by name, with the statistics among them.
        ends |= {name for name, node in network.nodes.items() if node.kind in _STATISTICS}
        outputs = [self._variable(name) for name in sorted(ends)]
        if not outputs:
            raise DataError("the network has no outputs")
        self.model.root = self._add(FunctionRecord("Combine_", Op.Combine, outputs))

    def _add(self, call: FunctionRecord) -> str:
        self.model.calls[call.uid] = call
        return call.uid

    def _variable(self, name: str) -> str:
        node = self._network.nodes[name]
        if node.kind == "OutputMultiplexer":
            return output_uid(self._uids[node.inputs[0]], 1)
        return self._uids[name] if node.kind in _LEAVES else output_uid(self._uids[name])

    def _leaf(self, node: LegacyNode) -> Leaf:
        payload, uid, name = node.payload, self._uids[node.name], unmangled(node.name)[1]
        if node.kind in _INPUTS:
            flags = node.kind == "SparseInputValue", payload["rate"] != 0
            return Leaf(uid, Kind.INPUT, tuple(payload["shape"]), node.dtype, axes_named(payload["axis"]), name, *flags)
        value = payload["value"]
        if node.kind in _STATISTICS and not payload["is_computed"]:
            raise DataError(f"its {node.kind} node {name!r} was saved before it had been computed")
        described = self._network.nodes[node.inputs[0]] if node.kind in _STATISTICS else node
        shape = tuple(described.payload["shape"]) if described.kind in _LEAVES else value.shape
        if math.prod(shape) != value.size:
            raise damaged(f"a parameter of shape {shape} holds {value.size:,} numbers")
        kind = Kind.PARAMETER if payload.get("rate") else Kind.CONSTANT
        return Leaf(uid, kind, shape, node.dtype, (), name, value=value.reshape(shape))

    def _call(self, node: LegacyNode) -> FunctionRecord:
        uid, inputs = self._uids[node.name], [self._variable(name) for name in node.inputs]
        is_exported = unmangled(node.name)[0] is not None
        formula = FORMULAS.get(node.kind)
        if node.kind == "GatherPacked" and not is_exported and node.inputs[-1] not in self._from_data:
            formula = gather_from_table
        if formula:
            return self._spelt_out(formula(*map(self._operand, node.inputs), **node.payload), node)
        op, convert = _CONVERSIONS.get(node.kind) or (PLAIN[node.kind] if node.kind in PLAIN else Op[node.kind], dict)
        order = INPUT_ORDERS.get(op, ())
        inputs[: len(order)] = [inputs[position] for position in order]
        call = FunctionRecord(uid, op, inputs, convert(node.payload), unmangled(node.name)[1])
        if op is Op.Convolution and is_exported:
            call.attributes["groups"] = None
        if op is Op.EditDistanceError and not is_exported:
            # BrainScript counts edits per token of the first operand, and Python per token of the second.
            call.inputs.reverse()
            call.attributes["DeletionPenalty"] = node.payload["InsertionPenalty"]
            call.attributes["InsertionPenalty"] = node.payload["DeletionPenalty"]
        self._mend(call, node)
        return call

    def _operand(self, name: str) -> Leaf:
        """Files hold only the shapes of leaves. A layer is given that of its weights, which has its first axis."""
        leaf = self.model.leaves.get(self._uids[self._origins[name]])
        return Leaf(self._variable(name), Kind.PLACEHOLDER, leaf.shape if leaf else None)

    def _spelt_out(self, formula: Term, node: LegacyNode) -> FunctionRecord:
        uid, numbers = self._uids[node.name], itertools.count()
        done: dict[Term, str] = {}

        def call(part: Term, own_uid: str, name: str = "") -> FunctionRecord:
            return FunctionRecord(own_uid, part.op, [stored(x) for x in part.inputs], part.attributes, name)

        def stored(x: Input) -> str:
            if isinstance(x, Leaf):
                return x.uid
            own_uid = f"{uid}_part{next(numbers)}"
            if isinstance(x, Term):
                if x not in done:
                    done[x] = output_uid(self._add(call(x, own_uid)))
                return done[x]
            assert isinstance(x, float | np.ndarray)
            return self.model.add_constant(own_uid, x, node.dtype)

        return call(formula, uid, unmangled(node.name)[1])

    def _mend(self, call: FunctionRecord, node: LegacyNode) -> None:
        """Supply what version 1 left implicit."""
        leaves = [self.model.leaves.get(uid) for uid in call.inputs]
        has_number = any(leaf and leaf.shape == () for leaf in leaves)
        has_total = any(self._network.nodes[name].kind in _SCALARS for name in node.inputs)
        if call.op is Op.Crop:
            del call.inputs[2:]
        elif call.op is Op.Times and (has_number or has_total):
            call.op = Op.ElementTimes
        elif call.op in (Op.PastValue, Op.FutureValue) and len(leaves) == 1:
            call.inputs.append(self.model.add_constant(f"{call.uid}_initial", node.payload["initial"], node.dtype))
        elif call.op is Op.Convolution and (kernel := leaves[0]) and kernel.value is not None:
            if kernel.value.ndim == 2 < len(window := node.payload["window"]):
                kernel.value = kernel.value.reshape((-1, *window))
                kernel.shape = kernel.value.shape
        elif call.op is Op.BatchNormalization:
            if len(leaves) == 5:
                count = node.payload["count"] * (_ASSUMED_MINIBATCH if self._network.version < _VARIANCE_SINCE else 1)
                call.inputs.append(self.model.add_constant(f"{call.uid}_count", count, node.dtype))
            for statistic in filter(None, leaves[3:]):
                statistic.kind = Kind.CONSTANT
            if self._network.version < _VARIANCE_SINCE and (spread := leaves[4]) and spread.value is not None:
                with np.errstate(all="ignore"):  # Adding epsilon, not taking it off, is how CNTK converts these.
                    spread.value = np.where(spread.value, spread.value**-2 + node.payload["epsilon"], 0)
