"""CNTK's module of this name."""

import numpy as np

from cntk.ops import Axis, CloneMethod, Function, parameter, softmax, times
from cntk.variables import Constant, Parameter, Variable
from plait._src.cntk.dialect.losses import (
    binary_cross_entropy,
    cosine_distance,
    cosine_distance_with_negative_samples,
    cross_entropy_with_softmax,
    fmeasure,
    hierarchical_softmax_layer,
    nce_loss,
    squared_error,
    weighted_binary_cross_entropy,
)
from plait.losses import lambda_rank, lattice_sequence_with_softmax
