"""Axes: the static ones of a shape, and the dynamic ones of batches and sequences.

A variable's shape describes one sample or frame. In front of it come the batch axis and at most one sequence axis,
whose sizes the data gives. Inputs whose lengths may differ, such as a sentence and its translation, each need a
sequence `Axis` of their own.
"""

from plait._src.model.graph.axis import Axis

__all__: list[str] = ["Axis"]
