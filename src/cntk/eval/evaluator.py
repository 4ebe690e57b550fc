"""CNTK's module of this name."""

from plait._src.training.evaluation.evaluator import Evaluator
