"""Inputs, parameters, constants and statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from plait._src.base.files import read_bytes
from plait._src.base.text import decoded
from plait._src.cntk.brainscript.config.text import ConfigError, Position
from plait._src.cntk.brainscript.language.builtins import FileName, Size, is_none
from plait._src.cntk.brainscript.language.sites import suggestion
from plait._src.cntk.brainscript.language.values import Value, shown
from plait._src.cntk.brainscript.library.nodes import Call, function, operation
from plait._src.cntk.brainscript.library.shapes import Misfit, python_shape, written
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.editing import make_changeable
from plait._src.model.graph.initializers import Bilinear, RandomInitializer
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import Variable
from plait._src.model.ops import sequence

_RANDOM = {
    "uniform": RandomInitializer("uniform", 0.05),
    "gaussian": RandomInitializer("normal", 0.2, gain=1),
    "xavier": RandomInitializer("uniform", 1, gain=3),
    "glorotUniform": RandomInitializer("uniform", 1, gain=6, counts_outputs=True),
    "glorotNormal": RandomInitializer("normal", 1, gain=2, counts_outputs=True),
    "heUniform": RandomInitializer("uniform", 1, gain=6),
    "heNormal": RandomInitializer("normal", 1, gain=2),
    "normal": RandomInitializer("normal", 1),
    "uniform1": RandomInitializer("uniform", 1),
    "TruncNormal": RandomInitializer("truncated normal", 1),
}
_SOURCES = {"fromFile": "initFromFilePath", "fromLiteral": "initFromLiteral", "fromValue": "initValue"}
_INITS = [*_RANDOM, "zero", "fixedValue", "bilinear", *_SOURCES]
_PLANAR, _INTERLEAVED = ("CHW", "cudnn"), ("HWC", "legacy")


@dataclass(frozen=True)
class DynamicAxis(Value):
    kind = "a dynamic axis"
    name: str


@function("DynamicAxis")
def dynamic_axis(call: Call, *, tag: str = "") -> DynamicAxis:
    return DynamicAxis(call.path)


def is_planar(layout: str) -> bool:
    if layout not in (*_PLANAR, *_INTERLEAVED):
        raise Misfit(f"imageLayout is {layout!r}, but it must be one of {', '.join(_PLANAR + _INTERLEAVED)}")
    return layout in _PLANAR


@operation("Input", kind="InputValue")
def dense_input(dims: list[Size], *, dynamicAxis: Any = "", sparse: bool = False) -> Variable:
    name = "" if is_none(dynamicAxis) else dynamicAxis.name if isinstance(dynamicAxis, DynamicAxis) else dynamicAxis
    if not isinstance(name, str):
        raise Misfit(f"dynamicAxis must come from DynamicAxis(), and this is {shown(name)}")
    if not all(dims):
        raise Misfit("the sizes of an input must be at least 1")
    axis = Axis(name) if name not in ("", "*") else None
    return sequence.input_variable(python_shape(dims), is_sparse=sparse, sequence_axis=axis)


@operation("SparseInput", kind="SparseInputValue")
def sparse_input(dims: list[Size], *, dynamicAxis: Any = "") -> Variable:
    return dense_input(dims, dynamicAxis=dynamicAxis, sparse=True)


@operation("ImageInput", kind="InputValue")
def image_input(
    width: Size, height: Size, channels: Size, *, imageLayout: str = "CHW", dynamicAxis: Any = "", sparse: bool = False
) -> Variable:
    dims = [width, height, channels] if is_planar(imageLayout) else [channels, width, height]
    return dense_input(dims, dynamicAxis=dynamicAxis, sparse=sparse)


@operation("SparseImageInput", kind="SparseInputValue")
def sparse_image_input(
    width: Size, height: Size, channels: Size, *, imageLayout: str = "CHW", dynamicAxis: Any = ""
) -> Variable:
    return image_input(width, height, channels, imageLayout=imageLayout, dynamicAxis=dynamicAxis, sparse=True)


def _matrix(text: str, source: str) -> Array:
    rows: list[Array] = []
    for number, line in enumerate(text.splitlines(), 1):
        if words := line.split():
            try:
                rows.append(np.array(words, float))
            except ValueError as error:
                raise ConfigError(
                    f"this line must hold only numbers: {error}", Position(source, number, 1, line)
                ) from None
            if len(words) != len(rows[0]):
                problem = f"this line has {len(words)} numbers, and the first has {len(rows[0])}"
                raise ConfigError(problem, Position(source, number, 1, line))
    if not rows:
        raise Misfit(f"{source} holds no numbers")
    return np.stack(rows)


def _from_text(text: str, source: str, shape: Dims) -> Array:
    """A line for each index of BrainScript's first axis."""
    matrix = _matrix(text, source)
    (lines, numbers), rest = matrix.shape, shape[:-1] or (INFERRED,) * (matrix.shape[1] > 1 and shape == (INFERRED,))
    if shape and shape[-1] in (INFERRED, lines) and rest.count(INFERRED) <= 1:
        known = math.prod(size for size in rest if size != INFERRED)
        if numbers == known or (INFERRED in rest and numbers % known == 0):
            return matrix.T.reshape((*rest, lines))
    raise Misfit(
        f"{source} has {lines} lines of {numbers} numbers, which do not fill the shape {written(shape)}",
        hint="It needs a line for each index of the first axis.",
    )


