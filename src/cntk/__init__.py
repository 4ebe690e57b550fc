"""CNTK's Python API, on Plait."""

import importlib
from typing import TYPE_CHECKING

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
from cntk.initializer import *
from cntk.learners import *
from cntk.losses import *
from cntk.metrics import *
from cntk.ops import *
from cntk.train import *
from cntk.train import distributed, trainer
from cntk.variables import *

__version__ = "2.7"
"""The release of CNTK that this stands for, which libraries compare. Plait's own is `plait.__version__`."""

_cntk_py = cntk_py

# What Plait has gained since stays out, so that `from cntk import *` hides none of NumPy's names.
__all__ = sorted(set(_plait.__all__).difference(_plait.ops.__all__, ["linalg"]).union(ops.__all__))  # noqa: PLE0605

if TYPE_CHECKING:
    from cntk import debugging, io, layers, misc
else:

    def __getattr__(name: str) -> object:
        """What a script may never need is imported on first use."""
        if name in ("debugging", "io", "layers", "misc"):
            return importlib.import_module(f"cntk.{name}")
        if not hasattr(_plait, name) or name.startswith("_"):
            raise AttributeError(f"module 'cntk' has no attribute {name!r}")
        return getattr(_plait, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
