"""The kernel of a resident loop.

A product's left operand goes to the other blocks through a *mailbox*. Rounding frees an element's last bits, which then
say which step it is from, so a reader waits for the data itself. That saves a barrier's fence and one trip to memory.
Exact products have no free bits, and use a barrier.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.formulas import truth
from plait._src.engine.backends.cuda.kernels import function_of, write_row
from plait._src.engine.backends.cuda.loops.columns import SEQUENCES, SPAN, Columns, KeptProduct, is_multiple
from plait._src.engine.backends.cuda.loops.copies import FetchedRow, SharedCopy, SharedMemory, Teams, teams_of
from plait._src.engine.backends.cuda.loops.division import DividedTask, Division, Split
from plait._src.engine.backends.cuda.loops.places import LoopMemory, ResidentPlaces
from plait._src.engine.backends.cuda.places import Words, block, over_sequences
from plait._src.engine.backends.cuda.routine import EXCHANGE_BYTES, TEAM_ROWS
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Entry
from plait._src.engine.compiler.tasks import Kernel, Loop
from plait._src.engine.ir.sizes import Extent, round_up
from plait._src.engine.ir.tables import Shifted
from plait._src.engine.ir.types import INT32, NONE, Type

_COUNTER_WORDS = 32
"""At the start of an ensemble's exchange, for its barrier."""
_BLOCKS_PER_MULTIPROCESSOR = 4
"""Of those that wait for each other, no more would find room."""


@dataclass(frozen=True)
class Resident:
    """One launch. An ensemble of `blocks` takes `height` of the `sequences` at a time, and at most `ensembles` run."""

    body: str
    arguments: list[Argument]
    sequences: Extent
    height: int
    blocks: int
    ensembles: int
    threads: int
    shared_bytes: int
    exchange: Buffer | None
    """Holds the counters of its barriers, and its mailboxes. It must be cleared before."""
    reason: str


def shared_bytes_for_words(loop: Loop) -> int:
    """At least what the exchange of a reduction and the arguments will take."""
    accesses = [access for task in loop.body for access in (*task.reads, *task.writes)]
    nests = [nest for task in loop.body if isinstance(task, Kernel) for nest in task.nests]
    count = len({x.buffer for x in accesses}) + len({x.path for x in accesses}) + len(loop.body)
    count += len([item for nest in nests for item in nest.expressions if isinstance(item, Entry)])
    return EXCHANGE_BYTES + 16 * count + 1024


def write_resident(
    division: Division, shared: SharedMemory, threads: int, target: Target, read_outside: Set[Buffer]
) -> Resident:
    return _ResidentWriter(division, shared, threads, target, read_outside).write()


@dataclass
class _Exchanges:
    """The lines that prepare an ensemble's barrier and mailboxes, and the `buffer` that holds them."""

    buffer: Buffer | None = None
    at_start: list[str] = field(default_factory=list)
    for_new_sequences: list[str] = field(default_factory=list)
    for_each_step: list[str] = field(default_factory=list)


