"""CNTK's operations."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model import ops

argmax = as_cntk(
    ops.argmax,
    __name__,
    """The index of the first largest element, or with a NaN among them the last index.

    The index has the element type of `x`.
    """,
)
argmin = as_cntk(
    ops.argmin,
    __name__,
    """The index of the first smallest element, or with a NaN among them the last index.

    The index has the element type of `x`.
    """,
)
batch_normalization = as_cntk(
    ops.batch_normalization,
    __name__,
    """`(operand - mean) / sqrt(variance + epsilon) * scale + bias`. The layer `BatchNormalization` makes the operands.

    Training uses the minibatch's mean and variance, and folds them into three constants that evaluation then uses. With
    both time constants infinite, these statistics are frozen. No gradient flows through them, even where they are
    blended in. Leaving out `running_count` gives a warning.
    """,
)
cast = as_cntk(
    ops.cast,
    __name__,
    "The values of `node_input` in the element type `dtype`: float32 or float64. Any integer type means float32.",
)
clip = as_cntk(
    ops.clip,
    __name__,
    """Each element of `x`, raised to `min_value` or lowered to `max_value` if it lies outside them.

    The bounds may be tensors, which broadcast against `x`. On a bound, `x` gets the whole gradient.
    """,
)
constant = as_cntk(
    ops.constant,
    __name__,
    """A value that is not learned. It has no batch axis, and can be changed through its `value` or by `assign`.

    An array keeps its own shape, whatever `shape` is. An integer `dtype` means float32.
    """,
)
convolution = as_cntk(
    ops.convolution,
    __name__,
    """Slide a kernel over an image, without flipping it. The result has the shape (filters, new lengths...).

    `strides`, `auto_padding` and `dilation` have a value for each axis of the image. If there are too few, they are for
    the last axes, and the first of them repeats. Padding that reaches several channels in this way gives a result that
    cannot be evaluated, so write `auto_padding=[False, True, True]`.
    """,
)
element_and = as_cntk(ops.element_and, __name__)
element_divide = as_cntk(
    ops.element_divide,
    __name__,
    """The quotient, element by element. It is also written `left / right`.

    The operands broadcast against each other. Dividing by zero gives zero.
    """,
)
element_max = as_cntk(
    ops.element_max,
    __name__,
    """The largest of `left`, `right` and any `others`, element by element.

    The operands broadcast against each other. In a tie the last gets the gradient.
    """,
)
element_min = as_cntk(
    ops.element_min,
    __name__,
    """The smallest of `left`, `right` and any `others`, element by element.

    The operands broadcast against each other. In a tie the last gets the gradient.
    """,
)
element_not = as_cntk(ops.element_not, __name__)
element_or = as_cntk(ops.element_or, __name__)
elu = as_cntk(ops.elu, __name__)
hard_sigmoid = as_cntk(ops.hard_sigmoid, __name__)
hardmax = as_cntk(
    ops.hardmax,
    __name__,
    """1 at the first largest element in the whole shape of `x`, and 0 elsewhere. With a NaN, the last element wins.

    A matrix without dynamic axes is taken row by row.
    """,
)
input = as_cntk(
    ops.input,
    __name__,
    """The older name of `input_variable`, which makes an input for a batch of samples.

    An integer `dtype` means float32.
    """,
)
input_variable = as_cntk(
    ops.input_variable,
    __name__,
    """An input that takes a batch of samples, each of one shape. For sequences, use `sequence.input_variable`.

    An integer `dtype` means float32.
    """,
)
local_response_normalization = as_cntk(ops.local_response_normalization, __name__)
log = as_cntk(ops.log, __name__, "The natural logarithm of each element of `x`, and -85.1 for anything below 1e-37.")
log_add_exp = as_cntk(ops.log_add_exp, __name__)
mean_variance_normalization = as_cntk(ops.mean_variance_normalization, __name__)
output_variable = as_cntk(ops.output_variable, __name__)
parameter = as_cntk(
    ops.parameter,
    __name__,
    """A learned value, which a learner changes. It has no batch axis.

    An array as `init` keeps its own shape, whatever `shape` is.
    """,
)
pooling = as_cntk(
    ops.pooling,
    __name__,
    """The largest element or the mean of a window that slides along the last axes of an image.

    Of equal largest elements, the first gets the gradient.
    """,
)
reciprocal = as_cntk(ops.reciprocal, __name__, "`1 / x`, element by element, and zero for zero.")
reduce_l2 = as_cntk(ops.reduce_l2, __name__)
reduce_max = as_cntk(
    ops.reduce_max, __name__, "The largest element along some axes. Each tied element gets the whole gradient."
)
reduce_min = as_cntk(
    ops.reduce_min, __name__, "The smallest element along some axes. Each tied element gets the whole gradient."
)
reduce_prod = as_cntk(ops.reduce_prod, __name__)
round = as_cntk(
    ops.round,
    __name__,
    "`floor(arg + 0.5)`: the nearest whole number to each element. Halves go upward, and the gradient is 0.",
)
selu = as_cntk(ops.selu, __name__)
softmax = as_cntk(
    ops.softmax,
    __name__,
    """Probabilities from the scores `x`: their exponentials, scaled to sum to one along `axis`.

    With None they sum to one over the whole shape of each sample. A matrix without dynamic axes is then taken row by
    row.
    """,
)
softplus = as_cntk(ops.softplus, __name__)
softsign = as_cntk(ops.softsign, __name__)
sqrt = as_cntk(ops.sqrt, __name__, "The square root of each element of `x`, and zero for a negative number.")
unpooling = as_cntk(
    ops.unpooling,
    __name__,
    """Put each element where its window of `pooling_input` has its first largest, and zeros elsewhere.

    If overlapping windows choose the same place, the last one's element goes there, and each gets that place's
    gradient.
    """,
)
