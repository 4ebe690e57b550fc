"""The operation behind a `UserFunction`: its types, and the conversion of what its methods take and return."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait._src.base.errors import DataError, GraphError, ShapeError
from plait._src.engine.ir.axis_rules import Measured
from plait._src.engine.ir.primitives.calls import HostCall, Piece, Results, ResultSize
from plait._src.engine.ir.primitives.maps import StopGradient
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.rows import DefineAxis
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.types import BATCH, INDEX, NONE, DType, Space, Type
from plait._src.engine.ir.value import Value, common_space
from plait._src.engine.runtime import values
from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.devices import cpu
from plait._src.engine.runtime.native_values import NativeValue
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import Operation, source_of
from plait._src.model.graph.promotion import is_real
from plait._src.model.graph.variable import Kind, Variable, new_variable

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function
    from plait._src.model.graph.user_function import UserFunction


@contextmanager
def running(node: Node, method: str, hint: str = "") -> Iterator[None]:
    """Name the function and its line when the user's code fails. That code's own traceback is the cause."""
    try:
        yield
    except Exception as cause:
        raise GraphError(
            f"{node.operation.title}.{method} raised {type(cause).__name__}: {cause}", at=node.location, hint=hint
        ) from cause


@dataclass(eq=False)
class UserDefined(Operation):
    """Each node has its own. A cloned node keeps the original `function` until its inputs are there to clone it on."""

    function: UserFunction
    outputs: int = 0
    observes_gradients = True

    @property
    def op_name(self) -> str:
        return self.function.op_name

    @property
    def uid_prefix(self) -> str:
        return "UserDefinedFunction"

    @property
    def title(self) -> str:
        return type(self.function).__name__

    @property
    def output_count(self) -> int:  # type: ignore[override]
        return self.outputs

    def attributes(self) -> dict[str, Any]:
        return self.function._attributes

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        is_real_result = result is not None and result.kind == "f"
        return [result if is_real_result and is_real(x) and source_of(x).is_constant else None for x in operands]

    def for_clone(self) -> Operation:
        return UserDefined(self.function, self.outputs)

    def view(self, node: Node) -> Function:
        return self.function._found_as(node)

    def declared_outputs(self, node: Node, is_guess: bool) -> Sequence[Variable]:
        if self.function._own_node is not node:
            self.function = self.function._clone_for(node)
        declared = self.function._declare_outputs(is_guess) or [new_variable(Kind.PLACEHOLDER)] * self.outputs
        if len(declared) != self.outputs:
            raise GraphError(
                f"{self.title}.infer_outputs gave {self.outputs} outputs at first, and {len(declared)} now"
            )
        return declared

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        node = context.node
        given = [x.operands[0] if isinstance(x.primitive, Densify) else x for x in operands]
        routine = _Routine(node, self.function, context.training)
        space = context.cycle_space or common_space(given)
        call = context.build.apply(HostCall(routine, space, tuple(x.type for x in given)), *given)
        groups: dict[object, list[tuple[int, Type]]] = {}
        for position, output in enumerate(node.outputs):
            type = _output_type(context, call, position, operands)
            groups.setdefault((type.space, type.dtype, output.needs_gradient), []).append((position, type))
        sources = {n: x for n, x in enumerate(given) if x.type.is_dense}
        results = {}
        for group in groups.values():
            packed = call.apply(Results(routine, tuple(group), tuple(sources)), *sources.values())
            if not node.outputs[group[0][0]].needs_gradient:
                packed = packed.apply(StopGradient())
            ends: list[Extent] = [0, *itertools.accumulate(type.size for _, type in group)]
            for (position, type), (begin, end) in zip(group, itertools.pairwise(ends), strict=True):
                results[position] = packed.slice(0, begin, end).reshape(type.shape)
        return [results[position] for position in range(self.outputs)]


def _output_type(context: Lowering, call: Value, position: int, operands: Sequence[Value]) -> Type:
    """Free dimensions and new sequence axes take their sizes from what `forward` returns.

    A loop cannot wait for that, so there a free dimension is as large as the same axis of an input.
    """
    node, output = context.node, context.node.outputs[position]

    def measured(axis: int | None) -> Space:
        space = Space(f"{output.uid}.{axis}", rule=Measured(int(np.iinfo(INDEX).max), node.location))
        call.apply(ResultSize(position, axis, BATCH if axis is None else NONE)).apply(DefineAxis(space))
        return space

    def free_size(axis: int) -> Extent:
        if context.cycle_space is None:
            return measured(axis).longest
        for x, value in zip(node.inputs, operands, strict=True):
            if len(x.shape) >= -axis and x.shape[axis] < 0:
                return value.shape[axis]
        raise ShapeError(f"inside a recurrence, {node.operation.title} must declare the sizes of its outputs")

    if output._shape is None:
        raise ShapeError(f"{node.operation.title}.infer_outputs gave an output no shape")
    rank = len(output.shape)
    shape = tuple(free_size(axis - rank) if size < 0 else size for axis, size in enumerate(output.shape))
    is_new_axis = output.has_sequence_axis() and all(x.dynamic_axes != output.dynamic_axes for x in node.inputs)
    return Type(np.dtype(output.dtype), measured(None) if is_new_axis else context.output_space(output), shape)


class _Routine:
    def __init__(self, node: Node, function: UserFunction, training: bool) -> None:
        self._node, self._function, self._training = node, function, training
        self._inputs, self._outputs = list(node.inputs), list(node.outputs)
        self._is_cntk = any(x._dialect.is_cntk for x in node.outputs)

    def __str__(self) -> str:
        return self._node.operation.title

    def forward(self, operands: Sequence[Piece]) -> tuple[Any, Sequence[Piece]]:
        outputs = self._outputs
        given = tuple(map(self._for_user, self._inputs, operands))
        arguments, retained = given[0] if len(given) == 1 else given, set(outputs if self._training else ())
        results: dict[Variable, Any] = dict.fromkeys(outputs)
        with running(self._node, "forward"):
            if len(outputs) == 1:
                returned = self._function.forward(arguments, cpu(), retained)
            else:
                state = self._function.forward(arguments, results, cpu(), retained)
        if len(outputs) == 1:
            if not isinstance(returned, tuple) or len(returned) != 2:
                raise GraphError(
                    f"{self}.forward must return a pair (state, result)",
                    at=self._node.location,
                    hint="If backward needs no state, return None, result.",
                )
            state, results[outputs[0]] = returned
        return state, [self._from_user(x, results[x], n, False) for n, x in enumerate(outputs)]

    def backward(self, state: Any, cotangents: Sequence[Piece], wanted: Sequence[int]) -> Mapping[int, Piece]:
        pairs = zip(self._outputs, cotangents, strict=True)
        roots = {x: self._for_user(x, piece) for x, piece in pairs if x.needs_gradient}
        given = next(iter(roots.values())) if len(roots) == 1 else roots
        # An input that is passed twice has one entry, which holds its whole gradient.
        positions = {self._inputs[n]: n for n in wanted}
        gradients: dict[Variable, Any] = dict.fromkeys(positions)
        with running(self._node, "backward"):
            if len(self._inputs) == 1:
                gradients[self._inputs[0]] = self._function.backward(state, given)
            else:
                self._function.backward(state, given, gradients)
        return {n: self._from_user(x, gradients[x], n, True) for x, n in positions.items() if gradients[x] is not None}

    def _for_user(self, variable: Variable, piece: Piece) -> Any:
        batch = Batch(piece.rows, piece.shape, len(variable.dynamic_axes), piece.layout)
        if self._function.as_numpy:
            return batch.unpacked()
        return NativeValue(batch) if self._is_cntk else values.value_of(batch)

    def _from_user(self, variable: Variable, data: Any, position: int, is_gradient: bool) -> Piece:
        try:
            if data is None:
                raise DataError("it is None")
            batch = values.batch_for(variable, data)
        except DataError as error:
            error.message = f"{self._subject(position, is_gradient)} does not fit {variable!r}: {error.message}"
            error.at = self._node.location
            raise
        rows = batch.rows.toarray().reshape(-1, *batch.shape) if batch.is_sparse else batch.rows
        return Piece(rows, batch.shape, batch.layout)

    def _subject(self, position: int, is_gradient: bool) -> str:
        if is_gradient:
            return f"the gradient that {self}.backward gave for input {position}"
        return f"the result that {self}.forward gave for output {position}"

    def misfit(self, position: int, is_gradient: bool, found: str, expected: str) -> Exception:
        return DataError(
            f"{self._subject(position, is_gradient)} has the wrong size",
            at=self._node.location,
            notes=[f"found: {found}", f"expected: {expected}"],
        )