@operation("ParameterTensor", kind="LearnableParameter")
def parameter_tensor(
    dims: list[Size],
    *,
    learningRateMultiplier: float = 1.0,
    init: str = "",
    initValueScale: float = 1.0,
    value: float = 0.0,
    initValue: float | None = None,
    initFilterRank: Size = 0,
    initOutputRank: int = 1,
    initFromFilePath: FileName = "",
    initFromLiteral: str = "",
    initOnCPUOnly: bool = True,
    randomSeed: int = -1,
) -> Variable:
    shape = python_shape(dims)
    initial: Any
    if (kind := next((name for name in _INITS if name.lower() == (init or "uniform").lower()), None)) is None:
        raise Misfit(f"init is {init!r}, but it must be one of {', '.join(_INITS)}", hint=suggestion(init, _INITS))
    if initFromFilePath and (kind == "fromFile" or not init):
        initial = _from_text(decoded(read_bytes(initFromFilePath)), initFromFilePath, shape)
    elif initFromLiteral and (kind == "fromLiteral" or not init):
        initial = _from_text(initFromLiteral, "the literal", shape)
    elif initValue is not None and (kind in ("fixedValue", "fromValue") or not init):
        initial = initValue
    elif initValue is not None:
        raise Misfit(f"it is given both init={init!r} and an initValue")
    elif kind in _RANDOM and initValueScale:
        recipe, seed = _RANDOM[kind], None if randomSeed < 0 else randomSeed
        ranks: dict[str, Any] = {"output_rank": initOutputRank, "filter_rank": initFilterRank}
        initial = replace(recipe, scale=recipe.scale * abs(initValueScale), seed=seed, **ranks)
    elif kind in _SOURCES:
        raise Misfit(f"init={init!r} needs {_SOURCES[kind]}")
    else:
        initial = Bilinear(*[*dims, 1, 1][:2]) if kind == "bilinear" else value * (kind == "fixedValue")
    shape = initial.shape if isinstance(initial, np.ndarray) else shape
    return Parameter(shape, initial) if learningRateMultiplier else Constant(initial, shape)


@operation("Parameter", "LearnableParameter", kind="LearnableParameter")
def parameter(
    rows: Size,
    cols: Size,
    *,
    learningRateMultiplier: float = 1.0,
    needGradient: bool = True,
    init: str = "",
    initValueScale: float = 1.0,
    value: float = 0.0,
    initValue: float | None = None,
    initFromFilePath: FileName = "",
    initFromLiteral: str = "",
    initOnCPUOnly: bool = True,
    randomSeed: int = -1,
) -> Variable:
    return parameter_tensor(
        [rows, cols], learningRateMultiplier=learningRateMultiplier * needGradient, init=init,
        initValueScale=initValueScale, value=value, initValue=initValue, initFromFilePath=initFromFilePath,
        initFromLiteral=initFromLiteral, randomSeed=randomSeed,
    )  # fmt: skip


@operation("ConstantTensor", kind="LearnableParameter")
def constant_tensor(value: float, dims: list[Size]) -> Variable:
    return Constant(value, python_shape(dims))


@operation("Constant", kind="LearnableParameter")
def constant(value: float, *, rows: Size = 1, cols: Size = 1) -> Variable:
    return constant_tensor(value, [rows, cols])


@operation("ConstantFromString", kind="LearnableParameter")
def constant_from_string(literal: str) -> Variable:
    return Constant(_from_text(literal, "the literal", (INFERRED,)))


@operation("Mean")
def mean(x: Variable) -> Variable:
    return _statistic(x, 0)


@operation("InvStdDev")
def inverse_deviation(x: Variable) -> Variable:
    return _statistic(x, 1)


def _statistic(x: Variable, meanwhile: float) -> Variable:
    if not x.dynamic_axes:
        raise Misfit("a statistic is taken over the data, and this operand does not depend on any input")
    constant = Constant(meanwhile, x.shape)
    make_changeable(constant)
    return constant
