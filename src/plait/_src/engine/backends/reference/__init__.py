"""The NumPy back end: the meaning that the others are tested against. Private."""

from plait._src.engine.backends.reference.interpreter import Interpreter

__all__ = ["Interpreter"]
