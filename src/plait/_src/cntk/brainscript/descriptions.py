"""What a BrainScript network knows beyond its graph, and where model files keep that."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from plait._src.base.files import FilePath, read_bytes
from plait._src.formats import legacy
from plait._src.formats.legacy.names import unmangled
from plait._src.formats.legacy.network import read_network
from plait._src.formats.records import interpreting
from plait._src.model import ops
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.facts import operation_behind
from plait._src.model.graph.function import Function
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

ROLES = ("feature", "label", "criterion", "evaluation", "output")
_LEGACY_GROUPS = dict(zip(ROLES, ("Feature", "Label", "Criterion", "Eval", "Output"), strict=True))
_MINIBATCH_TOTALS = (
    "ClassBasedCrossEntropyWithSoftmax",
    "ClassificationError",
    "CrossEntropy",
    "CrossEntropyWithSoftmax",
    "Logistic",
    "SquareError",
)
_KEY = "brainScript"
_OLD_NAMES = {
    "NoOp": "Pass",
    "ReLU": "RectifiedLinear",
    "Select": "If",
    "Splice": "RowStack",
    "SquaredError": "SquareError",
    "StableSigmoid": "Sigmoid",
}

Roles = dict[str, list[Variable]]


@dataclass
class Description:
    operation: str
    aliases: list[str] = field(default_factory=list)
    multiplier: float = 1.0
    source: Variable | None = None
    """For a statistic that is still to be computed, what it is a statistic of."""
    trace: dict[str, Any] | None = None
    is_loaded: bool = False
    """Whether it comes from a saved model."""
    has_listed_values: bool = False
    """Whether a file or a literal gives each of its values."""

    def as_read(self, variable: Variable) -> Variable:
        """What the node's readers get. CNTK's criteria add up the minibatch, and these keep a value for each sample."""
        return minibatch_total(variable) if self.operation in _MINIBATCH_TOTALS and variable.dynamic_axes else variable

    def copy(self, copies: Mapping[Variable, Variable]) -> Description:
        """For the copy of the variable, given what the others became."""
        return replace(self, aliases=list(self.aliases), source=self.source and copies.get(self.source, self.source))


def minibatch_total(x: Variable | Function) -> Variable:
    return ops.reshape(ops.reduce_sum(x, Axis.all_axes()), (1,)).output


def describe(variable: Variable) -> Description:
    """For a variable that BrainScript did not make."""
    if (operation := operation_behind(variable)) is not None:
        name = operation.op_name
        return Description(_OLD_NAMES.get(name, name))
    if isinstance(variable, Stored):
        return Description("LearnableParameter")
    return Description("SparseInputValue" if variable.is_sparse else "InputValue")


def write_descriptions(function: Function, roles: Roles, descriptions: Mapping[Variable, Description]) -> None:
    nodes = {
        x.name: {
            "operation": about.operation,
            "aliases": about.aliases,
            "multiplier": about.multiplier,
            "source": about.source and about.source.name,
            "trace": about.trace,
        }
        for x, about in descriptions.items()
    }
    names = {role: [x.name for x in members] for role, members in roles.items()}
    function.custom_attributes[_KEY] = json.dumps({"roles": names, "nodes": nodes})


def read_descriptions(
    function: Function, variables: Sequence[Variable], path: FilePath
) -> tuple[Roles, dict[Variable, Description]]:
    named = {x.name: x for x in reversed(variables) if x.name}
    with interpreting():
        if _KEY in function.custom_attributes:
            return _from_notes(json.loads(function.custom_attributes[_KEY]), named)
        descriptions = {x: replace(describe(x), aliases=[x.uid]) for x in variables}
        if (data := read_bytes(path)).startswith(legacy.MAGIC):
            return _from_legacy(data, named, descriptions), descriptions
    return {"feature": [x for x in variables if x.is_input], "output": list(function.outputs)}, descriptions


def _from_notes(notes: Any, named: Mapping[str, Variable]) -> tuple[Roles, dict[Variable, Description]]:
    descriptions = {
        named[name]: Description(
            str(entry["operation"]),
            list(map(str, entry["aliases"])),
            float(entry["multiplier"]),
            entry["source"] and named[entry["source"]],
            entry["trace"] and dict(entry["trace"]),
        )
        for name, entry in notes["nodes"].items()
        if name in named
    }
    roles = {role: [named[name] for name in notes["roles"][role] if name in named] for role in ROLES}
    return roles, {x: describe(x) for x in named.values()} | descriptions


def _from_legacy(data: bytes, named: Mapping[str, Variable], descriptions: Mapping[Variable, Description]) -> Roles:
    network = read_network(data)
    found = {name: named[plain] for name in network.nodes if (plain := unmangled(name)[1]) in named}
    for name, variable in found.items():
        node = network.nodes[name]
        descriptions[variable].operation, descriptions[variable].multiplier = node.kind, node.payload.get("rate", 1.0)
    return {
        role: [found[name] for name in network.groups.get(group, ()) if name in found]
        for role, group in _LEGACY_GROUPS.items()
    }
