"""CNTK's module of this name."""

import numpy as np

from cntk.axis import Axis
from cntk.variables import Record, Variable
from plait._src.cntk.dialect.types import ParameterTensor, Sequence, SequenceOver, SparseTensor, Tensor
from plait._src.cntk.internal.settings import sanitize_shape
from plait._src.cntk.internal.wrappers import get_python_function_arguments, map_function_arguments
from plait._src.model.layers.typing import Signature, tensor
