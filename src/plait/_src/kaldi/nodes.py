"""The four kinds of node, and their lines in a config."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from plait._src.base.messages import excerpt
from plait._src.kaldi.components.base import LARGEST_DIM, Component
from plait._src.kaldi.config_lines import NAME, ConfigLine
from plait._src.kaldi.descriptor_syntax import checked_dim, dim_of, parse_descriptor
from plait._src.kaldi.descriptors import Descriptor, Name

MOST_NODES = 100_000


@dataclass(frozen=True)
class _Named:
    name: str
    line: ConfigLine = field(repr=False, compare=False)


@dataclass(frozen=True)
class InputNode(_Named):
    dim: int


@dataclass(frozen=True)
class ComponentNode(_Named):
    component: str
    input: Descriptor


@dataclass(frozen=True)
class DimRangeNode(_Named):
    source: str
    offset: int
    dim: int


@dataclass(frozen=True)
class OutputNode(_Named):
    input: Descriptor
    objective: str


Node = InputNode | ComponentNode | DimRangeNode | OutputNode


def name_on(line: ConfigLine) -> str:
    if not NAME.fullmatch(name := line.text("name")):
        raise line.error(
            f"{excerpt(name)} cannot be a name",
            "A name has letters, digits, _, - and ., and starts with a letter or _.",
        )
    return name


def parse_nodes(lines: Iterable[ConfigLine]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for line in lines:
        node = _parse_node(line)
        line.finish()
        if node.name in nodes:
            raise line.error(f"the node {node.name!r} was already defined at {nodes[node.name].line.where}")
        if len(nodes) == MOST_NODES:
            raise line.error(f"a network may have at most {MOST_NODES} nodes")
        nodes[node.name] = node
    return nodes


def _parse_node(line: ConfigLine) -> Node:
    match line.kind:
        case "input-node":
            return InputNode(name_on(line), line, _dim_on(line))
        case "component-node":
            return ComponentNode(name_on(line), line, line.text("component"), parse_descriptor(line, "input"))
        case "dim-range-node":
            return DimRangeNode(name_on(line), line, line.text("input-node"), line.integer("dim-offset"), _dim_on(line))
        case "output-node":
            if (objective := line.text("objective", "linear")) not in ("linear", "quadratic"):
                raise line.error(f"objective must be linear or quadratic, not {excerpt(objective)}")
            return OutputNode(name_on(line), line, parse_descriptor(line, "input"), objective)
    is_xconfig = line.kind in ("input", "output") or line.kind.endswith(("-layer", "-component"))
    raise line.error(
        f"a line cannot start with {excerpt(line.kind or str(line))}",
        "This looks like xconfig. Expand it with Kaldi's xconfig_to_configs.py."
        if is_xconfig
        else "It starts with input-node, component, component-node, dim-range-node or output-node.",
    )


def _dim_on(line: ConfigLine) -> int:
    if not 0 < (dim := line.integer("dim")) <= LARGEST_DIM:
        raise line.error(f"dim must be from 1 to {LARGEST_DIM}, not {dim}")
    return dim


def checked_dims(nodes: Mapping[str, Node], components: Mapping[str, Component]) -> dict[str, int]:
    """Each node's dimension, once all that the nodes say of each other and of the components has proved to fit."""
    dims = {}
    for name, node in nodes.items():
        if isinstance(node, ComponentNode):
            if node.component not in components:
                raise node.line.error(f"no component is named {excerpt(node.component)}")
            dims[name] = components[node.component].output_dim
        elif not isinstance(node, OutputNode):
            dims[name] = node.dim
    outputs = {}
    for name, node in nodes.items():
        if isinstance(node, OutputNode):
            outputs[name] = checked_dim(node.input, dims, node.line)
        elif isinstance(node, DimRangeNode):
            whole = checked_dim(Name(node.source), dims, node.line)
            if isinstance(nodes[node.source], DimRangeNode):
                raise node.line.error(
                    f"input-node must be an input or a component node, and {node.source!r} is a range"
                )
            if not 0 <= node.offset <= whole - node.dim:
                end = node.offset + node.dim
                raise node.line.error(f"{node.source!r} has {whole} columns, and so no range {node.offset}:{end}")
        elif isinstance(node, ComponentNode):
            given, component = checked_dim(node.input, dims, node.line), components[node.component]
            if component.taps and given != component.input_dim:
                raise node.line.error(
                    f"the component {node.component!r} takes {component.input_dim} columns,"
                    f" but the input of the node {name!r} has {given}"
                )
    return dims | outputs


def node_line(node: Node, dims: Mapping[str, int] | None = None) -> str:
    """The node as a config has it or, given all nodes' dimensions, as `nnet3-info` does."""
    match node:
        case InputNode():
            return f"input-node name={node.name} dim={node.dim}"
        case DimRangeNode():
            return f"dim-range-node name={node.name} input-node={node.source} dim-offset={node.offset} dim={node.dim}"
        case OutputNode():
            size = f" dim={dims[node.name]}" if dims else ""
            return f"output-node name={node.name} input={node.input}{size} objective={node.objective}"
        case ComponentNode():
            size = f" input-dim={dim_of(node.input, dims)} output-dim={dims[node.name]}" if dims else ""
            return f"component-node name={node.name} component={node.component} input={node.input}{size}"
