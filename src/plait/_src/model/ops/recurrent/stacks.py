"""Stacks of standard recurrent layers whose weights lie in one tensor, in cuDNN's order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, AxisError, ShapeError, entry_point
from plait._src.engine.ir.sizes import Extent, Shape, volume
from plait._src.engine.ir.value import Value, concatenate
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.ops.sequence.rules import expect_sequence

_Tensor = TypeVar("_Tensor")
GATES = {"lstm": 4, "gru": 3, "rnnReLU": 1, "rnnTanh": 1}
MOST_LAYERS = 1000


@dataclass(frozen=True)
class CellWeights(Generic[_Tensor]):
    """For one layer in one direction. The matrices have a row for each unit of each gate."""

    input: _Tensor
    recurrent: _Tensor
    input_bias: _Tensor
    recurrent_bias: _Tensor


@dataclass(frozen=True)
class OptimizedRNNStack(Operation):
    hidden_size: int
    num_layers: int
    bidirectional: bool = False
    recurrent_op: str = "lstm"

    def __post_init__(self) -> None:
        whole_number(self.hidden_size, "hidden_size", 1)
        if whole_number(self.num_layers, "num_layers", 1) > MOST_LAYERS:
            raise ArgumentError(f"num_layers is {self.num_layers}, and the limit is {MOST_LAYERS}")
        if not isinstance(self.recurrent_op, str) or self.recurrent_op not in GATES:
            raise ArgumentError(f"recurrent_op must be one of {', '.join(GATES)}, not {self.recurrent_op!r}")

    @property
    def title(self) -> str:
        return "optimized_rnnstack"

    @property
    def directions(self) -> tuple[int, ...]:
        return (1, -1) if self.bidirectional else (1,)

    def attributes(self) -> dict[str, Any]:
        return {
            "hiddenSize": self.hidden_size,
            "numLayers": self.num_layers,
            "bidirectional": self.bidirectional,
            "recurrentOp": self.recurrent_op,
        }

    def _packed_shapes(self, input_size: Extent) -> Iterator[Shape]:
        """Two matrices for each cell in turn, and after all of those, two biases for each."""
        units, width = GATES[self.recurrent_op] * self.hidden_size, len(self.directions)
        for layer in range(self.num_layers):
            yield from [(units, width * self.hidden_size if layer else input_size), (units, self.hidden_size)] * width
        yield from [(units,)] * (2 * width * self.num_layers)

    def weight_count(self, input_size: Extent) -> Extent:
        return sum(map(volume, self._packed_shapes(input_size)))

    def layers(self, input_size: Extent, take: Callable[[Any, Any, Any], _Tensor]) -> list[list[CellWeights[_Tensor]]]:
        """The weights of each layer's directions. `take(begin, end, shape)` cuts a tensor out of the packed ones."""
        parts: list[_Tensor] = []
        begin: Extent = 0
        for shape in self._packed_shapes(input_size):
            parts.append(take(begin, begin + volume(shape), shape))
            begin += volume(shape)
        half, width = len(parts) // 2, len(self.directions)
        cells = [CellWeights(*parts[n : n + 2], *parts[half + n : half + n + 2]) for n in range(0, half, 2)]
        return [cells[n : n + width] for n in range(0, len(cells), width)]

    def shape(self, *operands: Operand) -> Dims:
        x, weights = operands
        if len(x.shape) != 1:
            raise ShapeError(f"optimized_rnnstack needs a vector for each frame, not shape {x.shape}")
        if isinstance(count := self.weight_count(x.shape[0]), int) and x.shape[0] >= 0:
            weights.settle((count // self.hidden_size, self.hidden_size))
            if min(weights.shape, default=0) >= 0 and math.prod(weights.shape) != count:
                raise ShapeError(
                    f"this optimized_rnnstack has {count} weights, which shape {weights.shape} does not hold",
                    hint=f"Declare the weights with the shape (InferredDimension, {self.hidden_size}).",
                )
        return self.guess_shape()

    def guess_shape(self, *shapes: Dims | None) -> Dims:
        return (len(self.directions) * self.hidden_size,)

    def axes(self, *operands: Axes) -> Axes:
        expect_sequence(self.title, operands[0])
        if operands[1]:
            raise AxisError("the weights of optimized_rnnstack cannot have a batch axis")
        return operands[0]

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x, weights = operands
        flat = weights.reshape([self.weight_count(x.shape[0])])
        for cells in self.layers(x.shape[0], lambda begin, end, shape: flat.slice(0, begin, end).reshape(shape)):
            x = concatenate([self._run(x, *pair) for pair in zip(cells, self.directions, strict=True)], 0)
        return x

    def _gates(self, joined: Value) -> list[Value]:
        size = self.hidden_size
        return [joined.slice(0, n * size, (n + 1) * size) for n in range(GATES[self.recurrent_op])]

    def _run(self, x: Value, cell: CellWeights[Value], direction: int) -> Value:
        build, state = x.build, x.type.with_shape((self.hidden_size,))
        output = build.declare(state)
        previous = output.shift(direction)
        from_input, from_state = x @ cell.input.transpose((1, 0)), previous @ cell.recurrent.transpose((1, 0))
        if self.recurrent_op == "gru":
            # Unlike the GRU layer, this one applies the reset gate after the product.
            inputs, states = self._gates(from_input + cell.input_bias), self._gates(from_state + cell.recurrent_bias)
            reset, update = ((inputs[n] + states[n]).map("sigmoid") for n in (0, 1))
            candidate = (inputs[2] + reset * states[2]).map("tanh")
            result = candidate + update * (previous - candidate)
        else:
            total = from_input + (cell.input_bias + cell.recurrent_bias) + from_state
            if self.recurrent_op == "lstm":
                admit, forget, candidate, emit = self._gates(total)
                memory = build.declare(state)
                kept = forget.map("sigmoid") * memory.shift(direction) + admit.map("sigmoid") * candidate.map("tanh")
                build.define(memory, kept)
                result = emit.map("sigmoid") * kept.map("tanh")
            else:
                result = total.map("relu" if self.recurrent_op == "rnnReLU" else "tanh")
        build.define(output, result)
        return result


@entry_point
def optimized_rnnstack(
    operand: TensorLike,
    weights: TensorLike,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool = False,
    recurrent_op: str = "lstm",
    name: str = "",
) -> Function:
    """A stack of standard recurrent layers, with cuDNN's equations and with all the weights in one tensor.

    The result is the last layer's output at each frame. The stack compiles like any other recurrence, and needs no GPU.
    In new code, use the layers `Recurrence` and `LSTM`.

    Args:
        operand: A sequence of vectors.
        weights: A parameter in cuDNN's order. Declare it with the shape `(InferredDimension, hidden_size)`, and it
            takes the size that it needs.
        hidden_size: The size of each layer's output, in one direction.
        num_layers: How many layers are stacked, up to 1,000.
        bidirectional: Whether each layer also runs backwards, and joins the outputs of its two directions.
        recurrent_op: The cell: "lstm", "gru", or a plain layer with its activation, "rnnReLU" or "rnnTanh".
        name: The name of the result.

    Example:
        >>> weights = P.parameter((P.InferredDimension, 4), P.glorot_uniform())
        >>> y = P.optimized_rnnstack(P.sequence.input_variable(3), weights, 4, num_layers=1, bidirectional=True)
        >>> y.shape, weights.shape
        ((8,), (72, 4))
    """
    sizes = whole_number(hidden_size, "hidden_size"), whole_number(num_layers, "num_layers")
    return apply(OptimizedRNNStack(*sizes, bool(bidirectional), recurrent_op), operand, weights, name=name)
