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
    """
    effects = [*(n for n in program.definitions if n not in defined), *(n for _, n in program.updates)]
    in_head = set(postorder([*early, *effects] if effects_early else early, program.operands))
    # The head does not need its checkpoints, but must make them, or else the tail would take all the states.
    in_head.update([n for n, node in enumerate(program.nodes) if is_checkpoint(node) and node.operands[0] in in_head])

    overwritten = {Input(n, program.inputs[n]) for n, _ in program.updates if effects_early}
    in_head.update(number for number, node in enumerate(program.nodes) if node.primitive in overwritten)

    def is_saved(number: int) -> bool:
        node = program[number]
        return number in in_head and (node.primitive in overwritten or not _is_free_to_repeat(program, number))

    in_tail = postorder(
        late if effects_early else [*late, *effects], lambda n: () if is_saved(n) else program.operands(n)
    )
    remade = _cheaper_to_remake(program, set(filter(is_saved, in_tail)))
    in_tail = postorder(in_tail, lambda n: () if is_saved(n) and n not in remade else program.operands(n))
    saved = [number for number in in_tail if is_saved(number) and number not in remade]

    head = _copy(program, Builder(program.inputs), in_head, {})
    build = Builder(program.inputs)
    tail = _copy(program, build, set(in_tail), {number: build.input(program[number].type) for number in saved})
    return Cut(
        head.build.finish([head[number] for number in (*early, *saved)], head.updates if effects_early else None),
        build.finish([tail[number] for number in late], None if effects_early else tail.updates),
    )


def _cheaper_to_remake(program: Program, saved: set[int]) -> set[int]:
    """The values that are one cheap step from others that are saved anyway, such as `1 - gate` or a shifted state."""
    at_hand, remade = set(saved), set()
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
    def choose(copy: Copier, number: int) -> Value | None:
        return given.get(number) if number in wanted else build.declare(program[number].type)

    return Copier(program, build).run(choose)
