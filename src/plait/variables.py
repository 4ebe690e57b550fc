"""The values that a graph is made of.

A `Variable` has a shape, an element type and dynamic axes. An input gets its numbers from each call, and an output from
an operation. A `Parameter` holds numbers that training changes, and a `Constant` holds fixed ones.
"""

from plait._src.model.graph.records import Record
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import Variable

__all__ = ["Constant", "Parameter", "Record", "Variable"]
