"""Random recurrent networks whose cells index, sort, sample, solve and have derivatives of their own, and that stop."""

from plait._src.engine.autodiff.custom import with_gradient, with_tangent
from plait._src.engine.ir import random
from plait._src.engine.ir.primitives.indexing import Gather, Scatter
from plait._src.engine.ir.primitives.indices import CheckedIndices, Indicator
from plait._src.engine.ir.primitives.matrices import Cholesky, Determinant, RowProduct, Solve
from plait._src.engine.ir.primitives.ordering import Leaders, RunningSum
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.selections import repeat_frames
from plait._src.engine.ir.tables import Frame, Origin, Owner
from plait._src.engine.ir.types import BOOL, FLOAT64, INDEX, INT32, INT64, NONE, Type
from support.random_networks import SOURCE, TARGET, Maker, random_network

WORDS = (
    "conditions",
    "integers",
    "gather",
    "embedding",
    "one_hot",
    "scatter",
    "sort",
    "top_k",
    "running_sum",
    "sample",
    "row_product",
    "solve",
    "cholesky",
    "determinant",
    "custom_tangent",
    "custom_gradient",
)
STOP = "a loop that stops"


def random_word_network(seed, dtype=FLOAT64):
    """Each of `WORDS` is the first to be used on a state for one of as many seeds in a row."""

    def maker(rng, dtype):
        return _WordMaker(rng, dtype, WORDS[seed % len(WORDS)], stops=seed % 3 == 0)

    return random_network(seed, dtype, maker)


def _tangent_of_sine(result, sources, tangents):
    return tangents[0] * sources[0].map("cos")


def _gradient_of_tanh(cotangent, result, sources, position):
    return cotangent * (1 - result * result)


class _WordMaker(Maker):
    """Each word is a method, from a vector to one of the same size."""

    def __init__(self, rng, dtype, first_word, stops):
        super().__init__(rng, dtype)
        self.words, self.stops = [first_word], stops

    def sometimes(self, feature, probability=0.5):
        """Less often, since third derivatives of a large network take seconds."""
        return super().sometimes(feature, probability / 3 if feature == "several states" else probability)

    def squash(self, x):
        if not self.words and self.rng.random() < 0.7:
            return x.map("tanh")
        word = self.words.pop() if self.words else self.pick(WORDS)
        self.features.add(word)
        return getattr(self, word)(x).reshape(x.shape).map("tanh")

    def outputs(self):
        encoded = self.recurrence(self.frames(SOURCE))
        if not self.stops:
            return [encoded]
        self.features.add(STOP)
        start = encoded.gather_rows(Frame(SOURCE, -1)).broadcast_rows(TARGET)
        state = self.build.declare(Type(self.dtype, TARGET, (5,)))
        before = state.shift(self.pick([1, 1, 2]))
        new = self.cell([before, start, self.frames(TARGET)], before)
        self.build.define(state, new)
        ended = self.build.declare(Type(self.dtype, TARGET, ()))
        ends_here = self.dense(new, 1).reshape(()).map("greater", 0.05)
        self.build.define(ended, ended.shift(1).map("max", ends_here.shift(1)))
        kept = repeat_frames(1 - ended)
        return [self.dense(new, 3).map("sin").gather_rows(Origin(kept)).reduce_rows("add", Owner(kept))]

    def indices(self, x, count, entries):
        """Of shape (1, count), from `-entries` on. They change with `x`, but seldom."""
        numbers = (self.dense(x, count) * 5 + 0.5).map("floor").cast(self.pick([INT32, INT64]))
        return numbers.map("fmod", entries).reshape((1, count))

    def conditions(self, x):
        above, small = x.map("greater", 0.1).cast(BOOL), x.map("abs").map("less", 0.4).cast(BOOL)
        chosen = above.map(self.pick(["and", "or", "xor"]), small).map("or", small.reduce("min"))
        return chosen.cast(x.dtype).select(x, x * x)

    def integers(self, x):
        whole = (x * 3 + 0.5).cast(INT64) * 2**33 + x.iota(0).cast(INT64)
        return x + whole.map("quotient", 7).map("fmod", 5).cast(x.dtype) / 5

    def gather(self, x):
        (size,) = x.shape
        places = self.indices(x, size, size).apply(CheckedIndices(size, from_end=True))
        return x.reshape((1, size, 1)).apply(Gather(), places)

    def embedding(self, x):
        rows = self.input(NONE, 1, 6, *x.shape).apply(Gather(), self.indices(x, 2, 8))
        return rows.sum([1]).reshape(x.shape) + x

    def one_hot(self, x):
        marks = self.indices(x, 1, 4).reshape(()).apply(Indicator(4, None, x.dtype)).apply(Densify())
        return self.dense(marks, *x.shape) * x + marks.slice(0, 1, 2)

    def scatter(self, x):
        updates = self.dense(x, 12).reshape((1, 4, 3))
        return self.dense(updates.apply(Scatter(3), self.indices(x, 4, 4)).reshape((9,)), *x.shape)

    def leaders(self, x, count):
        order = x.apply(Leaders(count, ascending=self.rng.random() < 0.5))
        return x.reshape((1, *x.shape, 1)).apply(Gather(), order.reshape((1, count))).reshape((count,))

    def sort(self, x):
        return self.leaders(x, *x.shape)

    def top_k(self, x):
        return self.dense(self.leaders(self.dense(x, 9), 3), *x.shape)

    def running_sum(self, x):
        return x.reshape((1, *x.shape, 1)).apply(RunningSum(backwards=self.rng.random() < 0.5))

    def sample(self, x):
        """By adding Gumbel's noise and taking the largest."""
        key = random.random_key(int(self.rng.integers(1000)), self.build.fill(0, Type(INDEX, NONE, ())))
        scores = x - (-random.uniform(key, x.type).map("log")).map("log")
        positions = x.cast(INDEX).iota(0)
        drawn = scores.map("equal", scores.reduce("max")).cast(INDEX).select(positions, *x.shape).reduce("min")
        return x * x.reshape((1, *x.shape, 1)).apply(Gather(), drawn.reshape((1, 1))).reshape(())

    def stack(self, x, *shape):
        return self.dense(x, 2 * shape[0] * shape[1]).reshape((2, *shape))

    def positive_definite(self, x):
        factor = self.stack(x, 3, 3)
        return factor.apply(RowProduct(), factor.transpose((0, 2, 1))) + factor.iota(1).map("equal", factor.iota(2))

    def flattened(self, matrices, like):
        return self.dense(matrices.reshape((matrices.type.size,)), *like.shape)

    def row_product(self, x):
        return self.flattened(self.stack(x, 2, 3).apply(RowProduct(), self.stack(x, 3, 5)), x)

    def solve(self, x):
        return self.flattened(self.positive_definite(x).apply(Solve(), self.stack(x, 3, 2)), x)

    def cholesky(self, x):
        return self.flattened(self.positive_definite(x).apply(Cholesky()), x)

    def determinant(self, x):
        return self.flattened(self.positive_definite(x).apply(Determinant()), x)

    def custom_tangent(self, x):
        return with_tangent(x.map("sin"), _tangent_of_sine, x)

    def custom_gradient(self, x):
        return with_gradient(x.map("tanh"), _gradient_of_tanh, [x])
