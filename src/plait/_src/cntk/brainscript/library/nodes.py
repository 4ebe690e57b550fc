"""Nodes as the evaluator makes them, and the registry of the functions that are written in Python.

A node only records an operation and its operands. `assembly` turns it into part of a graph later, once the cycles are
complete, because how an operation is spelt in Plait often depends on its operands' shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from plait._src.cntk.brainscript.descriptions import ROLES, Description
from plait._src.cntk.brainscript.language import builtins
from plait._src.cntk.brainscript.language.builtins import Builtin, Signature
from plait._src.cntk.brainscript.language.sites import Site
from plait._src.cntk.brainscript.language.values import Array, HasMembers, Steps, Tensor, Thunk
from plait._src.cntk.brainscript.library.operand_names import OPERAND_NAMES
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.variable import Variable

if TYPE_CHECKING:
    from plait._src.cntk.brainscript.library.assembly import Assembly

Call: TypeAlias = "builtins.BuiltinCall[Assembly]"
Late: TypeAlias = Variable
"""An operand that is evaluated only after its node exists, and so may close a cycle."""
Guess: TypeAlias = Callable[[Sequence[Dims | None], dict[str, Any]], Dims | None]
"""From the shapes that are known of the operands, and the other arguments, the likely shape of the result."""
_Function = TypeVar("_Function", bound=Callable[..., Any])
_TAGS = {"": None, "criteria": "criterion", "eval": "evaluation", **{role: role for role in ROLES}}
_ALONG_AN_AXIS = {"ClassificationError": "ReduceElements", "CrossEntropyWithSoftmax": "Minus"}
"""With an axis these are no criteria to CNTK, but end in other operations, which have a value for each sample."""


def no_guess(shapes: Sequence[Dims | None], settings: dict[str, Any]) -> Dims | None:
    return None


@dataclass(eq=False, repr=False)
class Node(Tensor, HasMembers):
    """`build` takes a variable for each of `operands`. Those are nodes, numbers, or the thunks of late ones."""

    name: str
    description: Description
    site: Site
    assembly: Assembly
    operands: list[Any] = field(default_factory=list)
    build: Callable[..., Any] | None = None
    guess: Callable[[Sequence[Dims | None]], Dims | None] = lambda _: None
    role: str | None = None
    is_delay: bool = False
    variable: Variable | None = None

    def names(self) -> Collection[str]:
        return "name", "operation", "dim", "dims", "inputs", f"{self.description.operation}Args"

    def member(self, name: str) -> Thunk:
        return Thunk(partial(self._member, name), self.site, f"{self.name}.{name}")

    def _member(self, name: str) -> Steps:
        if name in ("name", "operation"):
            return self.name if name == "name" else self.description.operation
        (variable,) = yield self.assembly.realize([self])
        if name not in ("dim", "dims"):
            return Array.of(self.operands)
        sizes = [float(max(size, 0)) for size in reversed(variable.shape)]
        return Array.of(sizes) if name == "dims" else float(math.prod(sizes))


@dataclass(eq=False)
class OperationSignature(Signature):
    operation: str
    guess: Guess


class OperationBuiltin(Builtin):
    """Makes a node, whose function runs when the graph is assembled."""

    def apply(self, signature: Signature, values: dict[str, Any], call: Call) -> Steps:
        assert isinstance(signature, OperationSignature)
        if (tag := values.pop("tag", "feature" * signature.operation.endswith("InputValue"))) not in _TAGS:
            raise call.site.error(f"the tag is {tag!r}, but it must be one of {', '.join(ROLES)}")
        kinds = {name: signature.annotations[name] for name in values if values[name] is not None}
        slots = {name: values[name] for name, kind in kinds.items() if "Variable" in kind or kind == "Late"}
        operands = [x for slot in slots.values() for x in (slot if isinstance(slot, list) else [slot])]

        def build(*variables: Variable) -> Any:
            rest = iter(variables)
            given = {name: [next(rest) for _ in x] if isinstance(x, list) else next(rest) for name, x in slots.items()}
            return signature.function(**values | given)

        kind = _ALONG_AN_AXIS.get(signature.operation) if values.get("axis") else None
        description = Description(kind or signature.operation, multiplier=values.get("learningRateMultiplier", 1.0))
        description.has_listed_values = bool(values.get("initFromFilePath") or values.get("initFromLiteral"))
        node = Node(call.path, description, call.site, call.context, operands, build, role=_TAGS[tag])
        node.guess, node.is_delay = lambda shapes: signature.guess(shapes, values), "Late" in kinds.values()
        return (yield Thunk.of(node))


REGISTRY: dict[str, list[Signature]] = {}


def function(*names: str) -> Callable[[_Function], _Function]:
    """Register a function that runs when it is called."""

    def register(body: _Function) -> _Function:
        for name in names:
            REGISTRY.setdefault(name, []).append(Signature(body, {}))
        return body

    return register


def operation(*names: str, kind: str = "", guess: Guess = no_guess) -> Callable[[_Function], _Function]:
    """Register a function of variables. `kind` is CNTK's name for its node, if that is not the first of `names`."""

    def register(body: _Function) -> _Function:
        for name in names:
            REGISTRY.setdefault(name, []).append(OperationSignature(body, {"tag": "str"}, kind or names[0], guess))
        return body

    return register


def builtin(name: str, assembly: Assembly, signatures: Sequence[Signature] = ()) -> Builtin:
    """`signatures` narrows the choice among those that the name has."""
    signatures = signatures or REGISTRY[name]
    kind = OperationBuiltin if isinstance(signatures[0], OperationSignature) else Builtin
    return kind(name.removeprefix("_"), signatures, assembly, OPERAND_NAMES.get(name, ()))
