"""`grad` and its relatives, with JAX's calling conventions.

Each differentiates at fresh aliases of its arguments, so nested calls cannot confuse their perturbations.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, ShapeError, entry_point
from plait._src.model import ops
from plait._src.model.functional.staging import (
    Transformation,
    as_symbolic,
    call_as_array_code,
    is_staged,
    is_symbolic,
    is_traced,
)
from plait._src.model.functional.trees import Structure, flatten, flatten_like, map_leaves
from plait._src.model.graph.describing import origin
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.derivatives import pull_back, push_forward

ArgNums = int | tuple[int, ...]


def _chosen(args: Sequence[Any], argnums: ArgNums) -> Any:
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if any(not -len(args) <= n < len(args) for n in numbers) or len({n % len(args) for n in numbers}) < len(numbers):
        raise ArgumentError(f"argnums is {argnums}, and the call has {len(args)} positional arguments")
    return args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in argnums)


def _check_is_real(tree: Any) -> None:
    for leaf in flatten(tree)[0]:
        if not (is_symbolic(leaf) or (is_traced(leaf) and np.asarray(leaf).dtype.kind == "f")):
            found = f"an array of {leaf.dtype}" if isinstance(leaf, np.ndarray) else repr(leaf)
            is_numeric = isinstance(leaf, int | np.generic | np.ndarray)
            raise ArgumentError(
                f"a derivative needs floating-point numbers, and got {found}",
                hint="Write 3.0 for 3, or use astype(float)."
                if is_numeric
                else "Pass arrays, or tuples, lists and dicts of them.",
            )


def _like(derivative: Any, primal: Any) -> Any:
    """Arguments of mixed precision are computed in the widest. Each derivative returns in its argument's own."""
    return derivative if type(primal) is float else derivative.astype(np.asarray(primal).dtype, copy=False)


@dataclass(frozen=True)
class _Point:
    """A call of the user's function, at aliases of the arguments to differentiate."""

    wrt: list[Variable]
    wrt_structure: Structure
    outputs: list[Variable]
    output_structure: Structure
    aux: Any

    @property
    def value(self) -> Any:
        return self.output_structure.fill(self.outputs)

    def pull(self, cotangents: Sequence[Any]) -> Any:
        seeds = [_fitted(cotangent, y, "cotangent") for cotangent, y in zip(cotangents, self.outputs, strict=True)]
        return self.wrt_structure.fill(pull_back(self.outputs, seeds, self.wrt))


def _as_scalar(y: Variable) -> Variable:
    """Indexing keeps its axis, so a result such as `x[0] * x[1]` is a scalar in all but shape."""
    return ops.reshape(y, ()).output if y.shape and all(size == 1 for size in y.shape) else y


def _fitted(seed: Any, primal: Variable, what: str) -> Variable:
    variable = as_symbolic(seed, [primal])
    if not variable.shape and math.prod(primal.shape) == 1:
        return ops.reshape(variable, primal.shape).output
    if variable.shape != primal.shape:
        raise ShapeError(f"a {what} of shape {variable.shape} cannot go with a value of shape {primal.shape}")
    return variable


