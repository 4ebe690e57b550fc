"""CNTK's module of this name."""

from plait._src.model.layers.compositions import For, ResNetBlock, Sequential, SequentialClique

__all__ = ["For", "ResNetBlock", "Sequential", "SequentialClique"]
