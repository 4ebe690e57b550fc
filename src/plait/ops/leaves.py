"""Making the leaves of a graph, and grouping its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait.graph.axis import Axis
from plait.graph.cloning import make_block
from plait.graph.dimensions import as_dims
from plait.graph.function import Function, apply, as_variable, as_variables
from plait.graph.operation import Combine
from plait.graph.variable import Constant, Kind, Parameter, Variable, as_axes
from plait.ir.errors import entry_point
from plait.runtime.devices import DeviceDescriptor


@entry_point
def input_variable(
    shape: Any,
    dtype: Any = None,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Sequence[Axis] = (Axis.default_batch_axis(),),
    name: str = "",
) -> Variable:
    """An input that takes a batch of samples, each of this shape."""
    return Variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


@entry_point
def placeholder(shape: Any = None, dynamic_axes: Sequence[Axis] | None = None, name: str = "") -> Variable:
    """A stand-in for a value that is supplied later, by `Function.replace_placeholders` or by a call."""
    return Variable._make(
        Kind.PLACEHOLDER, name, None if shape is None else as_dims(shape), None, as_axes(dynamic_axes)
    )


@entry_point
def parameter(
    shape: Any = None, init: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Parameter:
    """A learned value. `init` is a number, an array or an initializer."""
    return Parameter(shape, init, dtype, device, name)


@entry_point
def constant(
    value: Any = None, shape: Any = None, dtype: Any = None, device: DeviceDescriptor | None = None, name: str = ""
) -> Constant:
    """A value that is not learned."""
    return Constant(value, shape, dtype, device, name)


@entry_point
def combine(*operands: Any, name: str = "") -> Function:
    """One function with the outputs of all the operands, which may also be given as one list."""
    listed = operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    return apply(Combine(), *as_variables(listed), name=name)


@entry_point
def as_block(
    composite: Function,
    block_arguments_map: Sequence[tuple[Variable, Any]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """Wrap a graph as one operation. The map pairs each of its placeholders with the value that it stands for."""
    arguments = [(placeholder, as_variable(value)) for placeholder, value in block_arguments_map]
    return Function._of(make_block(composite._node, arguments, block_op_name, block_instance_name))


__all__ = ["as_block", "combine", "constant", "input_variable", "parameter", "placeholder"]
