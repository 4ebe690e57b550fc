"""CNTK's module of this name."""

from warnings import warn

import cntk as C
from cntk.default_options import default_options, default_override_or, get_default_override
from cntk.layers.blocks import Function, Stabilizer, _inject_name, glorot_uniform
from plait._src.model.layers.attention import AttentionModel
from plait.layers import Dense, Label, PastValueWindow
