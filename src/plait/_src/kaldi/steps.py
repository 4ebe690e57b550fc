"""A network as uniform steps, each a row-by-row function of some descriptors.

A component that reads several frames gets a descriptor for each, so nothing later knows of its index rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from plait._src.engine.ir.traversal import components as strong_components
from plait._src.engine.ir.traversal import is_cycle
from plait._src.kaldi.components import Distribute, StatisticsExtraction, StatisticsPooling
from plait._src.kaldi.components.base import Component, Setting
from plait._src.kaldi.descriptors import Descriptor, IfDefined, Name, Round, SwitchOnX, Window, offset
from plait._src.kaldi.nodes import ComponentNode, DimRangeNode, InputNode, Node, OutputNode
from plait._src.model import ops
from plait._src.model.graph.variable import Variable

Arithmetic = Callable[[Sequence[Variable], Setting], Variable]


def _unchanged(inputs: Sequence[Variable], setting: Setting) -> Variable:
    return inputs[0]


@dataclass(frozen=True, eq=False)
class Step:
    """It is computable where all its operands are. An input has no arithmetic."""

    name: str
    dim: int
    operands: tuple[Descriptor, ...]
    arithmetic: Arithmetic | None = _unchanged
    is_node: bool = True
    """Whether Kaldi has rows for it, which the limits on derivative times then apply to."""
    is_by_sequence: bool = False
    """Whether Kaldi orders those rows by sequence. The limits then spare all between the first and last they keep."""

    @property
    def is_input(self) -> bool:
        return self.arithmetic is None

    @property
    def node(self) -> str:
        """The name of the node that it is a part of."""
        return self.name.partition("/")[0]

    def parts(self) -> Iterator[Descriptor]:
        return (part for operand in self.operands for part in operand.walk())

    def sources(self) -> list[str]:
        return [name for operand in self.operands for name in operand.names()]


@dataclass(frozen=True)
class Group:
    """One step, or the steps of a recurrence."""

    members: list[Step]
    is_cycle: bool


def groups_for(steps: Mapping[str, Step], outputs: Sequence[str]) -> list[Group]:
    """The steps that some outputs may depend on, sources first."""

    def sources(name: str) -> list[str]:
        return steps[name].sources()

    return [
        Group([steps[name] for name in names], is_cycle(names, sources))
        for names in strong_components(outputs, sources)
    ]


def steps_of(
    nodes: Mapping[str, Node], components: Mapping[str, Component], dims: Mapping[str, int]
) -> dict[str, Step]:
    steps: list[Step] = []
    for name, node in nodes.items():
        match node:
            case InputNode():
                steps.append(Step(name, node.dim, (), None))
            case OutputNode():
                steps.append(Step(name, dims[name], (node.input,)))
            case DimRangeNode():
                steps.append(_columns(name, node.source, node.offset, node.dim))
            case ComponentNode():
                steps += _component_steps(name, components[node.component], node.input)
    return {step.name: step for step in steps}


def _columns(name: str, source: str, first: int, dim: int) -> Step:
    return Step(name, dim, (Name(source),), lambda inputs, _: ops.slice(inputs[0], 0, first, first + dim).output)


def _component_steps(name: str, component: Component, descriptor: Descriptor) -> Iterator[Step]:
    dim, taps = component.output_dim, component.taps
    has_own_rule = isinstance(component, Distribute | StatisticsExtraction | StatisticsPooling)
    if not has_own_rule and taps in ((), ((0, True),)):
        yield Step(name, dim, (descriptor,) * len(taps), component.forward)
        return
    if not isinstance(descriptor, Name) or descriptor.scale != 1:
        yield Step(f"{name}/input", component.input_dim, (descriptor,))
        descriptor = Name(f"{name}/input")
    if isinstance(component, Distribute):
        blocks = [_columns(f"{name}/{n}", descriptor.name, n * dim, dim) for n in range(component.input_dim // dim)]
        yield from blocks
        yield Step(name, dim, (SwitchOnX(tuple(Name(block.name) for block in blocks)),))
    elif isinstance(component, StatisticsExtraction | StatisticsPooling):
        yield from _statistics_steps(name, component, descriptor)
    else:
        frames = [offset(descriptor, tap.offset) for tap in taps]
        operands = (frame if tap.required else IfDefined(frame) for frame, tap in zip(frames, taps, strict=True))
        yield Step(name, dim, tuple(operands), component.forward)


def _statistics_steps(name: str, component: StatisticsExtraction | StatisticsPooling, frames: Name) -> Iterator[Step]:
    terms, stride = f"{name}/terms", component.input_period
    pools = isinstance(component, StatisticsPooling)
    width = component.input_dim if pools else component.output_dim
    yield Step(terms, width, (frames,), lambda x, setting: component.before_sum(x[0], setting), is_by_sequence=pools)
    total: Descriptor
    if isinstance(component, StatisticsPooling):
        total = Window(terms, component.left_context, component.right_context, stride, stride)
    else:
        period = component.output_period
        yield Step(f"{name}/sum", width, (Window(terms, 0, period - stride, stride, period),), is_node=False)
        total = Round(Name(f"{name}/sum"), period)
    yield Step(name, component.output_dim, (total,), component.forward, is_by_sequence=not pools)
