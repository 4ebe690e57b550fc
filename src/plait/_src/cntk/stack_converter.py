"""Rewriting `optimized_rnnstack` as ordinary layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from plait._src.base.errors import GraphError, entry_point
from plait._src.cntk.converter import convert
from plait._src.engine.ir.types import Array
from plait._src.model import ops
from plait._src.model.graph.defaults import default_options
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Parameter, Stored
from plait._src.model.layers.cells import LSTM, RNNStep
from plait._src.model.layers.recurrence import Recurrence
from plait._src.model.ops.recurrent.stacks import CellWeights, OptimizedRNNStack


@entry_point
def convert_optimized_rnnstack(cudnn_model: Function) -> Function:
    """A copy of `cudnn_model` with each `optimized_rnnstack` as `Recurrence` layers that hold copies of its weights.

    Plait runs either form. This one also runs in CNTK without a GPU. Stacks that shared weights still share them.

    Example:
        >>> weights = P.parameter((P.InferredDimension, 1), init=0.1)
        >>> stack = P.optimized_rnnstack(P.sequence.input_variable(2), weights, 3, 1)
        >>> layers, data = P.misc.convert_optimized_rnnstack(stack), [np.ones((4, 2))]
        >>> sorted(p.name for p in layers.parameters), np.allclose(layers.eval(data), stack.eval(data), atol=1e-6)
        (['H', 'W', 'b'], True)
    """
    converted: dict[tuple[Stored, OptimizedRNNStack], Function] = {}

    def as_layers(stack: Function) -> Any:
        node = node_of(stack)
        operation, x, weights = node.operation, node.inputs[0], source_of(node.inputs[1])
        assert isinstance(operation, OptimizedRNNStack)
        if not isinstance(weights, Stored) or min(x.shape) < 0:
            raise GraphError(
                "to be converted, optimized_rnnstack needs stored weights and an input of known size", at=node.location
            )
        if (weights, operation) not in converted:
            converted[weights, operation] = _layers(operation, weights, x.shape[0], stack.name)
        return converted[weights, operation](x)

    return convert(
        cudnn_model,
        lambda x: isinstance(x, Function) and isinstance(node_of(x).operation, OptimizedRNNStack),
        as_layers,
    )


def _layers(stack: OptimizedRNNStack, weights: Stored, input_size: int, name: str) -> Function:
    flat, x = weights.value.reshape(-1), ops.placeholder()
    result: Any = x
    for number, cells in enumerate(stack.layers(input_size, lambda begin, end, shape: flat[begin:end].reshape(shape))):
        outputs = []
        for cell, direction in zip(cells, stack.directions, strict=True):
            mark = ("fw" if direction > 0 else "bw") if stack.bidirectional else ""
            step = _step(stack, cell, f"{name}_{mark}{number}")
            outputs.append(Recurrence(step, go_backwards=direction < 0, initial_state=0)(result))
        result = ops.splice(*outputs) if stack.bidirectional else outputs[0]
    function: Function = result.clone("freeze") if weights.is_constant else result
    return function


def _step(stack: OptimizedRNNStack, cell: CellWeights[Array], name: str) -> Any:
    if stack.recurrent_op == "gru":
        return _gru_step(cell, stack.hidden_size, name)
    rows = np.arange(len(cell.input))
    with default_options(dtype=cell.input.dtype.type, enable_self_stabilization=False, use_peepholes=False):
        if stack.recurrent_op == "lstm":
            # The layer has its candidate before its forget gate.
            step, rows = (
                LSTM(stack.hidden_size, activation=ops.tanh, name=name),
                rows.reshape(4, -1)[[0, 2, 1, 3]].ravel(),
            )
        else:
            activation = ops.relu if stack.recurrent_op == "rnnReLU" else ops.tanh
            step = RNNStep(stack.hidden_size, activation=activation, name=name)
    step.W.value, step.H.value = cell.input[rows].T, cell.recurrent[rows].T
    step.b.value = (cell.input_bias + cell.recurrent_bias)[rows]
    return step


def _gru_step(cell: CellWeights[Array], size: int, name: str) -> Any:
    """The GRU layer will not do: it applies the reset gate before the product."""
    arrays = {"W": cell.input.T, "b": cell.input_bias, "H": cell.recurrent.T, "bH": cell.recurrent_bias}
    W, b, H, bH = (Parameter(init=array, dtype=None, name=label) for label, array in arrays.items())

    def step(previous: Any, x: Any) -> Any:
        inputs, states = x @ W + b, previous @ H + bH
        gates = ops.sigmoid(inputs[: 2 * size] + states[: 2 * size])
        candidate = ops.tanh(inputs[2 * size :] + gates[:size] * states[2 * size :])
        return candidate + gates[size:] * (previous - candidate)

    return ops.functions.BlockFunction("GRU", name)(step)
