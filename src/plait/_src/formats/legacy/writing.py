"""From the records of version 2 to a version 1 network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from plait._src.base.errors import UnsupportedError
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import FLOAT32, DType
from plait._src.engine.runtime.batches import Dims
from plait._src.formats.codes import Op
from plait._src.formats.legacy.names import mangled, name_of_axes, number_of_axis
from plait._src.formats.legacy.network import INPUT_ORDERS, PAYLOADS, PLAIN, LegacyNode, Network, write_network
from plait._src.formats.operations.table import Stored
from plait._src.formats.records import FunctionRecord, Leaf, StoredModel, output_uid
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.variable import Kind

_Payload = dict[str, Any]
_PLAIN_NAMES = {op: name for name, op in PLAIN.items() if name != "DiagTimes"}


def serialize(model: StoredModel, shape_of: Callable[[str], Dims | None]) -> list[bytes]:
    """`shape_of` gives a variable's shape, which some nodes record though their primitives do not."""
    return write_network(_Flattener(model, shape_of).network)


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(f"the legacy format cannot hold {what}", hint="Save it as version 2, the default.")


def _number(axis: Axis) -> int:
    if axis.is_sequence_axis or (axis.is_static_axis and axis.static_axis_index() >= 0):
        raise _refusal(f"{axis!r} of an operand whose shape is unknown")
    return number_of_axis(axis)


def _reshape(stored: Stored) -> _Payload:
    begin, end = (_number(stored[key]) if stored.get(key) else 0 for key in ("beginAxis", "endAxis"))
    return {"begin": begin, "end": end, "shape": [max(size, 0) for size in stored["newShape"]]}


def _squeeze(stored: Stored) -> _Payload:
    if (shape := stored["output_shape"]) is None or sum(size < 0 for size in shape) > 1:
        raise _refusal("a squeeze to a shape that is not known")
    return {"shape": [max(size, 0) for size in shape]}


def _slice(stored: Stored) -> _Payload:
    ranges = zip(*map(stored.listed, ("axis", "beginIndex", "endIndex", "sliceStrides")), strict=True)
    return {"ranges": [{"axis": _number(axis), "begin": a, "size": b - a, "step": step} for axis, a, b, step in ranges]}


def _transposition(stored: Stored) -> _Payload:
    if stored.get("axisVec"):
        return {"first": 0, "second": 0, "order": [_number(axis) - 1 for axis in stored["axisVec"]]}
    return {"first": _number(stored["axis1"]), "second": _number(stored["axis2"])}


def _convolution(stored: Stored) -> _Payload:
    if stored["groups"] != 1:
        raise _refusal("a convolution in groups")
    window, kernel = stored["kernelShape"], list(stored["first_shape"] or ())
    maps = kernel[0] if len(kernel) > len(window) else 1
    return {"window": window, "maps": (maps, *[1] * (len(window) - 1))}


def _pooling(stored: Stored) -> _Payload:
    window = stored.get("poolingWindowShape") or stored["unpoolingWindowShape"]
    if min(window) < 0:
        raise _refusal("a window over a free dimension")
    return {"window": window, "maps": (1,), "sharing": [True], "pooling": stored["poolingType"] + 1}


def _crop(stored: Stored) -> _Payload:
    if not stored.get("offset"):
        raise _refusal("crop_automatic")
    return dict(zip("xy", stored["offset"], strict=True))


def _new_axes(stored: Stored) -> _Payload:
    return {"axis": name_of_axes(tuple(reversed(stored["newDynamicAxes"])))}


_CONVERSIONS: dict[Op, tuple[str, Callable[[Stored], _Payload]]] = {
    Op.BatchNormalization: ("BatchNormalization", lambda stored: {"avoids_cudnn": not stored["useCuDNNEngine"]}),
    Op.Convolution: ("Convolution", _convolution),
    Op.ConvolutionSequenceShape: ("ConvolutionSequenceShape", _convolution),
    Op.Crop: ("Crop", _crop),
    Op.Pooling: ("Pooling", _pooling),
    Op.ReduceElements: ("ReduceElements", lambda x: {"axes": [{"axis": _number(axis)} for axis in x.listed("axis")]}),
    Op.Reshape: ("Reshape", _reshape),
    Op.ROIPooling: ("ROIPooling", lambda stored: {"pooling": stored["poolingType"] + 1}),
    Op.Slice: ("Slice", _slice),
    Op.Squeeze: ("Reshape", _squeeze),
    Op.Splice: ("RowStack", lambda stored: {"axis": _number(stored["axis"])}),
    Op.ToSequence: ("ToSequence", _new_axes),
    Op.TransposeAxes: ("TransposeDimensions", _transposition),
    Op.Unpooling: ("MaxUnpooling", _pooling),
    Op.Where: ("Where", _new_axes),
    Op.NoOp: ("Pass", lambda _: {}),
}
"""What a node has besides the primitive's attributes. The remaining primitives keep their names too."""


