"""Plait inside PyTorch: compiled recurrences around PyTorch's own cells, and Plait's models as its modules."""

from plait._src.torch import Module, Recurrence

__all__ = ["Module", "Recurrence"]
