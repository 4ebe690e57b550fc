"""Plait: write any recurrence as plain arithmetic, and train it at the speed of a fused LSTM."""

# ruff: noqa
from plait.ir.errors import (
    ArgumentError,
    AxisError,
    DataError,
    GradientError,
    GraphError,
    NumericError,
    PlaitError,
    ShapeError,
    UnsupportedError,
)
from plait.graph.dimensions import FREE as FreeDimension, INFERRED as InferredDimension
from plait.ops import *
from plait.ops import functions, sequence
from plait.axis import *
from plait.core import *
from plait.default_options import *
from plait.device import *
from plait.eval import *
from plait.initializer import *
from plait.learners import *
from plait.losses import *
from plait.metrics import *
from plait.train import *
from plait.variables import *
from plait import cntk_py, debugging, io, layers, logging, misc, random
from plait.formats import load_weights, save_weights
from plait.train import distributed, trainer
from plait.functional.transformations import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from plait.functional.checking import check_gradients
from plait.functional.minimizing import Minimum, minimize
from plait.functional.sampling import Samples, hmc
from plait.functional.vectors import apply_with_vector, parameters_to_vector, vector_to_parameters
from plait.fitting.fit import fit
from plait.fitting.history import History
from plait.logging.summaries import summary
from plait import datasets
from plait.ops.derivatives import gradient
from plait import io as _io

globals().update({name: getattr(_io, name) for name in ("INFINITELY_REPEAT", "MinibatchData") if hasattr(_io, name)})
__version__ = "0.1.0"
