"""Recurrent cells, and parts to build layers from."""

from plait.layers._cells import GRU, LSTM, RNNStep, RNNUnit
from plait.layers._normalization import Stabilizer
from plait.layers._recurrence import ForwardDeclaration
from plait.layers._wiring import identity
from plait.ops.functions import BlockFunction

__all__ = ["GRU", "LSTM", "BlockFunction", "ForwardDeclaration", "RNNStep", "RNNUnit", "Stabilizer", "identity"]
