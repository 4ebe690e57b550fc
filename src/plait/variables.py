"""The values that a graph is made of."""

from plait._src.model.graph.records import Record
from plait._src.model.graph.variable import Constant, Parameter, Variable

__all__ = ["Constant", "Parameter", "Record", "Variable"]
