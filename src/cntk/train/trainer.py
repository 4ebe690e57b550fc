"""CNTK's module of this name."""

from plait.train.trainer import *
