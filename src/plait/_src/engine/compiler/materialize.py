"""Choosing which nodes get memory. The others are computed, or addressed, where they are read."""

from __future__ import annotations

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
_TRIVIAL_COST = 2
"""A value this cheap to compute from one stored value is recomputed by each reader."""
_EXPANDING_COST = 48
"""So is one this cheap that reads only smaller values, such as attention's tanh(keys + query)."""


class Materialization:
    """`stored` holds the nodes with a buffer. `epilogues` maps a sum to the (product, addend) that compute it."""

    def __init__(self, program: Program, options: Options) -> None:
        self.program = program
        self.stored: set[int] = set()
        self.epilogues: dict[int, tuple[int, int]] = {}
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
            for product, addend in (node.operands[::-1], node.operands):
                alone = program.use_counts[product] == 1 and program.cycle_of[product] == program.cycle_of[number]
                if alone and self._is_dense_product(product) and self._is_free_addend(addend):
                    self.epilogues[number] = product, addend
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
            if not (shift_of(node.primitive) and isinstance(self.program[source].primitive, Fill)):
                self.stored.add(source)

    def _store_for_sweeps(self) -> None:
        """A sweep finds its initial states and checkpoints by these statements, and keeps what is dear to recompute."""
        program, restarting = self.program, set()
        nodes = list(zip(program.nodes, program.cycle_of, strict=True))
        with_calls = {cycle for node, cycle in nodes if not node.primitive.has(Trait.FUSED)}
        for number, (node, cycle) in enumerate(nodes):
            rows = carried_rows(program, number) if cycle is not None and cycle not in with_calls else None
            if rows or is_checkpoint(node):
                self.stored.add(number)
            if isinstance(rows, Within):
                restarting.add(cycle)
        for number, (node, cycle) in enumerate(nodes if restarting else []):
            is_dear = node.primitive.has(Trait.ARITHMETIC) and node.primitive.cost > _TRIVIAL_COST
            readers = {program.cycle_of[reader] for reader in program.readers[number]}
            if is_dear and cycle is None and len(readers) > 1 and readers & restarting:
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
                count = float("inf")
            elif isinstance(node.primitive, Gather | Scatter) and node.type.shape[2] != 1:
                counts[node.operands[1]] = float("inf")  # An index serves a whole entry.
            for operand in set(node.operands):
                counts[operand] += count
        return counts

    def _store_what_is_worthwhile(self, inline: bool) -> None:
        program, evaluations = self.program, self._evaluations()
        costs, depths = [0] * len(program.nodes), [0] * len(program.nodes)
        leaves: list[frozenset[int]] = []  # The stored values, as large as the node, that computing it reads.
        for number, node in enumerate(program.nodes):
            primitive = node.primitive
            operands = set() if shift_of(primitive) else set(node.operands)
            cost, depth = sum(costs[x] for x in operands), 1 + max((depths[x] for x in operands), default=0)
            read = frozenset().union(*(leaves[x] for x in operands))
            if primitive.has(Trait.ARITHMETIC):
                cost += primitive.cost
                cheap = cost <= (_EXPANDING_COST if not read else _TRIVIAL_COST if len(read) == 1 else 0)
                repeated = evaluations[number] > 1.001 and (not cheap or evaluations[number] == float("inf"))
                if repeated or cost > _LARGEST_COST or not inline:
                    self.stored.add(number)
            elif isinstance(primitive, Broadcast | BroadcastRows) or primitive.has(Trait.GENERATED):
                read = frozenset()
            elif isinstance(primitive, GatherRows):
                read = frozenset() if isinstance(primitive.rows, Owner) else frozenset([number])
            if depth > _DEEPEST:
                self.stored.add(number)
            if number in self.stored:
                cost, depth, read = 0, 0, frozenset([number])
            costs[number], depths[number] = cost, depth
            leaves.append(read)
