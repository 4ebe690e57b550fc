"""Cutting a program in two, with the values that cross the cut as extra outputs and inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from plait.ir.builder import Builder
from plait.ir.primitives.maps import StopGradient
from plait.ir.primitives.products import Densify
from plait.ir.primitives.rows import BroadcastRows, GatherRows
from plait.ir.primitives.shapes import Broadcast, Reshape, Slice, Transpose
from plait.ir.primitives.sources import Fill, Input, Iota, RowIndex, SizeOf
from plait.ir.program import Node, Program
from plait.ir.rewrite import Copier
from plait.ir.tables import Owner
from plait.ir.traversal import postorder
from plait.ir.value import Value

_REPEATED = (
    Input,
    Fill,
    Iota,
    RowIndex,
    SizeOf,
    Densify,
    Broadcast,
    BroadcastRows,
    Reshape,
    Slice,
    Transpose,
    StopGradient,
)


def _is_free_to_repeat(node: Node) -> bool:
    primitive = node.primitive
    return isinstance(primitive, _REPEATED) or (isinstance(primitive, GatherRows) and isinstance(primitive.rows, Owner))


@dataclass(frozen=True)
class Cut:
    """The tail takes the program's inputs, then the head's outputs from position `saved_from` on."""

    head: Program
    tail: Program
    saved_from: int


def cut(program: Program, early: Sequence[int], late: Sequence[int], defined: Collection[int] = ()) -> Cut:
    """Compute the nodes `early` first and `late` afterwards. The axes of `defined` are made in between."""
    in_head = set(postorder(early, program.operands))

    def is_saved(number: int) -> bool:
        return number in in_head and not _is_free_to_repeat(program[number])

    definitions = [number for number in program.definitions if number not in defined]
    roots = [*late, *definitions, *(number for _, number in program.updates)]
    in_tail = postorder(roots, lambda number: () if is_saved(number) else program.operands(number))
    saved = list(filter(is_saved, in_tail))

    head = _copy(program, Builder(program.inputs), in_head, {})
    build = Builder(program.inputs)
    tail = _copy(program, build, set(in_tail), {number: build.input(program[number].type) for number in saved})
    return Cut(
        head.build.finish([head[number] for number in (*early, *saved)]),
        build.finish([tail[number] for number in late], tail.updates),
        len(early),
    )


def _copy(program: Program, build: Builder, wanted: set[int], given: dict[int, Value]) -> Copier:
    def choose(copy: Copier, number: int) -> Value | None:
        return given.get(number) if number in wanted else build.declare(program[number].type)

    return Copier(program, build).run(choose)
