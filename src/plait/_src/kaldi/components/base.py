"""What every component offers, and what it may ask of the network around it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from plait._src.base.errors import PlaitError
from plait._src.kaldi.components.fields import FLAG, REAL, Field, Misfit, require
from plait._src.kaldi.components.joined import Joined
from plait._src.kaldi.components.natural_gradient import Preconditioner
from plait._src.kaldi.components.summaries import settings
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.locations import reader_of
from plait._src.kaldi.tokens import Array, Reader
from plait._src.model.graph.function import Function, as_variable
from plait._src.model.graph.variable import Variable

Term: TypeAlias = Variable | Function

LARGEST_DIM = 1 << 24
"""Of a component's input or output."""
LARGEST_ARRAY = 1 << 29
"""The most numbers that a config may ask for in one array."""
MOST_TAPS = 1 << 12


class Tap(NamedTuple):
    """A time that an output frame reads, relative to its own. A missing frame that is not required is zero."""

    offset: int
    required: bool


class Kept(enum.Enum):
    """What a component wants to see of a value on its node's rows. Sums over the rows cost far less than the rows."""

    VALUES = enum.auto()
    DERIVATIVES = enum.auto()
    SUM = enum.auto()
    SUM_OF_SQUARED_DERIVATIVES = enum.auto()


class Sum(NamedTuple):
    total: Array
    rows: float

    @staticmethod
    def of(rows: Array) -> Sum:
        return Sum(rows.sum(0, dtype=np.float64), len(rows))


class MadeRows(NamedTuple):
    """Some `distinct` rows, and for each of a node's rows the place of its own among them."""

    distinct: Array
    places: Array

    @staticmethod
    def each_its_own(rows: Array) -> MadeRows:
        return MadeRows(rows, np.arange(len(rows)))


RowMaker: TypeAlias = Callable[[Array, np.random.Generator], MadeRows]


class Setting(Protocol):
    """The node in which a component is applied."""

    @property
    def training(self) -> bool:
        """If false, batch normalisation and dropout are in test mode, whatever the file says."""

    @property
    def alters_derivatives(self) -> bool:
        """If false, derivatives are true ones: nothing clips, truncates, scales or repairs them."""

    def parameter(self, array: Array) -> Variable:
        """The learnable for one of a component's `parameters()`, found by identity."""

    def stored(self, compute: Callable[[], Array]) -> Variable:
        """A value that is not learned, and is computed again when the network has changed."""

    def per_row(self, dim: int, make: RowMaker) -> Variable:
        """A value that the host makes before each forward pass, from the rows' indexes (n, t, x)."""

    def per_pass(self, dim: int, make: Callable[[np.random.Generator], Array]) -> Variable:
        """A value without dynamic axes that the host makes before each forward pass."""

    def spread(self, value: Variable) -> Variable:
        """A value without dynamic axes, repeated on the node's rows."""

    def mean_over_rows(self, x: Variable) -> Variable:
        """The mean of all the node's rows, without dynamic axes."""

    def record(self, component: Component, key: str, value: Variable, kept: Kept) -> None:
        """Keep something of a vector on the node's rows, for `Seen`."""


class Seen(Protocol):
    """What one component recorded in a minibatch: an entry for each node that uses it.

    Without a backward pass, there are none of derivatives. The arrays must be neither changed nor kept.
    """

    def values(self, key: str) -> list[Array]: ...

    def derivatives(self, key: str) -> list[Array]: ...

    def joined(self, key: str, kept: Kept) -> list[Joined]:
        """The values or the derivatives, without a copy."""

    def sums(self, key: str, kept: Kept = Kept.SUM) -> list[Sum]: ...

    def within(self, part: Component) -> Seen:
        """The same for one of a composite's parts."""

    def preconditioner(self, key: str, rank: int, period: int = 4, **settings: float) -> Preconditioner:
        """The estimate that the trainer keeps under this key, made with these settings on first use."""


class Component:
    """A layer's settings, parameters and arithmetic.

    `fields` lays out its part of a file. An attribute with a value on the class may be absent from a file.
    """

    fields: ClassVar[tuple[Field, ...]]
    tallies: ClassVar[str] = ""
    """The attributes that grow with the number of frames seen."""
    count: float
    averages: ClassVar[str] = ""
    """The attributes that are averages over `count` frames."""
    counts_going_back: ClassVar[bool] = False
    """Whether its statistics are of just the frames that derivatives pass through."""

    @property
    def type_name(self) -> str:
        return type(self).__name__ + "Component"

    @property
    def input_dim(self) -> int:
        raise NotImplementedError

    @property
    def output_dim(self) -> int:
        return self.input_dim

    @property
    def taps(self) -> tuple[Tap, ...]:
        return (Tap(0, True),)

    @property
    def is_updatable(self) -> bool:
        return False

    def parameters(self) -> list[Array]:
        """The arrays that training changes, in place, in the order of the network's parameter vector."""
        return []

    def leaves(self) -> Iterator[Component]:
        """This component, or the ones that it is composed of."""
        yield self

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        """Take the settings from a config line, and draw the initial parameters."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise `Misfit` unless the attributes, from a config or a file, agree with each other."""

    def forward(self, inputs: Sequence[Variable], setting: Setting) -> Variable:
        """The output, given the input at each of `taps`."""
        return as_variable(self.compute(setting, *inputs))

    compute: Callable[..., Term]
    """Each class's arithmetic: `compute(self, setting, *inputs)`."""

    def info(self) -> str:
        """The description that `nnet3-info` prints."""
        return ", ".join([self.type_name, *self.details()])

    def details(self) -> list[str]:
        return settings(input_dim=self.input_dim, output_dim=self.output_dim)

    def zero_statistics(self) -> None:
        """Forget what `add_statistics` has gathered."""
        self.scale_statistics(0)

    def scale_statistics(self, factor: float) -> None:
        """Change how much the statistics count for, and leave their averages."""
        for name in self.tallies.split():
            tally = getattr(self, name)
            setattr(self, name, int(tally * factor) if isinstance(tally, int) else tally * factor)

    def add_statistics(self, seen: Seen, rng: np.random.Generator) -> None:
        """Gather a minibatch's statistics, for test mode, self-repair or diagnostics."""

    def absorb_statistics(self, other: Any) -> None:
        """Add those of a component of the same type and sizes."""
        for name in self.averages.split():
            setattr(self, name, pooled(getattr(self, name), self.count, getattr(other, name), other.count))
        for name in self.tallies.split():
            ours, theirs = getattr(self, name), getattr(other, name)
            if np.size(theirs):
                setattr(self, name, ours + theirs if np.size(ours) else theirs)

    def __repr__(self) -> str:
        return f"<{self.type_name} {self.input_dim} -> {self.output_dim}>"


