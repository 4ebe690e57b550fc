"""CNTK's module of this name."""

from plait.eval import *

# isort: split
import cntk.eval.evaluator as evaluator
