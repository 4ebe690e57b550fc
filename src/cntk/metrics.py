"""CNTK's module of this name."""

from plait._src.cntk.dialect.losses import classification_error
from plait.metrics import edit_distance_error, ndcg_at_1
