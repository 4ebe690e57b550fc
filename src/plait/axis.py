"""Axes."""

from plait._src.model.graph.axis import Axis

__all__: list[str] = ["Axis"]
