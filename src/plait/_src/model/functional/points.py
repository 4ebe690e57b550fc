"""One call of the user's function, and its derivatives there.

They are taken at fresh aliases of the arguments, so nested calls cannot confuse their perturbations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model import ops
from plait._src.model.functional.arrays.boundary import as_array
from plait._src.model.functional.arrays.operands import is_graph_value
from plait._src.model.functional.arrays.traced import Traced
from plait._src.model.functional.staging import call_as_array_code, is_symbolic, variable_for
from plait._src.model.functional.tracing.trace import running
from plait._src.model.functional.trees import flatten, map_leaves
from plait._src.model.graph.describing import origin
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.derivatives import pull_back, push_forward

ArgNums = int | tuple[int, ...]


def chosen(args: Sequence[Any], argnums: ArgNums) -> Any:
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if any(not -len(args) <= n < len(args) for n in numbers) or len({n % len(args) for n in numbers}) < len(numbers):
        raise ArgumentError(f"argnums is {argnums}, and the call has {len(args)} positional arguments")
    return args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in argnums)


def check_is_real(leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        if isinstance(leaf, Traced):
            is_real = leaf.dtype.kind == "f"
        else:
            is_numeric = isinstance(leaf, float) or hasattr(leaf, "__array__")
            is_real = is_symbolic(leaf) or (is_numeric and dense_array(leaf).dtype.kind == "f")
        if not is_real:
            found = f"an array of {leaf.dtype}" if isinstance(leaf, np.ndarray | Traced) else repr(leaf)
            raise ArgumentError(
                f"a derivative needs floating-point numbers, and got {found}",
                hint="Write 3.0 for 3, or use astype(float)."
                if isinstance(leaf, int | np.generic | np.ndarray | Traced)
                else "Pass arrays, or tuples, lists and dicts of them.",
            )


def fitted(seed: Any, primal: Variable, what: str) -> Variable:
    variable = variable_for(seed, primal.dtype)
    if not variable.shape and primal.shape and math.prod(primal.shape) == 1:
        return ops.reshape(variable, primal.shape).output
    if variable.shape != primal.shape:
        raise ShapeError(f"a {what} of shape {variable.shape} cannot go with a value of shape {primal.shape}")
    return variable


class Point:
    """Calls `function`, in the trace that is running. Arguments other than those of `argnums` stay as they are."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: ArgNums, has_aux: bool
    ) -> None:
        trace = running.get()
        assert trace is not None
        leaves, self.wrt_structure = flatten(chosen(args, argnums))
        check_is_real(leaves)
        # Arrays take the element type of a graph that they join.
        joined = next((x.dtype for x in trace.given if is_graph_value(x) and np.dtype(x.dtype).kind == "f"), None)
        self.arguments = [variable_for(leaf, joined) for leaf in leaves]
        self.wrt = [ops.alias(x).output for x in self.arguments]
        changed = self.wrt_structure.fill(map(_as_argument, self.wrt, leaves))
        given = [arg if trace.has_numbers else map_leaves(as_array, arg) for arg in args]
        for position, tree in [(argnums, changed)] if isinstance(argnums, int) else zip(argnums, changed, strict=True):
            given[position] = tree
        trace.perturbed.update(self.wrt)
        try:
            result, self.aux = call_as_array_code(function, *given, **kwargs), None
        finally:
            trace.perturbed.difference_update(self.wrt)
        if has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ArgumentError("with has_aux, the function must return a pair: its value, and anything else")
            result, self.aux = result
        outputs, self.output_structure = flatten(result)
        if not outputs:
            raise ArgumentError(f"the function returned {result!r}, and so has no derivative")
        self.outputs = [variable_for(y, trace.dtype if type(y) in (float, int) else None) for y in outputs]

    @property
    def value(self) -> Any:
        return self.output_structure.fill(self.outputs)

    def scalar(self) -> Variable:
        """The only result. One of a single element counts, whatever its shape."""
        y = self.outputs[0]
        if self.output_structure.kind is not None or math.prod(y.shape) != 1:
            found = f"shape {y.shape}" if self.output_structure.kind is None else str(self.output_structure)
            raise ShapeError(
                f"a gradient needs a function with one scalar result, and this returns {found}",
                notes=[f"the result is {origin(y)}"],
                hint="Sum it, use jacobian, or return extra values with has_aux=True.",
            )
        return ops.reshape(y, ()).output if y.shape else y

    def pull(self, cotangents: Sequence[Any]) -> Sequence[Variable]:
        seeds = [fitted(cotangent, y, "cotangent") for cotangent, y in zip(cotangents, self.outputs, strict=True)]
        return pull_back(self.outputs, seeds, self.wrt)

    def push(self, tangents: Sequence[Any], results: Sequence[Variable]) -> Sequence[Variable]:
        seeds = [fitted(tangent, x, "tangent") for tangent, x in zip(tangents, self.wrt, strict=True)]
        return push_forward(self.wrt, seeds, results)


def _as_argument(alias: Variable, leaf: Any) -> Any:
    argument = as_array(alias)
    if isinstance(argument, Traced):
        argument.is_weak = type(leaf) is float or (isinstance(leaf, Traced) and leaf.is_weak)
    return argument
