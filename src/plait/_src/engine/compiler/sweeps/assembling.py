"""Turning a group of statements into a sweep: private buffers, explicit states, and copies in and out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Active, Apply, Expression, Literal, Load, substituted
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.sweeps.nesting import Copy, nests_of, remove_unread_stores
from plait._src.engine.compiler.sweeps.order import Carry, carry_of, is_same_throughout, order_statements
from plait._src.engine.compiler.sweeps.shaping import Shaped, shape_statements
from plait._src.engine.compiler.sweeps.slicing import Slicing
from plait._src.engine.compiler.sweeps.sums import with_sums_across_slices, with_sums_of_all_slices
from plait._src.engine.compiler.sweeps.sweep import Fold, Lanes, Machine, Sweep, Transposition, Traversal
from plait._src.engine.compiler.tasks import Assignment, Nest, Statement, Task
from plait._src.engine.ir.primitives.reductions import identity
from plait._src.engine.ir.primitives.sources import Fill
from plait._src.engine.ir.sizes import Shape, volume
from plait._src.engine.ir.stretches import STRETCH, Entrance, StretchOf
from plait._src.engine.ir.tables import Frame, Shifted
from plait._src.engine.ir.types import FLOAT32, FLOAT64, NONE, DType, Type


class Group(NamedTuple):
    """`outside` has the other readers of each buffer that the statements write. `results` are needed in any case."""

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


class _Draft(NamedTuple):
    """Of one pass: what it does on entering a stretch, at each step, and then to hand on its states."""

    direction: int
    entering: list[Statement]
    step: list[Statement]
    handing_on: list[Statement]


class _Assembler:
    def __init__(self, group: Group, machine: Machine, options: Options) -> None:
        self.group, self.options, self.first = group, options, group.statements[0]
        self.shaped: Shaped = shape_statements(group.statements, group.lanes, group.slicing, group.width, machine)
        order = order_statements(group.statements)
        assert order is not None
        self.order = order
        self.before: list[Statement] = []
        self.leaving: list[Statement] = []
        self.after: list[Statement] = []
        self.drafts = [_Draft(direction, [], [], []) for direction, _ in order.traversals]
        self.writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
        for statement in self.shaped.statements:
            self.writers[statement.assignment.target.buffer].append(statement)
        self.states: dict[Buffer, Buffer] = {}
        """For a private buffer, one that holds its value of the step before."""
        self.zero_states: dict[Buffer, Buffer] = {}
        self.staged: dict[tuple[object, ...], Buffer] = {}
        self.sums: dict[Buffer, str] = {}
        self.checkpoints: list[Statement] = []

    def sweep(self) -> Sweep:
        shaped = dict(zip(self.group.statements, self.shaped.statements, strict=True))
        for draft, (_, statements) in zip(self.drafts, self.order.traversals, strict=True):
            for x in statements:
                self._add(shaped[x], carry_of(shaped[x]) if x in self.order.carries else None, draft)
        for number, draft in enumerate(self.drafts):
            self._keep_what_later_passes_read(draft, self.drafts[number + 1 :])
        fuses, merges = self.options.runs("fuse"), self.group.lanes is Lanes.ANY

        def nests(statements: Sequence[Statement]) -> list[Nest]:
            return nests_of(statements, fuses, merges)

        sweep = Sweep(
            self.first.space,
            self.first.location,
            direction=self.drafts[-1].direction,
            lanes=self.group.lanes,
            width=self.group.width,
            extent=self.group.slicing.extent if self.group.slicing else 0,
            slices=self.shaped.slices,
            before=nests(self.before),
            traversals=[
                Traversal(x.direction, nests(x.entering), nests([*x.step, *x.handing_on])) for x in self.drafts
            ],
            leaving=nests(self.leaving),
            after=nests(self.after),
            private=self.shaped.private,
            lines=[(x.location, volume(x.domain) * (len(x.reads) + 1)) for x in self.group.statements],
        )
        remove_unread_stores(sweep)
        return sweep

    def _statement(self, domain: Shape, store: Assignment) -> Statement:
        return Statement(self.first.space, self.first.location, domain, store)

    def _add(self, statement: Statement, carry: Carry | None, draft: _Draft) -> None:
        store = statement.assignment
        if store.combine and not store.fresh:
            self._sum_over_rows(statement, draft)
            return
        domain = statement.domain
        if store.target.buffer in self.shaped.twins:
            target = self.shaped.privately(store.target)
        else:
            target = self.shaped.temporary(domain, store.target, self._dtype_of_sum(store))
        if carry:
            start = draft.entering if carry.restarts else self.before
            start.append(
                self._statement(domain, Assignment(target, self._loading(carry.initial, domain, start, draft)))
            )
            self._hand_on(domain, self.shaped.privately(carry.state), target, draft)
            if target.strides == self.shaped.privately(carry.state).strides and _is_whole(carry.state, store.target):
                self.states[self.shaped.twins[carry.state.buffer]] = target.buffer
        else:
            value = self._terms(statement, target.buffer.type.dtype, draft)
            draft.step.append(self._statement(domain, replace(store, target=target, value=value)))
        self._export(statement, target, draft, is_state=carry is not None)

    def _dtype_of_sum(self, store: Assignment) -> DType:
        """A wide sum needs no wide terms while it is only over a stretch, or over the few vectors of a slice."""
        value = store.value
        is_short = store.combine == "add" and (not store.fresh or self.shaped.is_folded(store.target))
        is_widened = isinstance(value, Apply) and value.function == "cast" and value.arguments[0].dtype == FLOAT32
        if is_short and is_widened and value.dtype == FLOAT64:
            return FLOAT32
        return value.dtype

    def _terms(self, statement: Statement, dtype: DType, draft: _Draft) -> Expression:
        """A statement's value. Lanes that are not in use must add nothing to a sum that outlasts them."""
        store, value = statement.assignment, statement.assignment.value
        if isinstance(value, Apply) and value.dtype != dtype:
            value = value.arguments[0]
        value = self._loading(value, statement.domain, draft.step, draft)
        if store.combine and self.shaped.has_idle_lanes and (not store.fresh or self.shaped.is_folded(store.target)):
            return Apply("select", (Active(), value, _literal(identity(store.combine, dtype), dtype)), dtype)
        return value

    def _sum_over_rows(self, statement: Statement, draft: _Draft) -> None:
        store, domain, dtype = statement.assignment, statement.domain, self._dtype_of_sum(statement.assignment)
        assert store.combine
        total = self.shaped.temporary(domain, store.target, dtype)
        draft.entering.append(
            self._statement(domain, Assignment(total, _literal(identity(store.combine, dtype), dtype)))
        )
        draft.step.append(
            self._statement(domain, Assignment(total, self._terms(statement, dtype, draft), store.combine))
        )
        self.leaving.append(self._copy_out(domain, total, store.target, store.combine))

    def _loading(self, value: Expression, domain: Shape, place: list[Statement], draft: _Draft) -> Expression:
        """A value in terms of private buffers, and of others whose lanes are neighbours or all the same."""

        def loaded(item: Expression) -> Expression | None:
            match item:
                case Apply("if_found", (_, Load(access))) if access.buffer in self.shaped.twins:
                    return Load(replace(self.shaped.privately(access), buffer=self._zero_state(access.buffer, draft)))
                case Load(access) if access.buffer in self.shaped.twins:
                    return Load(self.shaped.privately(access))
                case Load(access) if self.shaped.needs_transposing(access):
                    stays = access.pitch == 0 or is_same_throughout(access.path)
                    return Load(self._staged(domain, access, self.before if stays else place))
            return None

        return substituted(value, loaded)

    def _staged(self, domain: Shape, access: Access, place: list[Statement]) -> Access:
        dense = self.shaped.temporary(domain, access, access.buffer.type.dtype)
        copy_domain, (source, target) = self.shaped.densely(domain, access, dense)
        key = id(place), copy_domain, source
        if key not in self.staged:
            self.staged[key] = target.buffer
            store = Assignment(target, Load(source))
            place.append(Copy(self.first.space, self.first.location, copy_domain, store, Transposition))
        return replace(dense, buffer=self.staged[key])

    def _zero_state(self, buffer: Buffer, draft: _Draft) -> Buffer:
        """What a shift without an initial state reads."""
        if buffer not in self.zero_states:
            twin = self.shaped.twins[buffer]
            state = self.zero_states[buffer] = self.shaped.like(twin, f"{twin}.old")
            self.states.setdefault(twin, state)
            for writer in self.writers[buffer]:
                domain, (new,) = self.shaped.written(writer.domain, self.shaped.privately(writer.assignment.target))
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
        target, buffer = statement.assignment.target, statement.assignment.target.buffer
        for copy in self.group.checkpoints:
            if copy.reads[0].buffer is buffer and self._takes_checkpoint(copy, statement, private, draft, is_state):
                self.checkpoints.append(copy)
        readers = [x for x in self.group.outside[buffer] if x not in self.checkpoints]
        if buffer not in self.group.results and not readers:
            return
        if self._need_only_last_step(readers, buffer, draft):
            state = self.states.get(private.buffer) or self._zero_state(buffer, draft)
            buffer.depth = 1
            self.after.append(self._copy_out(statement.domain, replace(private, buffer=state), target, None))
            return
        combine = statement.assignment.combine if self.shaped.is_summed_across_slices(target) else None
        if combine:
            self.sums[buffer] = combine
        draft.step.append(self._copy_out(statement.domain, private, target, combine, statement.assignment.combine))

    def _takes_checkpoint(self, copy: Statement, of: Statement, private: Access, draft: _Draft, is_state: bool) -> bool:
        """Make a copy on entering or on leaving a stretch, if a state holds the value then."""
        target = replace(copy.assignment.target, path=(StretchOf(of.space),), strides=of.assignment.target.strides)
        if copy.reads[0].path == (Entrance(of.space, draft.direction),):
            if is_state:
                draft.entering.append(self._copy_out(of.domain, private, target, None))
            return is_state
        state = self.states.get(private.buffer)
        if state is None or draft is not self.drafts[-1] or len(self.writers[of.assignment.target.buffer]) > 1:
            return False
        self.leaving.append(self._copy_out(of.domain, replace(private, buffer=state), target, None))
        return True

    def _need_only_last_step(self, readers: list[Task], buffer: Buffer, draft: _Draft) -> bool:
        if buffer in self.group.results or buffer not in self.shaped.twins or not self.options.runs("step-memory"):
            return False
        if not (self.order.carries_on and draft is self.drafts[-1] and all(isinstance(x, Statement) for x in readers)):
            return False
        last = Frame(self.first.space, -1 if draft.direction > 0 else 0)
        return all(access.path == (last,) for x in readers for access in x.reads if access.buffer is buffer)

    def _copy_out(
        self, domain: Shape, private: Access, target: Access, combine: str | None, folding: str | None = None
    ) -> Statement:
        value: Expression
        kind = Fold if self.shaped.is_folded(target) else Transposition
        is_plain = kind is Transposition and not self.shaped.needs_transposing(target)
        if is_plain:
            domain, (private, target) = self.shaped.written(domain, private, target)
        else:
            domain, (target, private) = self.shaped.densely(domain, target, private)
        value, dtype = Load(private), target.buffer.type.dtype
        if value.dtype != dtype:
            value = Apply("cast", (value,), dtype)
        if is_plain:
            return self._statement(domain, Assignment(target, value, combine))
        store = Assignment(target, value, combine or (folding if kind is Fold else None), fresh=combine is None)
        return Copy(self.first.space, self.first.location, domain, store, kind)

    def _keep_what_later_passes_read(self, draft: _Draft, later_drafts: list[_Draft]) -> None:
        """A state and its next value share one history, a step apart."""
        written = {x.assignment.target.buffer for x in (*draft.step, *draft.handing_on)}
        onwards = (Shifted(self.first.space, -draft.direction),)

        def from_history(item: Expression) -> Expression | None:
            if isinstance(item, Load) and item.access.buffer in written and item.access.buffer in self.states:
                return Load(replace(item.access, buffer=self.states[item.access.buffer], path=onwards))
            return None

        for later in later_drafts:
            for statements in (later.step, later.handing_on):
                statements[:] = [_with_value(x, substituted(x.assignment.value, from_history)) for x in statements]
                for buffer in written.intersection(access.buffer for x in statements for access in x.reads):
                    buffer.depth = STRETCH + 2
        for n, statement in enumerate(draft.handing_on):
            if statement.assignment.target.buffer.depth:
                target = replace(statement.assignment.target, path=onwards)
                draft.handing_on[n] = replace(statement, assignment=replace(statement.assignment, target=target))


def _with_value(statement: Statement, value: Expression) -> Statement:
    return replace(statement, assignment=replace(statement.assignment, value=value))


def _is_whole(source: Access, target: Access) -> bool:
    return source.offset == 0 and source.pitch == target.pitch
