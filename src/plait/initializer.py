"""Initializers."""

from plait.graph.initializers import glorot_uniform, normal, uniform

__all__: list[str] = ["glorot_uniform", "normal", "uniform"]
