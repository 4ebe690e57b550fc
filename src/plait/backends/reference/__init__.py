"""The NumPy back end: the meaning that the others are tested against. Private."""

from plait.backends.reference.interpreter import Interpreter

__all__ = ["Interpreter"]
