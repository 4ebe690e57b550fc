"""The values that a graph is made of."""

from plait.graph.records import Record
from plait.graph.variable import Constant, Parameter, Variable

__all__ = ["Constant", "Parameter", "Record", "Variable"]
