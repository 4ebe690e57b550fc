"""CNTK's module of this name."""

import collections
import numbers

import numpy as np

from cntk import cntk_py
from cntk.axis import Axis
from plait._src.cntk.internal.operands import sanitize_batch, sanitize_function, sanitize_input, sanitize_var_map
from plait._src.cntk.internal.settings import as_tuple as _as_tuple
from plait._src.cntk.internal.settings import (
    data_type_to_dtype,
    is_string,
    sanitize_axis,
    sanitize_axis_list,
    sanitize_convolution_args,
    sanitize_dtype_cntk,
    sanitize_dtype_numpy,
    sanitize_dynamic_axes,
    sanitize_multi_axis_reduction_list,
    sanitize_permutation,
    sanitize_pooling_args,
    sanitize_precision,
    sanitize_random_args,
    sanitize_shape,
)
from plait._src.cntk.internal.wrappers import typemap
