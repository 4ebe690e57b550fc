"""Describing variables in the user's terms, for error messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from plait._src.base.errors import AxisError, PlaitError, ShapeError
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.causes import axis_maker, causes, outermost, resized, sizer
from plait._src.model.graph.node import Node, leaves_under
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.variable import Variable

_ORDINALS = ("first", "second", "third", "fourth")


def signature(variable: Variable, sequence_mark: str = "") -> str:
    """The shape, after a mark for each dynamic axis: [#, *](3,)."""
    marks = [
        "#" if x.is_batch_axis else sequence_mark or ("*" if x == Axis.default_dynamic_axis() else x.name)
        for x in variable._axes or ()
    ]
    return (f"[{', '.join(marks)}]" if marks else "") + ("unknown" if variable._shape is None else str(variable.shape))


def _as_written(variable: Variable) -> Variable:
    """Look through the boundaries of blocks, and through blocks that only pass the value on."""
    while (meaning := variable._alias) is not None and (variable.is_placeholder or meaning.is_placeholder):
        variable = meaning
    return variable


def titled(node: Node, name: str = "") -> str:
    name = name or node.name
    return node.layer or (f"{node.operation.title} {name!r}" if name else node.operation.title)


def titled_with_blocks(node: Node) -> str:
    """As in "sequence.last in PastValueWindow". A layer that bears its operation's name speaks for both."""
    chain = [node]
    while (block := chain[-1].enclosing) is not None and block is not chain[-1]:
        chain.append(block)
    if len(chain) > 1 and chain[1].operation.op_name in (node.operation.op_name, node.layer):
        del chain[0]
    return " in ".join(map(titled, chain))


def origin(variable: Variable) -> str:
    """What a variable is and which line made it."""
    variable = _as_written(variable)
    if variable._node is not None:
        return f"from {titled(variable._node, variable.name)} at {variable._node.location}"
    if isinstance(variable, Constant) and variable._number is not None and not variable.name:
        return f"the constant {variable._number:g} at {variable._location}"
    name = f" {variable.name!r}" if variable.name else ""
    settled = variable._settled_at not in (None, variable._location)
    first_use = f", sized by its first use at {variable._settled_at}" if settled else ""
    return f"the {variable._kind.value.lower()}{name} declared at {variable._location}{first_use}"


def _operand_notes(node: Node, error: PlaitError) -> list[str]:
    """Stored values have no dynamic axes, so they are never what an `AxisError` is about."""
    labels = ["operand"] if len(node.inputs) == 1 else [f"{ordinal} operand" for ordinal in _ORDINALS]
    operands = list(zip(labels, node.inputs, strict=False))
    if isinstance(error, AxisError):
        operands = [(label, x) for label, x in operands if not isinstance(source_of(x), Stored)] or operands
    traced, notes = causes(node, error), []
    for label, x in operands:
        maker = axis_maker(x)
        shown = signature(x, f"axis of {titled_with_blocks(maker)}" if maker else "")
        notes.append(f"{label}: {x.dtype.__name__ if x.dtype else 'shape'} {shown}, {origin(x)}")
        if x in traced.setters and (cause := origin(traced.setters[x])) != origin(x):
            notes.append(f"  which takes its {traced.aspect} from {cause.removeprefix('from ')}")
    return notes


def _layer_note(node: Node) -> list[str]:
    if (block := outermost(node)) is node:
        return []
    return [f"in {titled(block)}" + (f", made at {block.location}" if block.location != node.location else "")]


def sized_origin(variable: Variable) -> str:
    """Like `origin`, with the line that set its shape if that is another."""
    own, cause = origin(variable), origin(sizer(variable))
    return own if own == cause else f"{own}, which takes its size from {cause.removeprefix('from ')}"


def _size_notes(node: Node, notes: Sequence[str]) -> list[str]:
    """A model that is applied to data of another size may fail many layers after its input."""
    if (change := resized(node)) is not None:
        value, former = change
        return [f"the model was made for shape {former}, and is given {value.shape}, {sized_origin(value)}"]
    if not any(source_of(x)._settled_at for x in node.inputs):
        return []
    inputs = [x for x in leaves_under(outermost(node)) if x.is_input]
    if len(inputs) != 1 or any(origin(inputs[0]) in note for note in notes):
        return []
    return [f"all this is computed from shape {inputs[0].shape}, {origin(inputs[0])}"]


def unpaired_frames(node: Node) -> AxisError:
    """The error for a node whose operands lie on two sequence axes."""
    by_axis = {x.dynamic_axes[1]: x for x in node.inputs if x.has_sequence_axis()}
    makers = {axis: axis_maker(x) for axis, x in list(by_axis.items())[:2]}
    if not any(makers.values()):
        first, second = makers
        return AxisError(
            f"{node.operation.title} cannot pair frames of the axes {first.name!r} and {second.name!r}",
            hint="If their lengths always match, declare both inputs on one sequence axis.",
        )
    names = [
        f"the axis that {titled_with_blocks(maker)} made at {maker.location}" if maker else _declared_axis(axis)
        for axis, maker in makers.items()
    ]
    return AxisError(
        f"{node.operation.title} cannot pair frames of {names[0]} with those of {names[1]}",
        hint="Such an axis has lengths of its own. If they always match the other's, use reconcile_dynamic_axes(a, b).",
    )


def _declared_axis(axis: Axis) -> str:
    return "the default sequence axis" if axis == Axis.default_dynamic_axis() else f"the axis {axis.name!r}"


def blame(node: Node, error: PlaitError) -> None:
    """Complete an error from a node's rules with the node's line and its operands."""
    # An error that names another line, as a derivative's may, is not about this node's operands.
    if not error.notes and error.at in (None, node.location):
        error.notes = _layer_note(node) + _operand_notes(node, error)
        if isinstance(error, ShapeError):
            error.notes += _size_notes(node, error.notes)
    error.at = error.at or node.location


@contextmanager
def blaming(node: Node) -> Iterator[None]:
    try:
        yield
    except PlaitError as error:
        blame(node, error)
        raise
