"""The form of the table between Plait's operations and what files hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from plait._src.base.errors import UnsupportedError
from plait._src.base.files import damaged
from plait._src.engine.runtime.batches import Dims
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import MOST_AXES
from plait._src.formats.records import FunctionRecord, Leaf, StoredModel, typed
from plait._src.formats.terms import Expansion, Term
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.operation import Operation
from plait._src.model.graph.variable import Kind


@dataclass(frozen=True)
class Stored:
    """A stored function, as a reader sees it. Indexing gives its attributes."""

    call: FunctionRecord
    model: StoredModel
    input_shape: Callable[[int], Dims | None] = lambda _: None

    def __getitem__(self, key: str) -> Any:
        return self.call.attributes[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self.call.attributes.get(key, default)

    def listed(self, key: str) -> list[Any]:
        """An attribute that is stored either alone, or as a list under the same key and "Vec"."""
        return self[f"{key}Vec"] if f"{key}Vec" in self.call.attributes else [self[key]]

    def number(self, position: int) -> float:
        """The value of an input that is really a setting."""
        leaf = self.model.leaves.get(self.call.inputs[position])
        if leaf is None or leaf.kind is not Kind.CONSTANT or leaf.value is None:
            raise UnsupportedError(f"input {position + 1} of {self.call.uid} must be a constant")
        return leaf.value.item()

    def text(self, key: str) -> str:
        return typed(self[key], str)

    def sizes(self, key: str, default: Dims | None = None) -> Dims:
        return tuple(typed(size, int) for size in (self[key] if default is None else self.get(key, default)))

    def inner(self, op: Op) -> list[Stored]:
        """The functions of one kind in a block."""
        calls = self.model.scope(self.call.body.root) if self.call.body else []
        return [Stored(call, self.model) for call in calls if call.op is op]


class Rewired(NamedTuple):
    """An operation that takes these of the stored inputs, in this order."""

    operation: Operation
    positions: Sequence[int]


@dataclass(frozen=True)
class Table:
    readers: dict[Op, Callable[[Stored], Operation | Rewired]]
    writers: dict[type[Operation], Callable[..., Term | Expansion]]
    """Each takes the operation, and a `Leaf` that describes each operand."""
    blocks: dict[str, Callable[[Stored], Iterable[Operation]]] = field(default_factory=dict)
    """By a block's name, what it might be. A guess is taken only if writing it would give that very block."""


def primitive(op: Op) -> Callable[..., Term]:
    """The writer of an operation that has no attributes, and the primitive's operands in the same order."""
    return lambda _, *operands: Term(op, operands, {})


def index_of(axis: Axis) -> int:
    if abs(index := axis.static_axis_index()) > MOST_AXES:
        raise damaged(f"it names axis {index}, and a tensor has at most {MOST_AXES}")
    return index


def from_end(axis: int, x: Leaf, added: int = 0) -> Axis:
    """An axis of `x`, after `added` more have joined them. CNTK counts from the end as soon as it knows the shape."""
    return Axis(axis if axis < 0 or x.shape is None else axis - len(x.shape) - added)
