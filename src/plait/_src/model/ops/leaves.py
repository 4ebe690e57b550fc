"""Making the leaves of a graph, and grouping its outputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import UnsupportedError, entry_point
from plait._src.engine.ir.types import FLOAT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.devices import DeviceDescriptor
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.cloning import make_block
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dialects import speaking, spoken_dialect
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE, as_dims, as_dtype_in, as_real_dtype
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function, apply, as_variable, as_variables, function_of
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import Node, placeholders_under
from plait._src.model.graph.operation import Combine, NoOp, Operand, Operation
from plait._src.model.graph.variable import (
    DEFAULT_DTYPE,
    Constant,
    Kind,
    Parameter,
    Variable,
    as_axes,
    checked_name,
    new_variable,
)


@entry_point
def input_variable(
    shape: Any,
    dtype: Any = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Sequence[Axis] = (Axis.default_batch_axis(),),
    name: str = "",
) -> Variable:
    """An input that takes a batch of samples, each of this shape. For ids, give it `dtype=np.int64`."""
    dtype = resolve_default(input_variable, "dtype", dtype)
    with speaking(spoken_dialect()):
        return Variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


input = input_variable


def _known_dims(shape: Any) -> Dims | None:
    return None if shape is None or (isinstance(shape, tuple) and shape == UNKNOWN_SHAPE) else as_dims(shape)


@entry_point
def output_variable(
    shape: Any, dtype: Any, dynamic_axes: Sequence[Axis], needs_gradient: bool = True, name: str = ""
) -> Variable:
    """The description of an output, for `UserFunction.infer_outputs` to return."""
    element_type = None if dtype is None else as_dtype_in(spoken_dialect(), dtype)
    dims, axes = _known_dims(shape), as_axes(dynamic_axes)
    return new_variable(Kind.OUTPUT, name, dims, element_type, axes, needs_gradient=bool(needs_gradient))


@entry_point
def placeholder(shape: Any = None, dynamic_axes: Sequence[Axis] | None = None, name: str = "") -> Variable:
    """A stand-in for a value that is supplied later, by `Function.replace_placeholders` or by a call."""
    if isinstance(shape, str) and not name:
        shape, name = None, shape
    return new_variable(Kind.PLACEHOLDER, name, _known_dims(shape), None, as_axes(dynamic_axes))


@entry_point
def parameter(
    shape: Any = None, init: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Parameter:
    """A learned value. `init` is a number, an array or an initializer."""
    with speaking(spoken_dialect()):
        return Parameter(_shape_beside(init, shape), init, dtype, device, name)


@entry_point
def constant(
    value: Any = None, shape: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Constant:
    """A value that is not learned."""
    with speaking(spoken_dialect()):
        return Constant(value, _shape_beside(value, shape), dtype, device, name)


def _shape_beside(value: Any, shape: Any) -> Any:
    """In CNTK an array keeps its own shape, whatever is stated. Keras states () for every list."""
    is_array = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return None if is_array and spoken_dialect().is_cntk else shape


def _listed(operands: Sequence[Any]) -> tuple[Variable, ...]:
    return as_variables(operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands)


@entry_point
def combine(*operands: Any, **kw_name: str) -> Function:
    """One function with the outputs of all the operands, which may also be given as one list. Takes a `name`."""
    return apply(Combine(), *_listed(operands), **kw_name)


@entry_point
def alias(x: Any, name: str = "") -> Function:
    """The same value under another name."""
    return apply(NoOp(), x, name=name)


@entry_point
def as_composite(root_function: Function, name: str = "") -> Function:
    """The whole graph under one operation, such as one that a search found."""
    return function_of(node_of(root_function), name=checked_name(name))


@entry_point
def as_block(
    composite: Function,
    block_arguments_map: Sequence[tuple[Variable, Any]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """Wrap a graph as one operation. The map pairs each of its placeholders with the value that it stands for."""
    arguments = [(placeholder, as_variable(value)) for placeholder, value in block_arguments_map]
    # A value may be its own placeholder, or be computed from it. Bound as it is, that would stand for itself.
    outside = set(placeholders_under(Node(Combine(), [value for _, value in arguments])))
    in_use = any(placeholder in outside for placeholder, _ in arguments)
    block = make_block(node_of(composite), arguments, block_op_name, block_instance_name, body_is_in_use=in_use)
    return function_of(block)


@dataclass(frozen=True)
class CustomProxyOp(Operation):
    """Stands for an operation that another runtime implements."""

    custom_op: str
    output_shape: Dims
    output_dtype: DType

    def shape(self, *operands: Operand) -> Dims:
        return self.output_shape

    def dtype(self, *operands: Variable) -> DType:
        return self.output_dtype

    def lower(self, context: Lowering, *operands: Value) -> Value:
        raise UnsupportedError(
            f"custom_proxy_op {self.custom_op!r} only marks a place for another runtime, and cannot be evaluated",
            hint="To compute it here, write a UserFunction.",
        )

    def attributes(self) -> dict[str, Any]:
        code = 2 if self.output_dtype == FLOAT64 else 1
        return {"customOp": self.custom_op, "outputShape": self.output_shape, "newDataType": code}


@entry_point
def custom_proxy_op(
    custom_op: str, output_shape: Any, output_data_type: Any, *operands: Any, **kw_name: str
) -> Function:
    """A stand-in for an operation that another runtime implements. It can be saved, and not evaluated."""
    operation = CustomProxyOp(custom_op, as_dims(output_shape), as_real_dtype(output_data_type))
    return apply(operation, *_listed(operands), **kw_name)


def associative_multi_arg(f: Callable[..., Function]) -> Callable[..., Function]:
    """Extend an associative operation `f(left, right, name)` to any number of operands."""

    def combined(operands: Sequence[Any], name: str) -> Any:
        if len(operands) == 1:
            return operands[0]
        half = len(operands) // 2
        return f(combined(operands[:half], ""), combined(operands[half:], ""), name=name)

    signature = inspect.signature(f)

    @entry_point
    @functools.wraps(f)
    def operation(*operands: Any, name: str = "", **named: Any) -> Any:
        if not name and len(operands) > 2 and isinstance(operands[-1], str):
            operands, name = operands[:-1], operands[-1]
        return combined(signature.bind(*operands, **named).args if named or len(operands) < 2 else operands, name)

    return operation


__all__ = [
    "alias",
    "as_block",
    "as_composite",
    "associative_multi_arg",
    "combine",
    "constant",
    "custom_proxy_op",
    "input",
    "input_variable",
    "output_variable",
    "parameter",
    "placeholder",
]
