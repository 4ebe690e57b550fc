"""Variables."""

from plait.graph.variable import Constant, Parameter, Variable

__all__: list[str] = ["Constant", "Parameter", "Variable"]
