"""Measuring a model on test data."""

from plait.eval.evaluator import Evaluator

__all__ = ["Evaluator"]
