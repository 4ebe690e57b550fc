"""Building programs. A cycle is made by declaring a value, using it, and defining it afterwards."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from plait._src.base.errors import GraphError, InvalidProgram, ShapeError
from plait._src.base.location import NOWHERE, Location
from plait._src.engine.ir.geometry import Requirement
from plait._src.engine.ir.primitives.base import Primitive
from plait._src.engine.ir.primitives.rows import DefineAxis, shift_of
from plait._src.engine.ir.primitives.sources import Declared, Fill, Input
from plait._src.engine.ir.program import Node, Program
from plait._src.engine.ir.sizes import Extent
from plait._src.engine.ir.traversal import components, is_cycle, postorder
from plait._src.engine.ir.types import Space, Type
from plait._src.engine.ir.value import Value


class Builder:
    """Appends nodes, each marked with the current `location`. Equal nodes are made only once."""

    def __init__(self, inputs: Iterable[Type] = ()) -> None:
        self.inputs = list(inputs)
        self.nodes: list[Node] = []
        self.location = NOWHERE
        self.requirements: dict[Requirement, None] = {}
        self._known: dict[tuple[Primitive, tuple[int, ...]], Value] = {}
        self._meanings: dict[int, int] = {}
        """For each declared value that has been defined, the number of its definition."""
        self._axis_definitions: dict[Space, int] = {}

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Mark the nodes that are made inside the block with this location."""
        outer = self.location
        self.location = location
        try:
            yield
        finally:
            self.location = outer

    @property
    def defines_axes(self) -> bool:
        return bool(self._axis_definitions)

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        numbers = tuple(self.resolve(operand.number) for operand in operands)
        known = self._known.get((primitive, numbers))
        if known is not None:
            return known
        type = primitive.result_type(*(operand.type for operand in operands))
        value = self._append(primitive, numbers, type)
        self._known[primitive, numbers] = value
        if isinstance(primitive, DefineAxis):
            self._axis_definitions[primitive.axis] = value.number
        return value

    def _append(self, primitive: Primitive, operands: tuple[int, ...], type: Type) -> Value:
        self.nodes.append(Node(primitive, operands, type, self.location))
        return Value(self, len(self.nodes) - 1)

    def input(self, type: Type) -> Value:
        self.inputs.append(type)
        return self.apply(Input(len(self.inputs) - 1, type))

    def fill(self, value: float, type: Type) -> Value:
        return self.apply(Fill.of(value, type))

    def declare(self, type: Type) -> Value:
        """A value that may be used now, and that `define` gives its meaning later."""
        return self._append(Declared(type), (), type)

    def define(self, declared: Value, value: Value) -> None:
        if declared.type != value.type:
            raise InvalidProgram(f"a value declared as {declared.type} was defined as {value.type}")
        if self.resolve(value.number) == declared.number:
            raise GraphError("a value is defined as itself", at=self.location)
        self._meanings[declared.number] = value.number

    def resolve(self, number: int) -> int:
        """The node that a declared value stands for, as far as it is defined yet."""
        while number in self._meanings:
            number = self._meanings[number]
        return number

    def operands(self, number: int) -> tuple[int, ...]:
        return tuple(map(self.resolve, self.nodes[number].operands))

    def require(self, left: Extent, right: Extent, message: str, *, at_most: bool = False) -> None:
        """Insist that `left` equals (or is at most) `right`: now if that is decidable, else before each call."""
        excess = left - right
        if not isinstance(excess, int):
            self.requirements[Requirement(left, right, message, self.location, at_most)] = None
        elif excess > 0 or (excess < 0 and not at_most):
            raise ShapeError(message.format(left, right), at=self.location)

    def finish(self, outputs: Sequence[Value], updates: Mapping[int, Value] | None = None) -> Program:
        """The program that computes `outputs`, and `updates` to the inputs at those positions, without dead nodes."""
        results = [self.resolve(value.number) for value in outputs]
        changes = {position: self.resolve(value.number) for position, value in (updates or {}).items()}
        order = self._order([*self._axis_definitions.values(), *results, *changes.values()])
        renumbered = {old: new for new, old in enumerate(order)}
        nodes = []
        for old in order:
            node = self.nodes[old]
            if isinstance(node.primitive, Declared):
                raise InvalidProgram(f"a value declared at {node.location} was never defined")
            operands = tuple(renumbered[operand] for operand in self.operands(old))
            nodes.append(Node(node.primitive, operands, node.type, node.location))
        return Program(
            inputs=tuple(self.inputs),
            nodes=tuple(nodes),
            outputs=tuple(renumbered[number] for number in results),
            updates=tuple((position, renumbered[number]) for position, number in changes.items()),
            definitions=tuple(renumbered[number] for number in self._axis_definitions.values()),
            requirements=tuple(self.requirements),
        )

    def _order(self, roots: list[int]) -> list[int]:
        """The nodes that `roots` need, each after its operands unless it is a shift that closes a cycle."""
        order: list[int] = []
        for members in components(roots, self.operands):
            order += self._order_cycle(members) if is_cycle(members, self.operands) else members
        return order

    def _order_cycle(self, members: list[int]) -> list[int]:
        inside = set(members)

        def read_at_same_step(number: int) -> list[int]:
            if shift_of(self.nodes[number].primitive):
                return []
            return [operand for operand in self.operands(number) if operand in inside]

        order = postorder(sorted(members), read_at_same_step)
        position_of = {number: position for position, number in enumerate(order)}
        for number in order:
            if any(position_of[operand] >= position_of[number] for operand in read_at_same_step(number)):
                raise GraphError(
                    "a value depends on itself at the same step",
                    at=self.nodes[number].location,
                    hint="Every cycle must pass through a past or a future value.",
                )
        return order