class _ResidentWriter:
    def __init__(
        self, division: Division, shared: SharedMemory, threads: int, target: Target, read_outside: Set[Buffer]
    ) -> None:
        self._division = division
        self._loop = division.loop
        self._shared = shared
        self._target = target
        self._height = shared.height
        self._threads = threads
        self._longest_lag = max(self._loop.body.values())
        self._words = Words.of_loop(self._loop.space)
        mailboxes = {buffer: f"mailbox{n}" for n, buffer in enumerate(division.posted)}
        read_without_copy = [buffer for buffer in division.reads if buffer not in shared.copies]
        needed = {*read_outside, *read_without_copy, self._loop.going}
        stored = {buffer for buffer in division.writes if buffer in needed or not division.is_assigned(buffer)}
        self._memory = LoopMemory(division, shared, mailboxes, in_global_memory=stored)
        self._names = {product: f"Product{n}" for n, product in enumerate(division.products)}
        self._seats: dict[tuple[Teams, bool], str] = {}
        """The name of a thread's seat, for each kind of teams and for whether they divide columns."""
        for buffer in division.exchanged:
            if buffer.depth:  # One step more, so that a meeting in each step keeps a writer off what is being read.
                buffer.depth += 1

    def write(self) -> Resident:
        division = self._division
        # These come first, since the rest depends on the seats and the rows for teams that they use.
        step = self._step()
        fetching = []
        for row, copy in self._shared.fetched.items():
            fetching += self._fetching(row, copy)
        ensembles = self._most_ensembles()
        exchanges = self._exchanges(ensembles)
        loading = [line for product in division.products for line in self._loading(product)]
        for_some_sequences = [
            *self._seating(),
            *exchanges.for_new_sequences,
            f"StepClock<{self._loop.direction}> clock(sequences.starts, sequences.lengths[first_rank]);",
            f"const auto fetch_next_step = {function_of('', fetching)};",
            "fetch_next_step();",
            "finish_copies();",
            "__syncthreads();",
            *block(f"while (clock.advance({self._longest_lag}))", [*exchanges.for_each_step, *step]),
        ]
        lines = [*exchanges.at_start, *loading, *over_sequences(self._height, for_some_sequences)]
        body, words_end = self._words.in_shared_memory(EXCHANGE_BYTES, lines)
        return Resident(
            body=body,
            arguments=self._words.arguments,
            sequences=self._loop.space.batch.rows,
            height=self._height,
            blocks=division.blocks,
            ensembles=ensembles,
            threads=self._threads,
            shared_bytes=words_end + self._shared.bytes,
            exchange=exchanges.buffer,
            reason=self._reason(),
        )

    def _most_ensembles(self) -> int:
        blocks = self._division.blocks
        if blocks == 1:
            ensembles = self._target.most_blocks
        else:
            ensembles = max(_BLOCKS_PER_MULTIPROCESSOR * self._target.card.multiprocessors // blocks, 1)
        if self._words.has_team_rows:
            ensembles = min(ensembles, TEAM_ROWS // self._height)
        return ensembles

    def _reason(self) -> str:
        division = self._division
        if not division.products:
            return f"one launch, with a block of {self._threads} threads for each sequence"
        precisions = " and ".join(sorted({self._target.precision_of(x.task) for x in division.products}))
        blocks = "one block" if division.blocks == 1 else f"{division.blocks} blocks"
        kibibytes = -(-division.weight_bytes // 1024)
        reason = (
            f"one launch, because the weights fit the shared memory of {blocks} for every {SEQUENCES} sequences,"
            f" at {kibibytes} KiB each; products in {precisions}"
        )
        if division.blocks == 1:
            return reason
        return f"{reason}; exchanges between blocks in a step: {len(division.meetings) + len(division.posted)}"

    def _later(self, lag: int) -> int:
        """How many steps after the clock's a task with this lag is."""
        return -self._loop.direction * lag

    def _step(self) -> list[str]:
        division = self._division
        posting = [write.position for buffer in division.posted for write in division.writes[buffer]]
        first_posting = min(posting, default=0)
        lines: list[str] = []
        finishing: list[str] = []
        for position, task in enumerate(division.tasks):
            lines += self._waiting_before(position)
            if task.product:
                lines += self._multiplying(task)
            finishing += self._kernel(task)
            if position == first_posting:  # The block would now wait for the others in any case.
                finishing.append("fetch_next_step();")
            if self._starts_group(position + 1):
                if task.product:
                    lines.append("__syncthreads();")
                lines += finishing
                finishing = []
        lines.append("finish_copies();")
        lines.append("barrier.meet();" if len(division.tasks) in division.meetings else "__syncthreads();")
        if self._loop.going:
            going = self._words.pointer(self._loop.going, "const u8")
            rows = f"clock.rows({self._later(self._longest_lag)}, first_rank, {self._height})"
            lines.append(f"if (have_all_ended({going}, {rows})) break;")
        return lines

    def _waiting_before(self, position: int) -> list[str]:
        if position in self._division.meetings:
            return ["barrier.meet();"]
        if position == 0 or not self._starts_group(position):
            return []
        follows_kernel = self._division.tasks[position - 1].product is None
        if follows_kernel and self._needs_only_mail(position):
            return []
        return ["__syncthreads();"]

    def _starts_group(self, position: int) -> bool:
        """The products of a group all run before any is finished."""
        tasks = self._division.tasks
        product = tasks[position].product if position < len(tasks) else None
        return product is None or product.is_first or position in self._division.meetings

    def _needs_only_mail(self, position: int) -> bool:
        """Whether the products of a group read nothing that other threads of the block may still be writing."""
        while self._division.tasks[position].has_mailbox:
            position += 1
            if self._starts_group(position):
                return True
        return False

    def _teams(self, split: Split) -> Teams:
        return teams_of(split, self._division.blocks, self._height, self._threads)

    def _seating(self) -> list[str]:
        lines = []
        for (teams, is_by_columns), name in self._seats.items():
            rank = f"threadIdx.x / {teams.size}"
            if not is_by_columns:
                rank += f" + blockIdx.x * {teams.sequences}"
            lines.append(
                f"const Seat {name}(sequences, {rank} < {self._height} ? first_rank + {rank} : sequences.batch);"
            )
        return lines

    def _as_team(self, split: Split, later: int, lines: list[str]) -> list[str]:
        """A sequence has the same team in all tasks that divide the work alike."""
        teams = self._teams(split)
        seat = self._seats.setdefault((teams, isinstance(split, Columns)), f"seat{len(self._seats)}")
        place = f"threadIdx.x / {teams.size}" if teams.sequences > 1 else "0"
        row = f"larger(seat.row(clock, {later}), 0LL)"
        team_row = f"(int)(blockIdx.y * {self._height} + seat.rank - first_rank)"
        member = f"(int)(threadIdx.x % {teams.size})"
        opening = [
            f"const Seat& seat = {seat};",
            f"const int place = {place};",
            f"const Team team{{{row}, {team_row}, {member}, {teams.size}, seat.has(clock, {later})}};",
        ]
        return block("", [*opening, *lines])

    def _kernel(self, task: DividedTask) -> list[str]:
        later = self._later(task.lag)
        places = ResidentPlaces(self._memory, self._words, task.split, later)
        code = write_row(task.kernel, self._teams(task.split).size, places)
        return self._as_team(task.split, later, code.lines)

    def _fetching(self, row: FetchedRow, copy: SharedCopy) -> list[str]:
        """Starts to copy what the next step will read."""
        space = self._loop.space
        later = self._loop.direction
        size = row.buffer.type.size
        domain = (size,)
        path = (Shifted(space, row.steps_back),) if row.steps_back else ()
        access = Access(row.buffer, space, path, pitch=size, offset=0, strides=(1,))
        places = ResidentPlaces(self._memory, self._words, row.split, later)
        target = places.shared_element(access, copy, domain)
        source = places.global_element(access, domain)
        body = [*places.indices("n", (0,), domain, "int"), f"start_copy(&{target}, &{source});"]
        (own_size,) = places.own_domain(domain)
        head = f"for (unsigned n = team.member; team.active && n < {own_size}; n += team.members)"
        return self._as_team(row.split, later, [*places.opening, *block(head, body)])

    def _loading(self, product: KeptProduct) -> list[str]:
        """Names the product's type, and puts its weights in shared memory."""
        columns = product.columns
        name = self._names[product]
        unit = self._target.unit_of(product.task)
        groups = product.width // columns.period
        sizes = product.depth, groups, columns.period, columns.share, product.lines, product.at_once, product.parts
        template = ", ".join([unit, *map(str, sizes)])
        start = self._words.pointer(product.weights.buffer, f"const {name}::T")
        row_stride, column_stride = product.weights.strides
        matrix = f"{{{start} + {product.weights.offset}, {row_stride}, {column_stride}}}"
        return [
            f"using {name} = KeptProduct<{template}>;",
            f"{name}::load({matrix}, {self._kept_weights(product)});",
        ]

    def _kept_weights(self, product: KeptProduct) -> str:
        return f"(Terms<{self._names[product]}::T>*)(kept + {self._shared.weights[product]})"

    def _multiplying(self, task: DividedTask) -> list[str]:
        product = task.product
        assert product
        left = product.left
        name = self._names[product]
        partial = self._shared.copies[product.partial]
        if task.has_mailbox:
            operand = self._memory.mailboxes[left.buffer]
            lines = []
        else:
            operand = "left"
            lines = self._plain_operand(product, self._later(task.lag))
        arguments = [operand, left.offset, left.strides[0], self._kept_weights(product)]
        arguments += [f"({name}::T*)(kept + {partial.offset})", partial.pitch, product.first_warp]
        return block("", [*lines, f"{name}::multiply({', '.join(map(str, arguments))});"])

    def _plain_operand(self, product: KeptProduct, later: int) -> list[str]:
        """Declares `left`, for a product that has no mailbox."""
        left = product.left
        places = ResidentPlaces(self._memory, self._words, product.columns, later)
        copy = places.copy_of(left) if self._division.blocks == 1 else None
        first = places.shared_row(left, copy) if copy else places.global_row(left)
        pitch = copy.pitch if copy else places.size(left.pitch)
        return [
            f"const Rows rows = clock.rows({later}, first_rank, {SEQUENCES});",
            "const struct { i64 rank, row; } seat{first_rank, rows.begin}, team = seat;",
            "const int place = 0;",
            *places.opening,
            f"const PlainOperand<{self._target.unit_of(product.task)}> left{{{first}, {pitch}, (int)rows.count()}};",
        ]

    def _exchanges(self, ensembles: int) -> _Exchanges:
        division = self._division
        if division.blocks == 1:
            return _Exchanges()
        starts = {}
        pitch: Extent = _COUNTER_WORDS
        for buffer in division.posted:
            starts[buffer] = pitch
            pitch += 2 * round_up(buffer.type.size, SPAN) * SEQUENCES  # A `Mailbox` has two copies.
        memory = Buffer("exchange", Type(INT32, NONE, (ensembles, pitch)))
        division.products[0].task.scratch = memory  # So that the arena keeps it while the loop runs.
        own = f"{self._words.pointer(memory, 'unsigned')} + (i64)blockIdx.y * {pitch}"
        exchanges = _Exchanges(memory, at_start=[f"unsigned* const exchange = {own};", "Barrier barrier(exchange);"])
        count = f"clock.rows(0, first_rank, {SEQUENCES}).count()"
        emptying = []
        for n, (buffer, products) in enumerate(division.posted.items()):
            unit = self._target.unit_of(products[0].task)
            is_aligned = all(map(_reads_whole_quarters, products))
            name = self._memory.mailboxes[buffer]
            start = f"exchange + {starts[buffer]}"
            exchanges.at_start.append(f"using Mailbox{n} = Mailbox<{unit}, {buffer.type.size}, {truth(is_aligned)}>;")
            emptying.append(f"Mailbox{n}::empty({start});")
            exchanges.for_each_step.append(f"const Mailbox{n} {name}({start}, clock.counter, {count});")
        if emptying:  # Other blocks may still be reading the posts of the sequences before.
            exchanges.for_new_sequences = block(
                f"if (first_rank >= gridDim.y * {SEQUENCES})", ["barrier.meet();", *emptying, "barrier.meet();"]
            )
        return exchanges


def _reads_whole_quarters(product: KeptProduct) -> bool:
    line_stride = product.left.strides[0] if product.lines > 1 else 0
    return all(is_multiple(extent, SPAN // 4) for extent in (product.left.offset, product.depth, line_stride))
