"""The error rate of a transcription."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, entry_point
from plait._src.engine.ir.primitives.edits import Comparison, EditRate
from plait._src.engine.ir.types import INDEX, check_same_batch
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.function import Function, TensorLike, apply
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.pairing import is_one_id
from plait._src.model.ops.recurrent.rules import MinibatchScalar, as_vectors, count_classes
from plait._src.model.ops.recurrent.transcripts import Rows, anywhere, repeats

_MERGED = -(2**31)
"""Takes the place of a token that only continues the one before, and is then ignored. No id is so low."""


class _Side:
    """One operand: its tokens, and what tells a transcript from a path through the frames."""

    def __init__(self, x: Value, is_id: bool) -> None:
        if is_id:
            self.tokens = x.reshape(())
            self._begins, self._is_label = self.tokens.full(0), self.tokens.full(1)
        else:
            rows = Rows(x)
            self.tokens, self._begins, self._is_label = rows.tokens, rows.begins * rows.is_label, rows.is_label

    def has_scores(self) -> Value:
        return anywhere(1 - self._is_label)

    def squashed(self, may_be_transcript: Value | float) -> Value:
        if not self.tokens.space.is_sequence:
            return self.tokens
        is_transcript = (1 - self.has_scores()) * (1 - anywhere(self._begins)) * may_be_transcript
        return (repeats(self.tokens) * (1 - self._begins) * (1 - is_transcript)).select(_MERGED, self.tokens)


@dataclass(frozen=True)
class EditDistanceError(Comparison, MinibatchScalar):
    squash: bool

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
        source, target = (_Side(x, is_id) for x, is_id in zip(vectors, are_ids, strict=True))
        spaces = source.tokens.space, target.tokens.space
        check_same_batch(*spaces)
        axes = [x.dynamic_axes[1:] for x in context.node.inputs]
        if not self.squash:
            tokens = source.tokens, target.tokens
        elif all(axes) and axes[0] != axes[1]:  # One is a transcript: the second, unless that holds scores.
            tokens = source.squashed(target.has_scores()), target.squashed(1)
        else:
            tokens = source.squashed(0), target.squashed(0)
        ignored = (*self.ignored, _MERGED) if self.squash else self.ignored
        rules = Comparison(self.substitution, self.deletion, self.insertion, ignored)
        return tokens[0].cast(INDEX).apply(EditRate(spaces, rules, operands[0].dtype), tokens[1].cast(INDEX))


@entry_point
def edit_distance_error(
    input_a: TensorLike,
    input_b: TensorLike,
    subPen: float = 1,
    delPen: float = 1,
    insPen: float = 1,
    squashInputs: bool = False,
    tokensToIgnore: Sequence[int] = [],
    name: str = "",
) -> Function:
    """The edits that turn `input_a` into `input_b`, for each token of `input_b`, times its frames in the minibatch.

    It is one number for the whole minibatch, which a `Trainer` or an `Evaluator` turns into the error rate. It has no
    gradient. A frame's token is its integer id, or its largest element.

    The two operands may have different sequence axes. Ids or one-hot rows in `input_b` are then a transcript, whose
    doubled tokens are not merged. On any axis, a one-hot row of 2 begins a new token, as for `forward_backward`.

    Args:
        input_a: The sequences to judge, usually a model's scores.
        input_b: The right sequences.
        subPen, delPen, insPen: The penalties for a substitution, a deletion and an insertion. They only choose the
            alignment, in which each then counts as one edit.
        squashInputs: Whether runs of one token are merged first.
        tokensToIgnore: Tokens that are dropped after that, such as CTC's blank.
        name: The name of the result.

    Example:
        >>> said, right = (P.sequence.input_variable((), np.int64, sequence_axis=P.Axis(name)) for name in "ab")
        >>> errors = P.edit_distance_error(said, right, squashInputs=True, tokensToIgnore=[0])
        >>> errors.eval({said: [[1, 1, 0, 2, 2]], right: [[1, 2, 3, 4]]}).item()  # Two tokens are missing.
        2.0
    """
    if not isinstance(tokensToIgnore, Iterable):
        raise ArgumentError(f"tokensToIgnore must be a list of ids, not {tokensToIgnore!r}")
    ignored = tuple(whole_number(token, "a token to ignore", 0) for token in tokensToIgnore)
    penalties = real_number(subPen, "subPen"), real_number(delPen, "delPen"), real_number(insPen, "insPen")
    operation = EditDistanceError(*penalties, ignored, bool(squashInputs))
    return apply(operation, input_a, input_b, name=name)
