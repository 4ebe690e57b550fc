"""Measuring a model on test data."""

from plait._src.training.evaluation.evaluator import Evaluator

__all__ = ["Evaluator"]
