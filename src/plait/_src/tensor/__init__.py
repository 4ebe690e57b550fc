"""Each operation on tensors, once: NumPy's names and meanings, on values of the IR.

A function works within each row, so its axes never include a batch or a sequence. Operands broadcast, along their rows
too. Python's numbers take the type of the other operands. Element types promote as in PyTorch: floating point wins
whatever its width, and integers that must become real become float32. Where front ends differ on purpose, as at ties,
the function takes an argument.

Graphs call these functions by name, and files record that name and the arguments, so neither may change its meaning.
"""

# ruff: noqa: F403
from plait._src.tensor import (
    activations,
    arithmetic,
    bessel,
    elementary,
    error_function,
    gamma_function,
    indexing,
    linalg,
    logic,
    products,
    reductions,
    scientific,
    shapes,
    sorting,
)
from plait._src.tensor.activations import *
from plait._src.tensor.arithmetic import *
from plait._src.tensor.bessel import *
from plait._src.tensor.elementary import *
from plait._src.tensor.error_function import *
from plait._src.tensor.gamma_function import *
from plait._src.tensor.indexing import *
from plait._src.tensor.linalg import *
from plait._src.tensor.logic import *
from plait._src.tensor.products import *
from plait._src.tensor.reductions import *
from plait._src.tensor.scientific import *
from plait._src.tensor.shapes import *
from plait._src.tensor.sorting import *
from plait._src.tensor.traits import functions_of

BY_NAME = functions_of(
    activations,
    arithmetic,
    bessel,
    elementary,
    error_function,
    gamma_function,
    indexing,
    linalg,
    logic,
    products,
    reductions,
    scientific,
    shapes,
    sorting,
)
