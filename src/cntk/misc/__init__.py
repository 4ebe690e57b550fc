"""CNTK's module of this name."""

import numpy as np

import cntk as C
from plait.misc import *

# isort: split
import cntk.misc.converter as converter
import cntk.misc.optimized_rnnstack_converter as optimized_rnnstack_converter
