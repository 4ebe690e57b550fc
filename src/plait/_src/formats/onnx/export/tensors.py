"""An ONNX graph under construction, whose tensors know their shapes and have array-like methods.

A tensor may be smaller than the value that it stands for, as long as it broadcasts to it. Copies are made only for
an operator that needs them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add, mul
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.sizes import Atom, Extent, Quotient, Shape, Size, terms_of
from plait._src.engine.ir.types import BOOL, INT32, INT64, Array, DType
from plait._src.engine.ir.value import common_shape
from plait._src.formats.onnx import UNNAMED

FAR = 2**63 - 1
"""The end of any axis, for a slice."""

Operand: TypeAlias = "Tensor | float | Size"
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"}
_REDUCTIONS = {"add": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}


def stored_as(dtype: DType) -> DType:
    """ONNX Runtime can neither select, order nor reduce bools. They stay bools only until one of those reads them."""
    return INT32 if dtype == BOOL else dtype


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


class Names:
    """Hands out each name once. A repeat gets a number after it."""

    def __init__(self) -> None:
        self._repeats: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._repeats:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._repeats[name] = 0
        return name


@dataclass(eq=False)
class Scope:
    """The main graph, or the body of a Scan, which can read all of the main graph's tensors."""

    is_body: bool = False
    nodes: list[NodeProto] = field(default_factory=list)


