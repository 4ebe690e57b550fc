"""Layers that are whole parts of a model."""

from cntk.layers.models.attention import *
