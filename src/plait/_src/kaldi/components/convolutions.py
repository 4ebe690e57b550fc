"""Convolution and pooling: over time and height, or over a volume inside one row."""

from __future__ import annotations

import itertools
import math
import re

import numpy as np

from plait._src.kaldi.components.affine import (
    ALPHAS,
    BIAS,
    RANKS,
    USE_NATURAL_GRADIENT,
    WEIGHTS,
    TwoSided,
    check_weights,
    draw_weights,
    split_off_bias,
)
from plait._src.kaldi.components.base import (
    LARGEST_DIM,
    MOST_TAPS,
    Component,
    Seen,
    Setting,
    Tap,
    Term,
    Updatable,
    divide,
    from_file,
    normal,
    size,
    take,
)
from plait._src.kaldi.components.fields import FLAG, INTEGER, INTEGERS, MATRIX, PAIRS, PRESENT, REAL, Field, require
from plait._src.kaldi.components.joined import Joined
from plait._src.kaldi.components.rows import every, joined
from plait._src.kaldi.components.summaries import attributes, rms, settings, spread
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array, Reader
from plait._src.model import ops
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dialects import Dialect, speaking

_PAIR = r"\s*([+-]?[0-9]{1,9})\s*,\s*([+-]?[0-9]{1,9})\s*"


def _integer_fields(names: str) -> list[Field]:
    return [Field(f"<{name.title().replace('_', '')}>", INTEGER, name) for name in names.split()]


def _take_sizes(component: Component, line: ConfigLine, names: str) -> None:
    for name in names.split():
        setattr(component, name, size(line, name.replace("_", "-")))


def _check_sizes(component: Component, names: str) -> None:
    for name in names.split():
        require(
            0 < getattr(component, name) <= LARGEST_DIM, f"{name.replace('_', '-')} must be from 1 to {LARGEST_DIM}"
        )


def _positions(extent: int, window: int, step: int) -> int:
    require(
        window <= min(extent, MOST_TAPS),
        f"a window of {window} does not fit an axis of {extent}, or is over {MOST_TAPS}",
    )
    return divide(extent - window, step, "the length that is left after one window", "the step") + 1


