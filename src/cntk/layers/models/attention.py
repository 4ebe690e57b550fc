"""CNTK's module of this name."""

from plait._src.model.layers.attention import AttentionModel

__all__ = ["AttentionModel"]
