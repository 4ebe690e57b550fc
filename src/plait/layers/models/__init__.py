"""Layers that are whole parts of a model."""

from plait.layers.models.attention import AttentionModel

__all__ = ["AttentionModel"]
