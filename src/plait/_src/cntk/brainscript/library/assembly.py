"""From the evaluator's nodes to a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from plait._src.base.errors import AxisError, PlaitError, ShapeError
from plait._src.base.files import MissingFileError
from plait._src.cntk.brainscript.config.text import ConfigError
from plait._src.cntk.brainscript.descriptions import Description
from plait._src.cntk.brainscript.language.builtins import convert
from plait._src.cntk.brainscript.language.values import Steps, Thunk
from plait._src.cntk.brainscript.library.nodes import Node
from plait._src.cntk.brainscript.library.shapes import Misfit, written
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.traversal import components, is_cycle, postorder
from plait._src.engine.ir.types import DType
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes, Axis
from plait._src.model.graph.editing import relocate, rename
from plait._src.model.graph.facts import location_of, node_of, operands_of
from plait._src.model.graph.function import as_variable
from plait._src.model.graph.inference import infer_graph
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Kind, Variable, new_variable
from plait._src.model.ops import alias

_SPARE_ROUNDS = 8
"""Beyond one for each delay, the rounds after which the shapes of a cycle must have stopped changing."""
_STATISTICS = ("Mean", "InvStdDev")


def _unbuilt_operands(node: Node) -> list[Node]:
    return [x for x in node.operands if isinstance(x, Node) and x.variable is None]


class Assembly:
    """The state of one network's construction: what is known of each variable so far."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.descriptions: dict[Variable, Description] = {}
        self.roles: dict[Variable, list[str]] = {}

    def adopt(self, network: Network) -> None:
        self.descriptions.update(network.descriptions)
        self.roles.update({x: [] for x in network.descriptions})
        for role, members in network.roles.items():
            for member in members:
                self.roles.setdefault(member, []).append(role)

    def describe_copies(self, copies: Mapping[Variable, Variable]) -> None:
        for old, new in copies.items():
            if old in self.descriptions and new not in self.descriptions:
                self.descriptions[new] = self.descriptions[old].copy(copies)

    def realize(self, nodes: Sequence[Node]) -> Steps:
        """A variable for each node."""
        pending, seen = [x for x in nodes if x.variable is None], set(nodes)
        while pending:
            node = pending.pop()
            if node.is_delay and isinstance(late := node.operands[0], Thunk):
                what = f"the input of {node.description.operation}"
                node.operands[0] = yield convert((yield late), "Variable", what, node.site)
            pending += [x for x in dict.fromkeys(_unbuilt_operands(node)) if x not in seen]
            seen.update(_unbuilt_operands(node))
        for members in components([x for x in nodes if x.variable is None], _unbuilt_operands):
            if is_cycle(members, _unbuilt_operands):
                self._build_cycle(members)
            else:
                self._build(members[0], [self._operand(x) for x in members[0].operands])
        return [x.variable for x in nodes]

    def _variable(self, operand: Any) -> Variable:
        if not isinstance(operand, Node):
            return Constant(float(operand), dtype=self.dtype)
        assert operand.variable is not None
        return operand.variable

    def _operand(self, operand: Any) -> Variable:
        variable = self._variable(operand)
        return operand.description.as_read(variable) if isinstance(operand, Node) else variable

    def _build(self, node: Node, operands: list[Variable]) -> None:
        assert node.build is not None
        with _blaming(node, operands):
            result = as_variable(node.build(*operands))
        if result in operands or result in self.descriptions:
            result = alias(result).output
        location, given = node.site.user_place.position.location, set(operands)
        for part in postorder([result], lambda x: () if x in given else operands_of(x)):
            if part not in given:
                relocate(part, location)
        rename(result, node.name)
        if node.description.operation in _STATISTICS:
            node.description.source = operands[0]
        node.variable, self.descriptions[result] = result, node.description
        self.roles[result] = [node.role] if node.role else []

    def _build_cycle(self, members: list[Node]) -> None:
        inside = set(members)

        def same_step(node: Node) -> list[Node]:
            return [x for x in node.operands[node.is_delay :] if x in inside]

        order = postorder(members, same_step)
        outside = [x.variable for node in order for x in node.operands if isinstance(x, Node) and x.variable]
        delays = [node for node in order if node.is_delay and node.operands[0] in inside]
        shapes = self._shapes_of_cycle(order, delays)
        states = {node: new_variable(Kind.PLACEHOLDER, "", shapes[node], self.dtype) for node in delays}
        for node in order:
            later = [states[node]] if node in states else []
            self._build(node, [*later, *map(self._operand, node.operands[len(later) :])])
        for node in delays:
            delay = node.variable and node_of(node.variable)
            assert delay
            delay.connect([self._variable(node.operands[0]), *delay.inputs[1:]])
        try:
            infer_graph([self._variable(node) for node in order], until=outside)
        except PlaitError as error:
            culprit = next((x for x in order if location_of(self._variable(x)) is error.at), delays[0])
            raise _reworded(error, culprit, [self._variable(x) for x in culprit.operands]) from None

    def _shapes_of_cycle(self, order: list[Node], delays: list[Node]) -> dict[Node, Dims]:
        """The shape that each delay reads, found by building the steps from stand-ins until nothing changes."""
        shapes: dict[Node, Dims | None] = dict.fromkeys(order)
        states: dict[Node, Dims | None] = {node: node.guess([None]) for node in delays}
        for _ in range(len(delays) + _SPARE_ROUNDS):
            for node in order:
                shapes[node] = states[node] if node in states else self._probe(node, shapes)
            found = {node: states[node] if (shape := shapes[node.operands[0]]) is None else shape for node in delays}
            if found == states and None not in found.values():
                return {node: shape or () for node, shape in found.items()}
            changed = next((node for node in delays if found[node] != states[node]), None)
            before = states
            states = found if changed else {node: (1,) if shape is None else shape for node, shape in found.items()}
        node = changed or delays[0]
        raise node.site.error(
            f"the state of the recurrence through {node.name!r} changes its shape from step to step",
            "A step must return a state of the shape that it was given.",
            [f"it goes from {written(before[node] or ())} to {written(states[node] or ())}"],
        )

    def _probe(self, node: Node, shapes: Mapping[Node, Dims | None]) -> Dims | None:
        known: list[Dims | None] = []
        axes: list[Axes] = []
        for x in node.operands:
            varies = x in shapes or (isinstance(x, Node) and bool(self._variable(x).dynamic_axes))
            known.append(shapes[x] if x in shapes else self._variable(x).shape)
            axes.append(Axis.default_input_variable_dynamic_axes() if varies else ())
        if None not in known and node.build is not None:
            stand_ins = [
                new_variable(Kind.PLACEHOLDER, "", shape, self.dtype, each)
                for shape, each in zip(known, axes, strict=True)
            ]
            with suppress(PlaitError):
                return as_variable(node.build(*stand_ins)).shape
        return node.guess(known)


