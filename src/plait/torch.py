"""Plait inside PyTorch: compiled recurrences around PyTorch's own cells, and Plait's models as its modules."""

from plait._src.torch import GRU, LSTM, RNN, Module, Recurrence, Stack, scan

__all__ = ["GRU", "LSTM", "RNN", "Module", "Recurrence", "Stack", "scan"]
