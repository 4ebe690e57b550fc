"""The ways in which CNTK, earlier releases and the two dialects spell one computation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from plait._src.formats.codes import Op
from plait._src.formats.records import CUSTOM_ATTRIBUTES, FunctionRecord, StoredModel
from plait._src.model.graph.variable import Kind
from plait._src.model.ops.products import TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK

PASSING = frozenset({Op.NoOp, Op.Pass, Op.Dropout, Op.StopGradient})
"""In an evaluation they give their first input."""
RESHAPING = frozenset({Op.Reshape, Op.Squeeze})
SYMMETRIC = frozenset({"Plus", "ElementTimes", "LogPlus", "Equal", "NotEqual", "GatherOp"})
"""Their two inputs may come in either order. The last is only stored in either."""
RESPELLED_BLOCKS = frozenset(
    {"And", "Or", "Not", "ELU", "SELU", "CrossEntropyWithSoftmax", "ReduceL2"}
    | {"GatherOp", "ImageScaler", "LocalResponseNormalization"}
)
"""Operations of the library whose insides depend on who built them."""
Pattern: TypeAlias = "tuple[Any, ...] | str | int | None"
"""An operation and its operands; "x", which is one value throughout; a constant; or None, for anything."""
ALIKE: list[tuple[Pattern, Pattern]] = [
    (("ReconcileDynamicAxis", "x", None), "x"),
    (("Select", "x", "x", 1), "x"),  # A guard against dividing by zero.
    (("Select", ("GatherPacked", ("ReconcileDynamicAxis", 1, None), None), "x", None), "x"),  # An empty Fold.
    (("ELU", "x"), ("Select", ("Less", "x", 0), ("ElementTimes", 1, ("ELU", "x")), "x")),
    (("ToSequenceLike", "x", None), ("ToSequence", "x", ("ConvolutionSequenceShape", None, None))),
    (  # Whether an UnfoldFrom is still going.
        ("Minus", 1, ("Select", ("Greater", None, None), ("PastValue", None, 0), ("PastValue", "x", 0))),
        ("ElementTimes", ("Minus", 1, ("PastValue", "x", 0)), ("PastValue", None, 1)),
    ),
]
ROUNDING = 2.0**-22
"""Relative. One writer may store a number in single precision, and another in double."""

_OF_TRAINING = {"rngSeed", "rngOffset", "normalizationTimeConstant", "blendTimeConstant", "disableRegularization"}
_OF_STORAGE = {"useCuDNNEngine", "maxTempMemSizeInSamples", "oneHotOutputSparse", "OutputSparse", "kernelShape"}
_OF_AXES = {"newDynamicAxes", "sequenceAxis"}
_OF_LENGTHS = {"newSequenceAxisLengthScalingFactor", "newSequenceAxisLengthAdditiveFactor"}
_WITHOUT_EFFECT = {CUSTOM_ATTRIBUTES, *_OF_TRAINING, *_OF_STORAGE, *_OF_AXES, *_OF_LENGTHS}
_WINDOWS = {Op.Pooling: "poolingWindowShape", Op.Unpooling: "unpoolingWindowShape"}


def kind_of(call: FunctionRecord) -> str:
    if call.op is None:
        return str(call.attributes["class"])
    if call.body is not None:
        return call.body.op_name
    return Op.Sigmoid.name if call.op is Op.StableSigmoid else call.op.name


def settings_of(call: FunctionRecord) -> dict[str, Any]:
    """The attributes that decide its result, in one spelling. A user function's state may change as it runs."""
    if call.op is None:
        return {}
    kept = {key: x for key, x in call.attributes.items() if key not in _WITHOUT_EFFECT and not key.startswith("plait")}
    if call.op is Op.ReduceElements and "axisVec" in kept:
        kept["axisVec"] = sorted(kept["axisVec"], key=str)
    elif call.op is Op.Times:  # The setting's other values only complete the shapes of parameters.
        mapped = kept.pop("inferInputRankToMap", 0)
        kept["sumsSequence"] = mapped == TIMES_REDUCE_SEQUENCE_AXIS_WITHOUT_INFERRED_INPUT_RANK
    elif call.op in (Op.Convolution, Op.ConvolutionSequenceShape):
        # The kernel spans all the channels, so it does not matter how it would move along them.
        kept["strides"], kept["autoPadding"] = kept["strides"][1:], kept["autoPadding"][:-1]
    elif call.op in _WINDOWS:
        window = _WINDOWS[call.op]
        rank, kept["autoPadding"] = len(kept[window]), kept["autoPadding"][::-1]
        for key, default in {window: 1, "strides": 1, "autoPadding": 0, "lowerPad": 0, "upperPad": 0}.items():
            kept[key] = _along_window(kept[key], rank, default)
    return kept


def _along_window(values: Sequence[int], rank: int, default: int) -> tuple[int, ...]:
    repeated = [*values[:1]] * (rank - len(values)) + [*values]
    return tuple(itertools.dropwhile(lambda value: value == default, repeated))


def is_same_setting(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(is_same_setting, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=ROUNDING) or (math.isnan(ours) and math.isnan(theirs))
    return bool(ours == theirs)


def settings_within(block: FunctionRecord, model: StoredModel) -> dict[str, Any]:
    """For one of `RESPELLED_BLOCKS` that does not state its settings: what shows them in any spelling."""
    parts = model.walk(block.body.root) if block.body else []
    values = [x.value for x in parts if not isinstance(x, FunctionRecord) and x.kind is Kind.CONSTANT]
    numbers = {float(value.item()) for value in values if value is not None and value.size == 1} - {0, 1}
    reductions = [x.attributes for x in parts if isinstance(x, FunctionRecord) and x.op is Op.ReduceElements]
    axes = {str(axis) for each in reductions for axis in each.get("axisVec") or [each["axis"]]}
    return {"numbers": sorted(numbers), "axes": sorted(axes)}
