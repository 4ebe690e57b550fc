"""A program: a table of numbered nodes, of which some are outputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from plait._src.base.errors import GraphError
from plait._src.base.location import Location
from plait._src.base.memos import cached_property
from plait._src.engine.ir.geometry import Requirement
from plait._src.engine.ir.loops import LoopPlan, plan_loop
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.rows import shift_of
from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.engine.ir.types import Type


@dataclass(frozen=True, slots=True)
class Node:
    """A primitive, applied to the nodes whose numbers are `operands`. `location` is the user's line."""

    primitive: Primitive
    operands: tuple[int, ...]
    type: Type
    location: Location


@dataclass(frozen=True, eq=False)
class Program:
    """A pure function of its inputs. A node reads only earlier nodes, unless it is a shift that closes a cycle.

    Each of `updates` is (input, node): after all reads, the node's value overwrites that input's array.
    `definitions` are the `DefineAxis` nodes, which are needed although nothing reads them.
    """

    inputs: tuple[Type, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    updates: tuple[tuple[int, int], ...] = ()
    definitions: tuple[int, ...] = ()
    requirements: tuple[Requirement, ...] = ()

    def __getitem__(self, number: int) -> Node:
        return self.nodes[number]

    def operands(self, number: int) -> tuple[int, ...]:
        return self.nodes[number].operands

    @property
    def roots(self) -> tuple[int, ...]:
        """The nodes that are needed for their own sake."""
        new_values = [number for _, number in self.updates]
        return (*self.outputs, *new_values, *self.definitions)

    @cached_property
    def readers(self) -> list[list[int]]:
        """For each node, the nodes that read it, once for each operand."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for number, node in enumerate(self.nodes):
            for operand in node.operands:
                readers[operand].append(number)
        return readers

    @cached_property
    def use_counts(self) -> list[int]:
        """For each node, how often it is an operand or a root."""
        counts = [len(readers) for readers in self.readers]
        for root in self.roots:
            counts[root] += 1
        return counts

    @cached_property
    def components(self) -> list[list[int]]:
        """The cycles, and each other node on its own. Each comes after those that it reads."""
        return [sorted(members) for members in components(range(len(self.nodes)), self.operands)]

    @cached_property
    def cycle_of(self) -> list[int | None]:
        """For each node, a number that it shares with the rest of its cycle, or None."""
        labels: list[int | None] = [None] * len(self.nodes)
        for members in self.components:
            if is_cycle(members, self.operands):
                for member in members:
                    labels[member] = members[0]
        return labels

    @cached_property
    def execution_order(self) -> list[int | LoopPlan[int]]:
        """Single nodes, which run once over all rows, and loops."""
        order: list[int | LoopPlan[int]] = []
        for members in self.components:
            first = members[0]
            order.append(first if self.cycle_of[first] is None else self._plan(members))
        return order

    def _plan(self, members: list[int]) -> LoopPlan[int]:
        inside = set(members)
        first = self[members[0]]
        reads = []
        for member in members:
            node = self[member]
            steps = shift_of(node.primitive)
            runs_step_by_step = node.primitive.is_row_local or steps != 0
            if node.type.space != first.type.space or not runs_step_by_step:
                raise GraphError(
                    "a step of this recurrence needs the whole of a sequence that the recurrence itself produces",
                    at=node.location,
                    hint="Inside a recurrence, reach other steps only through past or future values.",
                )
            reads += [(member, operand, steps) for operand in node.operands if operand in inside]
        return plan_loop(members, reads, first.location)

    def _lines(self) -> Iterator[str]:
        for number, node in enumerate(self.nodes):
            operands = "".join(f" %{operand}" for operand in node.operands)
            definition = f"%{number}: {node.type} = {node.primitive}{operands}"
            primes = "'" * node.location.derivative
            yield f"{definition:<88} # {node.location}{primes}"
        for position, number in self.updates:
            yield f"input {position} <- %{number}"
        yield "return " + ", ".join(f"%{number}" for number in self.outputs)

    def __str__(self) -> str:
        return "\n".join(self._lines())