class Graph:
    """`measure` gives a run-time size in terms of others, or as a tensor of one element."""

    def __init__(self, names: Names, measure: Callable[[Atom], Tensor | Extent]) -> None:
        self.names, self.main, self._measure = names, Scope(), measure
        self.arrays: dict[str, Array] = {}
        self.numbers: dict[str, Any] = {}
        self._node_names, self._counter = Names(), itertools.count()
        self._known: dict[object, list[Tensor]] = {}
        self._producers: dict[str, NodeProto] = {}

    def _fresh(self, stem: str) -> str:
        return self.names.claim(f"{stem}{next(self._counter)}")

    def _node(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> NodeProto:
        """ONNX Runtime 1.20 and 1.21 name the nodes that they fuse after the old ones, and refuse two names alike."""
        return helper.make_node(operator, inputs, outputs, self._node_names.claim(UNNAMED + outputs[0]), **attributes)

    def initializer(self, name: str, array: Array) -> Tensor:
        self.arrays[name] = array
        return Tensor(self, self.main, name, array.dtype, array.shape)

    def constant(self, value: Any, dtype: DType = INT64) -> Tensor:
        array = np.asarray(value, dtype)
        if (key := (dtype, array.shape, array.tobytes())) not in self._known:
            self._known[key] = [self.initializer(self._fresh("_k"), array)]
            if not array.shape:
                self.numbers[self._known[key][0].name] = array.item()
        return self._known[key][0]

    def parameter(self, body: Scope, dtype: DType, shape: Shape) -> Tensor:
        """An input of a Scan's body."""
        return Tensor(self, body, self._fresh("step_"), dtype, shape)

    def emit(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        results: Sequence[tuple[DType, Shape]],
        scope: Scope | None = None,
        **attributes: Any,
    ) -> list[Tensor]:
        """Add a node, unless an equal one exists and no `scope` is given. What needs no step stays outside the loop."""
        names = [x.name for x in inputs]
        key = object() if scope else (operator, *names, repr(attributes))
        if key not in self._known:
            scope = scope or next((x.scope for x in inputs if x.scope.is_body), self.main)
            outputs = self._known[key] = [Tensor(self, scope, self._fresh(f"{operator}_"), *each) for each in results]
            scope.nodes.append(self._node(operator, names, [x.name for x in outputs], **attributes))
            self._producers[outputs[0].name] = scope.nodes[-1]
        # Sizes that are equal at run time may be spelled differently.
        return [Tensor(self, x.scope, x.name, *each) for x, each in zip(self._known[key], results, strict=True)]

    def label(self, x: Tensor, name: str) -> Tensor:
        """Name the node that makes `x`, or one that passes it on."""
        if x.name not in self._producers or not self._producers[x.name].name.startswith(UNNAMED):
            x = x.copy(x.scope)
        self._producers[x.name].name = self._node_names.claim(name)
        return x

    def output(self, x: Tensor, name: str) -> None:
        self.main.nodes.append(self._node("Identity", [x.name], [name]))

    def scan(
        self,
        body: Scope,
        states: Sequence[tuple[Tensor, Tensor, Tensor]],
        scanned: Sequence[tuple[Tensor, Tensor]],
        emitted: Sequence[Tensor],
        backwards: bool = False,
    ) -> list[Tensor]:
        """Each of `emitted` over all steps. A state is (initial, previous, next), and a scanned tensor (all, one)."""
        inputs = [*(previous for _, previous, _ in states), *(one for _, one in scanned)]
        outputs = [x.copy(body) for x in [*(new for _, _, new in states), *emitted]]
        nodes, _ = needed(body.nodes, [x.name for x in outputs])
        steps = scanned[0][0].shape[0]
        return self.emit(
            "Scan",
            [*(initial for initial, _, _ in states), *(whole for whole, _ in scanned)],
            [*((x.dtype, x.shape) for x, _, _ in states), *((x.dtype, (steps, *x.shape)) for x in emitted)],
            self.main,
            body=helper.make_graph(nodes, self._fresh("step"), [*map(_info, inputs)], [*map(_info, outputs)]),
            num_scan_inputs=len(scanned),
            scan_input_directions=[int(backwards)] * len(scanned),
            scan_output_directions=[int(backwards)] * len(emitted),
        )[len(states) :]

    # Run-time sizes

    def simplified(self, extent: Extent) -> Extent:
        """In terms of the sizes that only tensors give."""
        return sum(n * math.prod(map(self._simplified_atom, atoms)) for atoms, n in terms_of(extent))

    def _simplified_atom(self, atom: Atom) -> Extent:
        if isinstance(atom, Quotient):
            divisor = self.simplified(atom.divisor)
            return self.simplified(atom.dividend) // (divisor or 1)
        measured = self._measure(atom)
        return atom.size if isinstance(measured, Tensor) else self.simplified(measured)

    def size(self, extent: Extent) -> Tensor:
        """A vector of one element."""
        terms: list[Tensor] = []
        for atoms, n in terms_of(self.simplified(extent)):
            factors = [self._size_of(atom) for atom in atoms]
            terms.append(reduce(mul, factors if n == 1 and atoms else [*factors, self.constant([n])]))
        total: Tensor = reduce(add, terms)
        return total

    def _size_of(self, atom: Atom) -> Tensor:
        if isinstance(atom, Quotient):
            divisor = atom.divisor if isinstance(atom.divisor, int) else self.size(atom.divisor).map("Max", 1)
            return self.size(atom.dividend) // divisor
        measured = self._measure(atom)
        assert isinstance(measured, Tensor)
        return measured

    def sizes(self, extents: Iterable[Extent]) -> Tensor:
        pieces: list[Tensor] = []
        for are_fixed, run in itertools.groupby(map(self.simplified, extents), lambda n: isinstance(n, int)):
            values = list(run)
            pieces += [self.constant(values)] if are_fixed else map(self.size, values)
        return concatenate(pieces, 0) if pieces else self.constant([])

    def count(self, extent: Extent, rank: int = 1) -> Tensor:
        """0, 1, ... along the first of `rank` axes."""
        known = self.simplified(extent)
        end = self.constant(known) if isinstance(known, int) else self.size(known).reshape(())
        numbers = self.constant(0).apply("Range", end, self.constant(1), shape=(extent,))
        return numbers.reshape((extent, *[1] * (rank - 1)))


@dataclass(frozen=True, eq=False)
class Tensor:
    graph: Graph
    scope: Scope
    name: str
    dtype: DType
    shape: Shape

    @property
    def number(self) -> Any:
        """Its value if it is a scalar constant, else None."""
        return self.graph.numbers.get(self.name)

    def apply(
        self, operator: str, *others: Tensor, shape: Shape | None = None, dtype: DType | None = None, **attributes: Any
    ) -> Tensor:
        result = (self.dtype if dtype is None else dtype, self.shape if shape is None else shape)
        return self.graph.emit(operator, [self, *others], [result], **attributes)[0]

    def copy(self, scope: Scope) -> Tensor:
        return self.graph.emit("Identity", [self], [(self.dtype, self.shape)], scope)[0]

    def like(self, other: Operand) -> Tensor:
        if isinstance(other, Size):
            return self.graph.size(other).cast(self.dtype)
        return other if isinstance(other, Tensor) else self.graph.constant(other, self.dtype)

    # Element by element

    def map(self, operator: str, *others: Operand, **attributes: Any) -> Tensor:
        operands = [*map(self.like, others)]
        shape = common_shape([x.shape for x in (self, *operands)])
        return self.apply(
            operator, *operands, shape=shape, dtype=BOOL if operator in _PREDICATES else None, **attributes
        )

    def cast(self, dtype: DType) -> Tensor:
        if dtype == self.dtype:
            return self
        if self.number is not None and math.isfinite(self.number):
            return self.graph.constant(np.asarray(self.number).astype(dtype), dtype)
        return self.apply("Cast", dtype=dtype, to=element_type(dtype))

    def where(self, condition: Tensor, otherwise: Operand) -> Tensor:
        """This tensor where the condition holds."""
        condition, other = condition.cast(BOOL), self.like(otherwise)
        if condition.number is not None:
            return self if condition.number else other
        if (self.number, other.number) == (1, 0):
            return condition.cast(self.dtype)
        shape = common_shape([condition.shape, self.shape, other.shape])
        return condition.apply("Where", self, other, shape=shape, dtype=self.dtype)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.map("Min", high).map("Max", low)

    def __add__(self, other: Operand) -> Tensor:
        return self if other == 0 else self.map("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self if other == 0 else self.map("Sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self if other == 1 else self.map("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.map("Div", other)

    def __mod__(self, other: Operand) -> Tensor:
        return self.map("Mod", other)

    def __floordiv__(self, other: Operand) -> Tensor:
        """Of integers. Div alone would round towards zero."""
        return self if other == 1 else (self - self % other) / other

    def __lt__(self, other: Operand) -> Tensor:
        return self.map("Less", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.map("Greater", other)

    def __neg__(self) -> Tensor:
        return self.map("Neg")

    def __ge__(self, other: Operand) -> Tensor:
        return self.map("GreaterOrEqual", other)

    def __and__(self, other: Tensor) -> Tensor:
        return other if self.number else self if other.number else self.map("And", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.map("Or", other)

    def __invert__(self) -> Tensor:
        return self.map("Not")

    # Shapes

    def _resized(self, axis: int, extent: Extent) -> Shape:
        return (*self.shape[:axis], extent, *self.shape[axis:][1:])

    def reshape(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        # A zero copies the size from the operand, which saves measuring it.
        copied = [n if isinstance(n, int) or self.shape[axis : axis + 1] != (n,) else 0 for axis, n in enumerate(shape)]
        if 0 not in shape and all(isinstance(n, int) for n in copied):
            return self.apply("Reshape", self.graph.constant(copied), shape=shape)
        return self.apply("Reshape", self.graph.sizes(shape), shape=shape, allowzero=1)

    def trailed(self, count: int) -> Tensor:
        """With `count` more axes of one element at the end."""
        return self.reshape((*self.shape, *[1] * count)) if self.shape else self

    def expand(self, shape: Shape) -> Tensor:
        """Broadcast against `shape`, which may have fewer axes."""
        result = common_shape([shape, self.shape])
        pairs = zip(self.shape, result, strict=False)
        if len(result) == len(self.shape) and all(have != 1 or want == 1 for have, want in pairs):
            return Tensor(self.graph, self.scope, self.name, self.dtype, result)
        return self.apply("Expand", self.graph.sizes(shape), shape=result)

    def transpose(self, order: Iterable[int]) -> Tensor:
        order = list(order)
        return self.apply("Transpose", shape=tuple(self.shape[axis] for axis in order), perm=order)

    def swap(self, first: int, second: int) -> Tensor:
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        return self.transpose(order)

    def slice(self, axis: int, begin: Extent, end: Extent) -> Tensor:
        if begin == 0 and end == self.shape[axis]:
            return self
        from_end = end - self.shape[axis]
        stop = (from_end or FAR) if isinstance(end, Size) and isinstance(from_end, int) else end
        bounds = map(self.graph.size, (begin, stop, axis))
        return self.apply("Slice", *bounds, shape=self._resized(axis, end - begin))

    def pad(self, axis: int, before: Extent, after: Extent) -> Tensor:
        if before == after == 0:
            return self
        pads = [n if each == axis % len(self.shape) else 0 for n in (before, after) for each in range(len(self.shape))]
        return self.apply("Pad", self.graph.sizes(pads), shape=self._resized(axis, before + self.shape[axis] + after))

    def take(self, axis: int, indices: Tensor) -> Tensor:
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis:][1:])
        return self.apply("Gather", indices, shape=shape, axis=axis)

    def take_along(self, axis: int, indices: Tensor) -> Tensor:
        return self.apply("GatherElements", indices, shape=indices.shape, axis=axis)

    def scatter(self, axis: int, indices: Tensor, size: Extent, function: str = "add") -> Tensor:
        """For each of `size` indices along the axis, the sum or an extreme of the elements that have it."""
        empty = self.like(identity(function, self.dtype)).expand(self._resized(axis, size))
        return empty.apply("ScatterElements", indices.expand(self.shape), self, axis=axis, reduction=function)

    def reduce(self, function: str, axes: Iterable[int], keep: bool = False) -> Tensor:
        """With "add", "max" or "min"."""
        if not (chosen := [axis % len(self.shape) for axis in axes]):
            return self
        shape = tuple(1 if axis in chosen else n for axis, n in enumerate(self.shape) if keep or axis not in chosen)
        return self.apply(_REDUCTIONS[function], self.graph.constant(chosen), shape=shape, keepdims=int(keep))

    def running_sum(self, axis: int = 0, backwards: bool = False) -> Tensor:
        return self.apply("CumSum", self.graph.constant(axis), reverse=int(backwards))

    def measure(self, axis: int) -> Tensor:
        return self.apply("Shape", shape=(1,), dtype=INT64, start=axis, end=axis + 1)

    def __matmul__(self, other: Tensor) -> Tensor:
        stacks = common_shape([self.shape[:-2], other.shape[:-2]])
        return self.apply("MatMul", other, shape=(*stacks, *self.shape[-2:-1], other.shape[-1]))


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    first, *others = pieces
    shape = first._resized(axis, sum(x.shape[axis] for x in pieces))
    return first.apply("Concat", *others, shape=shape, axis=axis) if others else first


def _info(x: Tensor) -> ValueInfoProto:
    sizes = [n if isinstance(n, int) else None for n in map(x.graph.simplified, x.shape)]
    return helper.make_tensor_value_info(x.name, element_type(x.dtype), sizes)


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names of all that those read."""
    kept, read = [], set(outputs)
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            kept.append(node)
            bodies: list[GraphProto] = [each.g for each in node.attribute if each.HasField("g")]
            read.update(node.input, *(inner.input for body in bodies for inner in body.node))
    return kept[::-1], read
