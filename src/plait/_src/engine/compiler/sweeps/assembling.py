"""Turning a group of statements into a sweep: private buffers, explicit states, and copies in and out."""

from __future__ import annotations

import math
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
from plait._src.engine.compiler.sweeps.slicing import Slicing, numbers
from plait._src.engine.compiler.sweeps.sweep import ExtraShares, Fold, Lanes, Pass, Sweep, Transposition
from plait._src.engine.compiler.tasks import Clear, Nest, Statement, Store, Task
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


def assemble(group: Group, threads: int, options: Options) -> tuple[list[Task], list[Statement]]:
    """The sweep with the tasks that it needs around it, and the statements that they replace."""
    assembler = _Assembler(group, options)
    sweep = assembler.sweep()
    return _with_sums_across_slices(sweep, assembler.sums, threads), [*group.statements, *assembler.checkpoints]


def _literal(value: float, dtype: DType) -> Literal:
    return Literal(Fill.of(value, Type(dtype, NONE, ())))


class _Stage(NamedTuple):
    """What one pass does: on entering a stretch, at each step, and then to hand on its states."""

    direction: int
    entering: list[Statement]
    step: list[Statement]
    handing_on: list[Statement]


class _Assembler:
    def __init__(self, group: Group, options: Options) -> None:
        self.group, self.options, self.first = group, options, group.statements[0]
        self.shaped: Shaped = shape_statements(group.statements, group.lanes, group.slicing, group.width)
        order = order_statements(group.statements)
        assert order is not None
        self.order = order
        self.before: list[Statement] = []
        self.leaving: list[Statement] = []
        self.after: list[Statement] = []
        self.stages = [_Stage(direction, [], [], []) for direction, _ in order.passes]
        self.writers: defaultdict[Buffer, list[Statement]] = defaultdict(list)
        for statement in self.shaped.statements:
            self.writers[statement.store.target.buffer].append(statement)
        self.states: dict[Buffer, Buffer] = {}
        """For a private buffer, one that holds its value of the step before."""
        self.zero_states: dict[Buffer, Buffer] = {}
        self.staged: dict[tuple[object, ...], Buffer] = {}
        self.sums: dict[Buffer, str] = {}
        self.checkpoints: list[Statement] = []

    def sweep(self) -> Sweep:
        shaped = dict(zip(self.group.statements, self.shaped.statements, strict=True))
        for stage, (_, statements) in zip(self.stages, self.order.passes, strict=True):
            for x in statements:
                self._add(shaped[x], carry_of(shaped[x]) if x in self.order.carries else None, stage)
        self._keep_what_later_passes_read()
        fuses, merges = self.options.runs("fuse"), self.group.lanes is Lanes.ANY

        def nests(statements: Sequence[Statement]) -> list[Nest]:
            return nests_of(statements, fuses, merges)

        sweep = Sweep(
            self.first.space,
            self.first.location,
            direction=self.stages[-1].direction,
            lanes=self.group.lanes,
            width=self.group.width,
            extent=self.group.slicing.extent if self.group.slicing else 0,
            slices=self.shaped.slices,
            before=nests(self.before),
            passes=[Pass(x.direction, nests(x.entering), nests([*x.step, *x.handing_on])) for x in self.stages],
            leaving=nests(self.leaving),
            after=nests(self.after),
            private=self.shaped.private,
            lines=[(x.location, volume(x.domain) * (len(x.reads) + 1)) for x in self.group.statements],
        )
        remove_unread_stores(sweep)
        return sweep

    def _statement(self, domain: Shape, store: Store) -> Statement:
        return Statement(self.first.space, self.first.location, domain, store)

    def _add(self, statement: Statement, carry: Carry | None, stage: _Stage) -> None:
        store = statement.store
        if store.combine and not store.fresh:
            self._sum_over_rows(statement, stage)
            return
        joins = store.target.buffer in self.shaped.twins
        domain, target = statement.domain, self.shaped.privately(store.target) if joins else None
        target = target or self.shaped.temporary(domain, store.target, self._dtype_of_sum(store))
        if carry:
            start = stage.entering if carry.restarts else self.before
            start.append(self._statement(domain, Store(target, self._loading(carry.initial, domain, start, stage))))
            self._hand_on(domain, self.shaped.privately(carry.state), target, stage)
            if target.strides == self.shaped.privately(carry.state).strides and _is_whole(carry.state, store.target):
                self.states[self.shaped.twins[carry.state.buffer]] = target.buffer
        else:
            value = self._terms(statement, target.buffer.type.dtype, stage)
            stage.step.append(self._statement(domain, replace(store, target=target, value=value)))
        self._export(statement, target, stage, is_state=carry is not None)

    def _dtype_of_sum(self, store: Store) -> DType:
        """A wide sum needs no wide terms while it is only over a stretch, or over the few vectors of a slice."""
        value = store.value
        is_widened = isinstance(value, Apply) and value.function == "cast" and value.dtype == FLOAT64
        is_short = not store.fresh or self.shaped.is_folded(store.target)
        if store.combine == "add" and is_widened and is_short and value.arguments[0].dtype == FLOAT32:  # type: ignore[union-attr]
            return FLOAT32
        return value.dtype

    def _terms(self, statement: Statement, dtype: DType, stage: _Stage) -> Expression:
        """A statement's value. Lanes that are not in use must add nothing to a sum that outlasts them."""
        store, value = statement.store, statement.store.value
        if isinstance(value, Apply) and value.dtype != dtype:
            value = value.arguments[0]
        value = self._loading(value, statement.domain, stage.step, stage)
        if store.combine and self.shaped.has_idle_lanes and (not store.fresh or self.shaped.is_folded(store.target)):
            return Apply("select", (Active(), value, _literal(identity(store.combine, dtype), dtype)), dtype)
        return value

    def _sum_over_rows(self, statement: Statement, stage: _Stage) -> None:
        store, domain, dtype = statement.store, statement.domain, self._dtype_of_sum(statement.store)
        assert store.combine
        total = self.shaped.temporary(domain, store.target, dtype)
        stage.entering.append(self._statement(domain, Store(total, _literal(identity(store.combine, dtype), dtype))))
        stage.step.append(self._statement(domain, Store(total, self._terms(statement, dtype, stage), store.combine)))
        self.leaving.append(self._copy_out(domain, total, store.target, store.combine))

    def _loading(self, value: Expression, domain: Shape, place: list[Statement], stage: _Stage) -> Expression:
        """A value in terms of private buffers, and of others whose lanes are neighbours or all the same."""

        def loaded(item: Expression) -> Expression | None:
            match item:
                case Apply("if_found", (_, Load(access))) if access.buffer in self.shaped.twins:
                    return Load(replace(self.shaped.privately(access), buffer=self._zero_state(access.buffer, stage)))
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
            store = Store(target, Load(source))
            place.append(Copy(self.first.space, self.first.location, copy_domain, store, Transposition))
        return replace(dense, buffer=self.staged[key])

    def _zero_state(self, buffer: Buffer, stage: _Stage) -> Buffer:
        """What a shift without an initial state reads."""
        if buffer not in self.zero_states:
            twin = self.shaped.twins[buffer]
            state = self.zero_states[buffer] = self.shaped.like(twin, f"{twin}.old")
            self.states.setdefault(twin, state)
            for writer in self.writers[buffer]:
                domain, (new,) = self.shaped.written(writer.domain, self.shaped.privately(writer.store.target))
                old = replace(new, buffer=state)
                self.before.append(self._statement(domain, Store(old, _literal(0, twin.type.dtype))))
                self._hand_on(domain, new, old, stage)
        return self.zero_states[buffer]

    def _hand_on(self, domain: Shape, new: Access, old: Access, stage: _Stage) -> None:
        """The new value is copied first, as it may itself be a state that is about to change."""
        copy = replace(old, buffer=self.shaped.like(old.buffer, f"{old.buffer}.new"))
        value: Expression = Load(new)
        if self.group.lanes.are_rows:  # A sequence that has ended, or is yet to begin, keeps its state.
            value = Apply("select", (Active(), value, Load(old)), value.dtype)
        stage.handing_on.insert(0, self._statement(domain, Store(copy, value)))
        stage.handing_on.append(self._statement(domain, Store(old, Load(copy))))

    def _export(self, statement: Statement, private: Access, stage: _Stage, is_state: bool) -> None:
        """Copy out as little of a value as its other readers need."""
        target, buffer = statement.store.target, statement.store.target.buffer
        readers = self.group.outside[buffer]
        is_whole = buffer in self.group.results
        for copy in [x for x in self.group.checkpoints if x in readers]:
            kept = replace(copy.store.target, path=(StretchOf(statement.space),), strides=target.strides)
            is_on_entering = copy.reads[0].path == (Entrance(statement.space, stage.direction),)
            if is_on_entering and is_state:
                stage.entering.append(self._copy_out(statement.domain, private, kept, None))
            elif (
                not is_on_entering
                and stage is self.stages[-1]
                and len(self.writers[buffer]) == 1
                and private.buffer in self.states
            ):
                self.leaving.append(
                    self._copy_out(statement.domain, replace(private, buffer=self.states[private.buffer]), kept, None)
                )
            else:
                continue
            readers = [x for x in readers if x is not copy]
            self.checkpoints.append(copy)
        paths = {access.path for x in readers for access in x.reads if access.buffer is buffer}
        last = Frame(statement.space, -1 if stage.direction > 0 else 0)
        may_wait = self.order.carries_on and stage is self.stages[-1] and self.options.runs("step-memory")
        may_wait = may_wait and all(isinstance(x, Statement) for x in readers)
        if not is_whole and paths == {(last,)} and may_wait and buffer in self.shaped.twins:
            state = self.states.get(private.buffer) or self._zero_state(buffer, stage)
            buffer.depth = 1
            self.after.append(self._copy_out(statement.domain, replace(private, buffer=state), target, None))
        elif is_whole or paths:
            combine = statement.store.combine if self.shaped.is_summed_across_slices(target) else None
            if combine:
                self.sums[buffer] = combine
            stage.step.append(self._copy_out(statement.domain, private, target, combine, statement.store.combine))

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
            return self._statement(domain, Store(target, value, combine))
        store = Store(target, value, combine or (folding if kind is Fold else None), fresh=combine is None)
        return Copy(self.first.space, self.first.location, domain, store, kind)

    def _keep_what_later_passes_read(self) -> None:
        """A state and its next value share one history, a step apart."""
        for number, stage in enumerate(self.stages[:-1]):
            written = {x.store.target.buffer for x in (*stage.step, *stage.handing_on)}
            onwards = (Shifted(self.first.space, -stage.direction),)

            def from_history(
                item: Expression, written: set[Buffer] = written, path: tuple[Shifted] = onwards
            ) -> Expression | None:
                if isinstance(item, Load) and item.access.buffer in written and item.access.buffer in self.states:
                    return Load(replace(item.access, buffer=self.states[item.access.buffer], path=path))
                return None

            for later in self.stages[number + 1 :]:
                for statements in (later.step, later.handing_on):
                    statements[:] = [_with_value(x, substituted(x.store.value, from_history)) for x in statements]
                    for buffer in written.intersection(access.buffer for x in statements for access in x.reads):
                        buffer.depth = STRETCH + 2
            for n, statement in enumerate(stage.handing_on):
                if statement.store.target.buffer.depth:
                    target = replace(statement.store.target, path=onwards)
                    stage.handing_on[n] = replace(statement, store=replace(statement.store, target=target))


