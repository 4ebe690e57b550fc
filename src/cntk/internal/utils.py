"""CNTK's module of this name."""

import numpy as np

from cntk import cntk_py
from cntk.core import NDArrayView
from plait._src.cntk.internal.operands import get_data_type
from plait._src.cntk.internal.wrappers import get_python_function_arguments, map_function_arguments