class TimeHeightConvolution(TwoSided):
    num_filters_in: int
    num_filters_out: int
    height_in: int
    height_out: int
    offsets: list[tuple[int, int]]
    required_time_offsets: list[int]
    bias: Array
    height_subsample_out, max_memory_mb, use_natural_gradient, num_minibatches_history = 1, 200.0, True, 4.0
    marked = True
    _SIZES = "num_filters_in num_filters_out height_in height_out"
    fields = (
        *Updatable.fields,
        Field("<Model>", PRESENT, "marked"),
        Field("<ConvolutionModel>", PRESENT, "marked"),
        *_integer_fields(_SIZES + " height_subsample_out"),
        Field("<Offsets>", PAIRS, "offsets"),
        Field("<RequiredTimeOffsets>", INTEGERS, "required_time_offsets"),
        Field("</ConvolutionModel>", PRESENT, "marked"),
        WEIGHTS,
        BIAS,
        Field("<MaxMemoryMb>", REAL, "max_memory_mb"),
        USE_NATURAL_GRADIENT,
        Field("<NumMinibatchesHistory>", REAL, "num_minibatches_history"),
        *ALPHAS,
        RANKS,
    )

    @property
    def input_dim(self) -> int:
        return self.height_in * self.num_filters_in

    @property
    def output_dim(self) -> int:
        return self.height_out * self.num_filters_out

    @property
    def taps(self) -> tuple[Tap, ...]:
        required = set(self.required_time_offsets)
        return tuple(Tap(time, time in required) for time in sorted({time for time, _ in self.offsets}))

    def parameters(self) -> list[Array]:
        return [self.weights, self.bias]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        _take_sizes(self, line, self._SIZES)
        take(self, line, "height_subsample_out", "max_memory_mb", "use_natural_gradient")
        take(self, line, "num_minibatches_history", "alpha_in", "alpha_out")
        self.offsets = self._configured_offsets(line)
        times = [time for time, _ in self.offsets]
        is_default = line.text("required-time-offsets", "undef") in ("undef", "")
        self.required_time_offsets = sorted(set(times if is_default else line.integers("required-time-offsets")))
        self.weights = draw_weights(line, rng, self.num_filters_out, self.num_filters_in * len(self.offsets))
        self.bias = normal(rng, (self.num_filters_out,), line.real("bias-stddev", 0.0))
        if line.flag("init-unit", False):
            require(
                self.num_filters_in == self.num_filters_out and (0, 0) in self.offsets,
                "init-unit needs the offset 0,0 and as many filters out as in",
            )
            first = self.offsets.index((0, 0)) * self.num_filters_in
            self.weights = np.eye(len(self.weights), self.weights.shape[1], first, np.float32)
        self.choose_ranks(line, self.weights.shape[1] + 1, most_in=80)

    @staticmethod
    def _configured_offsets(line: ConfigLine) -> list[tuple[int, int]]:
        if "offsets" in line:
            pairs = [re.fullmatch(_PAIR, pair) for pair in line.text("offsets").split(";")]
            require(all(pairs), "offsets must be pairs time,height with semicolons between them")
            return sorted({(int(pair[1]), int(pair[2])) for pair in pairs if pair})
        times, heights = line.integers("time-offsets"), line.integers("height-offsets")
        require(0 < len(times) * len(heights) <= MOST_TAPS, f"there must be from 1 to {MOST_TAPS} pairs of offsets")
        return list(itertools.product(times, heights))

    def check(self) -> None:
        super().check()
        _check_sizes(self, self._SIZES + " height_subsample_out")
        check_weights(self.weights, self.bias)
        require(0 < len(self.offsets) <= MOST_TAPS, f"there must be from 1 to {MOST_TAPS} pairs of offsets")
        require(self.offsets == sorted(set(self.offsets)), "the offsets must be in rising order, each once")
        required, times = set(self.required_time_offsets), {time for time, _ in self.offsets}
        require(required and required <= times, "required-time-offsets must be some of the time offsets")
        shape = self.num_filters_out, self.num_filters_in * len(self.offsets)
        require(self.weights.shape == shape, f"the weights must have shape {shape}")
        require(sum(self._margins()) <= LARGEST_DIM, "the filters reach too far outside height-in")
        require(self.num_minibatches_history > 1, "num-minibatches-history must be more than 1")

    def _margins(self) -> tuple[int, int]:
        heights = [height for _, height in self.offsets]
        top = (self.height_out - 1) * self.height_subsample_out + max(heights)
        return max(0, -min(heights)), max(0, top + 1 - self.height_in)

    def compute(self, setting: Setting, *inputs: Term) -> Term:
        margins, frames = self._margins(), {}
        for tap, x in zip(self.taps, inputs, strict=True):
            frame = ops.reshape(x, (self.height_in, self.num_filters_in))
            frames[tap.offset] = ops.pad(frame, [margins, (0, 0)]) if any(margins) else frame
        step = self.height_subsample_out
        patches = joined(
            [every(frames[time], 0, margins[0] + height, self.height_out, step) for time, height in self.offsets]
        )
        y = ops.times_transpose(patches, setting.parameter(self.weights)) + setting.parameter(self.bias)
        return ops.reshape(y, (self.output_dim,))

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        if not self.use_natural_gradient:
            return gradients
        history = self.num_minibatches_history
        before = seen.preconditioner("in", self.rank_in, 1, alpha=self.alpha_in, minibatches=history)
        after = seen.preconditioner("out", self.rank_out, 1, alpha=self.alpha_out, minibatches=history)
        gradient = np.column_stack(gradients)
        damping = before.observe(Joined.of(gradient))
        return split_off_bias(damping.scale * after(damping.of(gradient).T).T)

    def details(self) -> list[str]:
        *common, last = super().details()
        first, *sizes = attributes(self, self._SIZES + " height_subsample_out")
        return [
            *common,
            f"{last} {first}",
            *sizes,
            "{time,height}-offsets=[" + " ".join(f"{time},{height}" for time, height in self.offsets) + "]",
            f"required-time-offsets=[{','.join(map(str, self.required_time_offsets))}]",
            *attributes(self, "input_dim output_dim"),
            rms("filter-params", self.weights),
            spread("bias-params", self.bias),
            *settings(num_params=self.weights.size + self.bias.size, max_memory_mb=self.max_memory_mb),
            *settings(use_natural_gradient=int(self.use_natural_gradient)),
            *attributes(self, "num_minibatches_history rank_in rank_out alpha" if self.use_natural_gradient else ""),
        ]


class _OverVolume(Component):
    input_x_dim: int
    input_y_dim: int
    input_z_dim: int
    VOLUME = "input_x_dim input_y_dim input_z_dim"

    @property
    def input_dim(self) -> int:
        return self.input_x_dim * self.input_y_dim * self.input_z_dim


