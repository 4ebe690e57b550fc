"""Recipes for a parameter's first values.

Pass one as the `init` of a layer or a parameter, as in `Dense(10, init=he_normal())`. The values are drawn once the
parameter's shape is settled. Without a `seed`, each parameter takes the next of a series that is the same in every run.
A number or an array will also do as an `init`.

As a seed, CNTK's `SentinelValueForAutoSelectRandomSeed` means the same as None, and so does
`SentinelValueForInferParamInitRank` as a rank. `DefaultParamInitScale` is 1.
"""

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
