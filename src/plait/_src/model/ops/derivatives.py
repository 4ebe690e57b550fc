"""Derivatives as operations, whose results are ordinary nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.base.errors import GraphError, ShapeError, entry_point
from plait._src.engine.autodiff import jvp, vjp
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import NONE
from plait._src.engine.ir.value import Value
from plait._src.model.graph.describing import origin
from plait._src.model.graph.facts import known_axes, known_dtype, known_shape
from plait._src.model.graph.function import Function, apply, as_variable, as_variables
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import Node, sources
from plait._src.model.graph.operation import Operation, source_of
from plait._src.model.graph.promotion import is_discrete
from plait._src.model.graph.variable import Kind, Variable, new_variable
from plait._src.model.ops.leaves import combine


@dataclass(frozen=True)
class _Derivative(Operation):
    """Operands: `sources` values to differentiate at, `results` computed from them, and then the seeds."""

    sources: int
    results: int

    def marks(self, operand_count: int) -> Sequence[int]:
        return range(self.sources)

    def _models(self, operands: Sequence[Variable]) -> Sequence[Variable]:
        raise NotImplementedError

    def declared_outputs(self, node: Node, is_guess: bool) -> Sequence[Variable]:
        needed = self.needs_gradient(*node.inputs)
        return [
            new_variable(Kind.OUTPUT, "", known_shape(x), known_dtype(x), known_axes(x), needs_gradient=needed)
            for x in self._models(node.inputs)
        ]

    def dtype(self, *operands: Variable) -> None:
        return None

    def _operands(self, context: Lowering) -> tuple[Sequence[Value], Sequence[Value], Sequence[Value]]:
        """The variables' own values, because constants among those that `lower` gets were converted to one type."""
        context.stop_loops()
        values = [context[x] for x in context.node.inputs]
        return values[: self.sources], values[self.sources :][: self.results], values[self.sources + self.results :]


def _spread(seed: Value, like: Value) -> Value:
    if len(seed.shape) > len(like.shape) or like.space == NONE != seed.space:
        raise ShapeError("a tangent or cotangent has more axes than the value that it belongs to")
    return seed.cast(like.dtype).broadcast_rows(like.space).broadcast_to(like.shape)


class Pullback(_Derivative):
    """The gradient at each source, given a cotangent for each result."""

    @property
    def output_count(self) -> int:  # type: ignore[override]
        return self.sources

    def _models(self, operands: Sequence[Variable]) -> Sequence[Variable]:
        return operands[: self.sources]

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        wrt, results, seeds = self._operands(context)
        return vjp(context.build, [(y, _spread(seed, y)) for y, seed in zip(results, seeds, strict=True)], wrt)


class Pushforward(_Derivative):
    """The tangent of each result, given one for each source."""

    @property
    def output_count(self) -> int:  # type: ignore[override]
        return self.results

    def _models(self, operands: Sequence[Variable]) -> Sequence[Variable]:
        return operands[self.sources :][: self.results]

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        wrt, results, seeds = self._operands(context)
        return jvp(context.build, results, [(x, _spread(seed, x)) for x, seed in zip(wrt, seeds, strict=True)])


def pull_back(
    results: Sequence[Variable], cotangents: Sequence[Variable], wrt: Sequence[Variable]
) -> Sequence[Variable]:
    return apply(Pullback(len(wrt), len(results)), *wrt, *results, *cotangents).outputs if wrt else ()


def push_forward(
    wrt: Sequence[Variable], tangents: Sequence[Variable], results: Sequence[Variable]
) -> Sequence[Variable]:
    return apply(Pushforward(len(wrt), len(results)), *wrt, *results, *tangents).outputs


@entry_point
def gradient(
    y: Variable | Function, wrt: Variable | Function | Sequence[Variable | Function], name: str = ""
) -> Function | list[Function]:
    """The gradient of the sum of `y`, over all elements, frames and samples, as a node that can enter a loss.

    The result can be differentiated in turn, to any order.

    Args:
        y: The floating-point value to differentiate.
        wrt: An input, a parameter or any value that `y` is computed from, or a list of them. A list costs one backward
            pass in all.
        name: The name of each result.

    Returns:
        A function with the shape and the axes of `wrt`. For a list, or a function with several outputs, a list of them.

    Example:
        >>> x = P.input_variable(1)
        >>> slope = P.gradient(x * x * x, x)
        >>> slope.eval([[2]]).item(), P.gradient(slope, x).eval([[5]]).item()
        (12.0, 30.0)
    """
    result, variables = as_variable(y), as_variables(wrt)
    upstream = set(postorder([result], sources))
    if strangers := [x for x in variables if source_of(x) not in upstream]:
        raise GraphError(
            f"there is no gradient for {strangers[0]!r}: the value is not computed from it",
            notes=[f"the value is {origin(result)}", f"the other is {origin(strangers[0])}"],
        )
    if discrete := [x for x in (result, *variables) if is_discrete(x)]:
        raise GraphError(
            f"a gradient needs floating-point values, and {discrete[0]!r} holds {known_dtype(discrete[0])}",
            notes=[f"it is {origin(discrete[0])}"],
            hint="Declare it with dtype=np.float32.",
        )
    outputs = pull_back([result], [as_variable(1.0, known_dtype(result))], variables)
    gradients: list[Function] = [combine(output, name=name) for output in outputs]
    return gradients[0] if isinstance(wrt, Variable | Function) and len(gradients) == 1 else gradients
