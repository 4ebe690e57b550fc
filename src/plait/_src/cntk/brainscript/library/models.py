"""Whole networks as values: making, loading and editing them, and turning parts of them into functions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from plait._src.cntk.brainscript.descriptions import ROLES, Description
from plait._src.cntk.brainscript.language.builtins import FileName, convert
from plait._src.cntk.brainscript.language.evaluator import Joining
from plait._src.cntk.brainscript.language.sites import Site
from plait._src.cntk.brainscript.language.values import (
    Argument,
    Array,
    HasMembers,
    Procedure,
    Record,
    Steps,
    Thunk,
    extend,
    given,
    shown,
)
from plait._src.cntk.brainscript.library.assembly import Assembly
from plait._src.cntk.brainscript.library.editing import copy_graph, relink
from plait._src.cntk.brainscript.library.nodes import Call, Node, function
from plait._src.cntk.brainscript.network import Network, freeze_batch_norm
from plait._src.engine.ir.traversal import postorder
from plait._src.model.graph.cloning import CloneMethod
from plait._src.model.graph.editing import rename
from plait._src.model.graph.facts import operands_of, operation_behind
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.spatial.batch_norm import BatchNormalization

_ROLE_LISTS = {f"{role}Nodes": role for role in ROLES} | {"evalNodes": "evaluation", "criteriaNodes": "criterion"}
_CLONE_METHODS = {"learnable": CloneMethod.clone, "constant": CloneMethod.freeze, "shared": CloneMethod.share}


class Model(HasMembers):
    """A network, which acts as a record of its nodes."""

    kind = "a network"

    def __init__(self, network: Network, call: Call) -> None:
        call.context.adopt(network)
        self.network = network
        self.nodes = {
            x: Node(x.name, about, call.site, call.context, variable=x) for x, about in network.descriptions.items()
        }
        for variable, node in self.nodes.items():
            node.operands = [self.nodes[x] for x in network.operands(variable)]
        aliases = {alias: x for x in self.nodes for alias in network.names_of(x)} | network.nodes
        self._members = {name.replace(".", "_"): Thunk.of(self.nodes[x]) for name, x in aliases.items()}
        for key, role in _ROLE_LISTS.items():
            self._members.setdefault(key, Thunk.of(Array.of(self.nodes[x] for x in network.roles[role])))

    def names(self) -> Collection[str]:
        return self._members

    def member(self, name: str) -> Thunk:
        return self._members[name]


def as_model(value: Any, site: Site) -> Model:
    if not isinstance(value, Model):
        raise site.error(f"a network is needed here, and this is {shown(value)}", "BS.Network.Load opens a saved one.")
    return value


def network_of(roots: Sequence[Variable], listed: Mapping[str, list[Variable]], assembly: Assembly) -> Network:
    """The roles are those `listed`, and then those that the nodes were tagged with, which CNTK takes by name."""
    roles = {role: list(listed.get(role, ())) for role in ROLES}
    below = postorder([*roots, *(x for members in roles.values() for x in members)], operands_of)
    for variable in [*sorted(roots, key=lambda x: x.name), *below]:
        for role in assembly.roles.get(variable, ()):
            roles[role].append(variable)
    roles["feature"] = [x for x in roles["feature"] if x not in roles["label"] or x in listed.get("feature", ())]
    return Network(roots, roles, assembly.descriptions)


@function("new ComputationNetwork")
def new_network(call: Call, members: Argument) -> Steps:
    record = yield convert((yield members("")), "Record", "what follows new ComputationNetwork", call.site)
    named: dict[Node, list[str]] = {}
    listed: dict[str, list[Variable]] = {}
    for name, thunk in record.members.items():
        if name not in _ROLE_LISTS and not isinstance(thunk, Joining) and isinstance(value := (yield thunk), Node):
            named.setdefault(value, []).append(name)
    for node, names in named.items():
        node.description.aliases = list(dict.fromkeys([*node.description.aliases, node.name, *names]))
        node.name = node.name if node.name in names else names[0]
    roots = yield call.context.realize(list(named))
    for node, variable in zip(named, roots, strict=True):
        rename(variable, node.name)
    for key in [key for key in record.members if key in _ROLE_LISTS]:
        thunk = record.members[key]
        nodes = yield convert((yield thunk), "list[Node]", key, thunk.site or call.site)
        listed.setdefault(_ROLE_LISTS[key], []).extend((yield call.context.realize(nodes)))
    if not roots and not any(listed.values()):
        raise call.site.error("the network has no nodes")
    return Model(network_of(roots, listed, call.context), call)


@function("_Load")
def load(call: Call, pathName: FileName) -> Model:
    return Model(Network.load(pathName), call)


@function("_Edit")
def edit(call: Call, inputModel: Any, editFunctions: list[Procedure], additionalRoots: list[Node]) -> Steps:
    """Each function maps a node to the one that its readers should read. The first to answer with another wins."""
    model, changes = as_model(inputModel, call.site), {}
    for variable, node in model.nodes.items():
        for change in editFunctions:
            result = yield change.call([given(node)], {}, call.site, extend(call.path, node.name))
            if result is not node:
                changes[variable] = yield convert(result, "Node", "the result of an edit", call.site)
                break
    added = yield call.context.realize([*changes.values(), *additionalRoots])
    replacements = dict(zip(changes, added, strict=False))
    return Model(edited(model.network, replacements, added[len(changes) :], call.context), call)


def edited(
    network: Network, replacements: Mapping[Variable, Variable], added: Sequence[Variable], assembly: Assembly
) -> Network:
    """A copy in which the network's own nodes read the replacements. New nodes still read the originals."""
    copies = copy_graph([*network.roots, *added, *replacements.values()], CloneMethod.share)
    assembly.describe_copies(copies)
    assembly.roles.update({new: assembly.roles.get(old, []) for old, new in copies.items()})
    readers = [copies[x] for x in postorder(network.roots, operands_of)]
    roots = [copies[x] for x in (*added, *network.roots)]
    relink(readers, {copies[old]: copies[new] for old, new in replacements.items()}, roots)
    listed = {role: [copies[x] for x in members] for role, members in network.roles.items()}
    return network_of(roots, listed, assembly)


