"""Metrics: what a model is judged by.

Give one to a `Trainer` beside the loss, or to an `Evaluator`. Those report its sum divided by the number of samples, so
a metric of the whole minibatch is multiplied by that number. For the error rate of decoded text, see
`plait.decoding.error_rate`.
"""

from plait._src.model.ops.criteria import classification_error
from plait._src.model.ops.recurrent.edit_distance import edit_distance_error
from plait._src.model.ops.recurrent.ranking import ndcg_at_1

__all__ = ["classification_error", "edit_distance_error", "ndcg_at_1"]
