"""Recipes for a parameter's first values."""

from plait._src.model.graph.initializers import AUTOMATIC_SEED as _AUTOMATIC_SEED
from plait._src.model.graph.initializers import UNSPECIFIED_RANK as _UNSPECIFIED_RANK
from plait._src.model.graph.initializers import (
    bilinear,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    initializer_with_rank,
    normal,
    truncated_normal,
    uniform,
    xavier,
)

DefaultParamInitScale = 1
SentinelValueForAutoSelectRandomSeed = _AUTOMATIC_SEED
SentinelValueForInferParamInitRank = _UNSPECIFIED_RANK

__all__ = [
    "DefaultParamInitScale",
    "SentinelValueForAutoSelectRandomSeed",
    "SentinelValueForInferParamInitRank",
    "bilinear",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "initializer_with_rank",
    "normal",
    "truncated_normal",
    "uniform",
    "xavier",
]
