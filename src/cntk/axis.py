"""CNTK's module of this name."""

from plait.axis import *
