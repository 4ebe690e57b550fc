"""CNTK's module of this name."""

from plait._src.cntk.internal.wrappers import map_if_possible, typemap
