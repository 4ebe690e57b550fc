"""CNTK's module of this name."""

from plait.io.transforms import *
