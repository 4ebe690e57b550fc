"""Operations that draw random numbers. Each call draws anew, and a seed fixes the whole series."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from plait._src.base.arguments import real_number, whole_number
from plait._src.base.errors import ArgumentError, AxisError, ShapeError, entry_point
from plait._src.engine.ir import random
from plait._src.engine.ir.primitives.indices import Indicator
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.sampling import DrawClasses, ExpectedCounts
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.function import Function, TensorLike
from plait._src.model.graph.initializers import AUTOMATIC_SEED, next_seed
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.composing import unary


def chosen_seed(seed: int | None) -> int:
    return next_seed() if seed in (None, AUTOMATIC_SEED) else whole_number(seed, "a seed")


def _check_rate(rate: float, hint: str = "") -> None:
    if not 0 <= rate < 1:
        raise ArgumentError(f"the dropout rate must be at least 0 and below 1, not {rate}", hint=hint)


@dataclass(frozen=True)
class Dropout(Operation):
    rate: float
    seed: int
    settable: ClassVar = {"dropoutRate": "rate", "rngSeed": "seed"}

    def __post_init__(self) -> None:
        real_number(self.rate, "the dropout rate")

    def attributes(self) -> dict[str, Any]:
        return {"dropoutRate": self.rate, "rngSeed": self.seed, "rngOffset": 0}

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (x,) = operands
        # A schedule may step past 1 after its last epoch, so set_attribute takes any number, and use checks it.
        _check_rate(self.rate, hint="The rate was changed with set_attribute, or was saved that way.")
        if not context.training or self.rate == 0:
            return x
        kept = random.uniform(context.random_key(self.seed), x.type).map("greater", self.rate)
        return kept.select(x * (1 / (1 - self.rate)), 0)


@dataclass(frozen=True)
class _Sampling(Operation):
    """The operand has a weight for each class."""

    num_samples: int
    allow_duplicates: bool
    seed: int
    settable: ClassVar = {"rngSeed": "seed"}

    def __post_init__(self) -> None:
        whole_number(self.num_samples, "the number of samples", 1)

    def _classes(self, weights: Operand) -> int:
        if sum(size != 1 for size in weights.shape) > 1:
            raise ShapeError(f"{self.title} needs a vector of weights, not shape {weights.shape}")
        count = math.prod(weights.shape)
        if not self.allow_duplicates and 0 <= count < self.num_samples:
            raise ShapeError(f"{self.title} cannot draw {self.num_samples} different classes out of {count}")
        return count

    def axes(self, *operands: Axes) -> Axes:
        return ()

    def _vector(self, context: Lowering, weights: Value) -> Value:
        """Checked only now, because a clone may yet replace an input that stands for the weights with a constant."""
        if context.node.inputs[0].dynamic_axes:
            raise AxisError(
                f"{self.title} needs one vector of weights, not one for each sample",
                hint="Give it a constant, or an input with dynamic_axes=[].",
            )
        return weights.reshape([weights.type.size])

    def needs_gradient(self, *operands: Variable) -> bool:
        return False

    def attributes(self) -> dict[str, Any]:
        settings = {"numSamples": self.num_samples, "allowDuplicates": self.allow_duplicates}
        return {**settings, "rngSeed": self.seed, "rngOffset": 0}


@dataclass(frozen=True)
class RandomSample(_Sampling):
    def shape(self, *operands: Operand) -> Dims:
        return self.num_samples, self._classes(operands[0])

    def is_sparse(self, *operands: Variable) -> bool:
        return True

    def lower(self, context: Lowering, *operands: Value) -> Value:
        weights = self._vector(context, operands[0])
        ids = weights.apply(DrawClasses(self.num_samples, self.allow_duplicates), context.random_key(self.seed))
        return ids.apply(Indicator(weights.shape[0])).apply(Densify())


@dataclass(frozen=True)
class RandomSampleInclusionFrequency(_Sampling):
    def shape(self, *operands: Operand) -> Dims:
        self._classes(operands[0])
        return operands[0].shape

    def lower(self, context: Lowering, *operands: Value) -> Value:
        (weights,), counts = operands, ExpectedCounts(self.num_samples, self.allow_duplicates)
        return self._vector(context, weights).apply(counts).reshape(weights.shape)


@entry_point
def dropout(x: TensorLike, dropout_rate: float = 0.0, seed: int | None = None, name: str = "") -> Function:
    """In training, zero each element of `x` at random and scale up the rest. In evaluation, `x` itself.

    Each training call draws anew, for every sample and frame.

    Args:
        x: The operand.
        dropout_rate: The chance that an element is zeroed: at least 0, and below 1. The others are divided by
            `1 - dropout_rate`.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> x, ones = P.input_variable(100, needs_gradient=True), np.ones((1, 100))
        >>> y = P.dropout(x, 0.5)
        >>> np.unique(y.eval(ones)).tolist(), np.unique(y.grad({x: ones})).tolist()  # A gradient counts as training.
        ([1.0], [0.0, 2.0])
    """
    _check_rate(rate := real_number(dropout_rate, "the dropout rate"))
    return unary(Dropout(rate, chosen_seed(seed)), x, name)


@entry_point
def random_sample(
    weights: TensorLike, num_samples: int, allow_duplicates: bool, seed: int | None = None, name: str = ""
) -> Function:
    """A sparse matrix of `num_samples` one-hot rows, whose classes each call draws in proportion to `weights`.

    Args:
        weights: One vector without a batch axis, with a weight of 0 or more for each class. They need not sum to one.
        num_samples: How many classes are drawn.
        allow_duplicates: Whether a class may be drawn more than once.
        seed: It fixes the whole series of draws. None takes the process's next seed, so a script repeats exactly.
        name: The name of the result.

    Example:
        >>> rows = P.random_sample([1, 0, 3], 2, allow_duplicates=False).eval().toarray()
        >>> rows.shape, rows.sum(axis=0).tolist()
        ((2, 3), [1.0, 0.0, 1.0])
    """
    count = whole_number(num_samples, "the number of samples")
    return unary(RandomSample(count, bool(allow_duplicates), chosen_seed(seed)), weights, name)


@entry_point
def random_sample_inclusion_frequency(
    weights: TensorLike, num_samples: int, allow_duplicates: bool, seed: int | None = None, name: str = ""
) -> Function:
    """How often each class occurs in a `random_sample` on average. Without duplicates, this is an estimate.

    Args:
        weights: One vector without a batch axis, with a weight of 0 or more for each class. They need not sum to one.
        num_samples: How many classes are drawn.
        allow_duplicates: Whether a class may be drawn more than once.
        seed: It is only saved with the model, since nothing is drawn.
        name: The name of the result.

    Example:
        >>> P.random_sample_inclusion_frequency([1, 1, 2], 8, allow_duplicates=True).eval().tolist()
        [2.0, 2.0, 4.0]
    """
    count = whole_number(num_samples, "the number of samples")
    return unary(RandomSampleInclusionFrequency(count, bool(allow_duplicates), chosen_seed(seed)), weights, name)


__all__ = ["dropout", "random_sample", "random_sample_inclusion_frequency"]