@dataclass(eq=False, repr=False)
class _Cloned(Procedure):
    """Each call copies the part of a graph between `inputs` and `outputs`. One unnamed output is no record."""

    inputs: list[Variable]
    outputs: dict[str, Variable]
    method: CloneMethod
    assembly: Assembly
    name: str = "a cloned function"

    def call(self, positional: Sequence[Argument], named: Mapping[str, Argument], site: Site, path: str) -> Steps:
        self.check_arguments([x.name for x in self.inputs], (), len(positional), named, site)
        operands = []
        for variable, argument in zip(self.inputs, positional, strict=True):
            value = yield argument(extend(path, variable.name))
            operands.append((yield convert(value, "Variable", f"the argument for {variable.name!r}", site)))
        made: dict[tuple[Variable, ...], Mapping[Variable, Variable]] = {}

        def build(output: Variable, *variables: Variable) -> Variable:
            # The outputs of one call share one copy. A number becomes a new constant for each, and so is no key.
            key = tuple(x for x, operand in zip(variables, operands, strict=True) if isinstance(operand, Node))
            if key not in made:
                made[key] = self._copy(variables, path)
            return made[key][output]

        nodes = {}
        for key, output in self.outputs.items():
            about = Description(self.assembly.descriptions[output].operation)
            name = extend(path, key) if key else path
            nodes[key] = Thunk.of(Node(name, about, site, self.assembly, list(operands), partial(build, output)))
        return (yield nodes[""]) if "" in nodes else Record(nodes)

    def _copy(self, variables: Iterable[Variable], path: str) -> Mapping[Variable, Variable]:
        arguments = dict(zip(self.inputs, variables, strict=True))
        copies = copy_graph(list(self.outputs.values()), self.method, arguments)
        fresh = {old: new for old, new in copies.items() if old is not new and old not in arguments}
        self.assembly.describe_copies(fresh)
        for old, new in fresh.items():
            if old in self.assembly.descriptions:
                rename(new, extend(path, old.name))
                self.assembly.descriptions[new].aliases = []
            if self.method is CloneMethod.freeze and isinstance(operation_behind(new), BatchNormalization):
                freeze_batch_norm(new)
        return copies


@function("_CloneFunction")
def clone_function(call: Call, inputNodes: list[Node], outputNodes: Any, *, parameters: str = "learnable") -> Steps:
    if parameters not in _CLONE_METHODS:
        raise call.site.error(f"parameters is {parameters!r}, but it must be one of {', '.join(_CLONE_METHODS)}")
    outputs = {}
    for key, thunk in (outputNodes.members if isinstance(outputNodes, Record) else {"": Thunk.of(outputNodes)}).items():
        outputs[key] = yield convert((yield thunk), "Node", "each output of CloneFunction", call.site)
    variables = yield call.context.realize([*inputNodes, *outputs.values()])
    inputs, results = variables[: len(inputNodes)], variables[len(inputNodes) :]
    return _Cloned(inputs, dict(zip(outputs, results, strict=True)), _CLONE_METHODS[parameters], call.context)
