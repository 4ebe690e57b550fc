"""CNTK's losses and metrics."""

from plait._src.cntk.dialect.wrapping import as_cntk
from plait._src.model.ops import criteria, similarities, vocabularies

binary_cross_entropy = as_cntk(criteria.binary_cross_entropy, __name__)
classification_error = as_cntk(criteria.classification_error, __name__)
cross_entropy_with_softmax = as_cntk(
    criteria.cross_entropy_with_softmax,
    __name__,
    "The cross-entropy between a distribution, usually one-hot, and the softmax of unnormalised scores.",
)
fmeasure = as_cntk(criteria.fmeasure, __name__)
nce_loss = as_cntk(vocabularies.nce_loss, __name__)
squared_error = as_cntk(criteria.squared_error, __name__)
weighted_binary_cross_entropy = as_cntk(
    criteria.weighted_binary_cross_entropy,
    __name__,
    "The weighted log loss of the minibatch. The value is divided by the mean weight, but the gradient is not.",
)
cosine_distance = as_cntk(similarities.cosine_distance, __name__)
cosine_distance_with_negative_samples = as_cntk(similarities.cosine_distance_with_negative_samples, __name__)
hierarchical_softmax_layer = as_cntk(vocabularies.hierarchical_softmax_layer, __name__)
