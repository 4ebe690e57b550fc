"""Choosing which nodes get memory. The others are computed, or addressed, where they are read."""

from __future__ import annotations

import math
from typing import NamedTuple

from plait._src.engine.compiler.carries import carried_rows, is_checkpoint
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.stacks import stack_task_type
from plait._src.engine.ir.primitives.base import Trait
from plait._src.engine.ir.primitives.indexing import Gather, Scatter
from plait._src.engine.ir.primitives.maps import Map
from plait._src.engine.ir.primitives.products import Product
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows, shift_of
from plait._src.engine.ir.primitives.shapes import Broadcast, Slice
from plait._src.engine.ir.primitives.sources import Fill, Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import typical
from plait._src.engine.ir.stopping import Going
from plait._src.engine.ir.stretches import Within
from plait._src.engine.ir.tables import Owner

_LARGEST_COST = 200
_DEEPEST = 48
"""An expression that is dearer or more deeply nested than these is stored, even for one reader."""
_TRIVIAL_COST = 2
"""A value this cheap to compute from one stored value is recomputed by each reader."""
_EXPANDING_COST = 48
"""So is one this cheap that reads only smaller values, such as attention's tanh(keys + query)."""


class Epilogue(NamedTuple):
    """The two nodes of a sum that the product's own task computes."""

    product: int
    addend: int


class _Inlined(NamedTuple):
    """What it takes to compute a node where it is read."""

    cost: int
    depth: int
    leaves: frozenset[int]
    """The stored values, as large as the node, that this reads."""


_NOTHING = _Inlined(cost=0, depth=0, leaves=frozenset())


def _is_cheap_to_repeat(cost: int, leaves: frozenset[int]) -> bool:
    if not leaves:
        return cost <= _EXPANDING_COST
    if len(leaves) == 1:
        return cost <= _TRIVIAL_COST
    return cost == 0