class Convolution(Updatable, _OverVolume):
    filt_x_dim: int
    filt_y_dim: int
    filt_x_step: int
    filt_y_step: int
    input_vectorization: int
    weights: Array
    bias: Array
    _ORDERS = ("yzx", "zyx")
    _SIZES = _OverVolume.VOLUME + " filt_x_dim filt_y_dim filt_x_step filt_y_step"
    fields = (
        *Updatable.fields,
        *_integer_fields(_SIZES + " input_vectorization"),
        Field("<FilterParams>", MATRIX, "weights"),
        BIAS,
        Field("<IsGradient>", FLAG, "is_gradient"),
    )

    def _counts(self) -> tuple[int, int]:
        along_x = _positions(self.input_x_dim, self.filt_x_dim, self.filt_x_step)
        return along_x, _positions(self.input_y_dim, self.filt_y_dim, self.filt_y_step)

    @property
    def output_dim(self) -> int:
        return math.prod(self._counts()) * len(self.weights)

    def parameters(self) -> list[Array]:
        return [self.weights, self.bias]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        super().configure(line, rng)
        _take_sizes(self, line, self._SIZES)
        order = line.text("input-vectorization-order", "zyx")
        require(order in self._ORDERS, "input-vectorization-order must be zyx or yzx")
        self.input_vectorization = self._ORDERS.index(order)
        if "matrix" in line:
            self.weights, self.bias = split_off_bias(from_file(line, "matrix", Reader.matrix))
            require(
                line.integer("num-filters", len(self.bias)) == len(self.bias), "the matrix does not fit num-filters"
            )
        else:
            columns = self.filt_x_dim * self.filt_y_dim * self.input_z_dim
            self.weights = draw_weights(line, rng, size(line, "num-filters"), columns)
            self.bias = normal(rng, (len(self.weights),), line.real("bias-stddev", 1.0))

    def check(self) -> None:
        _check_sizes(self, self._SIZES)
        check_weights(self.weights, self.bias)
        require(self.input_vectorization in (0, 1), "the order of the input must be 0 or 1")
        require(
            self.weights.shape[1] == self.filt_x_dim * self.filt_y_dim * self.input_z_dim,
            "the weights do not fit the filters' size",
        )

    def compute(self, setting: Setting, x: Term) -> Term:
        if self._ORDERS[self.input_vectorization] == "zyx":
            volume = ops.reshape(x, (self.input_x_dim, self.input_y_dim, self.input_z_dim))
        else:
            volume = ops.swapaxes(ops.reshape(x, (self.input_x_dim, self.input_z_dim, self.input_y_dim)), 1, 2)
        along_x, along_y = self._counts()
        strips = joined([every(volume, 1, n, along_y, self.filt_y_step) for n in range(self.filt_y_dim)])
        patches = joined([every(strips, 0, n, along_x, self.filt_x_step) for n in range(self.filt_x_dim)])
        y = ops.times_transpose(patches, setting.parameter(self.weights)) + setting.parameter(self.bias)
        return ops.reshape(y, (self.output_dim,))

    def details(self) -> list[str]:
        sizes = [*attributes(self, self._SIZES + " input_vectorization"), *settings(num_filters=len(self.weights))]
        return [*super().details(), *sizes, rms("filter-params", self.weights), spread("bias-params", self.bias)]


class Maxpooling(_OverVolume):
    _SIZES = _OverVolume.VOLUME + " pool_x_size pool_y_size pool_z_size pool_x_step pool_y_step pool_z_step"
    fields = tuple(_integer_fields(_SIZES))

    def _windows(self) -> list[list[int]]:
        """For each axis: its extent, and the window's size and step."""
        return [[getattr(self, name) for name in self._SIZES.split()[axis::3]] for axis in range(3)]

    @property
    def output_dim(self) -> int:
        return math.prod(itertools.starmap(_positions, self._windows()))

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        _take_sizes(self, line, self._SIZES)

    def check(self) -> None:
        _check_sizes(self, self._SIZES)

    def compute(self, setting: Setting, x: Term) -> Term:
        y: Term = ops.reshape(x, (self.input_x_dim, self.input_y_dim, self.input_z_dim))
        for axis, (extent, window, step) in enumerate(self._windows()):
            y, *rivals = [every(y, axis, n, _positions(extent, window, step), step) for n in range(window)]
            if rivals:
                with speaking(Dialect.CNTK):  # Kaldi too gives each tied element the whole derivative.
                    y = ops.reduce_max(ops.splice(y, *rivals, axis=Axis.new_leading_axis()), axis=0, keepdims=False)
        return ops.reshape(y, (self.output_dim,))

    def details(self) -> list[str]:
        return attributes(self, self._SIZES)