class _Flattener:
    """Opens all blocks."""

    def __init__(self, model: StoredModel, shape_of: Callable[[str], Dims | None]) -> None:
        self._model, self._shape_of = model, shape_of
        blocks = [(call.body.placeholders, call.arguments) for call in model.calls.values() if call.body]
        self._bound = {key: value for keys, values in blocks for key, value in zip(keys, values, strict=True)}
        root = model.calls[model.root]
        outputs = [self._opened(uid) for uid in self._outputs(root)]
        order = postorder(outputs, self._inputs)
        dtypes = [leaf.dtype for leaf in map(model.leaves.get, order) if leaf and leaf.kind is not Kind.CONSTANT]
        dtype = next((dtype for dtype in dtypes if dtype is not None and dtype.kind == "f"), FLOAT32)
        nodes = {uid: self._node(uid, dtype) for uid in order}
        for uid, node in nodes.items():
            node.inputs = [nodes[x].name for x in self._inputs(uid)]
        named_axes = {node.payload["axis"] for node in nodes.values() if node.kind.endswith("InputValue")}
        axes = [LegacyNode("DynamicAxis", name, dtype) for name in sorted(named_axes)]
        self.network = Network({x.name: x for x in [*axes, *nodes.values()]}, [nodes[uid].name for uid in outputs])

    def _outputs(self, call: FunctionRecord) -> list[str]:
        while call.body:
            call = self._model.calls[call.body.root]
        has_mask = call.op is Op.UnpackSequence and not call.attributes["sequenceUnpackSuppressMaskOutput"]
        return call.inputs if call.op is Op.Combine else [output_uid(call.uid, n) for n in range(1 + has_mask)]

    def _opened(self, uid: str) -> str:
        while True:
            call, position = self._model.source(uid) or (None, 0)
            if call and call.body:
                uid = self._outputs(call)[position]
            elif uid in self._bound:
                uid = self._bound[uid]
            else:
                return uid

    def _inputs(self, uid: str) -> list[str]:
        call, position = self._model.source(uid) or (None, 0)
        if call is None or position:
            return [output_uid(call.uid)] if call else []
        inputs = [self._opened(x) for x in call.inputs]
        order = INPUT_ORDERS.get(call.op, ())
        return [inputs[order.index(n) if n in order else n] for n in range(len(inputs))]

    def _node(self, uid: str, dtype: DType) -> LegacyNode:
        call, position = self._model.source(uid) or (None, 0)
        if call is None:
            return _leaf(self._model.leaves[uid], dtype)
        if position:
            return LegacyNode("OutputMultiplexer", mangled(uid, call.name), dtype)
        if call.op is None:
            raise _refusal("a user function")
        kind, convert = _CONVERSIONS.get(call.op) or (_PLAIN_NAMES.get(call.op, call.op.name), lambda _: {})
        if kind not in PAYLOADS:
            raise _refusal(f"the operation {kind}")
        shapes = {"first_shape": self._shape_of(self._opened(call.inputs[0])), "output_shape": self._shape_of(uid)}
        payload = call.attributes | convert(Stored(replace(call, attributes=call.attributes | shapes), self._model))
        return LegacyNode(kind, mangled(call.uid, call.name), dtype, payload)


def _leaf(leaf: Leaf, dtype: DType) -> LegacyNode:
    name = mangled(leaf.uid, leaf.name)
    if leaf.value is not None:
        stored = {"rate": leaf.kind is Kind.PARAMETER, "shape": leaf.shape, "value": leaf.value.astype(dtype)}
        return LegacyNode("LearnableParameter", name, dtype, stored)
    if leaf.kind is Kind.PLACEHOLDER or not leaf.axes or min(leaf.shape or (0,)) < 0:
        raise _refusal(f"{leaf.name or leaf.uid!r}, since every input needs a batch axis and a fixed shape")
    payload = {"shape": leaf.shape, "axis": name_of_axes(leaf.axes), "rate": leaf.needs_gradient}
    return LegacyNode("SparseInputValue" if leaf.is_sparse else "InputValue", name, dtype, payload)