@contextmanager
def _blaming(node: Node, operands: Sequence[Variable]) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        error.notes += [f"for {node.name!r}, at {node.site.user_place}", *node.site.chain()]
        raise
    except MissingFileError as error:
        node.site.blame(error)
        raise
    except PlaitError as error:
        raise _reworded(error, node, operands) from None
    except MemoryError:
        raise node.site.error(f"there is not enough memory for {node.name!r}") from None


def _reworded(error: PlaitError, node: Node, operands: Sequence[Variable]) -> ConfigError:
    """An error in BrainScript's shapes and names. Plait's hints speak of Python's functions, so they are dropped."""
    message = error.message
    if isinstance(error, ShapeError) and not isinstance(error, Misfit):
        message = re.sub(r"\((-?\d+(?:, -?\d+)+|-?\d+,)\)", _as_written, re.sub(r"along axis -?\d+, ", "", message))
    notes = []
    for source, x in list(zip(node.operands, operands, strict=True))[:6]:
        steps = (
            f" along the axis {x.dynamic_axes[1].name!r}" * isinstance(error, AxisError)
            if x.has_sequence_axis()
            else ""
        )
        if isinstance(source, Node):
            made = f"{source.description.operation} at {source.site.user_place}"
            notes.append(f"operand {source.name!r}: {written(x.shape)}{steps}, from {made}")
    hint = error.hint if isinstance(error, Misfit) or not isinstance(error, ShapeError | AxisError) else ""
    return node.site.error(f"cannot make the {node.description.operation} node {node.name!r}: {message}", hint, notes)


def _as_written(found: re.Match[str]) -> str:
    return written(tuple(int(size) for size in found[1].rstrip(",").split(",")))
