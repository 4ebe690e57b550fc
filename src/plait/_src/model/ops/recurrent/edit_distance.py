"""The error rate of a transcription."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import whole_number
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.ir.primitives.edits import Comparison, EditRate
from plait._src.engine.ir.types import INDEX, check_same_batch
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.pairing import is_one_id
from plait._src.model.ops.recurrent.rules import MinibatchScalar, as_vectors, count_classes, likeliest


@dataclass(frozen=True)
class EditDistanceError(Comparison, MinibatchScalar):
    def __post_init__(self) -> None:
        if not all(penalty >= 0 for penalty in (self.substitution, self.deletion, self.insertion)):
            raise ArgumentError("the penalties of edit_distance_error cannot be negative")

    def attributes(self) -> dict[str, Any]:
        return {
            "SubstitutionPenalty": self.substitution,
            "DeletionPenalty": self.deletion,
            "InsertionPenalty": self.insertion,
            "SquashInputs": self.squash,
            "TokensToIgnore": list(self.ignored),
        }

    def shape(self, *operands: Operand) -> Dims:
        count_classes(self.title, *(x for x in operands if not is_one_id(x.variable)))
        return ()

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def lower(self, context: Lowering, *operands: Value) -> Value:
        are_ids = [is_one_id(x) for x in context.node.inputs]
        vectors = map(tensor.ravel, operands) if any(are_ids) else as_vectors(*operands)
        source, target = (
            (x.reshape(()) if is_id else likeliest(x)).cast(INDEX) for x, is_id in zip(vectors, are_ids, strict=True)
        )
        check_same_batch(source.space, target.space)
        return source.apply(EditRate((source.space, target.space), self, operands[0].dtype), target)


@entry_point
def edit_distance_error(
    input_a: Any,
    input_b: Any,
    subPen: float = 1,
    delPen: float = 1,
    insPen: float = 1,
    squashInputs: bool = False,
    tokensToIgnore: Sequence[int] = [],
    name: str = "",
) -> Function:
    """The edits that turn `input_a` into `input_b`, for each token of `input_b`, times its frames in the minibatch.

    A frame's token is its integer id, or its largest element. `squashInputs` merges runs of one token, and then
    `tokensToIgnore` are dropped. The penalties choose the alignment, in which each substitution, deletion and insertion
    counts as one edit. The two operands may have different sequence axes.
    """
    ignored = tuple(whole_number(token, "a token to ignore", 0) for token in tokensToIgnore)
    operation = EditDistanceError(float(subPen), float(delPen), float(insPen), bool(squashInputs), ignored)
    return apply(operation, input_a, input_b, name=name)