@dataclass(frozen=True)
class _Derivative(Transformation):
    argnums: ArgNums
    has_aux: bool

    def point(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Point:
        leaves, structure = flatten(_chosen(args, self.argnums))
        others = flatten((args, kwargs))[0]
        wrt = [ops.alias(as_symbolic(leaf, others)).output for leaf in leaves]
        changed = [structure.fill(wrt)] if isinstance(self.argnums, int) else structure.fill(wrt)
        arguments = list(args)
        for position, tree in zip(np.atleast_1d(self.argnums), changed, strict=True):
            arguments[position] = tree
        result, aux = call_as_array_code(self.function, *arguments, **kwargs), None
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ArgumentError("with has_aux, the function must return a pair: its value, and anything else")
            result, aux = result
        outputs, output_structure = flatten(result)
        if not outputs:
            raise ArgumentError(f"the function returned {result!r}, and so has no derivative")
        return _Point(wrt, structure, [as_symbolic(y, wrt) for y in outputs], output_structure, aux)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        _check_is_real(_chosen(args, self.argnums))
        return super().run(*args, **kwargs)


@dataclass(frozen=True)
class _Gradient(_Derivative):
    with_value: bool

    def build(self, *args: Any, **kwargs: Any) -> Any:
        at = self.point(args, kwargs)
        y = at.outputs[0]
        if at.output_structure.kind is not None or math.prod(y.shape) != 1:
            found = f"shape {y.shape}" if at.output_structure.kind is None else str(at.output_structure)
            raise ShapeError(
                f"a gradient needs a function with one scalar result, and this returns {found}",
                notes=[f"the result is {origin(y)}"],
                hint="Sum it with reduce_sum, use jacobian, or return extra values with has_aux=True.",
            )
        return (_as_scalar(y), at.aux), at.pull([1.0])

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        (value, aux), gradient = self.run(*args, **kwargs)
        if not is_staged(args, kwargs):
            gradient = map_leaves(_like, gradient, _chosen(args, self.argnums))
        if self.with_value:
            return ((value, aux) if self.has_aux else value), gradient
        return (gradient, aux) if self.has_aux else gradient


def _as_argnums(argnums: int | Sequence[int]) -> ArgNums:
    return argnums if isinstance(argnums, int) else tuple(argnums)


def _callable(function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise ArgumentError(f"a derivative needs a function, and got {function!r}")
    return function


@entry_point
def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives the gradient of a scalar function, for the positional arguments `argnums`.

    Arguments and gradients are arrays, or nested tuples, lists and dicts of them. With `has_aux`, `fun` returns
    (value, anything) and the result is (gradient, anything).
    """
    return _Gradient(_callable(fun), _as_argnums(argnums), has_aux, with_value=False)


@entry_point
def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the new function returns (value, gradient), or ((value, anything), gradient)."""
    return _Gradient(_callable(fun), _as_argnums(argnums), has_aux, with_value=True)


class _Value(_Derivative):
    def build(self, *args: Any, **kwargs: Any) -> Any:
        at = self.point(args, kwargs)
        return at.value, at.aux


class _Pullback(_Derivative):
    """Its last argument holds the cotangents' leaves."""

    def build(self, *args: Any, **kwargs: Any) -> Any:
        return self.point(args[:-1], kwargs).pull(args[-1])


class _Pushforward(_Derivative):
    """Its last argument holds the tangents' leaves."""

    def build(self, *args: Any, **kwargs: Any) -> Any:
        at = self.point(args[:-1], kwargs)
        seeds = [_fitted(tangent, x, "tangent") for tangent, x in zip(args[-1], at.wrt, strict=True)]
        return at.value, at.output_structure.fill(push_forward(at.wrt, seeds, at.outputs)), at.aux


def _linearize(
    derivative: _Derivative, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Callable[[list[Any]], Any], Any]:
    """The value, a function from the cotangents' leaves to the gradients, and the auxiliary value."""
    chosen = _chosen(args, derivative.argnums)
    if is_staged(args, kwargs):
        _check_is_real(chosen)
        at = derivative.point(args, kwargs)
        return at.value, at.pull, at.aux
    value, aux = _Value(derivative.function, derivative.argnums, derivative.has_aux).run(*args, **kwargs)
    # The arguments are copied because the caller may change them, and counted from the front because one is added.
    kept, named = map_leaves(lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf, (args, kwargs))
    argnums = map_leaves(lambda n: n % len(args), derivative.argnums)
    pullback = _Pullback(derivative.function, argnums, derivative.has_aux)

    def pull(cotangents: list[Any]) -> Any:
        seeds = [
            seed if is_symbolic(seed) else np.asarray(seed, y.dtype)
            for seed, y in zip(cotangents, flatten(value)[0], strict=True)
        ]
        gradients = pullback.run(*kept, seeds, **named)
        return gradients if is_staged(seeds) else map_leaves(_like, gradients, chosen)

    return value, pull, aux


@entry_point
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: returns `fun(*primals)`, and a function from its cotangent to a tuple of the primals' gradients."""
    value, pull, aux = _linearize(_Derivative(_callable(fun), tuple(range(len(primals))), has_aux), primals, {})
    structure = flatten(value)[1]

    @entry_point
    def pullback(cotangent: Any) -> Any:
        return pull(flatten_like(cotangent, structure, "cotangents"))

    return (value, pullback, aux) if has_aux else (value, pullback)


@entry_point
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: returns `fun(*primals)`, and its derivative along `tangents`. Both are tuples or lists."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError("jvp takes a tuple of primals and a tuple of tangents", hint="Write jvp(f, (x,), (v,)).")
    seeds = flatten_like(tangents, flatten(primals)[1], "tangents")
    _check_is_real(seeds)
    result = _Pushforward(_callable(fun), tuple(range(len(primals))), has_aux).run(*primals, seeds)
    return result if has_aux else result[:2]


@dataclass(frozen=True)
class _Jacobian(_Derivative):
    drops_unit_axes: bool = False

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        value, pull, aux = _linearize(self, args, kwargs)
        outputs, structure = flatten(value)
        inputs, input_structure = flatten(_chosen(args, self.argnums))
        blocks = []
        for position, y in enumerate(outputs):
            rows = []
            for element in range(math.prod(y.shape)):
                seeds = [np.zeros(other.shape) for other in outputs]
                seeds[position].flat[element] = 1
                rows.append(flatten(pull(seeds))[0])
            shape = () if self.drops_unit_axes and structure.kind is None and len(rows) == 1 else y.shape
            columns = ([row[n] for row in rows] for n in range(len(inputs)))
            blocks.append(
                input_structure.fill(
                    _stacked(parts, shape + np.shape(x)) for parts, x in zip(columns, inputs, strict=True)
                )
            )
        return (structure.fill(blocks), aux) if self.has_aux else structure.fill(blocks)


def _stacked(parts: list[Any], shape: tuple[int, ...]) -> Any:
    if parts and is_symbolic(parts[0]):
        return ops.reshape(ops.splice(*(ops.reshape(part, (math.prod(part.shape),)) for part in parts)), shape)
    return np.reshape(parts, shape)[()]


@entry_point
def jacobian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives every derivative of `fun`, in arrays of shape `output.shape + input.shape`.

    It costs one gradient for each element of the output.
    """
    return _Jacobian(_callable(fun), _as_argnums(argnums), has_aux)


@entry_point
def hessian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives every second derivative of `fun`: the Jacobian of its Jacobian."""
    return jacobian(_Jacobian(_callable(fun), _as_argnums(argnums), has_aux, drops_unit_axes=True), argnums, has_aux)


@entry_point
def hvp(fun: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The Hessian of a scalar function times a vector, at the cost of a few gradients.

    Pass tuples as to `jvp`, or just one array or dict. With several primals the result is a tuple.
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    return jvp(grad(fun, tuple(range(len(primals))) if len(primals) > 1 else 0), primals, tangents)[1]