class Materialization:
    """`stored` holds the nodes with a buffer. `epilogues` has the sums that a product computes."""

    def __init__(self, program: Program, options: Options) -> None:
        self.program = program
        self.stored: set[int] = set()
        self.epilogues: dict[int, Epilogue] = {}
        if options.runs("epilogue"):
            self._find_epilogues()
        for number in program.roots:
            self.stored.add(self.beneath(number, Trait.KEEPS_MEMORY))
        for number in range(len(program.nodes)):
            self._store_what_is_required(number)
        self._store_for_sweeps()
        self._store_what_is_worthwhile(inline=options.runs("inline"))

    def beneath(self, number: int, views: Trait) -> int:
        """The first node at or below `number` that is stored, or is none of these views."""
        while number not in self.stored and self.program[number].primitive.has(views):
            if shift_of(self.program[number].primitive):  # Its operand is stored, and may close a cycle.
                return self.program.operands(number)[0]
            number = self.program.operands(number)[0]
        return number

    def _find_epilogues(self) -> None:
        program = self.program
        for number, node in enumerate(program.nodes):
            if node.primitive != Map("add"):
                continue
            left, right = node.operands
            for product, addend in ((right, left), (left, right)):
                is_alone = program.use_counts[product] == 1 and program.cycle_of[product] == program.cycle_of[number]
                if is_alone and self._is_dense_product(product) and self._is_free_addend(addend):
                    self.epilogues[number] = Epilogue(product, addend)
                    self.stored.add(number)
                    break

    def _is_dense_product(self, number: int) -> bool:
        node = self.program[number]
        return isinstance(node.primitive, Product) and self.program[node.operands[0]].type.is_dense

    def _is_free_addend(self, number: int) -> bool:
        """Whether a value is in memory anyway."""
        return number in self.epilogues or isinstance(self.program[number].primitive, Product | Input | BroadcastRows)

    def _store_what_is_required(self, number: int) -> None:
        node = self.program[number]
        if not node.primitive.has(Trait.INLINED) or isinstance(node.primitive, Going):
            self.stored.add(number)
        task = stack_task_type(self.program, number)
        for position, operand in enumerate(node.operands):
            views = node.primitive.reads_through(position, self.program[operand].type)
            if task and task.reads_views:
                views = Trait.VIEW
            if views is None:
                continue
            source = self.beneath(operand, views)
            shifts_a_constant = shift_of(node.primitive) and isinstance(self.program[source].primitive, Fill)
            if not shifts_a_constant:
                self.stored.add(source)

    def _store_for_sweeps(self) -> None:
        """A sweep finds its initial states and checkpoints by these statements, and keeps what is dear to recompute."""
        program = self.program
        nodes = list(zip(program.nodes, program.cycle_of, strict=True))
        with_library_tasks = {cycle for node, cycle in nodes if not node.primitive.has(Trait.FUSED)}
        restarting = set()
        for number, (node, cycle) in enumerate(nodes):
            may_be_in_sweep = cycle is not None and cycle not in with_library_tasks
            rows = carried_rows(program, number) if may_be_in_sweep else None
            if rows or is_checkpoint(node):
                self.stored.add(number)
            if isinstance(rows, Within):
                restarting.add(cycle)
        if not restarting:
            return
        for number, (node, cycle) in enumerate(nodes):
            is_dear = node.primitive.has(Trait.ARITHMETIC) and node.primitive.cost > _TRIVIAL_COST
            reading_cycles = {program.cycle_of[reader] for reader in program.readers[number]}
            if is_dear and cycle is None and len(reading_cycles) > 1 and reading_cycles & restarting:
                self.stored.add(number)

    def _evaluations(self) -> list[float]:
        """How often each node's elements would be computed, if it were not stored but its arithmetic readers were."""
        program = self.program
        counts = [0.0] * len(program.nodes)
        for number in reversed(range(len(program.nodes))):
            node = program[number]
            count = counts[number] if node.primitive.has(Trait.VIEW) and number not in self.stored else 1.0
            if isinstance(node.primitive, Slice):
                count *= typical(node.type.size) / max(typical(program[node.operands[0]].type.size), 1)
            elif node.primitive.has(Trait.REREADS):
                count = math.inf
            elif isinstance(node.primitive, Gather | Scatter):
                _, indices = node.operands
                _, _, entry_size = node.type.shape
                if entry_size != 1:  # An index serves a whole entry.
                    counts[indices] = math.inf
            for operand in set(node.operands):
                counts[operand] += count
        return counts

    def _store_what_is_worthwhile(self, inline: bool) -> None:
        evaluations = self._evaluations()
        inlined = [_NOTHING] * len(self.program.nodes)
        for number, node in enumerate(self.program.nodes):
            inlined[number] = self._inlined(number, inlined)
            cost, depth, leaves = inlined[number]
            if node.primitive.has(Trait.ARITHMETIC):
                count = evaluations[number]
                is_repeated = count > 1.001  # The shares of a value's slices add up to 1 only roughly.
                is_wasteful = count == math.inf or (is_repeated and not _is_cheap_to_repeat(cost, leaves))
                if is_wasteful or cost > _LARGEST_COST or not inline:
                    self.stored.add(number)
            if depth > _DEEPEST:
                self.stored.add(number)
            if number in self.stored:
                inlined[number] = _Inlined(cost=0, depth=0, leaves=frozenset([number]))

    def _inlined(self, number: int, earlier: list[_Inlined]) -> _Inlined:
        """What a node would take if it were not stored, given what its operands take."""
        node = self.program[number]
        primitive = node.primitive
        operands = [] if shift_of(primitive) else [earlier[operand] for operand in set(node.operands)]
        cost = sum(operand.cost for operand in operands)
        depth = 1 + max((operand.depth for operand in operands), default=0)
        leaves = frozenset[int]().union(*(operand.leaves for operand in operands))
        if primitive.has(Trait.ARITHMETIC):
            cost += primitive.cost
        elif isinstance(primitive, Broadcast | BroadcastRows) or primitive.has(Trait.GENERATED):
            leaves = frozenset()
        elif isinstance(primitive, GatherRows):
            leaves = frozenset() if isinstance(primitive.rows, Owner) else frozenset([number])
        return _Inlined(cost, depth, leaves)
