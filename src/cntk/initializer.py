"""CNTK's module of this name."""

from plait.initializer import *
