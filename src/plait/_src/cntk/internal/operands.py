"""Making variables, functions and values from what a user passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.cntk.dialect.operations import constant
from plait._src.cntk.internal.settings import sanitize_dtype_numpy
from plait._src.engine.runtime.devices import DeviceDescriptor
from plait._src.engine.runtime.values import MinibatchData, Value
from plait._src.engine.runtime.views import NDArrayView
from plait._src.model.graph.feeding import Feeder
from plait._src.model.graph.function import Function
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import combine


@entry_point
def get_data_type(*args: Any) -> Any:
    """The widest type among the variables and values, or without any, among the arrays. None if none is known yet."""
    declared, plain = set(), set()
    for arg in args:
        if isinstance(arg, Variable | Function | Value | NDArrayView):
            declared.add(arg.dtype)
        else:
            plain.add(arg.dtype if isinstance(arg, np.ndarray | np.floating) else np.float32)
    types = [sanitize_dtype_numpy(dtype) for dtype in declared - {None} or plain]
    return np.result_type(*types).type if types else None


@entry_point
def sanitize_input(arg: Any, fallback_dtype: Any = np.float32, reshape: Any = None) -> Any:
    """A variable or a function as it is, and a constant for numbers."""
    if isinstance(arg, Variable | Function):
        return arg
    operand = constant(arg, dtype=fallback_dtype)
    return constant(operand.value.reshape(reshape), dtype=operand.dtype) if reshape else operand


@entry_point
def sanitize_function(arg: Any) -> Function:
    """A function, or one whose output is the variable."""
    if not isinstance(arg, Variable | Function):
        raise ArgumentError(f"expected a variable or a function, not {arg!r}")
    return arg if isinstance(arg, Function) else combine([arg])


@entry_point
def sanitize_batch(
    var: Variable, batch: Any, seq_starts: Sequence[bool] | None = None, device: DeviceDescriptor | None = None
) -> Value:
    """The data as a `Value` for the variable."""
    if isinstance(batch, Value) and seq_starts is None:
        return batch
    return Value.create(var, batch, seq_starts, device)


@entry_point
def sanitize_var_map(
    op_arguments: Sequence[Variable],
    arguments: Any,
    precision: Any = None,
    device: DeviceDescriptor | None = None,
    extract_values_from_minibatch_data: bool = True,
) -> dict[Variable, Any]:
    """A `Value` for each variable, from any form of data that `eval` takes.

    As in CNTK, each has its variable's type, whatever the `precision`.
    """
    values: dict[Variable, Any] = {}
    for variable, data in Feeder([], op_arguments).by_variable(arguments).items():
        if isinstance(data, MinibatchData):
            values[variable] = data.data if extract_values_from_minibatch_data else data
        else:
            values[variable] = sanitize_batch(variable, data, None, device)
    return values
