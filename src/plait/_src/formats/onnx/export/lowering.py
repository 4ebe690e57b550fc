"""From a graph to the program that is exported: with names, with ONNX's own operators, and without sparse values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plait._src.engine.compiler.passes.hoist import hoist_sums
from plait._src.engine.compiler.passes.products import split_products
from plait._src.engine.compiler.passes.simplify import simplify
from plait._src.engine.ir.primitives.custom import CustomDerivative
from plait._src.engine.ir.primitives.indexing import Gather
from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.maps import Mark
from plait._src.engine.ir.primitives.products import Densify, Product
from plait._src.engine.ir.primitives.shapes import Reshape
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.tables import Shifted
from plait._src.engine.ir.types import INT64, NONE, Array, DType, Type
from plait._src.engine.ir.value import Value
from plait._src.formats.onnx.export.natives import lower_natively
from plait._src.formats.onnx.export.operators import Named, Take
from plait._src.formats.onnx.export.refusals import check_exportable
from plait._src.model.graph.facts import number_of, store_of
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.recurrent.paths import GraphLogLikelihood

_DENSE = Mark("dense")
"""Hides a sparse value from the operations that have special methods for one, until the simplifier removes it."""


def input_dtypes(arguments: Sequence[Variable], types: Sequence[Type]) -> list[DType]:
    """What the file declares. An argument that has lost an axis is taken as ids."""
    return [type.dtype if len(type.shape) == len(x.shape) else INT64 for x, type in zip(arguments, types, strict=True)]


class ExportLowering(Lowering):
    """`weights` says which of the program's inputs are parameters and constants.

    A sparse argument becomes a dense one, or with `as_ids` the position of the 1 in each of its vectors.
    """

    def __init__(self, outputs: Sequence[Variable], arguments: Sequence[Variable], as_ids: bool) -> None:
        self._as_ids = as_ids
        self.weights: dict[int, Stored] = {}
        self._converted: dict[tuple[Stored, Any], Array] = {}
        forms = {x: InputForm(InputForm.declared(n, x).shape) for n, x in enumerate(arguments)}
        super().__init__(outputs, forms, training=False, may_stop=False)

    @property
    def _is_differentiated(self) -> bool:
        """Neither names nor ONNX's operators have derivatives, so such a graph is exported as plain arithmetic."""
        return bool(self._marked)

    def named_program(self) -> Program:
        """Names come last, so that they hide nothing from the operations that look at how an operand was made."""
        outputs = [self[x] for x in self._roots]
        if self._is_differentiated:
            return self.build.finish(outputs)
        named = [(x.owner.name, value) for x, value in self._values.items() if x.owner is not None and x.owner.name]
        # Finishing renumbers the nodes. As extra outputs, the named ones can be found again.
        program = self.build.finish([*outputs, *(value for _, value in named)])
        names: dict[int, list[str]] = {}
        for (name, _), number in zip(named, program.outputs[len(outputs) :], strict=True):
            names.setdefault(number, []).append(name)

        def with_names(copier: Copier, number: int) -> Value:
            value = copier.build.apply(program[number].primitive, *(copier[x] for x in program[number].operands))
            for name in names.get(number, ()):
                value = value.apply(Named(name))
            return value

        return rewrite(replace(program, outputs=program.outputs[: len(outputs)]), with_names)

    def lower_operation(self, operation: Operation, operands: Sequence[Value]) -> Value | Sequence[Value]:
        check_exportable(operation)
        if isinstance(operation, GraphLogLikelihood):
            # A graph that each row has of its own needs only gathers and scatters.
            scores, sources, *others = operands
            operands = [scores, sources.broadcast_rows(scores.space), *others]
        native = None if self._is_differentiated else lower_natively(operation, operands, self.node)
        if native is not None:
            return native
        result = operation.lower(self, *operands)
        return result.apply(_DENSE) if isinstance(result, Value) and _is_sparse(result) else result

    def _add_argument(self, variable: Variable, form: InputForm) -> None:
        if not (self._as_ids and variable.is_sparse and form.shape):
            super()._add_argument(variable, form)
            return
        super()._add_argument(variable, InputForm(form.shape[:-1]))
        self._record(variable, self[variable].apply(Indicator(form.shape[-1])).apply(Densify()).apply(_DENSE))

    def _stored(self, variable: Stored, dtype: Any) -> Value:
        if isinstance(variable, Constant) and number_of(variable) is not None and not variable.name:
            return super()._stored(variable, dtype)
        if (variable, dtype) not in self._converted:
            self._converted[variable, dtype] = store_of(variable).read().astype(dtype, copy=False)
        array = self._converted[variable, dtype]
        self.weights[self.position_of(array)] = variable
        return self.array_input(array)


def prepared(program: Program) -> Program:
    """The compiler's passes that take work out of loops, and embeddings as look-ups."""
    _ = program.execution_order  # Reports an impossible recurrence before any pass disguises it.
    program = simplify(rewrite(program, _plain_value))
    return rewrite(simplify(hoist_sums(split_products(program))), _with_ids)


def _plain_value(copier: Copier, number: int) -> Value | None:
    node = copier.program[number]
    return copier[node.operands[0]] if isinstance(node.primitive, CustomDerivative) else None


def _is_sparse(x: Value) -> bool:
    return any(not operand.type.is_dense for operand in x.operands)


def _with_ids(copier: Copier, number: int) -> Value | None:
    """Before: one_hot(ids) @ matrix, or gather(matrix, checked(ids)).  After: matrix[ids]."""
    program, node = copier.program, copier.program[number]
    match node.primitive:
        case CheckedIndices():
            return _zero_in_padding(copier[node.operands[0]]).apply(node.primitive)
        case Product():
            marks, matrix = program[node.operands[0]], copier[node.operands[1]]
            if isinstance(marks.primitive, Indicator) and marks.primitive.complaint is not None:
                return matrix.apply(Take(), _zero_in_padding(copier[marks.operands[0]]))
        case Gather():
            table, indices = copier[node.operands[0]], program[node.operands[1]]
            groups, entries, width = table.shape
            while isinstance(indices.primitive, Reshape):
                indices = program[indices.operands[0]]
            is_checked = isinstance(indices.primitive, CheckedIndices) and indices.primitive.count == entries
            if is_checked and table.space == NONE and groups == 1:
                ids = _zero_in_padding(copier[indices.operands[0]])
                return table.reshape((entries, width)).apply(Take(), ids).reshape(node.type.shape)
    return None


def _zero_in_padding(ids: Value) -> Value:
    """Where any other number might be out of range."""
    if not ids.space.is_sequence:
        return ids
    return ids.build.fill(1, ids.type.with_shape(())).gather_rows(Shifted(ids.space, 0)).select(ids, 0)
