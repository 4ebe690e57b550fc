"""Choosing which nodes get memory. The others are computed, or addressed, where they are read."""

from __future__ import annotations

from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.stacks import stack_task_type
from plait._src.engine.ir.primitives.functions import FUNCTIONS
from plait._src.engine.ir.primitives.maps import Cast, Map, Mark, StopGradient
from plait._src.engine.ir.primitives.products import Outer, Product
from plait._src.engine.ir.primitives.reductions import Reduce, ReduceRows
from plait._src.engine.ir.primitives.rows import BroadcastRows, GatherRows, Regroup, shift_of
from plait._src.engine.ir.primitives.shapes import Broadcast, Concat, Place, Reshape, Slice, Strided, Transpose
from plait._src.engine.ir.primitives.sources import Fill, Input, Iota, RowIndex, SizeOf
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.sizes import Extent, Shape, typical
from plait._src.engine.ir.tables import Owner

_IDENTITIES = (StopGradient, Mark)
ARITHMETIC = (Map, Cast)
VIEWS = (Reshape, Transpose, Broadcast, Slice, Strided, BroadcastRows, GatherRows, Regroup, *_IDENTITIES)
GENERATED = (Fill, Iota, RowIndex, SizeOf)
ACCUMULATING = (Reduce, ReduceRows, Concat, Place)
SAME_MEMORY = (Reshape, *_IDENTITIES, Regroup)
SAME_ROW_ORDER = (Reshape, *_IDENTITIES, GatherRows, BroadcastRows)

_LARGEST_COST = 200
_DEEPEST = 48
_TRIVIAL_COST = 2
"""A value this cheap to compute from one stored value is recomputed by each reader."""
_EXPANDING_COST = 48
"""So is one this cheap that reads only smaller values, such as attention's tanh(keys + query)."""


def split_axes(before: Shape, after: Shape) -> list[list[int]] | None:
    """For each axis before a reshape, the axes after it that it was split into; None if any axes merge."""
    groups: list[list[int]] = []
    remaining = [axis for axis, extent in enumerate(after) if extent != 1][::-1]
    for extent in before:
        groups.append([])
        covered: Extent = 1
        while covered != extent:
            if not remaining:
                return None
            groups[-1].append(remaining.pop())
            covered = covered * after[groups[-1][-1]]
    return None if remaining else groups


class Materialization:
    """`stored` holds the nodes with a buffer. `epilogues` maps a sum to the (product, addend) that compute it."""

    def __init__(self, program: Program, options: Options) -> None:
        self.program = program
        self.stored: set[int] = set()
        self.epilogues: dict[int, tuple[int, int]] = {}
        if options.runs("epilogue"):
            self._find_epilogues()
        for number in program.roots:
            self.stored.add(self.beneath(number, SAME_MEMORY))
        for number in range(len(program.nodes)):
            self._store_what_is_required(number)
        self._store_what_is_worthwhile(inline=options.runs("inline"))

    def beneath(self, number: int, views: tuple[type, ...]) -> int:
        """The first node at or below `number` that is stored, or is none of these views."""
        while number not in self.stored and isinstance(self.program[number].primitive, views):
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
        primitive = node.primitive
        views: tuple[type, ...] | None = None  # Those that may stand between the node and its operands' memory.
        if not isinstance(primitive, (*ARITHMETIC, *VIEWS, *GENERATED)):
            self.stored.add(number)
        if shift_of(primitive):
            views = ()
        elif isinstance(primitive, Strided):
            views = SAME_ROW_ORDER
        elif isinstance(primitive, Reshape):
            merges = split_axes(self.program[node.operands[0]].type.shape, primitive.shape) is None
            views = SAME_ROW_ORDER if merges else None
        elif isinstance(primitive, Product | Outer):
            views = (*SAME_MEMORY, Slice, Transpose)
        elif task := stack_task_type(self.program, number):
            views = VIEWS if task.reads_views else SAME_MEMORY
        elif isinstance(primitive, Regroup) or not isinstance(primitive, (*ARITHMETIC, *VIEWS, *ACCUMULATING)):
            views = SAME_MEMORY
        for operand in node.operands if views is not None else ():
            source = self.beneath(operand, views or ())
            if not (isinstance(primitive, GatherRows) and isinstance(self.program[source].primitive, Fill)):
                self.stored.add(source)

    def _evaluations(self) -> list[float]:
        """How often each node's elements would be computed, if it were not stored but its arithmetic readers were."""
        program = self.program
        counts = [0.0] * len(program.nodes)
        for number in reversed(range(len(program.nodes))):
            node = program[number]
            count = counts[number] if isinstance(node.primitive, VIEWS) and number not in self.stored else 1.0
            if isinstance(node.primitive, Slice):
                count *= typical(node.type.size) / max(typical(program[node.operands[0]].type.size), 1)
            elif isinstance(node.primitive, Broadcast | BroadcastRows | GatherRows | Transpose):
                count = float("inf")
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
            if isinstance(primitive, ARITHMETIC):
                cost += FUNCTIONS[primitive.function].cost if isinstance(primitive, Map) else 1
                cheap = cost <= (_EXPANDING_COST if not read else _TRIVIAL_COST if len(read) == 1 else 0)
                repeated = evaluations[number] > 1.001 and (not cheap or evaluations[number] == float("inf"))
                if repeated or cost > _LARGEST_COST or not inline:
                    self.stored.add(number)
            elif isinstance(primitive, (Broadcast, BroadcastRows, *GENERATED)):
                read = frozenset()
            elif isinstance(primitive, GatherRows):
                read = frozenset() if isinstance(primitive.rows, Owner) else frozenset([number])
            if depth > _DEEPEST:
                self.stored.add(number)
            if number in self.stored:
                cost, depth, read = 0, 0, frozenset([number])
            costs[number], depths[number] = cost, depth
            leaves.append(read)
