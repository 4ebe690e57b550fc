"""A graph as BrainScript sees it: every node has a name, and some have roles."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plait._src.base.errors import GraphError
from plait._src.base.files import FilePath, MissingFileError, reading
from plait._src.cntk.brainscript.descriptions import ROLES, Description, read_descriptions, write_descriptions
from plait._src.cntk.brainscript.language.sites import suggestion
from plait._src.cntk.brainscript.running.epoch_files import existing_epochs
from plait._src.engine.ir.traversal import components, postorder
from plait._src.engine.ir.types import Array
from plait._src.formats.dictionary import write_dictionary
from plait._src.formats.models import load_model, model_dictionary
from plait._src.model.graph.editing import rename
from plait._src.model.graph.facts import node_of, operands_of, operation_behind
from plait._src.model.graph.function import Function, apply
from plait._src.model.graph.node import sources
from plait._src.model.graph.operation import Combine
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.batch_norm import BatchNormalization
from plait._src.model.ops.stochastic import Dropout


@dataclass(frozen=True)
class Statistic:
    """A constant that a pass over the training data computes: the "Mean" or the "InvStdDev" of `source`."""

    node: Constant
    operation: str
    source: Variable
    _description: Description

    @property
    def is_computed(self) -> bool:
        return self._description.source is None


class Network:
    """Named variables, with their roles and what else CNTK keeps in a model.

    The variables without a description are the inner parts of operations that take several of Plait's.
    """

    def __init__(
        self,
        roots: Sequence[Variable],
        roles: Mapping[str, Sequence[Variable]],
        descriptions: Mapping[Variable, Description],
    ) -> None:
        self.roles = {role: list(dict.fromkeys(roles.get(role, ()))) for role in ROLES}
        self.features, self.labels, self.criteria, self.evaluations, self.outputs = self.roles.values()
        results = [*self.outputs, *self.criteria, *self.evaluations]
        tops = [*results, *roots, *self.features, *self.labels]
        variables = postorder(tops, partial(_with_statistics, descriptions))
        self.descriptions = {x: dataclasses.replace(descriptions[x]) for x in variables if x in descriptions}
        self.nodes = _named_uniquely(self.descriptions, first=tops)
        self._aliases = {alias: x for x, about in self.descriptions.items() for alias in about.aliases}
        self.inputs = [x for x in variables if x.is_input]
        self.statistics = [
            Statistic(x.as_constant(), about.operation, about.source, about)
            for x, about in self.descriptions.items()
            if about.source is not None
        ]
        self.traces = [(x, about.trace) for x, about in self.descriptions.items() if about.trace is not None]
        inner = postorder(variables, sources)
        self.dropouts = [x for x in inner if isinstance(operation_behind(x), Dropout)]
        self.batch_norms = [x for x in inner if isinstance(operation_behind(x), BatchNormalization)]
        self._frozen = set(filter(_is_frozen, self.batch_norms))
        self.roots = list(dict.fromkeys([*results, *_unread(variables)]))
        self.function: Function = apply(Combine(), *self.roots)

    # Nodes

    def find(self, name: str) -> Variable | None:
        """The node with this name or alias."""
        return self.nodes.get(name) or self._aliases.get(name)

    def __getitem__(self, name: str) -> Variable:
        if (node := self.find(name)) is None:
            raise GraphError(
                f"the network has no node named {name!r}", hint=suggestion(name, [*self.nodes, *self._aliases])
            )
        return node

    def names_of(self, node: Variable) -> list[str]:
        return list(dict.fromkeys([node.name, *self.descriptions[node].aliases]))

    def operation(self, node: Variable) -> str:
        """CNTK's name for the kind of node."""
        return self.descriptions[node].operation

    def multiplier(self, node: Variable) -> float:
        """What a parameter's learning rate is multiplied by."""
        return self.descriptions[node].multiplier if node.is_parameter else 0.0

    def operands(self, node: Variable) -> list[Variable]:
        """The named nodes that a node reads, in BrainScript's order."""

        def inner(x: Variable) -> Sequence[Variable]:
            return () if x in self.descriptions else _written_operands(x)

        direct = _written_operands(node) or _with_statistics(self.descriptions, node)
        if all(x in self.descriptions for x in direct):
            return list(direct)
        return [x for x in postorder(direct, inner) if x in self.descriptions]

    def under(self, nodes: Iterable[Variable]) -> list[Variable]:
        """The named nodes that these are computed from, and these themselves, operands first."""
        return [x for x in postorder(nodes, operands_of) if x in self.descriptions]

    def inputs_of(self, nodes: Iterable[Variable]) -> list[Variable]:
        return [x for x in postorder(nodes, operands_of) if x.is_input]

    def parts(self, nodes: Iterable[Variable]) -> Counter[str]:
        """How many nodes of each kind and shape these are made of. Names, values and `Pass` nodes do not count."""
        return Counter(
            f"{self.operation(x)} [{':'.join(map(str, reversed(x.shape)))}] of {np.dtype(x.dtype)}"
            for x in self.under(nodes)
            if self.operation(x) != "Pass"
        )

    @property
    def has_loaded_nodes(self) -> bool:
        return any(about.is_loaded for about in self.descriptions.values())

    # What training changes

    @property
    def untrained_parameters(self) -> list[Variable]:
        described = self.descriptions.items()
        return [x for x, about in described if x.is_parameter and not (about.is_loaded or about.has_listed_values)]

    @property
    def pending_statistics(self) -> list[Statistic]:
        return [statistic for statistic in self.statistics if not statistic.is_computed]

    def set_statistic(self, statistic: Statistic, value: Array) -> None:
        statistic.node.set_value(np.reshape(value, statistic.node.shape))
        statistic._description.source = None

    def set_dropout_rate(self, rate: float) -> None:
        for node in self.dropouts:
            change_operation(node, rate=rate)

    def set_batch_norm_times(self, normalization: float | None = None, blend: float | None = None) -> None:
        """Change the time constants of all batch normalisation that is not frozen. None leaves one as it is."""
        given = {"normalization_time_constant": normalization, "blend_time_constant": blend}
        for node in self.batch_norms:
            if node not in self._frozen:
                change_operation(node, **{key: float(value) for key, value in given.items() if value is not None})

    # Files

    def save(self, path: FilePath) -> None:
        """Write an ordinary model. What Python has no use for goes into the attributes of its last operation."""
        write_dictionary(self.stored(), path)

    def stored(self) -> dict[str, Any]:
        """What `save` writes."""
        write_descriptions(self.function, self.roles, self.descriptions)
        return model_dictionary(self.function)

    def restore(self, path: FilePath) -> None:
        """Take the values that were saved from this network."""
        self.function.restore(path)

    @staticmethod
    def load(path: FilePath) -> Network:
        """Open a model that BrainScript, Python or an early CNTK saved."""
        try:
            function = load_model(path)
        except MissingFileError as error:
            error.hint = existing_epochs(os.fspath(path))
            raise
        variables = postorder(function.outputs, operands_of)
        with reading(path, "load"):
            roles, descriptions = read_descriptions(function, variables, path)
        for about in descriptions.values():
            about.is_loaded = True
        return Network(function.outputs, roles, descriptions)


