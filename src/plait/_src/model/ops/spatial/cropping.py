"""Cropping an image to the size of another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from plait._src.base.errors import ArgumentError, GraphError, ShapeError, UnsupportedError, entry_point
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.facts import known_dtype, operation_behind
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import sources
from plait._src.model.graph.operation import Operand, Operation, source_of
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.filters import Convolution, ConvolutionTranspose
from plait._src.model.ops.spatial.pools import Pooling, Unpooling
from plait._src.model.ops.spatial.windows import whole_numbers
from plait._src.tensor.patches import Window


@dataclass(frozen=True)
class Crop(Operation):
    """Operands: an image, the one whose size it takes, and perhaps an ancestor of each, which count as one.

    `offset` is (x, y). Without it, the two images are lined up by their paths from a common ancestor.
    """

    offset: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(self.offset) not in (0, 2) or min(self.offset, default=0) < 0:
            raise ArgumentError(f"a crop takes two offsets of at least 0, not {self.offset}")

    def shape(self, *operands: Operand) -> Dims:
        image, size = operands[0].shape, operands[1].shape
        if min(len(image), len(size)) < 2:
            raise ShapeError(f"crop needs two images with a height and a width, not shapes {image} and {size}")
        for start, want, have in zip(self.offset[::-1] or (0, 0), size[-2:], image[-2:], strict=True):
            if min(want, have) >= 0 and start + want > have:
                raise ShapeError(f"crop cannot take {want} elements from {start} on, along an axis of {have}")
        return image[:-2] + size[-2:]

    def axes(self, *operands: Axes) -> Axes:
        return operands[0]

    def dtype(self, *operands: Variable) -> DType | None:
        return known_dtype(operands[0])

    def needs_gradient(self, *operands: Variable) -> bool:
        return operands[0].needs_gradient

    def lower(self, context: Lowering, *operands: Value) -> Value:
        x = operands[0]
        for axis, start in zip((-2, -1), self.corner(context, context.node.inputs), strict=True):
            x = x.slice(axis, start, start + operands[1].shape[axis])
        return x

    def corner(self, context: Lowering, inputs: list[Variable]) -> tuple[int, ...]:
        """The first row and column to keep."""
        if self.offset:
            return self.offset[::-1]
        image, referent, *twins = map(source_of, inputs)
        ours, theirs = _ancestors(context, image), _ancestors(context, referent)
        pairs = [(x, x) for x in ours if x in theirs] + [(twins[0], twins[1]) for _ in twins[:1]]
        for mine, other in pairs:
            if mine in ours and other in theirs:
                return tuple(_shift(*each) for each in zip(ours[mine], theirs[other], strict=True))
        raise GraphError(
            "crop_automatic cannot line up two images that have no common ancestor",
            hint="Name two images that correspond with crop_automatic_with_ancestors, or use crop_manual.",
        )

    def attributes(self) -> dict[str, Any]:
        return {"offset": list(self.offset)} if self.offset else {}


@dataclass(frozen=True)
class _Placement:
    """Along one axis, pixel i of an image is centred on `scale * i + shift` of another."""

    scale: Fraction = Fraction(1)
    shift: Fraction = Fraction(0)

    @staticmethod
    def of(window: Window) -> _Placement:
        if not (isinstance(window.reach, int) and isinstance(window.before, int)):
            raise UnsupportedError(
                "crop_automatic does not support a strided, padded window over a free dimension",
                hint="Use crop_manual, or fix the image's size.",
            )
        return _Placement(Fraction(window.stride), Fraction(window.reach, 2) - window.before)

    def then(self, outer: _Placement) -> _Placement:
        return _Placement(outer.scale * self.scale, outer.scale * self.shift + outer.shift)

    def inverse(self) -> _Placement:
        return _Placement(1 / self.scale, -self.shift / self.scale)


def _shift(image: _Placement, referent: _Placement) -> int:
    relative = referent.then(image.inverse())
    if relative.scale != 1:
        raise ShapeError(f"crop_automatic cannot line up images whose resolutions differ by {relative.scale} times")
    return math.trunc(relative.shift)


def _parents(context: Lowering, image: Variable) -> list[tuple[Variable, list[_Placement]]]:
    """The images that one is computed from, and where it lies on each along the last two axes."""
    inputs, shape = [source_of(x) for x in sources(image)], context[image].shape
    match operation_behind(image):
        case ConvolutionTranspose() as operation:
            windows = operation.windows(context[inputs[0]].shape, shape)
            return [(inputs[1], [_Placement.of(w).inverse() for w in windows[-2:]])]
        case Convolution() as operation:
            windows = operation.windows(context[inputs[0]].shape, context[inputs[1]].shape)
            return [(inputs[1], [_Placement.of(w) for w in windows[-2:]])]
        case Pooling() as operation:
            return [(inputs[0], [_Placement.of(w) for w in operation.windows(context[inputs[0]].shape)[-2:]])]
        case Unpooling():
            return [(inputs[1], [_Placement()] * 2)]
        case Crop() as operation:
            return [(inputs[0], [_Placement(shift=Fraction(n)) for n in operation.corner(context, inputs)])]
    size = image.shape[-2:]
    return [(x, [_Placement()] * 2) for x in inputs if x.shape[-2:] == size and not isinstance(x, Stored)]


def _ancestors(context: Lowering, image: Variable) -> dict[Variable, list[_Placement]]:
    """Where an image lies on itself and on each of its ancestors, nearest first."""
    found, pending = {image: [_Placement()] * 2}, [image]
    for child in pending:
        for parent, steps in _parents(context, child):
            if parent not in found and len(steps) == 2:
                found[parent] = [inner.then(outer) for inner, outer in zip(found[child], steps, strict=True)]
                pending.append(parent)
    return found


@entry_point
def crop_manual(
    node_input: TensorLike, node_referent: TensorLike, offset_x: int, offset_y: int, name: str = ""
) -> Function:
    """The part of an image that begins at a given corner, and has the height and width of another image.

    Args:
        node_input: The image to crop, along its last two axes.
        node_referent: The image whose height and width the result has. Its elements are not read.
        offset_x: The first column to keep.
        offset_y: The first row to keep.
        name: The name of the result.

    Example:
        >>> image = np.arange(12).reshape(3, 4)
        >>> P.crop_manual(image, np.zeros((2, 2)), offset_x=2, offset_y=1).eval().tolist()
        [[6.0, 7.0], [10.0, 11.0]]
    """
    return apply(Crop(whole_numbers("an offset", (offset_x, offset_y))), node_input, node_referent, name=name)


@entry_point
def crop_automatic(node_input: TensorLike, node_referent: TensorLike, name: str = "") -> Function:
    """The part of an image that lies over another, judged by the windows that made both from one image.

    The two must have the same resolution.

    Args:
        node_input: The image to crop, along its last two axes.
        node_referent: The image whose height and width the result has. Its elements are not read.
        name: The name of the result.

    Example:
        >>> image = P.input_variable((1, 3, 4))
        >>> smaller = P.pooling(image, P.MAX_POOLING, (3, 3))
        >>> P.crop_automatic(image, smaller).eval(np.arange(12).reshape(1, 1, 3, 4)).tolist()  # The windows' centres.
        [[[[5.0, 6.0]]]]
    """
    return apply(Crop(), node_input, node_referent, name=name)


@entry_point
def crop_automatic_with_ancestors(
    node_input: TensorLike,
    node_referent: TensorLike,
    ancestor_input: TensorLike,
    ancestor_referent: TensorLike,
    name: str = "",
) -> Function:
    """The part of an image that lies over another, where the two are made from images that line up.

    Those may be a photograph and its labels. The offset follows from the windows on the way, as in `crop_automatic`.

    Args:
        node_input: The image to crop, along its last two axes.
        node_referent: The image whose height and width the result has. Its elements are not read.
        ancestor_input: The image that `node_input` is computed from.
        ancestor_referent: The image that `node_referent` is computed from.
        name: The name of the result.

    Example:
        >>> photo, labels = P.input_variable((1, 3, 4)), P.input_variable((1, 3, 4))
        >>> features = P.pooling(photo, P.MAX_POOLING, (3, 3))
        >>> P.crop_automatic_with_ancestors(labels, features, labels, photo).shape
        (1, 1, 2)
    """
    return apply(Crop(), node_input, node_referent, ancestor_input, ancestor_referent, name=name)
