"""Gathering a program's kernels into one module, and launching them singly or as a graph.

CuPy cannot record cuBLAS, so a graph has Plait's own product.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from plait._src.base.memos import cached_property
from plait._src.engine.backends.arguments import Argument, ManifestLayout
from plait._src.engine.backends.cuda.calls import CardCall, Launch
from plait._src.engine.backends.cuda.cards import BLOCK, WORD_BYTES, Card, LoadedFunction, LoadedModule
from plait._src.engine.backends.cuda.kernels import PREAMBLE
from plait._src.engine.backends.cuda.places import block
from plait._src.engine.backends.cuda.routine import Routine
from plait._src.engine.backends.cuda.target import Target
from plait._src.engine.compiler.tasks import Host, Task
from plait._src.engine.ir.geometry import Geometry

_USES_WORTH_A_GRAPH = 12
_LAUNCHES_WORTH_A_GRAPH = 2
_MOST_GRAPHS = 6

Launcher: TypeAlias = Callable[[Geometry], list[Launch]]
"""What one step of a schedule does in calls with some sizes."""


class Linker:
    """Collects a program's generated kernels into one module, and all routines' arguments into one table of words."""

    def __init__(self, card: Card, target: Target) -> None:
        self.card = card
        self.target = target
        self.layout = ManifestLayout()
        self.slots: list[int] = []
        """For each word, its slot in the manifest."""
        self._names: dict[str, str] = {}
        """For each generated kernel, by its body."""

    def words(self, arguments: list[Argument]) -> int:
        """Where in the table these will be, in bytes."""
        offset = WORD_BYTES * len(self.slots)
        self.slots += map(self.layout.slot, arguments)
        return offset

    def reserve(self, task: Host) -> None:
        """The host needs the addresses of its dense values, though no kernel is passed them."""
        for access in (*task.reads, *task.writes):
            if access.buffer.type.is_dense:
                self.layout.slot(access.buffer)

    def kernel(
        self, body: str, shared_bytes: int, *, header: str | None = None, threads: int = BLOCK, at_once: int = 1
    ) -> Callable[[], LoadedFunction]:
        """A way to get the function, once the module is complete. The function lasts as long as this way does."""
        if header:
            source = f'#include "{header}"\n{_definition("run", body, at_once)}'
            return lambda: self.card.function(self.card.library(source), "run", threads, shared_bytes)
        name = self._names.setdefault(body, f"kernel{len(self._names)}")
        return lambda: self.card.function(self._module, name, threads, shared_bytes)

    @cached_property
    def _module(self) -> LoadedModule:
        definitions = (_definition(name, body) for body, name in self._names.items())
        return self.card.module("\n\n".join([PREAMBLE, *definitions]))


def _definition(name: str, body: str, at_once: int = 1) -> str:
    return "\n".join(block(f"KERNEL({at_once}) {name}(const i64* words, const Rows* rows)", [body]))


@dataclass(frozen=True)
class KernelLaunch:
    """`words` and `rows` are offsets in a call's words."""

    function: LoadedFunction
    grid: tuple[int, int]
    words: int
    rows: int

    def __call__(self, call: CardCall) -> None:
        call.card.launch(self.function, self.grid, call.words_address + self.words, call.words_address + self.rows)


class LinkedRoutine:
    """The launcher of a task's routine. In the table, its words are followed by the range of all the task's rows."""

    def __init__(self, routine: Routine, task: Task, linker: Linker) -> None:
        self._routine = routine
        self._rows = task.space.rows
        self._card = linker.card
        self.arguments = routine.arguments
        self._words = linker.words(routine.arguments)
        self._all_rows = linker.words([0, self._rows])
        self._find = linker.kernel(
            routine.body, routine.shared_bytes, header=routine.header, threads=routine.threads, at_once=routine.at_once
        )

    @cached_property
    def function(self) -> LoadedFunction:
        return self._find()

    def __call__(self, geometry: Geometry) -> list[Launch]:
        grid = self._routine.grid(geometry.size(self._rows), geometry)
        return [KernelLaunch(self.function, grid, self._words, self._all_rows)]

    def launch_step(self, call: CardCall, count: int, rows: int, words: int | None = None) -> None:
        """On about `count` rows, whose range the card finds at the address `rows`. `words` is an address too."""
        grid = self._routine.grid(count, call.geometry)
        if words is None:
            words = call.words_address + self._words
        self._card.launch(self.function, grid, words, rows)


class Series:
    """Launches that follow one another. If they recur they become a graph, for each address of the words."""

    def __init__(self, launches: list[Launch]) -> None:
        self._launches = launches
        self._uses = 0
        self._graphs: dict[int, Callable[[], None]] = {}

    def __call__(self, call: CardCall) -> None:
        self._uses += 1
        replay = self._graphs.get(call.words_address)
        if replay is None and self._uses >= _USES_WORTH_A_GRAPH:
            if len(self._graphs) == _MOST_GRAPHS:
                self._graphs = {}
                self._uses = 0
            replay = call.card.record_graph(lambda: self._one_by_one(call))
            self._graphs[call.words_address] = replay
        if replay:
            replay()
        else:
            self._one_by_one(call)

    def is_one_launch(self, call: CardCall) -> bool:
        return call.words_address in self._graphs

    def _one_by_one(self, call: CardCall) -> None:
        for launch in self._launches:
            launch(call)


def in_series(launches: Iterable[Launch]) -> list[Launch]:
    """The same launches, with each run of kernels as one `Series`."""
    joined: list[Launch] = []
    for are_kernels, group in groupby(launches, lambda launch: isinstance(launch, KernelLaunch)):
        members = list(group)
        if are_kernels and len(members) >= _LAUNCHES_WORTH_A_GRAPH:
            joined.append(Series(members))
        else:
            joined += members
    return joined
