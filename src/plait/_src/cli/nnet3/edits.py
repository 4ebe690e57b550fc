"""The directives of `--edits` and `--edits-config`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np

from plait._src.base.messages import excerpt, similar_names
from plait._src.engine.ir.traversal import postorder
from plait._src.kaldi.components import Component, Updatable
from plait._src.kaldi.components.affine import Affine, Dense, FixedAffine, Linear, NaturalGradientAffine
from plait._src.kaldi.components.dropout import Dropping
from plait._src.kaldi.config_lines import NAME, ConfigLine, parse_lines
from plait._src.kaldi.descriptors import Descriptor, Name, Several, Unary
from plait._src.kaldi.network import Network
from plait._src.kaldi.nodes import ComponentNode, DimRangeNode, InputNode, Node, OutputNode
from plait._src.kaldi.parts import parts_of, rewire
from plait._src.kaldi.tokens import Array

_Kind = TypeVar("_Kind")


def _matching(
    line: ConfigLine, named: Mapping[str, object], kind: type[_Kind], pattern: str
) -> list[tuple[str, _Kind]]:
    """The only special character of a pattern is `*`. Alone, it may match nothing, as in scripts for any network."""
    glob = re.sub(r"[?[]", r"[\g<0>]", pattern)
    found = [(name, each) for name, each in named.items() if isinstance(each, kind) and fnmatchcase(name, glob)]
    if not found and pattern != "*":
        nearest = similar_names(pattern, (name for name, each in named.items() if isinstance(each, kind)))
        hint = f"Did you mean {nearest[0]!r}?" if nearest else ""
        raise line.error(f"{excerpt(pattern)} matches nothing that {line.kind} applies to", hint)
    return found


def _sources(node: Node) -> Iterable[str]:
    return (
        () if isinstance(node, InputNode) else [node.source] if isinstance(node, DimRangeNode) else node.input.names()
    )


def _renamed(descriptor: Descriptor, names: Mapping[str, str]) -> Descriptor:
    if isinstance(descriptor, Name):
        return replace(descriptor, name=names.get(descriptor.name, descriptor.name))
    if isinstance(descriptor, Unary | Several):
        return descriptor.with_parts(*(_renamed(part, names) for part in descriptor.parts))
    return descriptor


def _reading_renamed(node: Node, names: Mapping[str, str]) -> Node:
    if isinstance(node, DimRangeNode):
        return replace(node, source=names.get(node.source, node.source))
    return node if isinstance(node, InputNode) else replace(node, input=_renamed(node.input, names))


def _not_negative(line: ConfigLine, key: str, most: float = np.inf) -> float:
    if not 0 <= (value := line.real(key)) <= most:
        raise line.error(f"{key} must be from 0 to {most:g}, not {value:g}")
    return value


def _expect_finite(line: ConfigLine, name: str, affine: Affine) -> None:
    if not np.isfinite(affine.weights).all():
        raise line.error(f"the weights of {name!r} are not all finite")


def _factors(weights: Array, rank: int) -> tuple[Array, Array]:
    """Two matrices whose product is the nearest of this rank."""
    left, values, right = np.linalg.svd(weights, full_matrices=False)
    roots = np.sqrt(values[:rank])
    return left[:, :rank] * roots, roots[:, None] * right[:rank]


def _like(made: Dense, original: Updatable) -> Dense:
    made.learn_like(original)
    made.rank_in, made.rank_out = (40 if isinstance(made, Linear) else 20), 80
    return made


class _Editor:
    """Each public method is a directive."""

    def __init__(self, nodes: dict[str, Node], components: dict[str, Component]) -> None:
        self.nodes, self.components = nodes, components

    def _chosen(self, line: ConfigLine, kind: type[_Kind]) -> list[tuple[str, _Kind]]:
        return _matching(line, self.components, kind, line.text("name", "*"))

    def set_learning_rate(self, line: ConfigLine) -> None:
        rate = _not_negative(line, "learning-rate")
        for _, component in self._chosen(line, Updatable):
            component.set_learning_rate(rate)

    def set_learning_rate_factor(self, line: ConfigLine) -> None:
        factor = _not_negative(line, "learning-rate-factor")
        for _, component in self._chosen(line, Updatable):
            component.learning_rate_factor = factor

    def set_dropout_proportion(self, line: ConfigLine) -> None:
        proportion = _not_negative(line, "proportion", most=1)
        for _, component in self._chosen(line, Dropping):
            component.dropout_proportion = proportion

    def convert_to_fixed_affine(self, line: ConfigLine) -> None:
        for name, affine in self._chosen(line, Affine):
            self.components[name] = fixed = FixedAffine()
            fixed.weights, fixed.bias = affine.weights, affine.bias

    def remove_orphan_nodes(self, line: ConfigLine) -> None:
        keeps_inputs = not line.flag("remove-orphan-inputs", False)
        roots = [name for name, node in self.nodes.items() if isinstance(node, OutputNode)]
        used = set(postorder(roots, lambda name: list(_sources(self.nodes[name]))))
        self.nodes = {n: x for n, x in self.nodes.items() if n in used or (keeps_inputs and isinstance(x, InputNode))}

    def remove_orphan_components(self, line: ConfigLine) -> None:
        used = {node.component for node in self.nodes.values() if isinstance(node, ComponentNode)}
        self.components = {name: component for name, component in self.components.items() if name in used}

    def remove_orphans(self, line: ConfigLine) -> None:
        self.remove_orphan_nodes(line)
        self.remove_orphan_components(line)

    def remove_output_nodes(self, line: ConfigLine) -> None:
        for name, _ in _matching(line, self.nodes, OutputNode, line.text("name")):
            del self.nodes[name]
        if not any(isinstance(node, OutputNode) for node in self.nodes.values()):
            raise line.error("this would remove every output")

    def rename_node(self, line: ConfigLine) -> None:
        old, new = line.text("old-name"), line.text("new-name")
        if old not in self.nodes:
            raise line.error(f"no node is named {excerpt(old)}")
        if not NAME.fullmatch(new) or (new != old and new in self.nodes):
            raise line.error(f"{excerpt(new)} is in use, or cannot be a name")
        self.nodes[old] = replace(self.nodes[old], name=new)
        self.nodes = {node.name: _reading_renamed(node, {old: new}) for node in self.nodes.values()}

    def reduce_rank(self, line: ConfigLine) -> None:
        if (rank := line.integer("rank")) <= 0:
            raise line.error("rank must be positive")
        for name, affine in _matching(line, self.components, Affine, line.text("name")):
            _expect_finite(line, name, affine)
            if rank < min(affine.weights.shape):
                affine.weights = np.matmul(*_factors(affine.weights, rank))

    def apply_svd(self, line: ConfigLine) -> None:
        dim, energy = line.integer("bottleneck-dim", -1), line.real("energy-threshold", -1.0)
        shrinkage, split = line.real("shrinkage-threshold", 1.0), set()
        if dim <= 0 and energy <= 0:
            raise line.error("apply-svd needs a positive bottleneck-dim or energy-threshold")
        for name, affine in self._chosen(line, Affine):
            _expect_finite(line, name, affine)
            rank = dim
            if energy > 0:
                energies = np.cumsum(np.linalg.svd(affine.weights, compute_uv=False) ** 2)
                rank = min(int(np.searchsorted(energies, energy * energies[-1])) + 1, len(energies))
            if dim < min(affine.weights.shape) and rank * sum(affine.weights.shape) <= shrinkage * affine.weights.size:
                first, second = _like(Linear(), affine), _like(NaturalGradientAffine(), affine)
                (second.weights, first.weights), second.bias = _factors(affine.weights, rank), affine.bias
                _add(line, self.components, {f"{name}_a": first, f"{name}_b": second})
                split.add(name)
        names = {n: f"{n}_b" for n, x in self.nodes.items() if isinstance(x, ComponentNode) and x.component in split}
        nodes: dict[str, Node] = {}
        for node in self.nodes.values():
            _add(line, nodes, {each.name: each for each in _halves(_reading_renamed(node, names), node.name in names)})
        self.nodes = nodes
        self.remove_orphans(ConfigLine("", line.where))


def _halves(node: Node, is_split: bool) -> Iterator[Node]:
    if not is_split or not isinstance(node, ComponentNode):
        yield node
        return
    yield replace(node, name=f"{node.name}_a", component=f"{node.component}_a")
    yield replace(node, name=f"{node.name}_b", component=f"{node.component}_b", input=Name(f"{node.name}_a"))


def _add(line: ConfigLine, named: dict[str, _Kind], more: Mapping[str, _Kind]) -> None:
    if clashes := named.keys() & more.keys():
        raise line.error(f"the name {min(clashes)!r} is already in use")
    named.update(more)


_DIRECTIVES: dict[str, Callable[[_Editor, ConfigLine], None]] = {
    name.replace("_", "-"): method for name, method in vars(_Editor).items() if not name.startswith("_")
}


def apply_edits(network: Network, text: str, source: str) -> None:
    parts = parts_of(network)
    editor = _Editor(parts.nodes, parts.components)
    for line in parse_lines(text, source):
        if line.kind not in _DIRECTIVES:
            raise line.error(f"there is no edit called {excerpt(line.kind)}", f"There are {', '.join(_DIRECTIVES)}.")
        _DIRECTIVES[line.kind](editor, line)
        line.finish()
    rewire(network, editor.nodes, editor.components, source)
