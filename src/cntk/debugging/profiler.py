"""CNTK's module of this name."""

from plait.debugging.profiler import *
