"""CNTK's losses and metrics."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model.ops import criteria, similarities, vocabularies

binary_cross_entropy = as_cntk(
    criteria.binary_cross_entropy,
    __name__,
    """`-target * log(output) - (1 - target) * log(1 - output)` for each element, without summing.

    1e-6 is added inside each logarithm, so the loss stays finite. Outputs are not checked to lie within 0 to 1.
    """,
)
classification_error = as_cntk(
    criteria.classification_error,
    __name__,
    "1 for each sample whose highest score is not at its target, and 0 for the others.",
)
cross_entropy_with_softmax = as_cntk(
    criteria.cross_entropy_with_softmax,
    __name__,
    """The cross-entropy between a distribution and the softmax of some scores, for each sample or frame.

    The target is taken to sum to 1, and every score to be finite.
    """,
)
fmeasure = as_cntk(
    criteria.fmeasure,
    __name__,
    """One minus the F-measure of soft predictions, for each sample.

    An image (channels, height, width) gets a value for each channel. Outputs are not checked to lie within 0 to 1.
    """,
)
nce_loss = as_cntk(vocabularies.nce_loss, __name__)
squared_error = as_cntk(criteria.squared_error, __name__)
weighted_binary_cross_entropy = as_cntk(
    criteria.weighted_binary_cross_entropy,
    __name__,
    """The log loss of the whole minibatch: one weighted sum over all its elements.

    The value is divided by the mean weight, but the gradient is not. Outputs are not checked to lie within 0 to 1.
    """,
)
cosine_distance = as_cntk(similarities.cosine_distance, __name__)
cosine_distance_with_negative_samples = as_cntk(similarities.cosine_distance_with_negative_samples, __name__)
hierarchical_softmax_layer = as_cntk(
    vocabularies.hierarchical_softmax_layer,
    __name__,
    """An output layer with a softmax in two levels: over groups of consecutive labels, and then within a group.

    It makes its own parameters. All groups have one size, `label_dim / label_classes` rounded up. Any spare places
    after the last label count as labels too, and take a share of the probability.
    """,
)
