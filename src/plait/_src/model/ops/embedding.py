"""The operation of the layer `Embedding`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src.base.errors import ShapeError
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.facts import known_dtype, known_shape
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.indexing import entries_at
from plait._src.model.ops.products import Times

_SINGLE = ((), (1,))
_NO_SUCH_ID = "Embedding is given the id {}, but it has only {} rows"


@dataclass(frozen=True)
class Embed(Times):
    """Of ids and a table, the rows that they name. Of one-hot vectors and a table, their product."""

    counts_ids: bool = False
    """Whether the user gave the number of ids, and so means any integers as ids, and any single number too."""

    @property
    def op_name(self) -> str:
        return "Times"

    def takes_ids(self, shape: Dims | None, dtype: Any, table: Dims | None) -> bool:
        if shape is None or not table:
            return False
        is_integer = dtype is not None and dtype.kind == "i"
        if self.counts_ids:
            return is_integer or (shape in _SINGLE and table[0] != 1)
        return is_integer and (shape in _SINGLE or table[0] not in (INFERRED, shape[-1]))

    def reads_ids(self, x: Variable, table: Variable) -> bool:
        return self.takes_ids(known_shape(x), known_dtype(x), known_shape(table))

    def shape(self, *operands: Operand) -> Dims:
        x, table = operands
        if not self.reads_ids(x.variable, table.variable):
            return super().shape(x, table)
        if table.shape[0] == INFERRED:
            raise ShapeError(
                "an Embedding of ids must know how many there are",
                hint="Give it their number, as in Embedding(shape, num_ids=1000).",
            )
        return (*(() if x.shape in _SINGLE else x.shape), *table.shape[1:])

    def dtype(self, *operands: Variable) -> DType | None:
        return known_dtype(operands[1]) if self.reads_ids(*operands) else super().dtype(*operands)

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        return [None, None] if self.reads_ids(*operands) else super().operand_dtypes(result, *operands)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        if not self.reads_ids(*context.node.inputs):
            return super().lower(context, *operands)
        ids, table = operands
        is_single = context.node.inputs[0].shape in _SINGLE
        return entries_at(table, ids.reshape(()) if is_single else ids, 0, _NO_SUCH_ID)
