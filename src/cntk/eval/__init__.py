"""CNTK's module of this name."""

from plait.eval import *
from plait.eval import __all__ as __all__

# isort: split
import cntk.eval.evaluator as evaluator
