"""Components that sum over time or move between values of x. The network applies their rules for indexes."""

from __future__ import annotations

import numpy as np

from plait._src.kaldi.components.base import SameDim, Setting, Term, divide, size, take
from plait._src.kaldi.components.fields import FLAG, INTEGER, REAL, Field, require
from plait._src.kaldi.components.groups import Reducing
from plait._src.kaldi.components.rows import at_least, joined, pieces
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.model import ops
from plait._src.model.graph.dialects import Dialect, speaking
from plait._src.model.graph.function import as_variable
from plait._src.model.graph.variable import Variable

_INPUT = (Field("<InputDim>", INTEGER, "dim"), Field("<InputPeriod>", INTEGER, "input_period"))


class Distribute(Reducing):
    def compute(self, setting: Setting, block: Term) -> Term:
        return block


class StatisticsExtraction(SameDim):
    input_period, output_period, include_variance = 1, 1, True
    # The misspelling is part of the format.
    fields = (
        *_INPUT,
        Field("<OutputPeriod>", INTEGER, "output_period"),
        Field("<IncludeVarinance>", FLAG, "include_variance"),
    )

    @property
    def output_dim(self) -> int:
        return 1 + self.dim * (1 + self.include_variance)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "input-dim")
        take(self, line, "input_period", "output_period", "include_variance")

    def check(self) -> None:
        require(self.output_period > 0, "output-period must be positive")
        divide(self.output_period, self.input_period, "output-period", "input-period")

    def before_sum(self, x: Variable, setting: Setting) -> Variable:
        """What one frame adds to the sum."""
        terms = joined([x, x * x] if self.include_variance else [x])
        return as_variable(ops.pad(terms, [(1, 0)], constant_value=1))

    def compute(self, setting: Setting, total: Term) -> Term:
        return total


class StatisticsPooling(SameDim):
    input_period, left_context, right_context = 1, 0, 0
    num_log_count_features, output_stddevs, variance_floor = 0, False, 1e-10
    fields = (
        *_INPUT,
        Field("<LeftContext>", INTEGER, "left_context"),
        Field("<RightContext>", INTEGER, "right_context"),
        Field("<NumLogCountFeatures>", INTEGER, "num_log_count_features"),
        Field("<OutputStddevs>", FLAG, "output_stddevs"),
        Field("<VarianceFloor>", REAL, "variance_floor"),
    )

    @property
    def output_dim(self) -> int:
        return self.dim - 1 + self.num_log_count_features

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim = size(line, "input-dim")
        take(self, line, "input_period", "left_context", "right_context")
        take(self, line, "num_log_count_features", "output_stddevs", "variance_floor")

    def check(self) -> None:
        require(self.dim > 1, "input-dim must cover a count and at least one sum")
        require(not self.output_stddevs or self.dim % 2, "input-dim must be odd: a count, sums, and as many squares")
        require(self.num_log_count_features >= 0, "num-log-count-features must not be negative")
        require(self.variance_floor > 0, "variance-floor must be positive")
        contexts = {"left-context": self.left_context, "right-context": self.right_context}
        require(min(contexts.values()) >= 0 < max(contexts.values()), "the contexts must not be negative, nor both 0")
        for name, context in contexts.items():
            divide(context, self.input_period, name, "input-period")

    def before_sum(self, x: Variable, setting: Setting) -> Variable:
        return x

    @speaking(Dialect.CNTK)  # Rows that are not computable have a count of 0, and must stay finite.
    def compute(self, setting: Setting, total: Term) -> Term:
        count, sums = pieces(total, 1, self.dim - 1)
        count = ops.stop_gradient(count)
        parts: list[Term] = [sums / count]
        if self.output_stddevs:
            mean, squares = pieces(parts[0], self.dim // 2, self.dim // 2)
            variance = squares - mean * mean
            floored = at_least(variance, self.variance_floor)
            if setting.alters_derivatives:
                # Kaldi's derivative passes through the floor.
                floored = ops.stop_gradient(floored) + (variance - ops.stop_gradient(variance))
            parts = [mean, ops.sqrt(floored)]
        if self.num_log_count_features:
            parts.insert(0, ops.log(count) * np.ones(self.num_log_count_features, np.float32))
        return joined(parts)
