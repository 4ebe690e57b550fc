"""The parameters of a function, and matching a call's arguments to them."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import ArgumentError
from plait._src.engine.runtime.batches import fits
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.describing import origin, sized_origin
from plait._src.model.graph.dialects import dialect_of_new_leaf, speaking
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE
from plait._src.model.graph.records import VariableType
from plait._src.model.graph.variable import DEFAULT_DTYPE, Kind, Variable, as_axes, new_variable


@dataclass(frozen=True)
class Signature:
    """The parameters that a function was defined with. Its other arguments are values that it took from outside."""

    parameters: tuple[Variable, ...]
    unused: frozenset[Variable] = frozenset()

    def describes(self, arguments: Sequence[Variable]) -> bool:
        """False once a parameter has been replaced through another function that shares the graph."""
        return self.unused.union(arguments).issuperset(self.parameters)

    def renamed(self, new: Mapping[Variable, Variable]) -> Signature:
        return Signature(
            tuple(dict.fromkeys(new.get(x, x) for x in self.parameters)), frozenset(new.get(x, x) for x in self.unused)
        )


def declare(annotation: Any, name: str) -> Variable:
    """An input if the annotation gives a shape, and otherwise a placeholder."""
    type = VariableType.of(annotation)
    if type is None or type.get("shape", UNKNOWN_SHAPE) == UNKNOWN_SHAPE:
        axes = None if type is None else as_axes(type.get("dynamic_axes"))
        return new_variable(Kind.PLACEHOLDER, name, axes=axes if axes and len(axes) > 1 else None)
    with speaking(type.dialect or dialect_of_new_leaf()):
        return Variable(name=name, **({"dtype": DEFAULT_DTYPE, "dynamic_axes": Axis.default_batch_axis()} | type))


def input_for(declaration: Any, name: str) -> Variable:
    """The input that a shape or a type describes. A variable stands for itself."""
    if isinstance(declaration, Variable):
        return declaration
    if isinstance(declaration, numbers.Integral | tuple):
        declaration = VariableType(declaration)
    if VariableType.of(declaration) is None:
        raise ArgumentError(f"an argument is declared by a shape or by a type such as Tensor[3], not {declaration!r}")
    return declare(declaration, name)


def bind(
    parameters: Sequence[Variable], args: Sequence[Any], kwargs: Mapping[str, Any], hint: str = ""
) -> dict[Variable, Any]:
    names = [x.name for x in parameters]
    if len(args) + len(kwargs) != len(parameters):
        places = list(dict.fromkeys(x._location for x in parameters))[:4]
        listed = f" ({', '.join(name or '_' for name in names)})" if any(names) else ""
        raise ArgumentError(
            f"the function takes {len(parameters)} argument{'s' * (len(parameters) != 1)}{listed},"
            f" and got {len(args) + len(kwargs)}",
            notes=[f"it has arguments from {place}" for place in places],
            hint=hint,
        )
    bound = dict(zip(parameters, args, strict=False))
    for name, value in kwargs.items():
        if names.count(name) != 1:
            raise ArgumentError(
                f"the function has {'several arguments' if name in names else 'no argument'} named {name!r}"
            )
        if (parameter := parameters[names.index(name)]) in bound:
            raise ArgumentError(f"the argument {name!r} was given twice")
        bound[parameter] = value
    return bound


def check_argument(parameter: Variable, argument: Variable) -> None:
    """What takes an input's place must have its type, as far as it is known yet. It may have more leading axes."""
    if not parameter.is_input or argument._shape_is_guess:
        return
    tail = argument.shape[max(len(argument.shape) - len(parameter.shape), 0) :]
    has_axes = not argument._axes or argument._axes_are_guess or argument._axes == parameter._axes
    has_dtype = argument.is_constant or argument._dtype in (None, parameter._dtype)
    has_shape = fits(tail, parameter.shape)
    if not (has_shape and has_axes and has_dtype):
        cause = origin(argument) if has_shape else sized_origin(argument)
        name = f" {parameter.name!r}" if parameter.name else ""
        raise ArgumentError(
            f"the argument{name} has the type {parameter._type}, and was given a {argument._type}",
            notes=[f"argument: {origin(parameter)}", f"value: {cause}"],
            hint="To put a value of another type in an input's place, use clone('share', {input: value}).",
        )
