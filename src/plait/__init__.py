"""Plait: write any recurrence as plain arithmetic, and train it at the speed of a fused LSTM.

Declare inputs, apply operations and layers to them, and give the result data:

>>> import plait as P
>>> x = P.sequence.input_variable(1)
>>> sums = P.layers.Recurrence(lambda state, x: state + x)(x)
>>> sums.eval([[[1], [2], [3]]])[0].tolist()
[[1.0], [3.0], [6.0]]

- `layers`, `ops` and `sequence` build networks, and `fit` or a `Trainer` trains them.
- `grad` and `minimize` work on plain NumPy code.
- `torch` compiles loops around PyTorch's cells, and `kaldi` opens nnet3 networks.
- `load_model` and `Function.save` read and write Plait's, CNTK's and ONNX files.

A shape is that of one sample or frame: it has neither the batch nor time. The `name` that most functions take labels
their result, for messages and for `model.<name>`. The examples assume `import numpy as np` and `import plait as P`.

The manual's API reference lists the public names. Everything else may change.
"""

# ruff: noqa: F403
import importlib
from typing import TYPE_CHECKING

from plait import (
    axis,
    cntk_py,
    core,
    device,
    eval,
    initializer,
    learners,
    linalg,
    logging,
    losses,
    metrics,
    ops,
    random,
    train,
    variables,
)
from plait._src.base.errors import (
    ArgumentError,
    AxisError,
    DataError,
    DeviceError,
    GradientError,
    GraphError,
    NumericError,
    PlaitError,
    ShapeError,
    UnsupportedError,
)
from plait._src.model.graph.defaults import (
    default_options,
    default_options_for,
    default_override_or,
    get_default_override,
    get_global_option,
    is_default_override,
    set_global_option,
)
from plait._src.model.graph.dimensions import FREE as FreeDimension
from plait._src.model.graph.dimensions import INFERRED as InferredDimension
from plait._src.model.ops.derivatives import gradient
from plait.axis import *
from plait.core import *
from plait.device import *
from plait.eval import Evaluator
from plait.initializer import *
from plait.learners import *
from plait.losses import *
from plait.metrics import *
from plait.ops import *
from plait.train import *
from plait.train import distributed, trainer
from plait.variables import *

if TYPE_CHECKING:
    from collections.abc import Callable

    from plait import datasets as datasets
    from plait import debugging, io, layers, misc
    from plait import decoding as decoding
    from plait import kaldi as kaldi
    from plait import torch as torch
    from plait._src.formats.weights import load_weights, save_weights
    from plait._src.model.debugging.summaries import summary
    from plait._src.model.functional.checking import check_gradients
    from plait._src.model.functional.minimizing import Minimum, minimize
    from plait._src.model.functional.sampling import Samples, hmc
    from plait._src.model.functional.transformations import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
    from plait._src.model.functional.vectors import apply_with_vector, parameters_to_vector, vector_to_parameters
    from plait._src.model.graph.function import Function
    from plait._src.model.streaming.stream import Stream
    from plait._src.training.fitting.fit import fit
    from plait._src.training.fitting.history import History
    from plait.io import INFINITELY_REPEAT, MinibatchData

    # The operations of the tensor library, which no list names.
    def __getattr__(name: str) -> Callable[..., Function]: ...

else:
    # What a training script may never need is imported on first use, which keeps `import plait` quick.
    _LATE = {
        "_src.training.fitting.fit": ("fit",),
        "_src.training.fitting.history": ("History",),
        "_src.formats.weights": ("load_weights", "save_weights"),
        "_src.model.functional.checking": ("check_gradients",),
        "_src.model.functional.minimizing": ("Minimum", "minimize"),
        "_src.model.functional.sampling": ("Samples", "hmc"),
        "_src.model.functional.transformations": ("grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"),
        "_src.model.functional.vectors": ("apply_with_vector", "parameters_to_vector", "vector_to_parameters"),
        "io": ("INFINITELY_REPEAT", "MinibatchData"),
        "_src.model.debugging.summaries": ("summary",),
        "_src.model.streaming.stream": ("Stream",),
    }

    def __getattr__(name: str) -> object:
        home = next((module for module, names in _LATE.items() if name in names), None)
        # These stay out of `__all__`: in an old script, `from cntk import *` must not hide another library.
        if home is None and name not in (*__all__, "datasets", "decoding", "kaldi", "torch"):
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        module = importlib.import_module(f"plait.{home or name}")
        return globals().setdefault(name, getattr(module, name) if home else module)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"

__all__ = [
    "INFINITELY_REPEAT",
    "ArgumentError",
    "AxisError",
    "DataError",
    "DeviceError",
    "Evaluator",
    "FreeDimension",
    "GradientError",
    "GraphError",
    "History",
    "InferredDimension",
    "MinibatchData",
    "Minimum",
    "NumericError",
    "PlaitError",
    "Samples",
    "ShapeError",
    "Stream",
    "UnsupportedError",
    "apply_with_vector",
    "axis",
    "check_gradients",
    "cntk_py",
    "core",
    "debugging",
    "default_options",
    "default_options_for",
    "default_override_or",
    "device",
    "distributed",
    "eval",
    "fit",
    "get_default_override",
    "get_global_option",
    "grad",
    "gradient",
    "hessian",
    "hmc",
    "hvp",
    "initializer",
    "io",
    "is_default_override",
    "jacobian",
    "jvp",
    "layers",
    "learners",
    "linalg",
    "load_weights",
    "logging",
    "losses",
    "metrics",
    "minimize",
    "misc",
    "ops",
    "parameters_to_vector",
    "random",
    "save_weights",
    "set_global_option",
    "summary",
    "train",
    "trainer",
    "value_and_grad",
    "variables",
    "vector_to_parameters",
    "vjp",
]
__all__ += axis.__all__
__all__ += core.__all__
__all__ += device.__all__
__all__ += initializer.__all__
__all__ += learners.__all__
__all__ += losses.__all__
__all__ += metrics.__all__
__all__ += ops.__all__
__all__ += train.__all__
__all__ += variables.__all__
