"""Recurrent cells, and parts to build layers from."""

import numpy as np

from cntk.default_options import default_override_or, get_default_override
from cntk.initializer import glorot_uniform
from cntk.ops import Function, alias, combine, placeholder, sigmoid, slice, softplus, tanh, times
from cntk.variables import Constant, Parameter
from plait import InferredDimension
from plait._src.cntk.internal.layers import INFERRED_AXIS as _INFERRED
from plait._src.cntk.internal.layers import UntestedBranchError
from plait._src.cntk.internal.layers import initial_state_or_default as _get_initial_state_or_default
from plait._src.cntk.internal.layers import initializer_for as _initializer_for
from plait._src.cntk.internal.layers import inject_name as _inject_name
from plait._src.cntk.internal.settings import as_tuple as _as_tuple
from plait._src.model.layers.cells import GRU, LSTM, RNNStep, RNNUnit
from plait._src.model.layers.normalization import Stabilizer
from plait._src.model.layers.recurrence import ForwardDeclaration
from plait._src.model.layers.wiring import identity
from plait._src.model.ops.functions import BlockFunction
