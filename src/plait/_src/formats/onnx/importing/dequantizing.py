"""Moving the scales of a quantised graph up to the integers that they belong to.

A quantiser multiplies integers first and scales the result, which leaves no place where a weight is a real number.

    Before:  Cast(MatMulInteger(a, b, a0, b0)) * (s * t)     DequantizeLinear(Gather(w, ids), s, w0)
    After:   MatMul(DequantizeLinear(a, s, a0), DequantizeLinear(b, t, b0))     Gather(DequantizeLinear(w, s, w0), ids)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx import NodeProto, TensorProto, helper

from plait._src.engine.ir.sizes import Shape
from plait._src.formats.onnx import UNNAMED

_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_MOVES = ("Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_MOST_MOVES = 8
_REAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)


def with_real_weights(nodes: Sequence[NodeProto], shape_of: Callable[[str], Shape | None]) -> list[NodeProto]:
    """The nodes that are no longer read stay in the list. `shape_of` knows the values that the graph is given."""
    graph = _Graph(nodes, shape_of)
    return [new for node in nodes for new in graph.scaled_product(node) or graph.scaled_move(node) or [node]]


class _Graph:
    def __init__(self, nodes: Sequence[NodeProto], shape_of: Callable[[str], Shape | None]) -> None:
        self._producers = {name: node for node in nodes for name in node.output if name and not node.domain}
        self._given_shape = shape_of

    def _made_by(self, name: str, *operators: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node is not None and node.op_type in operators and node.input else None

    def _shape(self, name: str) -> Shape | None:
        if (node := self._producers.get(name)) is None:
            return self._given_shape(name)
        if node.op_type == "DynamicQuantizeLinear" and name != node.output[0]:
            return ()
        if node.op_type == "Constant" and [each.name for each in node.attribute] == ["value"]:
            return tuple(node.attribute[0].t.dims)
        return None

    def _is_single(self, name: str) -> bool:
        """An absent zero point counts as one number."""
        shape = self._shape(name) if name else ()
        return shape is not None and len(shape) < 2 and math.prod(shape) == 1

    def scaled_product(self, node: NodeProto) -> list[NodeProto] | None:
        if node.op_type != "Mul" or node.domain or len(node.input) != 2 or len(node.output) != 1:
            return None
        for first, second in (node.input, node.input[::-1]):
            cast, scales = self._made_by(first, "Cast"), self._made_by(second, "Mul")
            if cast is None or scales is None or len(scales.input) != 2:
                continue
            product = self._made_by(cast.input[0], *_PRODUCTS)
            is_real = any(each.name == "to" and each.i in _REAL_TYPES for each in cast.attribute)
            if product is not None and is_real and len(product.input) > 1:
                return self._real_product(product, scales.input, node)
        return None

    def _real_product(self, product: NodeProto, scales: Sequence[str], result: NodeProto) -> list[NodeProto] | None:
        left, right, left_zero, right_zero = [*product.input, "", ""][:4]
        left_scale, right_scale = scales
        quantizer = self._made_by(left, "DynamicQuantizeLinear", "QuantizeLinear")
        if quantizer is not None and right_scale in (*quantizer.input[1:2], *quantizer.output[1:2]):
            left_scale, right_scale = right_scale, left_scale
        if not (self._is_single(left_scale) and self._is_single(left_zero)):
            return None
        for name in (right_scale, right_zero):
            if not self._is_single(name) and not (
                product.op_type == "MatMulInteger" and self._is_by_columns(name, right)
            ):
                return None
        stem = UNNAMED + result.output[0]
        names = [f"{stem}/left", f"{stem}/right"]
        real = helper.make_node(_PRODUCTS[product.op_type], names, [stem], product.name)
        real.attribute.extend(product.attribute)
        return [
            *self._dequantized(left, left_scale, left_zero, names[0]),
            *self._dequantized(right, right_scale, right_zero, names[1]),
            real,
            helper.make_node("Identity", [stem], result.output, result.name),
        ]

    def _is_by_columns(self, setting: str, matrix: str) -> bool:
        shape = self._shape(matrix)
        return shape is not None and len(shape) > 1 and self._shape(setting) == shape[-1:]

    def scaled_move(self, node: NodeProto) -> list[NodeProto] | None:
        if node.op_type != "DequantizeLinear" or len(node.input) < 2 or len(node.output) != 1:
            return None
        x, scale, zero = [*node.input, ""][:3]
        is_plain = all(each.name == "axis" for each in node.attribute)
        if not (is_plain and self._made_by(x, *_MOVES) and self._is_single(scale) and self._is_single(zero)):
            return None
        moved = UNNAMED + node.output[0]
        return [
            *self._dequantized(x, scale, zero, moved),
            helper.make_node("Identity", [moved], node.output, node.name),
        ]

    def _dequantized(self, x: str, scale: str, zero: str, result: str) -> list[NodeProto]:
        """A single scale passes through the nodes that only move elements."""
        nodes: list[NodeProto] = []
        while len(nodes) < _MOST_MOVES and self._is_single(scale) and self._is_single(zero):
            if (move := self._made_by(x, *_MOVES)) is None:
                break
            x, source = move.input[0], f"{result}/source"
            nodes.append(helper.make_node(move.op_type, [source, *move.input[1:]], [result], move.name))
            nodes[-1].attribute.extend(move.attribute)
            result = source
        return [helper.make_node("DequantizeLinear", [x, scale, zero], [result], axis=-1), *reversed(nodes)]
