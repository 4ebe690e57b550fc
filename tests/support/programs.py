"""Running small hand-written IR programs."""

import numpy as np
import scipy.sparse

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import BATCH_SIZE, Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.types import BATCH, NONE, Space, Storage, Type
from plait._src.engine.runtime.executable import Executable
from plait._src.model.graph.lowering import InputForm, Lowering

TIME = Space("time")


def over_time(lengths):
    return Geometry(layouts={TIME: Layout.of(lengths)})


def program_of(model, options):
    """The optimized program that evaluates a model's one output."""
    lowering = Lowering(model.outputs, {x: InputForm(x.shape) for x in model.arguments}, training=False)
    return optimize(lowering.build.finish([lowering[model.output]]), options)


def copies_of(parameter):
    """The packed copies that the CPU keeps of a parameter."""
    return [x.array for x in (parameter._store.packed() or {}).values() if getattr(x, "is_filled", False)]


def compute(function, *arrays, spaces=None, backend="cpu", geometry=None):
    """Apply `function` to an input for each array. Arrays in a space have a leading axis of rows; the others none."""
    build, spaces = Builder(), spaces or [NONE] * len(arrays)
    inputs = []
    for array, space in zip(arrays, spaces, strict=True):
        storage = Storage.SPARSE if scipy.sparse.issparse(array) else Storage.DENSE
        inputs.append(build.input(Type(array.dtype, space, array.shape[space != NONE :], storage)))
        if space == BATCH and geometry is None:
            geometry = Geometry({BATCH_SIZE: array.shape[0]})
    result = function(*inputs)
    executable = Executable(build.finish([result]), backend=backend, options=Options(verify=True))
    (output,), _ = executable(
        [np.ascontiguousarray(a) if isinstance(a, np.ndarray) else a for a in arrays], geometry or Geometry()
    )
    return output[0] if result.space == NONE else output
