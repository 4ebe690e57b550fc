"""The nodes of a graph, and walks over them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from plait._src.base.errors import GraphError
from plait._src.base.location import user_location
from plait._src.engine.backends.stores import Store
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.ir.types import INDEX
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.program_cache import outdate_programs
from plait._src.model.graph.copying import CopiedFlat
from plait._src.model.graph.dialects import spoken_dialect
from plait._src.model.graph.operation import Combine, Operation
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Kind, Variable, checked_name, new_uid, new_variable

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function

_DEEPEST_NESTING = 100


@dataclass(frozen=True, eq=False)
class Block(Operation):
    """A subgraph that appears as one operation. Each block owns its body.

    The node's inputs are the body's parameters and constants, then what its `placeholders` stand for.
    """

    name: str
    body: Node
    placeholders: tuple[Variable, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """They only describe the block: the body alone says what it computes."""

    @property
    def op_name(self) -> str:
        return self.name

    @property
    def uid_prefix(self) -> str:
        return "Block"

    @property
    def title(self) -> str:
        return self.name

    def attributes(self) -> dict[str, Any]:
        return dict(self.settings)


def draws_made(node: Node) -> Store:
    """The count of a node's random draws."""
    if "draws" not in node.state:
        node.state["draws"] = Store.filled((), INDEX)
    return node.state["draws"]


class Node(CopiedFlat):
    """One use of an operation. It starts with outputs of unknown type; `inference` fills them in."""

    layer = ""
    """The library's layer that wrote it, if that is no block. Messages name it in place of the operation."""
    former_shapes: Sequence[Dims | None] = ()
    """For a clone, the shapes of its original's inputs, as far as they were known."""

    def __init__(
        self, operation: Operation, inputs: Sequence[Variable], name: str = "", *, connected: bool = True
    ) -> None:
        self.operation, self.name, self.location = operation, checked_name(name), user_location()
        self.uid = new_uid(operation.uid_prefix)
        self.dialect = spoken_dialect()
        """Unstated, it is that of the operands."""
        self.state: dict[str, Store] = {}
        """What programs update, such as the count of random draws."""
        self.custom_attributes: dict[str, Any] = {}
        self._function: Function | None = None
        self.enclosing: Node | None = None
        """The block whose body this node is in."""
        self.outputs: list[Variable] = []
        self.make_outputs()
        self.nesting = 0
        self.is_closed = False
        """True once it is known that no placeholder is left beneath the node. Walks in search of one stop here."""
        if isinstance(operation, Block):
            for inner in nodes_under(operation.body):
                inner.enclosing, self.nesting = inner.enclosing or self, max(self.nesting, inner.nesting + 1)
            if self.nesting > _DEEPEST_NESTING:
                raise GraphError(f"blocks may be nested {_DEEPEST_NESTING} deep at most", at=self.location)
        if connected:
            self.connect(inputs)

    def change_settings(self, **settings: Any) -> None:
        """Give some of the operation's fields new values."""
        operation: Any = self.operation
        if any(getattr(operation, name) != value for name, value in settings.items()):
            self.operation = replace(operation, **settings)
            outdate_programs()

    def make_outputs(self) -> None:
        if not isinstance(operation := self.operation, Combine):
            count = len(operation.body.outputs) if isinstance(operation, Block) else operation.output_count
            self.outputs = [self._new_output(n) for n in range(count)]

    def _new_output(self, position: int) -> Variable:
        output = new_variable(Kind.OUTPUT, self.name)
        output._node, output._uid = self, f"{self.uid}_Output_{position}"
        return output

    def connect(self, inputs: Sequence[Variable]) -> None:
        self.inputs, self.is_closed, operation = list(inputs), False, self.operation
        if isinstance(operation, Combine):
            self.outputs = self.inputs
        elif isinstance(operation, Block):
            for variable, meaning in [*self.bindings, *zip(self.outputs, operation.body.outputs, strict=True)]:
                variable._alias = meaning
        for position in operation.assigns:
            if isinstance(target := self.inputs[position], Constant):
                target._make_changeable()

    def neighbours(self) -> list[Node]:
        body = [self.operation.body] if isinstance(self.operation, Block) else []
        return [*producers(self), *body, *filter(None, [self.enclosing])]

    @property
    def is_cntk(self) -> bool:
        """Whether it computes CNTK's numbers."""
        return (self.dialect or self.outputs[0]._dialect).is_cntk

    @property
    def bindings(self) -> list[tuple[Variable, Variable]]:
        """For a block, each of its placeholders with the input that it stands for."""
        placeholders = self.operation.placeholders if isinstance(self.operation, Block) else ()
        return list(zip(placeholders, self.inputs[len(self.inputs) - len(placeholders) :], strict=True))

    def rename(self, name: str) -> None:
        self.name = checked_name(name)
        for output in self.outputs:
            if output._node is self:
                output._name = name

    @property
    def function(self) -> Function:
        """This node alone, as users see it."""
        if self._function is None:
            self._function = self.operation.view(self)
        return self._function


def producers(node: Node) -> list[Node]:
    return [x._node for x in node.inputs if x._node is not None]


def nodes_under(root: Node) -> list[Node]:
    """A graph's nodes, operands first. A block counts as one node."""
    return postorder([root], producers)


def leaves_under(root: Node, *, stored_order: bool = False, skip_closed: bool = False) -> list[Variable]:
    """A graph's inputs, placeholders, parameters and constants, in the order of a depth-first walk."""

    def children(item: Node | Variable) -> Iterable[Node | Variable]:
        if isinstance(item, Variable) or (skip_closed and item.is_closed):
            return ()
        inputs = item.inputs[::-1] if stored_order and item.operation.stored_reversed else item.inputs
        return [x._node or x for x in inputs]

    start: list[Node | Variable] = [root]
    return [item for item in postorder(start, children) if isinstance(item, Variable)]


def placeholders_under(root: Node) -> list[Variable]:
    return [x for x in leaves_under(root, skip_closed=True) if x.is_placeholder]


def sources(variable: Variable) -> Sequence[Variable]:
    """What a variable is computed from, with blocks opened up."""
    if variable._alias is not None:
        return (variable._alias,)
    return variable._node.inputs if variable._node else ()


def is_delay(variable: Variable) -> bool:
    return variable._alias is None and variable._node is not None and variable._node.operation.delays


def step_order(cycle: Sequence[Variable]) -> list[Variable]:
    """The members of a cycle, each after those that it reads at the same step."""
    inside = set(cycle)
    return postorder(cycle, lambda member: [x for x in sources(member)[is_delay(member) :] if x in inside])