def _with_statistics(descriptions: Mapping[Variable, Description], variable: Variable) -> Sequence[Variable]:
    """Like `operands_of`, but a statistic reads what it is taken of."""
    about = descriptions.get(variable)
    return operands_of(variable) if about is None or about.source is None else [about.source]


def _unread(variables: Sequence[Variable]) -> list[Variable]:
    """Those that nothing reads, and one member of each cycle that only it reads."""
    groups, read = components(variables, operands_of), set[Variable]()
    for members in groups:
        read.update({x for member in members for x in operands_of(member)}.difference(members))
    return [members[-1] for members in groups if read.isdisjoint(members)]


def _written_operands(variable: Variable) -> Sequence[Variable]:
    operation = operation_behind(variable)
    return operands_of(variable)[:: -1 if operation and operation.stored_reversed else 1]


def change_operation(variable: Variable, **settings: Any) -> None:
    node = node_of(variable)
    assert node is not None
    node.change_settings(**settings)


def _is_frozen(batch_norm: Variable) -> bool:
    """A schedule may have left the time constants infinite too, but then the scale is still learned."""
    operation: Any = operation_behind(batch_norm)
    keeps_statistics = operation.normalization_time_constant == operation.blend_time_constant == math.inf
    return keeps_statistics and not operands_of(batch_norm)[1].needs_gradient


def freeze_batch_norm(variable: Variable) -> None:
    change_operation(variable, normalization_time_constant=math.inf, blend_time_constant=math.inf)


def _named_uniquely(variables: Mapping[Variable, Description], first: Sequence[Variable]) -> dict[str, Variable]:
    """Where names clash, those among `first` keep theirs, and the others get a number."""
    taken: set[str] = set()
    numbers: dict[str, Iterable[int]] = {}
    for variable in dict.fromkeys([*(x for x in first if x in variables), *variables]):
        name = stem = variable.name or variable.uid
        while name in taken:
            name = f"{stem}_{next(iter(numbers.setdefault(stem, itertools.count(2))))}"
        taken.add(name)
        variables[variable].aliases = [*variables[variable].aliases, *[stem] * (name != stem)]
        rename(variable, name)
    return {x.name: x for x in variables}
