"""Measuring a model on test data.

An `Evaluator` averages a metric over minibatches, and needs no trainer. `Function.test` measures a whole data set in
one call, and `Function.eval` gives a model's outputs.
"""

from plait._src.training.evaluation.evaluator import Evaluator

__all__ = ["Evaluator"]
