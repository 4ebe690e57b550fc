"""Comparing a network's derivatives with finite differences, and finding the operation that is wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from plait._src.base.errors import ArgumentError, GradientError, ShapeError, entry_point
from plait._src.engine.ir.types import FLOAT64
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model import ops
from plait._src.model.functional.points import Point
from plait._src.model.functional.staging import tracing
from plait._src.model.functional.tracing.trace import Argument
from plait._src.model.functional.trees import Tree, flatten
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.describing import origin
from plait._src.model.graph.evaluation import leaves_of
from plait._src.model.graph.facts import nodes_behind
from plait._src.model.graph.function import Feed, Function, as_variables
from plait._src.model.graph.node import Block, Node
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.promotion import is_real
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.derivatives import gradient

_STEPS = (1e-5, 1e-3, 1e-7, 1e-2)
"""The first suits float64. The others get past a nearby kink, or code that rounds to float32."""
_ORDINALS = {1: "first", 2: "second"}

Data = dict[Variable, Any]
"""For each input, an array or a list of arrays, as `eval` gives them."""


@dataclass(frozen=True)
class _Mismatch:
    order: int
    variable: Variable
    computed: float
    measured: float


class _Problem:
    """A copy of a graph in which everything to perturb is an input, in float64 if its operations allow that."""

    def __init__(self, outputs: Sequence[Variable], data: Data, wrt: Sequence[Variable]) -> None:
        try:
            self._copy(outputs, data, wrt, FLOAT64)
        except ShapeError:  # A cast or a user function insists on float32.
            self._copy(outputs, data, wrt, None)
        self.wrt = {self._inputs[x]: x for x in wrt}

    def _copy(self, outputs: Sequence[Variable], data: Data, wrt: Sequence[Variable], dtype: Any) -> None:
        types = {x: dtype if dtype is not None and is_real(x) else x.dtype for x in data}
        self._inputs = {x: Variable(x.shape, types[x], x in wrt, False, x.dynamic_axes, x.name) for x in data}
        self.outputs = ops.combine(outputs).clone("share", self._inputs).outputs
        self.data = {self._inputs[x]: value for x, value in data.items()}

    def mismatch(self, order: int, tolerance: float, rng: np.random.Generator) -> _Mismatch | None:
        outputs = list(self.outputs)
        for level in range(1, order + 1):
            used = set(leaves_of(outputs))
            if not (wrt := [x for x in self.wrt if x in used]):
                break
            scalar = _random_scalar(outputs, rng)
            outputs = [g.output for g in gradient(scalar, wrt)]
            gradients = ops.combine(outputs).forward(self.data)[1]
            for x, g in zip(wrt, outputs, strict=True):
                # Along one random direction a small error can cancel. One that scales the gradient cannot, uphill.
                anywhere = _each(lambda part: rng.normal(size=part.shape), gradients[g])
                uphill = _each(lambda part: np.copysign(rng.normal(size=part.shape), part), gradients[g])
                for direction in (anywhere, uphill):
                    if found := self._disagreement(scalar, x, gradients[g], direction, tolerance):
                        return _Mismatch(level, self.wrt[x], *found)
        return None

    def _disagreement(
        self, scalar: Function, x: Variable, slopes: Any, direction: Any, tolerance: float
    ) -> tuple[float, float] | None:
        """The computed and the measured derivative along a direction, unless they agree at some step."""
        terms = np.concatenate([np.ravel(part) for part in _parts(_each(np.multiply, slopes, direction))])
        computed, scale, found = float(terms.sum()), float(np.linalg.norm(terms)), []
        for measured, noise in self._differences(scalar, x, direction):
            if abs(computed - measured) <= tolerance * max(abs(measured), scale) + noise:
                return None
            found.append(measured)
        return computed, float(np.median(found))

    def _differences(self, scalar: Function, x: Variable, direction: Any) -> Iterator[tuple[float, float]]:
        """Central differences, each with the part of it that could be rounding."""
        for step in _STEPS if scalar.dtype == np.float64 else _STEPS[1::2]:
            moved = (_each(lambda a, b, h=h: a + h * b, self.data[x], direction) for h in (step, -step))
            above, below = (float(scalar.eval({**self.data, x: value})) for value in moved)
            yield (above - below) / (2 * step), 4 * float(np.finfo(scalar.dtype).eps) * abs(above) / step


def _parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _each(function: Any, *values: Any) -> Any:
    return list(map(function, *values)) if isinstance(values[0], list) else function(*values)


def _random_scalar(outputs: Sequence[Variable], rng: np.random.Generator) -> Function:
    """A smooth function of all the outputs. Being curved, it gives each sample and frame a cotangent of its own."""
    total: Any = 0
    for y in outputs:
        weights = rng.uniform(0.5, 1.5, [max(size, 1) for size in y.shape]) * rng.choice([-1, 1])
        term = ops.reduce_sum(weights * (y + ops.tanh(y) / 2), axis=Axis.all_axes() if y.dynamic_axes else None)
        total = total + ops.cast(term, outputs[0].dtype)
    return total


def _values_of(variables: Sequence[Variable], arguments: Any) -> Data:
    """Evaluated through an operation, so that sparse data comes back dense."""
    copies = [(x * 1).output for x in variables]
    values = ops.combine(copies).forward(arguments)[1]
    return {x: values[copy] for x, copy in zip(variables, copies, strict=True)}


def _culprit(
    outputs: Sequence[Variable], data: Data, order: int, tolerance: float, rng: np.random.Generator
) -> tuple[Node, int, _Mismatch] | None:
    """The first operation that fails the check by itself, on the values that it gets in the network."""
    nodes = [node for node in nodes_behind(outputs) if not isinstance(node.operation, Block)]
    operands = list(dict.fromkeys(x for node in nodes for x in node.inputs if not source_of(x).is_constant))
    values = _values_of(operands, data)
    for node in nodes:
        given = {x: values[x] for x in node.inputs if x in values}
        wrt = [x for x in given if x.needs_gradient]
        if wrt and (found := _Problem(node.outputs, given, wrt).mismatch(order, tolerance, rng)):
            return node, node.inputs.index(found.variable), found
    return None


def _as_graph(function: Any, arguments: Any) -> tuple[Sequence[Variable], Data, list[Variable]]:
    """With the data of all inputs, and those inputs that stand for the arguments."""
    leaves, structure = flatten(tuple(arguments) if isinstance(arguments, tuple | list) else (arguments,))
    reals = {n: np.asarray(x, FLOAT64) for n, x in enumerate(map(dense_array, leaves)) if x.dtype.kind == "f"}

    def of_reals(arrays: list[Any]) -> Any:
        given = dict(zip(reals, arrays, strict=True))
        return function(*structure.fill(given.get(n, leaf) for n, leaf in enumerate(leaves)))

    with tracing(function, list(reals.values())):
        at = Point(of_reals, [list(reals.values())], {}, 0, has_aux=False)
    return at.outputs, {x: x.array for x in leaves_of(at.outputs) if isinstance(x, Argument)}, at.arguments


@entry_point
def check_gradients(
    function: Function | Variable | Callable[..., Any],
    arguments: Feed | Tree = None,
    wrt: Variable | Sequence[Variable] | None = None,
    order: Literal[1, 2] = 1,
    tolerance: float = 1e-4,
    seed: int = 0,
) -> None:
    """Compare derivatives with finite differences, and raise `GradientError` if they differ.

    The check runs along random directions, on a float64 copy in inference mode, and changes nothing. A kink at the very
    values given, or a `stop_gradient`, also counts as a difference.

    Args:
        function: A network, or a Python function of arrays.
        arguments: For a network, a batch for each input, as for `eval`. For a Python function, a tuple of its
            arguments.
        wrt: The inputs and parameters to check. None is every parameter and every input that needs a gradient, or else
            the dense inputs; for a Python function, its floating-point arguments too.
        order: 1 for first derivatives, or 2 for second ones as well.
        tolerance: The relative difference that is allowed.
        seed: Fixes the random directions.

    Raises:
        GradientError: It names the operation and the line at fault.

    Example:
        >>> P.check_gradients(P.layers.Dense(2, P.tanh)(P.input_variable(3)), np.ones((1, 3)))
        >>> P.check_gradients(lambda x: x * P.stop_gradient(x), (np.ones(2),))
        Traceback (most recent call last):
        plait...GradientError: the first derivative of ... is wrong...
    """
    if order not in _ORDINALS:
        raise ArgumentError(f"the order must be 1 or 2, not {order!r}")
    if isinstance(function, Function | Variable):
        outputs: Sequence[Variable] = as_variables(function)
        given: list[Variable] = []
    else:
        outputs, arguments, given = _as_graph(function, arguments)
    leaves = [x for x in leaves_of(outputs) if not x.is_constant]
    trainable = [x for x in leaves if x.needs_gradient or x in given]
    trainable = trainable or [x for x in leaves if not x.is_sparse and is_real(x)]
    variables = trainable if wrt is None else as_variables(wrt)
    if not variables or any(x not in leaves for x in variables):
        raise ArgumentError(
            "check_gradients needs inputs or parameters of the function to check",
            hint="Name them in wrt.",
        )
    problem, rng = _Problem(outputs, _values_of(leaves, arguments), variables), np.random.default_rng(seed)
    if (found := problem.mismatch(order, tolerance, rng)) is None:
        return
    notes = [f"it shows in the derivative for {origin(found.variable)}"]
    hint = "A jump or a kink at these very values, or a stop_gradient, also looks like this."
    what, at = "the network", None
    if blamed := _culprit(problem.outputs, problem.data, found.order, tolerance, rng):
        node, position, found = blamed
        what, at = node.operation.title + (f" {node.name!r}" if node.name else ""), node.location
        notes.append(f"it is wrong for operand {position + 1}")
    notes.append(
        f"along a random direction it is {found.computed:.6g}, and finite differences give {found.measured:.6g}"
    )
    raise GradientError(f"the {_ORDINALS[found.order]} derivative of {what} is wrong", at=at, notes=notes, hint=hint)