class SameDim(Component):
    """A component whose input and output have `dim` elements."""

    dim: int

    @property
    def input_dim(self) -> int:
        return self.dim


class Updatable(Component):
    """A component with parameters. `learning_rate` already includes `learning_rate_factor`."""

    learning_rate = 0.001
    learning_rate_factor = 1.0
    is_gradient = False
    max_change = 0.0
    l2_regularize = 0.0
    pauses_estimates: ClassVar[bool] = True
    """Whether the natural gradient learns nothing from backstitch's step backwards. In Kaldi that varies by type."""

    fields: ClassVar[tuple[Field, ...]] = (
        Field("<LearningRateFactor>", REAL, "learning_rate_factor", sparing=True),
        Field("<IsGradient>", FLAG, "is_gradient", sparing=True),
        Field("<MaxChange>", REAL, "max_change", sparing=True),
        Field("<L2Regularize>", REAL, "l2_regularize", sparing=True),
        Field("<LearningRate>", REAL, "learning_rate"),
    )

    @property
    def is_updatable(self) -> bool:
        return True

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        for name in ("learning_rate", "learning_rate_factor", "max_change", "l2_regularize"):
            take(self, line, name)
            require(getattr(self, name) >= 0, f"{name.replace('_', '-')} must not be negative")

    def learn_like(self, other: Updatable) -> None:
        for field in Updatable.fields:
            setattr(self, field.names, getattr(other, field.names))

    def set_learning_rate(self, rate: float) -> None:
        """Set the rate from which this component's own follows by its factor."""
        self.learning_rate = rate * self.learning_rate_factor

    def details(self) -> list[str]:
        names = ("is_gradient", "l2_regularize", "learning_rate_factor", "max_change")
        changed = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(Updatable, name)}
        return [*super().details(), *settings(learning_rate=self.learning_rate, **changed)]

    def steps(self, gradients: list[Array], seen: Seen) -> list[Array]:
        """The change that a minibatch proposes for each parameter."""
        directions = gradients if self.is_gradient else self.directions(gradients, seen)
        return [np.float32(self.learning_rate) * direction for direction in directions]

    def directions(self, gradients: list[Array], seen: Seen) -> list[Array]:
        """Which way each parameter should move: the gradient, unless the natural gradient replaces it."""
        return gradients


def recorded(setting: Setting, component: Component, key: str, value: Term, *kept: Kept) -> Variable:
    variable = as_variable(value)
    for each in kept:
        setting.record(component, key, variable, each)
    return variable


def take(component: Component, line: ConfigLine, *names: str) -> None:
    """Set attributes from the optional keys of the same names. Their present values give the types and defaults."""
    for name in names:
        default = getattr(component, name)
        getter = line.flag if isinstance(default, bool) else line.integer if isinstance(default, int) else line.real
        setattr(component, name, getter(name.replace("_", "-"), default))


def size(line: ConfigLine, key: str, default: int | None = None) -> int:
    """A key whose value is a dimension or a count."""
    value = line.integer(key) if default is None else line.integer(key, default)
    require(0 < value <= LARGEST_DIM, f"{key} must be from 1 to {LARGEST_DIM}, not {value}")
    return value


def divide(whole: int, part: int, whole_name: str, part_name: str) -> int:
    if part <= 0 or whole % part:
        raise Misfit(f"{whole_name} ({whole}) must be a multiple of {part_name} ({part})")
    return whole // part


def normal(rng: np.random.Generator, shape: tuple[int, ...], deviation: float, mean: float = 0.0) -> Array:
    require(np.prod(shape, dtype=float) <= LARGEST_ARRAY, f"an array of shape {shape} has over {LARGEST_ARRAY} numbers")
    require(0 <= deviation < 1e30 and abs(mean) < 1e30, f"cannot draw with mean {mean} and deviation {deviation}")
    return rng.standard_normal(shape, np.float32) * np.float32(deviation) + np.float32(mean)


def blend(average: Array, count: float, more: Sum) -> Array:
    """The average of `count` earlier rows and these. An empty average is of none."""
    earlier = average.astype(np.float64) * count if average.size else 0
    blended: Array = ((earlier + more.total) / (count + more.rows or 1)).astype(np.float32)
    return blended


def pooled(average: Array, count: float, other: Array, other_count: float) -> Array:
    return blend(average, count, Sum(other.astype(np.float64) * other_count, other_count)) if other.size else average


def from_file(line: ConfigLine, key: str, read: Callable[[Reader], Array]) -> Array:
    """The matrix or vector in the file that a key names."""
    try:
        with reader_of(line.text(key), may_run=False) as reader:
            return read(reader)
    except PlaitError as error:
        raise line.error(error.message, error.hint) from None
