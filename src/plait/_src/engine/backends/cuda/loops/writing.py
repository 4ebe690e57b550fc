"""The kernel of a resident loop."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from itertools import accumulate

from plait._src.engine.backends.arguments import Argument
from plait._src.engine.backends.cuda.kernels import function_of, write_row
from plait._src.engine.backends.cuda.loops.columns import SEQUENCES, Columns, KeptProduct, is_multiple
from plait._src.engine.backends.cuda.loops.copies import Copy, SharedMemory, Stream, Teams, teams_of
from plait._src.engine.backends.cuda.loops.division import Division, Owner, Stage
from plait._src.engine.backends.cuda.loops.stages import StagePlaces, Storage
from plait._src.engine.backends.cuda.places import Words, block
from plait._src.engine.backends.cuda.routine import EXCHANGE_BYTES, SLOTS
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.buffers import Access, Buffer
from plait._src.engine.compiler.expressions import Entry
from plait._src.engine.compiler.tasks import Kernel, Loop
from plait._src.engine.ir.sizes import Extent, round_up
from plait._src.engine.ir.tables import Shifted
from plait._src.engine.ir.types import INT32, NONE, Type

_COUNTER_WORDS = 32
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
    count += sum(isinstance(item, Entry) for nest in nests for item in nest.expressions)
    return EXCHANGE_BYTES + 16 * count + 1024


def write_resident(
    division: Division, shared: SharedMemory, height: int, threads: int, target: Target, read_outside: Set[Buffer]
) -> Resident:
    return _Writer(division, shared, height, threads, target, read_outside).write()


class _Writer:
    def __init__(
        self,
        division: Division,
        shared: SharedMemory,
        height: int,
        threads: int,
        target: Target,
        read_outside: Set[Buffer],
    ) -> None:
        self._division, self._loop, self._shared, self._target = division, division.loop, shared, target
        self._height, self._threads = height, threads
        self._words = Words.of_loop(division.loop.space)
        mailboxes = {buffer: f"mailbox{n}" for n, buffer in enumerate(division.posted)}
        needed = {*read_outside, *(x for x in division.reads if x not in shared.copies), self._loop.going}
        stored = {x for x in division.writes if x in needed or not division.is_assigned(x)}
        self._storage = Storage(division, shared, mailboxes, stored)
        self._names = {product: f"Product{n}" for n, product in enumerate(division.products)}
        self._exchange: Buffer | None = None
        self._seats: dict[tuple[Teams, bool], str] = {}
        for buffer in division.exchanged:
            if buffer.depth:  # One step more, so that a meeting in each step keeps a writer off what is being read.
                buffer.depth += 1

    def write(self) -> Resident:
        division, words, step = self._division, self._words, self._step()
        fetching = [line for each in self._shared.streams.items() for line in self._fetching(*each)]
        multiprocessors = self._target.card.multiprocessors
        if division.blocks == 1:
            ensembles = self._target.most_blocks
        else:
            ensembles = max(_BLOCKS_PER_MULTIPROCESSOR * multiprocessors // division.blocks, 1)
        if words.has_slots:
            ensembles = min(ensembles, SLOTS // self._height)
        types, emptying, opening = self._exchanges(ensembles)
        for product in division.products:
            types += self._loading(product)
        group = [
            *self._seating(),
            *emptying,
            f"StepClock<{self._loop.direction}> clock(sequences.starts, sequences.lengths[first_rank]);",
            f"const auto fetch_next_step = {function_of('', fetching)};",
            "fetch_next_step();",
            "finish_copies();",
            "__syncthreads();",
            *block(f"while (clock.advance({max(self._loop.body.values())}))", [*opening, *step]),
        ]
        groups = f"i64 first_rank = blockIdx.y * {self._height}; first_rank < sequences.batch"
        lines = [*types, *block(f"for ({groups}; first_rank += gridDim.y * {self._height})", group)]
        body, kept = words.in_shared_memory(EXCHANGE_BYTES, lines)
        return Resident(
            body=body,
            arguments=words.arguments,
            sequences=self._loop.space.batch.rows,
            height=self._height,
            blocks=division.blocks,
            ensembles=ensembles,
            threads=self._threads,
            shared_bytes=kept + self._shared.bytes,
            exchange=self._exchange,
            reason=self._reason(),
        )

    def _reason(self) -> str:
        division = self._division
        if not division.products:
            return f"one launch, with a block of {self._threads} threads for each sequence"
        precisions = " and ".join(sorted({self._target.precision_of(x.task) for x in division.products}))
        blocks = "one block" if division.blocks == 1 else f"{division.blocks} blocks"
        weights = -(-sum(x.weight_bytes for x in division.products) // 1024)
        reason = (
            f"one launch, because the weights fit the shared memory of {blocks} for every {SEQUENCES} sequences,"
            f" at {weights} KiB each; products in {precisions}"
        )
        if division.blocks == 1:
            return reason
        return f"{reason}; exchanges between blocks in a step: {len(division.meetings) + len(division.posted)}"

    def _step(self) -> list[str]:
        division, loop = self._division, self._loop
        posting = [write.position for buffer in division.posted for write in division.writes[buffer]]
        lines: list[str] = []
        finishing: list[str] = []
        for position, stage in enumerate(division.stages):
            follows_kernel = position > 0 and not division.stages[position - 1].product
            if position in division.meetings:
                lines.append("barrier.meet();")
            elif position and self._starts_group(position) and not (follows_kernel and self._needs_only_mail(position)):
                lines.append("__syncthreads();")
            if stage.product:
                lines += self._multiplying(stage)
            finishing += self._kernel(stage)
            if position == min(posting, default=0):  # The block would now wait for the others in any case.
                finishing.append("fetch_next_step();")
            if self._starts_group(position + 1):
                lines += ["__syncthreads();", *finishing] if stage.product else finishing
                finishing = []
        lines.append("finish_copies();")
        lines.append("barrier.meet();" if len(division.stages) in division.meetings else "__syncthreads();")
        if loop.going:
            rows = f"clock.rows({-loop.direction * max(loop.body.values())}, first_rank, {self._height})"
            lines.append(f"if (have_all_ended({self._words.pointer(loop.going, 'const u8')}, {rows})) break;")
        return lines

    def _starts_group(self, position: int) -> bool:
        """The products of a group all run before any is finished."""
        stages = self._division.stages
        product = stages[position].product if position < len(stages) else None
        return product is None or product.is_first or position in self._division.meetings

    def _needs_only_mail(self, position: int) -> bool:
        """Whether the products of a group read nothing that other threads of the block may still be writing."""
        while self._division.stages[position].has_mailbox:
            position += 1
            if self._starts_group(position):
                return True
        return False

    def _teams(self, owner: Owner) -> Teams:
        return teams_of(owner, self._division.blocks, self._height, self._threads)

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

    def _as_team(self, owner: Owner, later: int, lines: list[str]) -> list[str]:
        """A sequence has the same team in all stages that divide the work alike."""
        teams = self._teams(owner)
        seat = self._seats.setdefault((teams, isinstance(owner, Columns)), f"seat{len(self._seats)}")
        row = f"larger(seat.row(clock, {later}), 0LL)"
        slot = f"(int)(blockIdx.y * {self._height} + seat.rank - first_rank)"
        member = f"(int)(threadIdx.x % {teams.size})"
        opening = [
            f"const Seat& seat = {seat};",
            f"const int place = {f'threadIdx.x / {teams.size}' if teams.sequences > 1 else 0};",
            f"const Team team{{{row}, {slot}, {member}, {teams.size}, seat.has(clock, {later})}};",
        ]
        return block("", [*opening, *lines])

    def _kernel(self, stage: Stage) -> list[str]:
        later = -self._loop.direction * stage.lag
        places = StagePlaces(self._storage, self._words, stage.division, later)
        code = write_row(stage.kernel, self._teams(stage.division).size, places)
        return self._as_team(stage.division, later, code.lines)

    def _fetching(self, stream: Stream, copy: Copy) -> list[str]:
        space, later, domain = self._loop.space, self._loop.direction, (stream.buffer.type.size,)
        path = (Shifted(space, stream.steps_back),) if stream.steps_back else ()
        access = Access(stream.buffer, space, path, domain[0], 0, (1,))
        places = StagePlaces(self._storage, self._words, stream.owner, later)
        target, source = places.shared_element(access, copy, domain), places.global_element(access, domain)
        body = [*places.indices("n", (0,), domain, "int"), f"start_copy(&{target}, &{source});"]
        head = f"for (unsigned n = team.member; team.active && n < {places.own_domain(domain)[0]}; n += team.members)"
        return self._as_team(stream.owner, later, [*places.opening, *block(head, body)])

    def _loading(self, product: KeptProduct) -> list[str]:
        columns, weights, name = product.columns, product.task.operands[1], self._names[product]
        sizes = product.depth, product.width // columns.period, columns.period, columns.share, product.lines
        template = ", ".join(map(str, (self._target.unit_of(product.task), *sizes, product.at_once, product.parts)))
        first = f"{self._words.pointer(weights.buffer, f'const {name}::T')} + {weights.offset}"
        return [
            f"using {name} = KeptProduct<{template}>;",
            f"{name}::load({{{first}, {weights.strides[0]}, {weights.strides[1]}}}, {self._weights(product)});",
        ]

    def _weights(self, product: KeptProduct) -> str:
        return f"(Terms<{self._names[product]}::T>*)(kept + {self._shared.weights[product]})"

    def _multiplying(self, stage: Stage) -> list[str]:
        assert stage.product
        product, left = stage.product, stage.product.task.operands[0]
        name, partial = self._names[product], self._shared.copies[product.partial]
        if stage.has_mailbox:
            operand, lines = self._storage.mailboxes[left.buffer], []
        else:
            operand, lines = "left", self._plain_operand(product, -self._loop.direction * stage.lag)
        arguments = [operand, left.offset, left.strides[0], self._weights(product)]
        arguments += [f"({name}::T*)(kept + {partial.offset})", partial.pitch, product.first_warp]
        return block("", [*lines, f"{name}::multiply({', '.join(map(str, arguments))});"])

    def _plain_operand(self, product: KeptProduct, later: int) -> list[str]:
        left, places = product.task.operands[0], StagePlaces(self._storage, self._words, product.columns, later)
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

    def _exchanges(self, ensembles: int) -> tuple[list[str], list[str], list[str]]:
        """The lines for the start of the kernel, of each group of sequences, and of each step."""
        division = self._division
        if division.blocks == 1:
            return [], [], []
        sizes = [2 * round_up(buffer.type.size, 16) * SEQUENCES for buffer in division.posted]
        *starts, pitch = accumulate(sizes, initial=_COUNTER_WORDS)
        self._exchange = division.products[0].task.scratch = Buffer("exchange", Type(INT32, NONE, (ensembles, pitch)))
        memory = f"{self._words.pointer(self._exchange, 'unsigned')} + (i64)blockIdx.y * {pitch}"
        types, emptying, opening = [f"unsigned* const exchange = {memory};", "Barrier barrier(exchange);"], [], []
        for n, ((buffer, products), start) in enumerate(zip(division.posted.items(), starts, strict=True)):
            unit, is_aligned = self._target.unit_of(products[0].task), all(map(_reads_whole_quarters, products))
            types.append(f"using Mailbox{n} = Mailbox<{unit}, {buffer.type.size}, {str(is_aligned).lower()}>;")
            emptying.append(f"Mailbox{n}::empty(exchange + {start});")
            count = f"clock.rows(0, first_rank, {SEQUENCES}).count()"
            opening.append(
                f"const Mailbox{n} {self._storage.mailboxes[buffer]}(exchange + {start}, clock.counter, {count});"
            )
        if emptying:  # Other blocks may still be reading the posts of the sequences before.
            emptying = block(
                f"if (first_rank >= gridDim.y * {SEQUENCES})", ["barrier.meet();", *emptying, "barrier.meet();"]
            )
        return types, emptying, opening


def _reads_whole_quarters(product: KeptProduct) -> bool:
    left = product.task.operands[0]
    return all(is_multiple(x, 4) for x in (left.offset, product.depth, left.strides[0] if product.lines > 1 else 0))
