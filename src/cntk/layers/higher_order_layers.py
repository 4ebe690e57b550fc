"""CNTK's module of this name."""

from types import FunctionType

from cntk.layers.blocks import _inject_name, identity
from plait._src.model.layers.compositions import For, ResNetBlock, Sequential, SequentialClique