def _with_value(statement: Statement, value: Expression) -> Statement:
    return replace(statement, store=replace(statement.store, value=value))


def _is_whole(source: Access, target: Access) -> bool:
    return source.offset == 0 and source.pitch == target.pitch


def _with_sums_across_slices(sweep: Sweep, sums: dict[Buffer, str], threads: int) -> list[Task]:
    """Slices add to memory that is cleared before. If threads share them, their copies are added up afterwards."""
    tasks: list[Task] = []
    free = math.prod(x.count for x in sweep.slices if not x.is_summed)
    summed = math.prod(x.count for x in sweep.slices if x.is_summed)
    if summed > 1 and threads > 1:
        sweep.extra_shares = ExtraShares(free, summed, threads).size
    for buffer, combine in sums.items():
        start, type = identity(combine, buffer.type.dtype), buffer.type
        tasks.append(Clear(NONE, sweep.location, buffer.whole(), [], start))
        if sweep.extra_shares != 0:
            domain = sweep.extra_shares, *numbers((type.size,))
            copies = sweep.copies[buffer] = Buffer(f"{buffer}.shares", type.with_shape(domain))
            store = Store(buffer.whole().with_strides((0, 1)), Load(copies.whole()), combine)
            tasks += [
                Clear(NONE, sweep.location, copies.whole(), [], start),
                Statement(sweep.space, sweep.location, domain, store),
            ]
    return [sweep, *tasks]
