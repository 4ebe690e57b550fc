"""Operators that ONNX itself defines in terms of others."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import FunctionProto, NodeProto

from plait._src.base.errors import UnsupportedError
from plait._src.formats.onnx.importing.calls import OperatorCall
from plait._src.formats.onnx.importing.tensors import Tensor


def definition(call: OperatorCall, node: NodeProto) -> FunctionProto:
    """The function that a node stands for."""
    # The package's type stubs lack the methods for functions.
    schema: Any = onnx.defs.get_schema(call.operator, call.opset) if onnx.defs.has(call.operator, call.opset) else None
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        raise UnsupportedError("Plait cannot express this operator")
    inputs = [name if item is not None else "" for name, item in zip(node.input, call.items, strict=True)]
    plain = NodeProto(op_type=node.op_type, input=inputs, output=node.output)
    for name, attribute in call.attributes.items():
        plain.attribute.add().CopyFrom(attribute)
        plain.attribute[-1].name = name
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": call.opset}
    onnx.checker.check_node(plain, context)
    if schema.has_context_dependent_function:
        version = max(n for n in schema.context_dependent_function_opset_versions if n <= call.opset)
        types = [_type_of(call.optional(n)).SerializeToString() for n in range(len(inputs))]
        body = schema.get_context_dependent_function_with_opset_version(version, plain.SerializeToString(), types)
    else:
        body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    if not (function := FunctionProto.FromString(body)).node:
        raise UnsupportedError("Plait cannot express this operator with these attributes")
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.type
    )
    return function


def _type_of(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)
