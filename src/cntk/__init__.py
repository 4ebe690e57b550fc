"""CNTK's Python API, on Plait.

CNTK's modules have no `__all__`, so a star import also brings what they import, such as `np`. Scripts rely on that.
"""

import importlib as _importlib
import os
import sys
from typing import TYPE_CHECKING

import numpy as np

import plait as _plait
from cntk import (
    axis,
    cntk_py,
    core,
    device,
    eval,
    initializer,
    learners,
    logging,
    losses,
    metrics,
    ops,
    random,
    train,
    variables,
)
from cntk.axis import *
from cntk.core import *
from cntk.default_options import *
from cntk.device import *
from cntk.eval import *
from cntk.initializer import *
from cntk.learners import *
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.train import *
from cntk.variables import *
from plait import FreeDimension, InferredDimension
from plait._src.cntk.internal.operands import sanitize_batch, sanitize_function, sanitize_var_map
from plait._src.cntk.internal.settings import data_type_to_dtype
from plait._src.cntk.internal.wrappers import map_if_possible

__version__ = "2.7"
"""The release of CNTK that this stands for, which libraries compare. Plait's own is `plait.__version__`."""

_cntk_py = cntk_py

C = sys.modules[__name__]
DATATYPE = np.float32

_LATE_MODULES = ("debugging", "internal", "io", "layers", "misc")

# What only Plait has stays out, so that `from cntk import *` hides none of NumPy's or SciPy's names.
__all__ = [name for name in dir() if not name.startswith("_") and name != "TYPE_CHECKING"]
__all__ += (*_LATE_MODULES, "INFINITELY_REPEAT")  # noqa: PLE0604, F405

if TYPE_CHECKING:
    from cntk import debugging, internal, io, layers, misc
else:

    def __getattr__(name: str) -> object:
        """What a script may never need is imported on first use."""
        if name in _LATE_MODULES:
            return _importlib.import_module(f"cntk.{name}")
        if not hasattr(_plait, name) or name.startswith("_"):
            raise AttributeError(f"module 'cntk' has no attribute {name!r}")
        return getattr(_plait, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
