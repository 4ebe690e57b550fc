"""Recurrent cells, and parts to build layers from."""

from plait._src.model.layers.cells import GRU, LSTM, RNNStep, RNNUnit
from plait._src.model.layers.normalization import Stabilizer
from plait._src.model.layers.recurrence import ForwardDeclaration
from plait._src.model.layers.wiring import identity
from plait._src.model.ops.functions import BlockFunction

__all__ = ["GRU", "LSTM", "BlockFunction", "ForwardDeclaration", "RNNStep", "RNNUnit", "Stabilizer", "identity"]
