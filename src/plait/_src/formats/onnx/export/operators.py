"""Primitives that exist only on the way to ONNX. They are neither evaluated nor differentiated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.types import Type
from plait._src.engine.ir.value import Value


@dataclass(frozen=True)
class Operator(Primitive):
    """One of ONNX's own operators, whose result has the rows of its first operand.

    Axes among its attributes count from the end. One that is `of_images` takes exactly one axis of rows.
    """

    name: str
    shape: Shape
    attributes: tuple[tuple[str, Any], ...]
    of_images: bool

    def result_type(self, *operands: Type) -> Type:
        return operands[0].with_shape(self.shape)


def operator(name: str, shape: Shape, x: Value, *others: Value, of_images: bool = False, **attributes: Any) -> Value:
    return x.apply(Operator(name, shape, tuple(attributes.items()), of_images), *others)


@dataclass(frozen=True)
class Named(Primitive):
    """Its operand, computed by a node that the user named."""

    name: str

    def result_type(self, *operands: Type) -> Type:
        return operands[0]


@dataclass(frozen=True)
class Take(Primitive):
    """For each id, that row of a matrix."""

    def result_type(self, *operands: Type) -> Type:
        matrix, ids = operands
        return Type(matrix.dtype, ids.space, (*ids.shape, matrix.shape[1]))
