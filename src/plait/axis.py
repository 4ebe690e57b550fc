"""Axes."""

from plait.graph.axis import Axis

__all__: list[str] = ["Axis"]
