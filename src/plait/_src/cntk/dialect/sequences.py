"""CNTK's operations along a sequence axis."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model.ops import sequence

input = as_cntk(sequence.input, __name__)
input_variable = as_cntk(sequence.input_variable, __name__)
reduce_max = as_cntk(sequence.reduce_max, __name__)
