"""The header that lets the library's kernels read their arguments by name. It is written from the records."""

from __future__ import annotations

from dataclasses import dataclass

from plait._src.engine.backends.arguments import StepStarts
from plait._src.engine.backends.records import Elements, Int32s, Int64s, Kind, Number, Record
from plait._src.engine.backends.signatures import Arcs, Convolution, DenseProduct, Filling, SparseProduct, Stacks
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import Array, Space

_C_TYPES = {
    Kind.NUMBER: "long long",
    Kind.ELEMENTS: "T*",
    Kind.INT32S: "const int*",
    Kind.INT64S: "const long long*",
    Kind.FLOAT64S: "double*",
}


@dataclass(frozen=True)
class ColumnSums(Record):
    """`by_column` holds the numbers of the sparse matrix's entries, sorted by column, and then their lines."""

    product: SparseProduct
    by_column: Int32s


@dataclass(frozen=True)
class SplitConvolution(Record):
    """Its result has `parts` copies, each for a part of the sums."""

    convolution: Convolution
    parts: Number


@dataclass(frozen=True)
class RankedSequences(Record):
    """The `batch` sequences of an axis, from the longest down. `owners` are their places in the user's batch."""

    starts: Int64s
    lengths: Int64s
    owners: Int64s
    batch: Number

    @staticmethod
    def of(axis: Space) -> RankedSequences:
        return RankedSequences(
            starts=StepStarts(axis), lengths=_RankedLengths(axis), owners=_RankedOwners(axis), batch=axis.batch.rows
        )


@dataclass(frozen=True)
class _RankedLengths:
    axis: Space

    def build(self, geometry: Geometry) -> Array:
        layout = geometry.layout(self.axis)
        return layout.lengths[layout.order]


@dataclass(frozen=True)
class _RankedOwners:
    axis: Space

    def build(self, geometry: Geometry) -> Array:
        return geometry.layout(self.axis).order


@dataclass(frozen=True)
class ReplayedSteps(Record):
    """Of a loop that is a graph, with so many `tasks`. `going` is null unless it may stop."""

    starts: Int64s
    longest: Number
    direction: Number
    tasks: Number
    longest_lag: Number
    going: Elements


_RECORDS = (Filling, DenseProduct, ColumnSums, SplitConvolution, Stacks, Arcs, RankedSequences, ReplayedSteps)


def arguments_header() -> str:
    """A struct for each record, for elements of type T. Making one loads only the words that are then used."""
    structs: dict[type[Record], str] = {}
    for record in _RECORDS:
        _declare(record, structs)
    return "\n\n".join(['#pragma once\n#include "hardware.cuh"', *structs.values()])


def _declare(record: type[Record], structs: dict[type[Record], str]) -> int:
    """Add a record's struct after those that it holds. Returns the number of its words."""
    members = []
    values = []
    position = 0
    for name, field in record.fields.items():
        if isinstance(field, Kind):
            members.append(f"    {_C_TYPES[field]} {name};")
            values.append(f"{name}(({_C_TYPES[field]})words[{position}])")
            position += 1
        else:
            members.append(f"    {field.__name__}<T> {name};")
            values.append(f"{name}(words + {position})")
            position += _declare(field, structs)
    constructor = f"    DEVICE {record.__name__}(const long long* words) : {', '.join(values)} {{}}"
    structs[record] = "\n".join(["template <class T>", f"struct {record.__name__} {{", *members, constructor, "};"])
    return position
