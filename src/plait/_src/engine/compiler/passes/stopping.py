"""Ending a loop once no later frame of it will be kept."""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.engine.autodiff.custom import same_tangent, with_tangent
from plait._src.engine.compiler.passes.lasting_masks import lasting_mask
from plait._src.engine.ir.axis_rules import Repeated
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.indices import CheckedIndices
from plait._src.engine.ir.primitives.rows import BroadcastRows, DefineAxis, GatherRows, shift_of
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier
from plait._src.engine.ir.stopping import Among, Going, WhileGoing
from plait._src.engine.ir.tables import Origin, Owner
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import BOOL, Space, Type
from plait._src.engine.ir.value import Value


def stop_loops(program: Program) -> Program:
    """Before: where(mask, y), with y from a loop, and a mask that stays 0 from some frame on.

    After: a search, in which the loop and the mask run together until the mask is 0 for every sequence; and a copy of
    the loop on a short axis, of the frames before that. The copy takes its values from the search, and is there to be
    differentiated. So derivatives, and all that follows the loop, never meet a skipped frame and cost nothing for it.
    """
    for definition in program.definitions:
        define = program[definition].primitive
        assert isinstance(define, DefineAxis)
        (counts,) = program.operands(definition)
        limit = lasting_mask(program, counts) if isinstance(define.axis.rule, Repeated) else None
        if limit is None:
            continue
        skippable = _skippable(program, definition, define.axis)
        if counts in skippable:
            return stop_loops(_Stopper(program, definition, define.axis, skippable, limit).run())
    return program


def _skippable(program: Program, definition: int, kept: Space) -> set[int]:
    """The nodes that do not look ahead, and whose only use is for the mask or at the frames that it keeps."""

    def is_causal(number: int) -> bool:
        node = program[number]
        operands = [program[operand].type for operand in node.operands]
        if node.type.space != kept.parent or not all(x.is_dense for x in (node.type, *operands)):
            return False
        looks_back = node.primitive.is_row_local or shift_of(node.primitive) > 0
        return looks_back and any(x.space == kept.parent for x in operands)

    causal = {number for number in range(len(program.nodes)) if is_causal(number)}
    read_whole = list(program.roots)
    for number, node in enumerate(program.nodes):
        takes_kept_frames = node.primitive == GatherRows(Origin(kept))
        if number not in causal and number != definition and not takes_kept_frames:
            read_whole += node.operands
    needed_whole = postorder(read_whole, lambda number: program.operands(number) if number in causal else ())
    return causal.difference(needed_whole)


def _zero_unless(condition: Value, x: Value) -> Value:
    return condition.cast(x.dtype).select(x, 0)


class _Stopper:
    """Builds the search and the copy for one axis, `kept`, which the node `definition` makes from a mask."""

    def __init__(self, program: Program, definition: int, kept: Space, skippable: set[int], limit: float) -> None:
        assert kept.parent is not None
        self.program = program
        self.definition = definition
        self.kept = kept
        self.skippable = skippable
        self.limit = limit
        self.short = Space(f"{kept} so far", parent=kept.parent, rule=WhileGoing())
        self.build = Builder(program.inputs)
        self.build.location = program[definition].location
        self.search = Copier(program, self.build)
        self.searched = set(postorder(program.operands(definition), lambda x: self._inside(program.operands(x))))
        """The nodes that the mask needs."""
        on_cycles = [x for x in self.searched if program.cycle_of[x] is not None]
        self.in_loop = self.searched.intersection(postorder(on_cycles, lambda x: self._inside(program.readers[x])))
        """Those of them that are on a cycle or follow one."""
        self.before_mask = set(postorder(program.operands(definition), self._at_same_step))
        """Those that the mask needs at the same step."""
        self.copies = {x: self.build.declare(program[x].type.with_space(self.short)) for x in skippable}
        self.going = self.build.declare(Type(BOOL, kept.parent, ()))
        self.was_going = self.going.full(1).shift(1).select(self.going.shift(1), 1)

    def _inside(self, numbers: Sequence[int]) -> list[int]:
        return [number for number in numbers if number in self.skippable]

    def _at_same_step(self, number: int) -> list[int]:
        return [] if shift_of(self.program[number].primitive) else self._inside(self.program.operands(number))

    def run(self) -> Program:
        self.search.run(self._search_rule)
        for number in sorted(self.skippable):
            with self.build.at(self.program[number].location):
                self.build.define(self.copies[number], self._copy(number))
        return self.search.finish()

    def _search_rule(self, search: Copier, number: int) -> Value | None:
        node = self.program[number]
        if number == self.definition:
            return self._define_axes(search[node.operands[0]])
        if node.primitive == GatherRows(Origin(self.kept)) and node.operands[0] in self.skippable:
            return self.copies[node.operands[0]].gather_rows(Among(self.kept, self.short))
        if number not in self.in_loop:
            return None
        if isinstance(node.primitive, CheckedIndices):
            # The first frame that is not kept still runs. Its indices matter only if they decide that.
            matters = self.was_going if number in self.before_mask else self.going
            return _zero_unless(matters, search[node.operands[0]]).apply(node.primitive)
        if shift_of(node.primitive) and self.program.cycle_of[number] is not None:
            # Reading the mask puts every cycle that leads to it into one loop with it.
            return _zero_unless(self.was_going, search[node.operands[0]].apply(node.primitive))
        return None

    def _define_axes(self, counts: Value) -> Value:
        count = counts.reshape(())
        has_ended = count.map("less_equal", 0) * count.map("greater_equal", self.limit)
        self.build.define(self.going, self.was_going.select((1 - has_ended).cast(BOOL), 0).apply(Going()))
        self.going.apply(DefineAxis(self.short))
        return self.going.cast(counts.dtype).select(counts, 0).apply(DefineAxis(self.kept))

    def _copy(self, number: int) -> Value:
        node = self.program[number]
        operands = [self._operand(x) for x in node.operands]
        steps = shift_of(node.primitive)
        again = operands[0].shift(steps) if steps else self.build.apply(node.primitive, *operands)
        if number not in self.searched or node.primitive.has(Trait.VIEW):
            return again
        return with_tangent(self.search[number].gather_rows(Origin(self.short)), same_tangent, again)

    def _operand(self, number: int) -> Value:
        if number in self.skippable:
            return self.copies[number]
        value = self.search[number]
        if value.space != self.kept.parent:
            return value
        primitive = value.primitive
        if isinstance(primitive, Fill):
            return self.build.fill(primitive.value, value.type.with_space(self.short))
        if isinstance(primitive, BroadcastRows) or primitive == GatherRows(Owner(value.space)):
            return value.operands[0].broadcast_rows(self.short)
        return value.gather_rows(Origin(self.short))
