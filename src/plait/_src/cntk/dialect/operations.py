"""CNTK's operations."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model import ops

argmax = as_cntk(ops.argmax, __name__)
argmin = as_cntk(ops.argmin, __name__)
batch_normalization = as_cntk(ops.batch_normalization, __name__)
cast = as_cntk(ops.cast, __name__, "The same values as float32 or float64.")
clip = as_cntk(ops.clip, __name__)
constant = as_cntk(ops.constant, __name__)
convolution = as_cntk(ops.convolution, __name__)
element_and = as_cntk(ops.element_and, __name__)
element_divide = as_cntk(
    ops.element_divide, __name__, "The quotient, also written `left / right`. Dividing by zero gives zero."
)
element_max = as_cntk(
    ops.element_max, __name__, "The largest of two or more operands. In a tie the last gets the gradient."
)
element_min = as_cntk(
    ops.element_min, __name__, "The smallest of two or more operands. In a tie the last gets the gradient."
)
element_not = as_cntk(ops.element_not, __name__)
element_or = as_cntk(ops.element_or, __name__)
elu = as_cntk(ops.elu, __name__)
hard_sigmoid = as_cntk(ops.hard_sigmoid, __name__)
hardmax = as_cntk(ops.hardmax, __name__)
input = as_cntk(ops.input, __name__, "The older name of `input_variable`.")
input_variable = as_cntk(ops.input_variable, __name__, "An input that takes a batch of samples, each of this shape.")
local_response_normalization = as_cntk(ops.local_response_normalization, __name__)
log = as_cntk(ops.log, __name__, "The natural logarithm, and -85.1 for anything below 1e-37.")
log_add_exp = as_cntk(ops.log_add_exp, __name__)
mean_variance_normalization = as_cntk(ops.mean_variance_normalization, __name__)
output_variable = as_cntk(ops.output_variable, __name__)
parameter = as_cntk(ops.parameter, __name__)
pooling = as_cntk(ops.pooling, __name__)
reciprocal = as_cntk(ops.reciprocal, __name__, "`1 / x`, and zero for zero.")
reduce_l2 = as_cntk(ops.reduce_l2, __name__)
reduce_max = as_cntk(
    ops.reduce_max,
    __name__,
    "The largest element, with axes as for `reduce_sum`. Each tied element gets the whole gradient.",
)
reduce_min = as_cntk(
    ops.reduce_min,
    __name__,
    "The smallest element, with axes as for `reduce_sum`. Each tied element gets the whole gradient.",
)
reduce_prod = as_cntk(ops.reduce_prod, __name__)
round = as_cntk(ops.round, __name__, "`floor(arg + 0.5)`.")
selu = as_cntk(ops.selu, __name__)
softmax = as_cntk(ops.softmax, __name__)
softplus = as_cntk(ops.softplus, __name__)
softsign = as_cntk(ops.softsign, __name__)
sqrt = as_cntk(ops.sqrt, __name__, "The square root, and zero for a negative number.")
unpooling = as_cntk(ops.unpooling, __name__)
