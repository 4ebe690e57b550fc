"""Cutting a program in two, with the values that cross the cut as extra outputs and inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from plait._src.engine.compiler.carries import is_checkpoint, tested_rows
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.functions import COMPARISONS
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.rows import GatherRows, shift_of
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.stopping import Going
from plait._src.engine.ir.tables import Owner
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.value import Value

_CHEAP = tuple(map(Map, ("add", "sub", "mul", "neg", *COMPARISONS)))


def _is_free_to_repeat(program: Program, number: int) -> bool:
    primitive = program[number].primitive
    if isinstance(primitive, GatherRows):
        return isinstance(primitive.rows, Owner) or tested_rows(program, number) is not None
    return primitive.has(Trait.FREE)


@dataclass(frozen=True)
class Cut:
    """The tail takes the program's inputs, then the outputs that the head has beyond those asked for."""

    head: Program
    tail: Program


def cut(
    program: Program,
    early: Sequence[int],
    late: Sequence[int],
    defined: Collection[int] = (),
    *,
    effects_early: bool = False,
) -> Cut:
    """Compute the nodes `early` first and `late` afterwards. The axes of `defined` are made in between.

    The updates and the other axes belong to the tail, or with `effects_early` to the head.

    Before: y = exp(x);  dx = dy * y.  After: a head that returns y, and a tail that takes it and returns dx.
    """
    effects = [number for number in program.definitions if number not in defined]
    effects += [number for _, number in program.updates]
    if effects_early:
        head_roots, tail_roots = [*early, *effects], list(late)
        overwritten = {Input(position, program.inputs[position]) for position, _ in program.updates}
    else:
        head_roots, tail_roots = list(early), [*late, *effects]
        overwritten = set()

    in_head = set(postorder(head_roots, program.operands))
    # The head does not need its checkpoints, but must make them, or else the tail would take all the states.
    in_head.update([n for n, node in enumerate(program.nodes) if is_checkpoint(node) and node.operands[0] in in_head])
    in_head.update(number for number, node in enumerate(program.nodes) if node.primitive in overwritten)

    worth_saving = {
        number
        for number in in_head
        if program[number].primitive in overwritten or not _is_free_to_repeat(program, number)
    }
    in_tail = _needed(program, tail_roots, given=worth_saving)
    worth_saving -= _cheaper_to_remake(program, worth_saving.intersection(in_tail))
    in_tail = _needed(program, in_tail, given=worth_saving)
    saved = [number for number in in_tail if number in worth_saving]

    head = _copy(program, Builder(program.inputs), in_head, given={})
    build = Builder(program.inputs)
    saved_inputs = {number: build.input(program[number].type) for number in saved}
    tail = _copy(program, build, set(in_tail), given=saved_inputs)
    return Cut(
        head.build.finish([head[number] for number in (*early, *saved)], head.updates if effects_early else None),
        build.finish([tail[number] for number in late], None if effects_early else tail.updates),
    )


def _needed(program: Program, roots: Sequence[int], given: set[int]) -> list[int]:
    """The roots and all that they read, as far back as the `given` nodes."""
    return postorder(roots, lambda number: () if number in given else program.operands(number))


def _cheaper_to_remake(program: Program, saved: set[int]) -> set[int]:
    """The values that are one cheap step from others that are saved anyway, such as `1 - gate` or a shifted state."""
    at_hand = set(saved)
    remade = set()
    stopping = {program.cycle_of[n] for n, node in enumerate(program.nodes) if isinstance(node.primitive, Going)}
    for number, node in enumerate(program.nodes):
        if program.cycle_of[number] in stopping:  # It would be remade for the skipped frames too.
            continue
        if number not in saved:
            if _is_free_to_repeat(program, number) and at_hand.issuperset(node.operands):
                at_hand.add(number)
        elif node.primitive in _CHEAP and at_hand.issuperset(node.operands):
            remade.add(number)
    # Not the shift of a value that is itself remade, which could close a cycle.
    shifts = {number for number in saved if shift_of(program[number].primitive)}
    stored = saved - remade - shifts
    return remade | {number for number in shifts if program.operands(number)[0] in stored}


def _copy(program: Program, build: Builder, wanted: set[int], given: dict[int, Value]) -> Copier:
    """Copy the `wanted` nodes, with the `given` values in place of some. The others are declared, and never used."""

    def choose(copy: Copier, number: int) -> Value | None:
        return given.get(number) if number in wanted else build.declare(program[number].type)

    return Copier(program, build).run(choose)
