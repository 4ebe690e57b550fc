"""Metrics: what a model is judged by."""

from plait._src.model.ops.criteria import classification_error
from plait._src.model.ops.recurrent.edit_distance import edit_distance_error
from plait._src.model.ops.recurrent.ranking import ndcg_at_1

__all__ = ["classification_error", "edit_distance_error", "ndcg_at_1"]
