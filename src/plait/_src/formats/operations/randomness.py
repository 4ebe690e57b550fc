"""Operations that draw random numbers. Their count of draws belongs to the node, and is stored for them."""

from __future__ import annotations

from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Int32, Shape
from plait._src.formats.operations.table import Stored, Table
from plait._src.formats.records import DTYPE_CODES, Leaf, dtype_of
from plait._src.formats.terms import Term, term
from plait._src.model.graph.dimensions import as_dims, as_dtype
from plait._src.model.graph.initializers import next_seed
from plait._src.model.ops.distributions import Categorical, RandomDistribution
from plait._src.model.ops.stochastic import Dropout, RandomSample, RandomSampleInclusionFrequency


def _seed(stored: Stored) -> int:
    """The earliest files have none. One seed for all would make every dropout drop the same elements."""
    return int(stored["rngSeed"]) if "rngSeed" in stored.call.attributes else next_seed()


def _sampling(stored: Stored) -> tuple[int, bool, int]:
    return int(stored["numSamples"]), bool(stored["allowDuplicates"]), _seed(stored)


def _write_sampling(operation: RandomSample | RandomSampleInclusionFrequency, weights: Leaf) -> Term:
    return term(Op[operation.op_name], weights, **operation.attributes())


def _read_distribution(stored: Stored) -> RandomDistribution:
    arguments = tuple(map(float, stored["randomDistributionArgs"]))
    shape, dtype = as_dims(stored.get("newShape", ())), as_dtype(dtype_of(stored.get("newDataType", 1)))
    return RandomDistribution(stored.text("randomDistributionType"), arguments, _seed(stored), shape, dtype)


def _write_distribution(operation: RandomDistribution, *like: Leaf) -> Term:
    own = {"newShape": Shape(operation.new_shape), "newDataType": Int32(DTYPE_CODES[operation.new_dtype])}
    return term(Op.RandomDistribution, *like, **operation.attributes(), **({} if like else own))


TABLE = Table(
    readers={
        Op.Dropout: lambda stored: Dropout(float(stored["dropoutRate"]), _seed(stored)),
        Op.RandomSample: lambda stored: RandomSample(*_sampling(stored)),
        Op.RandomSampleInclusionFrequency: lambda stored: RandomSampleInclusionFrequency(*_sampling(stored)),
        Op.RandomDistribution: _read_distribution,
        Op.Categorical: lambda stored: Categorical(_seed(stored), int(stored["axis"])),
    },
    writers={
        Dropout: lambda op, x: term(Op.Dropout, x, dropoutRate=float(op.rate), rngSeed=op.seed),
        RandomSample: _write_sampling,
        RandomSampleInclusionFrequency: _write_sampling,
        RandomDistribution: _write_distribution,
        Categorical: lambda op, logits: term(Op.Categorical, logits, **op.attributes()),
    },
)
