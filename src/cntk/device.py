"""CNTK's module of this name."""

from plait.device import *
