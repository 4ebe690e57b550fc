"""Turning a group of statements into a sweep: private buffers, explicit states, and copies in and out.

Sums over time run in float32 for a stretch, and then go to their float64 totals.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.carries import last_frame
from plait._src.engine.compiler.expressions import Active, Apply, Expression, Literal, Load, substituted
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.sweeps.nesting import LoneStatement, nests_of, remove_unread_assignments
from plait._src.engine.compiler.sweeps.order import Carry, carry_of, is_same_throughout, order_statements
from plait._src.engine.compiler.sweeps.shaping import Shaped, shape_statements
from plait._src.engine.compiler.sweeps.slicing import Slicing, writers_by_buffer
from plait._src.engine.compiler.sweeps.sums import with_sums_across_slices, with_sums_of_all_slices
from plait._src.engine.compiler.sweeps.sweep import Fold, Lanes, Machine, Sweep, Transposition, Traversal
from plait._src.engine.compiler.tasks import Assignment, Nest, Statement, Task
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.sizes import Shape
from plait._src.engine.ir.stretches import STRETCH, Entrance, StretchOf
from plait._src.engine.ir.tables import Shifted
from plait._src.engine.ir.types import FLOAT32, FLOAT64, NONE, DType, Type

_STEPS_OF_HISTORY = STRETCH + 2
"""A stretch, and the step on either side of it."""


class Group(NamedTuple):
    """The statements that will be one sweep, and what surrounds them.

    `outside` has the other readers of each buffer that they write. `results` are needed in any case.
    `checkpoints` are the statements outside that copy one of their values for each stretch.
    """

    statements: list[Statement]
    lanes: Lanes
    slicing: Slicing | None
    width: int
    outside: dict[Buffer, list[Task]]
    results: set[Buffer]
    checkpoints: list[Statement]


def assemble(group: Group, threads: int, machine: Machine, options: Options) -> tuple[list[Task], list[Statement]]:
    """The sweep with the tasks that it needs around it, and the statements that they replace."""
    assembler = _Assembler(group, machine, options)
    sweep = assembler.sweep()
    if machine.is_card:
        tasks = with_sums_of_all_slices(sweep, assembler.sums)
    else:
        tasks = with_sums_across_slices(sweep, assembler.sums, threads)
    return tasks, [*group.statements, *assembler.checkpoints]


def _literal(value: float, dtype: DType) -> Literal:
    return Literal(Fill.of(value, Type(dtype, NONE, ())))


@dataclass(eq=False)
class _Draft:
    """Of one traversal: what it does on entering a stretch, at each step, and then to hand on its states."""

    direction: int
    entering: list[Statement] = field(default_factory=list)
    step: list[Statement] = field(default_factory=list)
    handing_on: list[Statement] = field(default_factory=list)


class _Assembler:
    """Rewrites each statement to work on private buffers, and sorts the results into the parts of a sweep."""

    def __init__(self, group: Group, machine: Machine, options: Options) -> None:
        self.group = group
        self.options = options
        self.space = group.statements[0].space
        self.location = group.statements[0].location
        self.shaped: Shaped = shape_statements(group.statements, group.lanes, group.slicing, group.width, machine)
        order = order_statements(group.statements)
        assert order is not None
        self.order = order
        self.before: list[Statement] = []
        self.leaving: list[Statement] = []
        self.after: list[Statement] = []
        self.drafts = [_Draft(plan.direction) for plan in order.traversals]
        self.writers = writers_by_buffer(self.shaped.statements)
        self.states: dict[Buffer, Buffer] = {}
        """For a private buffer, one that holds its value of the step before."""
        self.zero_states: dict[Buffer, Buffer] = {}
        self.transposed: dict[tuple[object, ...], Buffer] = {}
        self.sums: dict[Buffer, str] = {}
        """The buffers that several slices combine into, with the function."""
        self.checkpoints: list[Statement] = []
        """Those of the group's that the sweep makes itself."""

    def sweep(self) -> Sweep:
        shaped = dict(zip(self.group.statements, self.shaped.statements, strict=True))
        for draft, plan in zip(self.drafts, self.order.traversals, strict=True):
            for statement in plan.statements:
                carry = carry_of(shaped[statement]) if statement in self.order.carries else None
                self._add(shaped[statement], carry, draft)
        for number, draft in enumerate(self.drafts):
            self._keep_what_later_traversals_read(draft, self.drafts[number + 1 :])

        def nests(statements: Sequence[Statement]) -> list[Nest]:
            return nests_of(statements, fuses=self.options.runs("fuse"), merges_axes=self.group.lanes is Lanes.ANY)

        def traversal(draft: _Draft) -> Traversal:
            return Traversal(draft.direction, nests(draft.entering), nests([*draft.step, *draft.handing_on]))

        sweep = Sweep(
            self.space,
            self.location,
            direction=self.drafts[-1].direction,
            lanes=self.group.lanes,
            width=self.group.width,
            extent=self.group.slicing.extent if self.group.slicing else 0,
            slices=self.shaped.slices,
            before=nests(self.before),
            traversals=[traversal(draft) for draft in self.drafts],
            leaving=nests(self.leaving),
            after=nests(self.after),
            private=self.shaped.private,
            lines=[statement.line for statement in self.group.statements],
        )
        remove_unread_assignments(sweep)
        return sweep

    def _statement(self, domain: Shape, assignment: Assignment) -> Statement:
        return Statement(self.space, self.location, domain, assignment)

    def _add(self, statement: Statement, carry: Carry | None, draft: _Draft) -> None:
        assignment = statement.assignment
        if assignment.accumulates_across_rows:
            self._sum_over_rows(statement, draft)
            return
        if statement.target.buffer in self.shaped.twins:
            target = self.shaped.privately(statement.target)
        else:
            target = self.shaped.temporary(statement.domain, statement.target, self._dtype_of_sum(assignment))
        if carry:
            self._add_state(statement, carry, target, draft)
        else:
            value = self._terms(statement, target.buffer.type.dtype, draft)
            draft.step.append(self._statement(statement.domain, replace(assignment, target=target, value=value)))
        self._export(statement, target, draft, is_state=carry is not None)

    def _add_state(self, statement: Statement, carry: Carry, state: Access, draft: _Draft) -> None:
        """A carry's private buffer is the state itself: it is set at the start, and overwritten after each step."""
        start = draft.entering if carry.restarts else self.before
        initial = self._loading(carry.initial, statement.domain, start, draft)
        start.append(self._statement(statement.domain, Assignment(state, initial)))
        new = self.shaped.privately(carry.state)
        self._hand_on(statement.domain, new, state, draft)
        if state.strides == new.strides and _is_whole(carry.state, statement.target):
            self.states[new.buffer] = state.buffer

    def _outlasts_lane(self, assignment: Assignment) -> bool:
        """For one that combines: whether its result gathers terms from other steps or from other lanes."""
        return not assignment.fresh or self.shaped.is_folded(assignment.target)

    def _dtype_of_sum(self, assignment: Assignment) -> DType:
        """A wide sum needs no wide terms while it is only over a stretch, or over the few vectors of a slice."""
        value = assignment.value
        is_short = assignment.combine == "add" and self._outlasts_lane(assignment)
        is_widened = isinstance(value, Apply) and value.function == "cast" and value.arguments[0].dtype == FLOAT32
        if is_short and is_widened and value.dtype == FLOAT64:
            return FLOAT32
        return value.dtype

    def _terms(self, statement: Statement, dtype: DType, draft: _Draft) -> Expression:
        """A statement's value. Lanes that are not in use must add nothing to a sum that outlasts them."""
        assignment = statement.assignment
        value = assignment.value
        if isinstance(value, Apply) and value.dtype != dtype:  # It is the cast that `_dtype_of_sum` does without.
            value = value.arguments[0]
        value = self._loading(value, statement.domain, draft.step, draft)
        if assignment.combine and self.shaped.has_idle_lanes and self._outlasts_lane(assignment):
            nothing = _literal(identity(assignment.combine, dtype), dtype)
            return Apply("select", (Active(), value, nothing), dtype)
        return value

    def _sum_over_rows(self, statement: Statement, draft: _Draft) -> None:
        """Sum each stretch privately, and add that to the target on leaving it."""
        combine = statement.assignment.combine
        assert combine
        domain = statement.domain
        dtype = self._dtype_of_sum(statement.assignment)
        total = self.shaped.temporary(domain, statement.target, dtype)
        start = _literal(identity(combine, dtype), dtype)
        draft.entering.append(self._statement(domain, Assignment(total, start)))
        terms = self._terms(statement, dtype, draft)
        draft.step.append(self._statement(domain, Assignment(total, terms, combine)))
        self.leaving.append(self._copy_out(domain, total, statement.target, combine))

    def _loading(self, value: Expression, domain: Shape, place: list[Statement], draft: _Draft) -> Expression:
        """A value in terms of private buffers, and of others whose lanes are neighbours or all the same.

        The copies that this takes are added to `place`, or to `before` if they are the same at every step.
        """

        def loaded(item: Expression) -> Expression | None:
            match item:
                case Apply("if_found", (_, Load(access))) if access.buffer in self.shaped.twins:
                    return Load(replace(self.shaped.privately(access), buffer=self._zero_state(access.buffer, draft)))
                case Load(access) if access.buffer in self.shaped.twins:
                    return Load(self.shaped.privately(access))
                case Load(access) if self.shaped.needs_transposing(access):
                    stays = access.pitch == 0 or is_same_throughout(access.path)
                    return Load(self._transposed_in(domain, access, self.before if stays else place))
            return None

        return substituted(value, loaded)

    def _transposed_in(self, domain: Shape, access: Access, place: list[Statement]) -> Access:
        """An access to a private copy in which the lanes are neighbours. Equal reads in one place share it."""
        dense = self.shaped.temporary(domain, access, access.buffer.type.dtype)
        copy_domain, (source, target) = self.shaped.densely(domain, access, dense)
        key = id(place), copy_domain, source
        if key not in self.transposed:
            self.transposed[key] = target.buffer
            assignment = Assignment(target, Load(source))
            place.append(LoneStatement(self.space, self.location, copy_domain, assignment, Transposition))
        return replace(dense, buffer=self.transposed[key])

    def _zero_state(self, buffer: Buffer, draft: _Draft) -> Buffer:
        """What a shift without an initial state reads."""
        if buffer not in self.zero_states:
            twin = self.shaped.twins[buffer]
            state = self.shaped.like(twin, f"{twin}.old")
            self.zero_states[buffer] = state
            self.states.setdefault(twin, state)
            for writer in self.writers[buffer]:
                domain, (new,) = self.shaped.written(writer.domain, self.shaped.privately(writer.target))
                old = replace(new, buffer=state)
                self.before.append(self._statement(domain, Assignment(old, _literal(0, twin.type.dtype))))
                self._hand_on(domain, new, old, draft)
        return self.zero_states[buffer]

    def _hand_on(self, domain: Shape, new: Access, old: Access, draft: _Draft) -> None:
        """The new value is copied first, as it may itself be a state that is about to change."""
        copy = replace(old, buffer=self.shaped.like(old.buffer, f"{old.buffer}.new"))
        value: Expression = Load(new)
        if self.group.lanes.are_rows:  # A sequence that has ended, or is yet to begin, keeps its state.
            value = Apply("select", (Active(), value, Load(old)), value.dtype)
        draft.handing_on.insert(0, self._statement(domain, Assignment(copy, value)))
        draft.handing_on.append(self._statement(domain, Assignment(old, Load(copy))))

    def _export(self, statement: Statement, private: Access, draft: _Draft, is_state: bool) -> None:
        """Copy out as little of a value as its other readers need."""
        target = statement.target
        buffer = target.buffer
        for checkpoint in self.group.checkpoints:
            is_of_this_value = checkpoint.reads[0].buffer is buffer
            if is_of_this_value and self._takes_checkpoint(checkpoint, statement, private, draft, is_state):
                self.checkpoints.append(checkpoint)
        readers = [reader for reader in self.group.outside[buffer] if reader not in self.checkpoints]
        if buffer not in self.group.results and not readers:
            return
        if self._need_only_last_step(readers, buffer, draft):
            state = self.states.get(private.buffer) or self._zero_state(buffer, draft)
            buffer.depth = 1
            self.after.append(self._copy_out(statement.domain, replace(private, buffer=state), target))
            return
        folding = statement.assignment.combine
        combine = folding if self.shaped.is_summed_across_slices(target) else None
        if combine:
            self.sums[buffer] = combine
        draft.step.append(self._copy_out(statement.domain, private, target, combine, folding))

    def _takes_checkpoint(
        self, checkpoint: Statement, writer: Statement, private: Access, draft: _Draft, is_state: bool
    ) -> bool:
        """Copy the writer's value on entering or on leaving a stretch, if a state holds it then. Say whether."""
        target = replace(checkpoint.target, path=(StretchOf(self.space),), strides=writer.target.strides)
        if checkpoint.reads[0].path == (Entrance(self.space, draft.direction),):
            if is_state:
                draft.entering.append(self._copy_out(writer.domain, private, target))
            return is_state
        state = self.states.get(private.buffer)
        if state is None or draft is not self.drafts[-1] or len(self.writers[writer.target.buffer]) > 1:
            return False
        self.leaving.append(self._copy_out(writer.domain, replace(private, buffer=state), target))
        return True

    def _need_only_last_step(self, readers: list[Task], buffer: Buffer, draft: _Draft) -> bool:
        if buffer in self.group.results or buffer not in self.shaped.twins or not self.options.runs("step-memory"):
            return False
        if not self.order.carries_on or draft is not self.drafts[-1]:
            return False
        if not all(isinstance(reader, Statement) for reader in readers):
            return False
        reads = [access for reader in readers for access in reader.reads if access.buffer is buffer]
        return all(access.path == (last_frame(self.space, draft.direction),) for access in reads)

    def _copy_out(
        self, domain: Shape, private: Access, target: Access, combine: str | None = None, folding: str | None = None
    ) -> Statement:
        """Write a private value to its target, or `combine` it with that. Failing that, lanes combine by `folding`."""
        dtype = target.buffer.type.dtype
        is_folded = self.shaped.is_folded(target)
        if not is_folded and not self.shaped.needs_transposing(target):
            domain, (private, target) = self.shaped.written(domain, private, target)
            return self._statement(domain, Assignment(target, _load_as(private, dtype), combine))
        domain, (target, private) = self.shaped.densely(domain, target, private)
        fresh = combine is None
        if fresh and is_folded:
            combine = folding
        assignment = Assignment(target, _load_as(private, dtype), combine, fresh=fresh)
        return LoneStatement(self.space, self.location, domain, assignment, Fold if is_folded else Transposition)

    def _keep_what_later_traversals_read(self, draft: _Draft, later_drafts: list[_Draft]) -> None:
        """A state and its next value share one history, a step apart."""
        written = {statement.target.buffer for statement in (*draft.step, *draft.handing_on)}
        onwards = (Shifted(self.space, -draft.direction),)

        def from_history(item: Expression) -> Expression | None:
            if isinstance(item, Load) and item.access.buffer in written and item.access.buffer in self.states:
                return Load(replace(item.access, buffer=self.states[item.access.buffer], path=onwards))
            return None

        for later in later_drafts:
            for statements in (later.step, later.handing_on):
                statements[:] = [x.with_value(substituted(x.assignment.value, from_history)) for x in statements]
                read = {access.buffer for statement in statements for access in statement.reads}
                for buffer in written & read:
                    buffer.depth = _STEPS_OF_HISTORY
        for position, statement in enumerate(draft.handing_on):
            if statement.target.buffer.depth:
                draft.handing_on[position] = statement.with_target(replace(statement.target, path=onwards))


def _load_as(access: Access, dtype: DType) -> Expression:
    value = Load(access)
    return value if value.dtype == dtype else Apply("cast", (value,), dtype)


def _is_whole(source: Access, target: Access) -> bool:
    """Whether a copy from `source` that fills the target's row takes all of the source's too."""
    return source.offset == 0 and source.pitch == target.pitch
