"""Every type of component by name, made from a config line or a file; and the type that is made of others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from plait._src.base.messages import excerpt, similar_names
from plait._src.kaldi.components import (
    affine,
    attention,
    blocks,
    cells,
    clipping,
    convolutions,
    dropout,
    groups,
    nonlinearities,
    normalizing,
    per_element,
    pooling,
)
from plait._src.kaldi.components.base import LARGEST_DIM, Component, Seen, Setting, Tap, Term, Updatable, size, take
from plait._src.kaldi.components.fields import INTEGER, Field, Kind, Misfit, read_fields, require, write_fields
from plait._src.kaldi.config_lines import ConfigLine
from plait._src.kaldi.tokens import Array, Reader, Writer
from plait._src.model.graph.function import as_variable


def _read_parts(reader: Reader) -> list[Component]:
    return [read(reader, is_part=True) for _ in range(reader.count())]


def _write_parts(writer: Writer, parts: list[Component]) -> None:
    writer.integer(len(parts))
    for part in parts:
        write(part, writer)


class Composite(Updatable):
    """Components that each read one frame, applied one after another."""

    parts: list[Component]
    max_rows_process = 4096
    fields = (
        *Updatable.fields,
        Field("<MaxRowsProcess>", INTEGER, "max_rows_process"),
        Field("<NumComponents>", Kind(_read_parts, _write_parts), "parts"),
    )

    @property
    def input_dim(self) -> int:
        return self.parts[0].input_dim

    @property
    def output_dim(self) -> int:
        return self.parts[-1].output_dim

    @property
    def is_updatable(self) -> bool:
        return any(part.is_updatable for part in self.parts)

    def leaves(self) -> Iterator[Component]:
        yield from self.parts

    def parameters(self) -> list[Array]:
        return [array for part in self.parts for array in part.parameters()]

    def configure(self, line: ConfigLine, rng: np.random.Generator) -> None:
        take(self, line, "max_rows_process")
        self.parts = []
        for n in range(1, size(line, "num-components") + 1):
            inner = ConfigLine(line.text(f"component{n}"), f"{line.where}: component{n}")
            require(inner.text("type") != self.type_name, "a composite cannot hold another")
            require(not inner.kind, f"component{n} must start with a key, not {excerpt(inner.kind)}")
            self.parts.append(from_config(inner, rng))

    def check(self) -> None:
        require(self.parts, "a composite needs at least one component")
        has_own_indexes = pooling.Distribute, pooling.StatisticsExtraction, pooling.StatisticsPooling
        for part in self.parts:
            is_simple = part.taps == (Tap(0, True),) and not isinstance(part, has_own_indexes)
            require(is_simple, f"a composite cannot hold a {part.type_name}, which reads other frames than its own")
        for before, after in itertools.pairwise(self.parts):
            require(before.output_dim == after.input_dim, f"{before} cannot be followed by {after}")

    def compute(self, setting: Setting, x: Term) -> Term:
        for part in self.parts:
            x = part.forward([as_variable(x)], setting)
        return x

    def _updatable_parts(self) -> list[Updatable]:
        return [part for part in self.parts if isinstance(part, Updatable) and part.is_updatable]

    def set_learning_rate(self, rate: float) -> None:
        super().set_learning_rate(rate)
        for part in self._updatable_parts():
            part.set_learning_rate(self.learning_rate)

    def steps(self, gradients: list[Array], seen: Seen) -> list[Array]:
        remaining = iter(gradients)
        return [
            step
            for part in self._updatable_parts()
            for step in part.steps([next(remaining) for _ in part.parameters()], seen.within(part))
        ]

    def info(self) -> str:
        parts = (f"sub-component{n} = {{ {part.info()} }}" for n, part in enumerate(self.parts, 1))
        return f"{self.type_name} {', '.join(parts)}"


_FAMILIES: tuple[tuple[type[Component], ...], ...] = (
    (affine.Affine, affine.NaturalGradientAffine, affine.Linear, affine.Tdnn, affine.FixedAffine),
    (blocks.BlockAffine, blocks.RepeatedAffine, blocks.NaturalGradientRepeatedAffine),
    (per_element.PerElementScale, per_element.NaturalGradientPerElementScale, per_element.PerElementOffset),
    (per_element.ScaleAndOffset, per_element.FixedScale, per_element.FixedBias),
    (per_element.ConstantFunction, per_element.Constant),
    (nonlinearities.RectifiedLinear, nonlinearities.Sigmoid, nonlinearities.Tanh),
    (nonlinearities.Softmax, nonlinearities.LogSoftmax),
    (groups.Pnorm, groups.SumGroup, groups.SumBlock, groups.ElementwiseProduct, groups.Permute),
    (clipping.NoOp, clipping.ClipGradient, clipping.BackpropTruncation),
    (normalizing.Normalize, normalizing.BatchNorm),
    (dropout.Dropout, dropout.DropoutMask, dropout.GeneralDropout, dropout.SpecAugmentTimeMask),
    (pooling.Distribute, pooling.StatisticsExtraction, pooling.StatisticsPooling),
    (cells.LstmNonlinearity, cells.GruNonlinearity, cells.OutputGruNonlinearity),
    (convolutions.TimeHeightConvolution, convolutions.Convolution, convolutions.Maxpooling),
    (attention.RestrictedAttention, Composite),
)
TYPES = {kind.__name__ + "Component": kind for family in _FAMILIES for kind in family}


def _suggestion(name: str) -> str:
    matches = similar_names(name, TYPES, cutoff=0.75) or [x for x in TYPES if x == name + "Component"]
    return f"The nearest is {matches[0]}." if matches else ""


def _check(component: Component) -> None:
    component.check()
    for dim in (component.input_dim, component.output_dim):
        require(0 < dim <= LARGEST_DIM, f"a dimension must be from 1 to {LARGEST_DIM}, not {dim}")


def from_config(line: ConfigLine, rng: np.random.Generator) -> Component:
    """A new component of the line's `type`. Every other key but `name` must be one of that type's."""
    line.text("name", "")
    if (name := line.text("type")) not in TYPES:
        raise line.error(f"there is no type of component called {excerpt(name)}", _suggestion(name))
    component = TYPES[name]()
    try:
        component.configure(line, rng)
        line.finish()
        _check(component)
    except Misfit as misfit:
        raise line.error(f"in this {name}, {misfit}") from None
    return component


def read(reader: Reader, is_part: bool = False) -> Component:
    tag = reader.peek()
    kind = TYPES.get(name := tag[1:-1]) if tag.startswith("<") and tag.endswith(">") else None
    if kind is None:
        raise reader.unexpected("a type of component that Plait knows", _suggestion(tag[1:-1]))
    if is_part and kind is Composite:
        raise reader.error("a composite cannot hold another")
    reader.token()
    component = kind()
    # Some old versions left the slash out of the closing tag.
    read_fields(component, kind.fields, reader, (f"</{name}>", tag))
    try:
        _check(component)
    except Misfit as misfit:
        raise reader.error(f"in this {name}, {misfit}") from None
    return component


def write(component: Component, writer: Writer) -> None:
    writer.token(f"<{component.type_name}>")
    write_fields(component, component.fields, writer)
    writer.token(f"</{component.type_name}>")
