"""`grad` and its relatives, with JAX's calling conventions. Each call traces the function once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model.functional.linearizing import linearize
from plait._src.model.functional.points import ArgNums, Point, check_is_real, chosen
from plait._src.model.functional.staging import is_symbolic, transformed
from plait._src.model.functional.trees import flatten, flatten_like


@dataclass(frozen=True)
class _Derivative:
    function: Callable[..., Any]
    argnums: ArgNums
    has_aux: bool


def _like(derivative: Any, primal: Any) -> Any:
    """Half precision is computed in single, and its derivative returns in half."""
    return derivative if is_symbolic(derivative) else derivative.astype(dense_array(primal).dtype, copy=False)


@dataclass(frozen=True)
class _Gradient(_Derivative):
    with_value: bool

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def build() -> Any:
            at = Point(self.function, args, kwargs, self.argnums, self.has_aux)
            return at.scalar(), at.aux, list(at.pull([1.0]))

        value, aux, gradients = transformed(self.function, (args, kwargs), build)
        primals, structure = flatten(chosen(args, self.argnums))
        gradient = structure.fill(map(_like, gradients, primals))
        if self.with_value:
            return ((value, aux) if self.has_aux else value), gradient
        return (gradient, aux) if self.has_aux else gradient


def _as_argnums(argnums: int | Sequence[int]) -> ArgNums:
    if np.iterable(argnums):
        return tuple(whole_number(n, "each of argnums") for n in argnums)
    return whole_number(argnums, "argnums")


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


@entry_point
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: returns `fun(*primals)`, and a function from its cotangent to a tuple of the primals' gradients."""
    linear = linearize(_callable(fun), primals, {}, tuple(range(len(primals))), has_aux)
    structure = flatten(linear.value)[1]
    leaves, primal_structure = flatten(primals)

    @entry_point
    def pullback(cotangent: Any) -> Any:
        return primal_structure.fill(map(_like, linear.pull(flatten_like(cotangent, structure, "cotangents")), leaves))

    return (linear.value, pullback, linear.aux) if has_aux else (linear.value, pullback)


@entry_point
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: returns `fun(*primals)`, and its derivative along `tangents`. Both are tuples or lists."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError("jvp takes a tuple of primals and a tuple of tangents", hint="Write jvp(f, (x,), (v,)).")
    seeds = flatten_like(tangents, flatten(primals)[1], "tangents")
    check_is_real(seeds)

    def build() -> Any:
        at = Point(_callable(fun), primals, {}, tuple(range(len(primals))), has_aux)
        return at.value, at.output_structure.fill(at.push(seeds, at.outputs)), at.aux

    result: tuple[Any, ...] = transformed(fun, (primals, seeds), build)
    return result if has_aux else result[:2]


@dataclass(frozen=True)
class _Jacobian(_Derivative):
    drops_unit_axes: bool = False

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        linear = linearize(self.function, args, kwargs, self.argnums, self.has_aux)
        outputs, structure = flatten(linear.value)
        input_structure = flatten(chosen(args, self.argnums))[1]
        is_scalar = self.drops_unit_axes and structure.kind is None and math.prod(outputs[0].shape) == 1
        blocks = structure.fill(
            input_structure.fill(linear.blocks(position, () if is_scalar else y.shape))
            for position, y in enumerate(outputs)
        )
        return (blocks, linear.aux) if self.has_aux else blocks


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
