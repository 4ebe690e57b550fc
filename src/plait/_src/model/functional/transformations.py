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
from plait._src.model.functional.trees import Tree, flatten, flatten_like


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
    """The function that gives the gradient of the scalar function `fun`.

    The new function takes the arguments of `fun`. Each gradient has the nesting, shapes and precision of its argument.
    `fun` runs on every call, and its compiled program is reused while the operations and shapes stay the same.
    Derivatives nest to any order.

    Args:
        fun: A function with a result of one element, written in NumPy, with Plait's operations and layers, or both.
        argnums: The position of the argument to differentiate for, or several positions, which give a tuple. Such an
            argument is a float or an array of floats, or nested tuples, lists and dicts of them.
        has_aux: If true, `fun` returns (value, anything), and the new function (gradient, anything).

    Example:
        >>> P.grad(lambda x: np.sum(x**2))(np.array([1.0, 3.0])).tolist()
        [2.0, 6.0]
        >>> float(P.grad(P.grad(lambda x: x**3))(2.0))
        12.0
    """
    return _Gradient(_callable(fun), _as_argnums(argnums), has_aux, with_value=False)


@entry_point
def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the value of the scalar function `fun` and its gradient, as a pair, from one run.

    Args:
        fun: A function with a result of one element, written in NumPy, with Plait's operations and layers, or both.
        argnums: The position of the argument to differentiate for, or several positions, which give a tuple. Such an
            argument is a float or an array of floats, or nested tuples, lists and dicts of them.
        has_aux: If true, `fun` returns (value, anything), and the new function ((value, anything), gradient).

    Example:
        >>> value, gradient = P.value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
        >>> float(value), float(gradient["a"]), float(gradient["b"])
        (10.0, 5.0, 2.0)
    """
    return _Gradient(_callable(fun), _as_argnums(argnums), has_aux, with_value=True)


@entry_point
def vjp(fun: Callable[..., Any], *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Reverse mode: `fun(*primals)`, and a function from its cotangent to a tuple of the primals' gradients.

    The cotangent has the nesting and shapes of the value. That function may be called many times.

    Args:
        fun: A function written in NumPy, with Plait's operations and layers, or both.
        *primals: Its arguments: floats or arrays of floats, or nested tuples, lists and dicts of them.
        has_aux: If true, `fun` returns (value, anything), and that anything is a third result.

    Example:
        >>> value, pull_back = P.vjp(lambda x: x**2, np.array([1.0, 3.0]))
        >>> (gradient,) = pull_back(np.array([1.0, 10.0]))
        >>> value.tolist(), gradient.tolist()
        ([1.0, 9.0], [2.0, 60.0])
    """
    linear = linearize(_callable(fun), primals, {}, tuple(range(len(primals))), has_aux)
    structure = flatten(linear.value)[1]
    leaves, primal_structure = flatten(primals)

    @entry_point
    def pullback(cotangent: Any) -> Any:
        return primal_structure.fill(map(_like, linear.pull(flatten_like(cotangent, structure, "cotangents")), leaves))

    return (linear.value, pullback, linear.aux) if has_aux else (linear.value, pullback)


@entry_point
def jvp(
    fun: Callable[..., Any], primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """Forward mode: `fun(*primals)`, and its derivative along `tangents`, as a pair.

    Args:
        fun: A function written in NumPy, with Plait's operations and layers, or both.
        primals: A tuple or list of its arguments: floats or arrays of floats, or nested tuples, lists and dicts of
            them.
        tangents: The direction, with the nesting and shapes of `primals`.
        has_aux: If true, `fun` returns (value, anything), and that anything is a third result.

    Example:
        >>> value, slope = P.jvp(lambda x, y: x * y, (2.0, 5.0), (1.0, 0.0))
        >>> float(value), float(slope)
        (10.0, 5.0)
    """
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

    It costs one gradient for each element of the output. For nested values, the result is nested as the output is, and
    within that as the argument is.

    Args:
        fun: A function written in NumPy, with Plait's operations and layers, or both.
        argnums: The position of the argument to differentiate for, or several positions, which give a tuple. Such an
            argument is a float or an array of floats, or nested tuples, lists and dicts of them.
        has_aux: If true, `fun` returns (value, anything), and the new function (Jacobian, anything).

    Example:
        >>> P.jacobian(lambda x: x * x[0])(np.array([2.0, 5.0])).tolist()
        [[4.0, 0.0], [5.0, 2.0]]
    """
    return _Jacobian(_callable(fun), _as_argnums(argnums), has_aux)


@entry_point
def hessian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives every second derivative of `fun`: the Jacobian of its Jacobian.

    For a scalar function of an array, the result has the shape `input.shape + input.shape`. To multiply it by a vector,
    `hvp` is much cheaper.

    Args:
        fun: A function written in NumPy, with Plait's operations and layers, or both.
        argnums: The position of the argument to differentiate for, or several positions, which give a tuple. Such an
            argument is a float or an array of floats, or nested tuples, lists and dicts of them.
        has_aux: If true, `fun` returns (value, anything), and the new function (Hessian, anything).

    Example:
        >>> P.hessian(lambda x: x[0] ** 2 * x[1])(np.array([3.0, 5.0])).tolist()
        [[10.0, 6.0], [6.0, 0.0]]
    """
    return jacobian(_Jacobian(_callable(fun), _as_argnums(argnums), has_aux, drops_unit_axes=True), argnums, has_aux)


@entry_point
def hvp(fun: Callable[..., Any], primals: Tree, tangents: Tree) -> Tree:
    """The Hessian of a scalar function times a vector, at the cost of a few gradients.

    Args:
        fun: A function with a result of one element, written in NumPy, with Plait's operations and layers, or both.
        primals: A tuple or list of its arguments, or just one array or dict. With several, the result is a tuple.
        tangents: The vector, with the nesting and shapes of `primals`.

    Example:
        >>> P.hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.array([1.0, 10.0])).tolist()
        [6.0, 120.0]
    """
    if not isinstance(primals, tuple | list):
        primals, tangents = (primals,), (tangents,)
    return jvp(grad(fun, tuple(range(len(primals))) if len(primals) > 1 else 0), primals, tangents)[1]
