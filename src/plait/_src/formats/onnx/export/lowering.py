"""From a graph to the program that is exported: with names, with ONNX's own operators, and without sparse values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plait._src.engine.compiler.passes.hoist import hoist_sums
from plait._src.engine.compiler.passes.products import split_products
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.ir.primitives.indices import Indicator
from plait._src.engine.ir.primitives.maps import Mark
from plait._src.engine.ir.primitives.products import Densify, Product
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.tables import Shifted
from plait._src.engine.ir.types import Array
from plait._src.engine.ir.value import Value
from plait._src.formats.onnx.export.natives import lower_natively
from plait._src.formats.onnx.export.operators import Named, Take
from plait._src.formats.onnx.export.refusals import check_exportable
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.variable import Constant, Stored, Variable

_DENSE = Mark("dense")
"""Hides a sparse value from the operations that have special methods for one, until the simplifier removes it."""


class ExportLowering(Lowering):
    """`weights` says which of the program's inputs are parameters and constants.

    A sparse argument becomes a dense one, or with `as_ids` the position of the 1 in each of its vectors.
    """

    def __init__(self, outputs: Sequence[Variable], arguments: Sequence[Variable], as_ids: bool) -> None:
        self._as_ids = as_ids
        self.weights: dict[int, Stored] = {}
        self._converted: dict[tuple[Stored, Any], Array] = {}
        forms = {x: InputForm(InputForm.declared(n, x).shape) for n, x in enumerate(arguments)}
        super().__init__(outputs, forms, training=False)

    @property
    def _is_differentiated(self) -> bool:
        """Neither names nor ONNX's operators have derivatives, so such a graph is exported as plain arithmetic."""
        return bool(self._marked)

    def lower_operation(self, operation: Operation, operands: Sequence[Value]) -> Value | Sequence[Value]:
        check_exportable(operation)
        if not self._is_differentiated and (native := lower_natively(operation, operands)) is not None:
            return native
        result = operation.lower(self, *operands)
        return result.apply(_DENSE) if isinstance(result, Value) and _is_sparse(result) else result

    def _add_argument(self, variable: Variable, form: InputForm) -> None:
        if not (self._as_ids and variable.is_sparse and form.shape):
            super()._add_argument(variable, form)
            return
        super()._add_argument(variable, InputForm(form.shape[:-1]))
        self._record(variable, self[variable].apply(Indicator(form.shape[-1])).apply(Densify()).apply(_DENSE))

    def _lower(self, variable: Variable) -> None:
        super()._lower(variable)
        if (node := variable._node) is not None and node.name and not self._is_differentiated:
            self._values[variable] = self._values[variable].apply(Named(node.name))

    def _stored(self, variable: Stored, dtype: Any) -> Value:
        if isinstance(variable, Constant) and variable._number is not None and not variable.name:
            return super()._stored(variable, dtype)
        if (variable, dtype) not in self._converted:
            self._converted[variable, dtype] = variable._store.read().astype(dtype, copy=False)
        array = self._converted[variable, dtype]
        self.weights[self.position_of(array)] = variable
        return self.array_input(array)


def prepared(program: Program) -> Program:
    """The compiler's passes that take work out of loops, and embeddings as look-ups."""
    _ = program.execution_order  # Reports an impossible recurrence before any pass disguises it.
    return rewrite(simplify(hoist_sums(split_products(simplify(program)))), _look_up)


def _is_sparse(x: Value) -> bool:
    return any(not operand.type.is_dense for operand in x.operands)


def _look_up(copier: Copier, number: int) -> Value | None:
    """Before: one_hot(ids) @ matrix.  After: matrix[ids], where the ids of padding are 0."""
    node = copier.program[number]
    if not isinstance(node.primitive, Product):
        return None
    marks = copier.program[node.operands[0]]
    if not isinstance(marks.primitive, Indicator) or marks.primitive.complaint is None:
        return None
    ids = copier[marks.operands[0]]
    if ids.space.is_sequence:
        ids = ids.build.fill(1, ids.type.with_shape(())).gather_rows(Shifted(ids.space, 0)).select(ids, 0)
    return ids.apply(Take(), copier[node.operands[1]])
