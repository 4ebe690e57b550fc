"""ONNX's tensors as Plait's variables.

A tensor has one shape, with no dynamic axes. Its variable may hold one of its axes as the batch axis, and the others
as static ones. Where an operator works along the former, the batch is unpacked first. Integers and Booleans that
depend only on shapes are *folded*: they are computed here, as polynomials, and need no variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from plait._src import tensor as library
from plait._src.base.errors import DataError, ShapeError, UnsupportedError
from plait._src.base.memos import cached_property
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.sizes import Extent, Shape, Size
from plait._src.engine.ir.types import BOOL, ELEMENT_TYPES, INT32, INT64, NONE, Array, DType, Type
from plait._src.engine.ir.value import Value
from plait._src.formats.onnx.importing import sizes
from plait._src.formats.onnx.importing.nodes import converted, library_call, output, permuted, sized, with_shape
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.sequence.padding import ToBatch, UnpackBatch
from plait._src.model.ops.sized import Sizes, bounded, bounded_volume

MOST_AXES = 16
MOST_ELEMENTS = 2**31 - 1
"""In one tensor, with each free dimension counted as 1."""
_MOST_FOLDED, _MOST_SYMBOLIC = 1024, 64
"""Larger tensors are left to the graph, so that folding takes no more memory than a node does."""
_MOST_WORK, _WORK_OF_A_NODE = 200_000, 1000
"""For evaluating, while importing, a setting that is computed from real numbers. The unit is an element."""

Operand: TypeAlias = "Tensor | float | Size"


class BatchConflict(UnsupportedError):
    """A recurrence that does not treat the samples of the batch axis apart."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """`batch` is the axis that the variable holds as its batch axis.

    Inside a recurrence the variable has dynamic axes that the tensor does not show. `value` holds the elements if
    they are known, as `Extent`s if some are free. `work` is the cost of computing them, and infinite if they depend
    on an input.
    """

    shape: Shape
    dtype: DType
    source: Variable | None = None
    batch: int | None = None
    value: Array | None = None
    work: float = 0

    def __post_init__(self) -> None:
        check_shape(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_folded(self) -> bool:
        return self.value is not None and not self.is_real

    @property
    def is_small_constant(self) -> bool:
        return self.source is None and self.value is not None and not self.work and self.value.size <= _MOST_FOLDED

    @cached_property
    def frozen(self) -> Tensor:
        """For an input that is not to be learned, even if it is an initializer."""
        return replace(self, source=None) if self.source is not None and self.source.is_parameter else self

    @property
    def static_shape(self) -> Shape:
        return without(self.shape, self.batch)

    @property
    def batch_size(self) -> Extent:
        return 1 if self.batch is None else self.shape[self.batch]

    def axis(self, axis: int, added: int = 0) -> int:
        """An axis counted from the front, once `added` more have joined them."""
        if not -self.rank - added <= axis < self.rank + added:
            raise ShapeError(f"it is given axis {axis}, but its operand has shape {self.shape}")
        return axis % (self.rank + added)

    def static_axis(self, axis: int) -> int:
        return axis - (self.batch is not None and self.batch < axis)

    @cached_property
    def variable(self) -> Variable:
        if self.source is not None:
            return self.source
        assert self.value is not None
        if self.value.dtype != object:
            return Constant(self.value, dtype=storage_type(self.dtype))
        return converted(with_shape(sized(Sizes, list(self.value.flat)), self.shape), storage_type(self.dtype))

    def __add__(self, other: Operand) -> Tensor:
        return compute("add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return compute("subtract", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return compute("subtract", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return compute("multiply", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return compute("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return compute("divide", other, self)

    def __neg__(self) -> Tensor:
        return compute("negative", self)

    def __lt__(self, other: Operand) -> Tensor:
        return compute("less", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return compute("greater", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def map(self, function: str, *others: Operand, **settings: Any) -> Tensor:
        return compute(function, self, *others, **settings)

    def select(self, chosen: Operand, otherwise: Operand) -> Tensor:
        return compute("where", self, chosen, otherwise)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.map("maximum", low).map("minimum", high)


def check_shape(shape: Shape) -> None:
    if len(shape) > MOST_AXES:
        raise DataError(f"a tensor has {len(shape)} axes, and the limit is {MOST_AXES}")
    if any(isinstance(size, int) and size < 0 for size in map(bounded, shape)):
        raise ShapeError(f"a tensor cannot have the shape {shape}")
    if math.prod(max(sizes.lowest(size, 1), 1) for size in shape) > MOST_ELEMENTS:
        raise DataError(f"a tensor of shape {shape} is past the limit of {MOST_ELEMENTS} elements")
    bounded_volume(shape)


def storage_type(dtype: DType) -> DType:
    """Integers of a type that Plait lacks are held in a wider one, but for uint64."""
    if dtype in ELEMENT_TYPES:
        return dtype
    return INT32 if dtype.itemsize < INT32.itemsize else INT64


def without(shape: Shape, axis: int | None) -> Shape:
    return shape if axis is None else shape[:axis] + shape[axis + 1 :]


def replaced(shape: Shape, axis: int, *new: Extent) -> Shape:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def constant(value: Any, dtype: DType = INT64) -> Tensor:
    """Of numbers, or of sizes."""
    array = np.asarray(value)
    if array.dtype != object:
        return Tensor(array.shape, dtype, value=array.astype(dtype, copy=False))
    if all(isinstance(bounded(size), int) for size in array.flat):
        # Whole numbers wrap around, as they do in ONNX Runtime.
        words = [(size + 2**63) % 2**64 - 2**63 for size in array.flat]
        return constant(np.array(words, INT64).reshape(array.shape), dtype)
    return Tensor(array.shape, dtype, value=array, work=math.inf)


def _work(shapes: Iterable[Shape], operands: Iterable[Tensor]) -> float:
    """Of a node that touches values of these shapes."""
    touched = sum(math.prod(map(abs, sizes.declared(shape))) for shape in shapes)
    return sum(x.work for x in operands) + _WORK_OF_A_NODE + touched


def _made(variable: Variable, shape: Shape, dtype: DType, batch: int | None, work: float) -> Tensor:
    result = Tensor(shape, dtype, variable, batch, work=work if sizes.declared(shape) == shape else math.inf)
    if variable.shape == sizes.declared(result.static_shape):
        return result
    return replace(result, source=with_shape(variable, result.static_shape))


def derived(variable: Variable, shape: Shape, dtype: DType, batch: int | None, *operands: Tensor) -> Tensor:
    """The result of a node."""
    return _made(variable, shape, dtype, batch, _work([shape, *(x.shape for x in operands)], operands))


def may_fold(shape: Shape, *operands: Tensor) -> bool:
    check_shape(shape)
    if not all(x.is_folded for x in operands) or (dims := sizes.declared(shape)) != shape:
        return False
    return math.prod(dims) <= (_MOST_SYMBOLIC if any(x.work for x in operands) else _MOST_FOLDED)


def is_known(x: Tensor) -> bool:
    return x.value is not None or x.work <= _MOST_WORK


def elements(x: Tensor) -> Array:
    """The elements of a tensor that serves as a setting, such as a shape or a list of axes."""
    if x.value is not None:
        return x.value
    if not is_known(x):
        raise UnsupportedError(
            "one of its sizes or settings is computed from the model's data",
            hint="In Plait they may depend only on constants and on the shapes of the inputs.",
        )
    computed: Function = apply(Combine(), x.variable)
    return np.asarray(computed.eval()).reshape(sizes.declared(x.shape)).astype(x.dtype)


# The batch axis


def _expect_no_steps(x: Tensor) -> None:
    if x.variable.has_sequence_axis():
        raise BatchConflict("it mixes the samples of the batch within a recurrence")


def unbatched(x: Tensor) -> Tensor:
    """With all its axes as static ones."""
    if x.batch is None:
        return x
    _expect_no_steps(x)
    whole = with_shape(output(UnpackBatch(), x.variable), (x.shape[x.batch], *x.static_shape))
    order = [*range(1, x.batch + 1), 0, *range(x.batch + 1, x.rank)]
    return Tensor(x.shape, x.dtype, permuted(whole, order), work=math.inf)


def with_static(x: Tensor, *axes: int) -> Tensor:
    return unbatched(x) if x.batch in axes else x


def batched(x: Tensor, axis: int, size: Extent) -> Tensor:
    """With `axis` as the batch axis, which has `size` samples."""
    if x.batch == axis:
        return x
    _expect_no_steps(x := unbatched(x))
    rows = permuted(x.variable, [axis, *range(axis), *range(axis + 1, x.rank)])
    rows = rows if x.shape[axis] == size else with_shape(rows, (size, *without(x.shape, axis)))
    return Tensor(replaced(x.shape, axis, size), x.dtype, output(ToBatch(), rows), axis, work=math.inf)


def sample_of(x: Tensor) -> Tensor:
    """Without the batch axis, which its variable keeps."""
    return x if x.batch is None else replace(x, shape=x.static_shape, batch=None)


def samples(sample: Tensor, axis: int | None, size: Extent) -> Tensor:
    """The inverse of `sample_of`."""
    if axis is None:
        return sample
    return replace(sample, shape=(*sample.shape[:axis], size, *sample.shape[axis:]), batch=axis, work=math.inf)


def sample_along(x: Tensor, axis: int, size: Extent) -> Tensor:
    """Without `axis`, which becomes the batch axis of `size` samples, unless it has one element that they share."""
    if x.batch == axis or x.shape[axis] != 1:
        return sample_of(batched(x, axis, size))
    x, rest = unbatched(x), without(x.shape, axis)
    return derived(with_shape(x.variable, rest), rest, x.dtype, None, x)


def aligned(operands: Sequence[Tensor], shape: Shape) -> tuple[list[Tensor], int | None]:
    """For operands that broadcast to `shape`: a sample of each, and the axis of `shape` that is their batch axis."""
    places = ((x.batch + len(shape) - x.rank, x.shape[x.batch]) for x in operands if x.batch is not None)
    axis = next((axis for axis, size in places if shape[axis] == size), None)
    if axis is None:
        return [unbatched(x) for x in operands], None
    owns = [(x, axis - len(shape) + x.rank) for x in operands]
    return [unbatched(x) if own < 0 else sample_along(x, own, shape[axis]) for x, own in owns], axis


# The tensor library


def _with_each(argument: Any, convert: Callable[[Tensor], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return tuple(_with_each(item, convert) for item in argument)
    return convert(argument) if isinstance(argument, Tensor) else argument


def results_of(function: str, *arguments: Any, **settings: Any) -> list[Tensor]:
    """One of the library's functions, on tensors that show no batch axis.

    It is tried on stand-ins first, since only that tells how the free sizes of its results follow from the operands'.
    """
    build, operands = Builder(), list[Tensor]()

    def stand_in(x: Tensor) -> Value:
        operands.append(x)
        return build.input(Type(storage_type(x.dtype), NONE, x.shape))

    found = library.BY_NAME[function](*_with_each(arguments, stand_in), **settings)
    values = [found] if isinstance(found, Value) else found
    for value in values:
        check_shape(value.shape)
    work = _work([node.type.shape for node in build.nodes], operands)
    variables = library_call(function, *_with_each(arguments, lambda x: x.variable), **settings)
    return [_made(x, value.shape, value.dtype, None, work) for x, value in zip(variables, values, strict=True)]


def applied(function: str, *arguments: Any, **settings: Any) -> Tensor:
    (result,) = results_of(function, *arguments, **settings)
    return result


def _folded(function: Callable[..., Extent], dtype: DType, *operands: Tensor) -> Tensor:
    """A function of whole numbers or sizes, applied element by element."""
    arrays = (elements(x).astype(INT64 if elements(x).dtype == BOOL else object).astype(object) for x in operands)
    return constant(np.array(np.frompyfunc(function, len(operands), 1)(*arrays), object), dtype)


def compute(function: str, *operands: Operand, **settings: Any) -> Tensor:
    """One of the library's element-wise functions. Operands broadcast, and numbers take the tensors' type."""
    typed = operands[1:] if function == "where" else operands
    dtype = next((x.dtype for x in typed if isinstance(x, Tensor)), INT64)
    tensors = [x if isinstance(x, Tensor) else constant(x, dtype) for x in operands]
    shape = sizes.broadcast_shape([x.shape for x in tensors])
    if function in sizes.FUNCTIONS and may_fold(shape, *tensors):
        return _folded(sizes.FUNCTIONS[function], dtype, *tensors)
    if function in sizes.PREDICATES and may_fold(shape, *tensors):
        return _folded(sizes.PREDICATES[function], BOOL, *tensors)
    parts, batch = aligned(tensors, shape)
    sample = applied(function, *parts, **settings)
    variable = sample.variable
    if any(have not in (1, want) for x in tensors for have, want in zip(x.shape[::-1], shape[::-1], strict=False)):
        # Two free dimensions were taken to be equal. If the one chosen is 1 and the other is not, the call must fail.
        variable = with_shape(variable, without(shape, batch))
    return _made(variable, shape, dtype if sample.dtype == storage_type(dtype) else sample.dtype, batch, sample.work)


def retyped(x: Tensor, dtype: DType) -> Tensor:
    """The same numbers, which `dtype` can hold."""
    if dtype == x.dtype:
        return x
    if x.is_small_constant:
        return constant(x.value, dtype)
    if x.source is None and x.work:  # Sizes stay known, even as real numbers.
        return replace(x, dtype=dtype, source=converted(x.variable, dtype) if dtype.kind == "f" else None)
    return derived(converted(x.variable, storage_type(dtype)), x.shape, dtype, x.batch, x)
