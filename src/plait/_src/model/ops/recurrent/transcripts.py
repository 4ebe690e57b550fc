"""What labels say was spoken: ids, one-hot rows, and CNTK's rows in which a 2 begins a token and a 1 continues it.

Tokens are scalars of the scores' type, so that they mix with the arithmetic of the losses.
"""

from __future__ import annotations

from plait._src import tensor
from plait._src.engine.ir.selections import repeat_frames
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.tables import Origin
from plait._src.engine.ir.value import Value
from plait._src.model.ops.recurrent.rules import likeliest
from plait._src.model.ops.sequence.padding import padded
from plait._src.model.ops.sequence.reductions import length_of, over_time


def refusing(x: Value, is_wrong: Value, complaint: str) -> Value:
    """The same value, from a program that fails wherever `is_wrong` is 1."""
    return x + tensor.checked_indices(is_wrong, 1, from_end=False, complaint=complaint).cast(x.dtype)


def anywhere(condition: Value) -> Value:
    """Whether it holds in any frame of each sequence."""
    return over_time("add", condition).map("greater", 0)


def repeats(tokens: Value) -> Value:
    return tokens.has_frame(1) * tokens.map("equal", tokens.shift(1))


class Rows:
    """Vectors that may be labels. A label has one element, its `mark`, which is 1 or 2. Zeros are padding."""

    def __init__(self, vectors: Value) -> None:
        self.tokens = likeliest(vectors)
        self.mark = vectors.reduce("max").reshape(())
        self.begins = self.mark.map("equal", 2)
        elements = vectors.map("not_equal", 0).sum().reshape(())
        self.is_label = elements.map("equal", self.mark.map("equal", 1) + self.begins)


class Transcript:
    """The tokens of each sequence as a vector, with a spare place at the end for the blank that follows them."""

    def __init__(self, tokens: Value) -> None:
        self.count = length_of(tokens)
        self.tokens = padded(tokens).pad(0, 0, 1)
        self.places = self.tokens.iota(0)


def _without_blanks(title: str, tokens: Value, is_blank: Value) -> Value:
    complaint = (
        f"{title} is given the blank as a token of a transcript. "
        "Keep a class for the blank alone, and do not pad transcripts with it"
    )
    return refusing(tokens, is_blank, complaint)


def tokens_of_ids(title: str, ids: Value, classes: Extent, blank: Extent) -> Value:
    ids = ids.reshape(())
    complaint = f"{title} is given the label {{}}, but there are only {{}} classes"
    tokens = tensor.checked_indices(ids, classes, from_end=False, complaint=complaint).cast(ids.dtype)
    tokens = refusing(tokens, tokens.map("not_equal", ids), f"{title} is given a label that is not a whole number")
    return _without_blanks(title, tokens, tokens.map("equal", blank))


def tokens_of_one_hot(title: str, vectors: Value, blank: Extent) -> Value:
    rows = Rows(vectors)
    is_one_hot = rows.is_label * rows.mark.map("equal", 1)
    tokens = refusing(rows.tokens, 1 - is_one_hot, f"{title} is given a label that is not a one-hot vector")
    return _without_blanks(title, tokens, tokens.map("equal", blank))


def beginnings(title: str, rows: Rows, blank: int, one_for_each_frame: bool) -> Origin:
    """The rows that begin tokens: those with a 2, or in a sequence without any, each one that is not the blank."""
    is_plain = rows.is_label * rows.mark.map("equal", 1) * (1 - anywhere(rows.begins))
    is_blank = is_plain * rows.tokens.map("equal", blank)
    is_token = is_plain - is_blank
    complaint = f"{title} is given a label that is not a one-hot vector of 1 or 2"
    begins = refusing(rows.begins + is_token, 1 - rows.is_label, complaint)
    if one_for_each_frame:
        complaint = (
            f"{title} cannot tell whether equal labels in neighbouring frames are one token or two. "
            "Put a 2 in the first frame of each token, or give ctc_loss the transcript on a sequence axis of its own"
        )
        begins = refusing(begins, is_token * is_token.shift(1) * repeats(rows.tokens), complaint)
    else:  # Blanks alone are how CNTK, which has no empty sequences, spells an empty transcript.
        begins = _without_blanks(title, begins, is_blank * anywhere(is_token))
    return Origin(repeat_frames(begins))
