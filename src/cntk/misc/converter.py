"""CNTK's module of this name."""

from plait._src.cntk.converter import convert
