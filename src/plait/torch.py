"""Plait inside PyTorch.

`Recurrence` and `scan` compile your own PyTorch cell into one native loop, and `Stack` makes layers of such cells. A
cell is called as `cell(x, state)`, as PyTorch's are; a step of Plait's own layers takes `(state, x)`. `LSTM`, `GRU` and
`RNN` take the place of those in `torch.nn`, and `Module` makes any Plait, CNTK or Kaldi model a PyTorch module. This
needs the extra `torch`.
"""

from plait._src.torch import GRU, LSTM, RNN, Module, Recurrence, Stack, scan

__all__ = ["GRU", "LSTM", "RNN", "Module", "Recurrence", "Stack", "scan"]
