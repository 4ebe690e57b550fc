"""Components without parameters that combine or rearrange the elements of a row."""

from __future__ import annotations

import functools
import operator
from typing import ClassVar

import numpy as np

from plait._src.kaldi.components.base import (
    LARGEST_ARRAY,
    MOST_TAPS,
    Component,
    SameDim,
    Setting,
    Term,
    divide,
    size,
    take,
)
from plait._src.kaldi.components.fields import INTEGER, INTEGERS, REAL, Field, Kind, require
from plait._src.kaldi.components.rows import pick, pieces
from plait._src.kaldi.components.summaries import attributes
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Reader, Writer
from plait._src.model import ops


class Reducing(SameDim):
    """A component whose input is `fold` times as long as its output."""

    reduced_dim: int
    fields: ClassVar[tuple[Field, ...]] = (
        Field("<InputDim>", INTEGER, "dim"),
        Field("<OutputDim>", INTEGER, "reduced_dim"),
    )

    @property
    def output_dim(self) -> int:
        return self.reduced_dim

    @property
    def fold(self) -> int:
        return self.dim // self.reduced_dim

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.dim, self.reduced_dim = size(line, "input-dim"), size(line, "output-dim")

    def check(self) -> None:
        divide(self.dim, self.reduced_dim, "input-dim", "output-dim")


class Pnorm(Reducing):
    def compute(self, setting: Setting, x: Term) -> Term:
        return ops.reduce_l2(ops.reshape(x, (self.reduced_dim, self.fold)), axis=1, keepdims=False)


class SumBlock(Reducing):
    scale = 1.0
    fields = (*Reducing.fields, Field("<Scale>", REAL, "scale"))

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        take(self, line, "scale")

    def compute(self, setting: Setting, x: Term) -> Term:
        return ops.reduce_sum(ops.reshape(x, (self.fold, self.reduced_dim)), axis=0, keepdims=False) * self.scale

    def details(self) -> list[str]:
        return [*super().details(), *attributes(self, "scale")]


class ElementwiseProduct(Reducing):
    def check(self) -> None:
        super().check()
        require(2 <= self.fold <= MOST_TAPS, f"input-dim must be from 2 to {MOST_TAPS} times output-dim")

    def compute(self, setting: Setting, x: Term) -> Term:
        return functools.reduce(operator.mul, pieces(x, *[self.reduced_dim] * self.fold))


class SumGroup(Component):
    sizes: list[int]
    fields = (Field("<Sizes>", INTEGERS, "sizes"),)

    @property
    def input_dim(self) -> int:
        return sum(self.sizes)

    @property
    def output_dim(self) -> int:
        return len(self.sizes)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        if "sizes" in line:
            self.sizes = line.integers("sizes")
        else:
            count = size(line, "output-dim")
            self.sizes = [divide(size(line, "input-dim"), count, "input-dim", "output-dim")] * count

    def check(self) -> None:
        require(min(self.sizes, default=0) > 0, "each group's size must be positive")
        require(max(self.sizes) * len(self.sizes) <= LARGEST_ARRAY, "the groups are too many and too uneven")

    def compute(self, setting: Setting, x: Term) -> Term:
        sizes, largest = np.array(self.sizes)[:, None], max(self.sizes)
        if min(self.sizes) != largest:
            # Short groups are filled up from a zero that is put after the input.
            places = np.arange(largest)
            columns = np.where(places < sizes, sizes.cumsum(0) - sizes + places, self.input_dim)
            x = pick(setting, ops.pad(x, [(0, 1)]), self.input_dim + 1, columns.ravel())
        return ops.reduce_sum(ops.reshape(x, (len(sizes), largest)), axis=1, keepdims=False)


def _read_columns(reader: Reader) -> list[int]:
    """Old binary files hold the map as real numbers."""
    if reader.binary and reader.ahead(1) == b"F":
        return [round(x) for x in np.nan_to_num(reader.vector(), nan=-1).tolist()]
    return reader.integers()


class Permute(Component):
    column_map: list[int]
    fields = (Field("<ColumnMap>", Kind(_read_columns, Writer.integers), "column_map"),)

    @property
    def input_dim(self) -> int:
        return len(self.column_map)

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        self.column_map = line.integers("column-map")

    def check(self) -> None:
        require(sorted(self.column_map) == list(range(self.input_dim)), "column-map must name each column once")

    def compute(self, setting: Setting, x: Term) -> Term:
        return pick(setting, x, self.input_dim, np.array(self.column_map))

    def details(self) -> list[str]:
        first = " ".join([*map(str, self.column_map[:5]), *["..."] * (self.input_dim > 5)])
        return [f"dim={self.input_dim} ", f"column-map=[ {first} ]"]
