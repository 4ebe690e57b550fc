"""CNTK's operations along a sequence axis."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model.ops import sequence

input = as_cntk(sequence.input, __name__)
input_variable = as_cntk(
    sequence.input_variable,
    __name__,
    """An input that takes a batch of sequences of any lengths: a list with an array of frames for each.

    An integer `dtype` means float32.
    """,
)
reduce_max = as_cntk(
    sequence.reduce_max,
    __name__,
    """Each element's largest value over the frames of each sequence in `seq`, and minus infinity for an empty one.

    Each tied frame gets the whole gradient.
    """,
)
