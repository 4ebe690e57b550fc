"""Layers that are whole parts of a model."""

from plait._src.model.layers.attention import AttentionModel

__all__ = ["AttentionModel"]
