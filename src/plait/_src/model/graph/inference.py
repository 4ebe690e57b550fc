"""Inferring shapes, axes and element types, through blocks and around cycles.

While an operand is only a guess, a rule's errors are withheld and no parameter is settled. A cycle is iterated on
guesses until it is stable, and only then checked.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from plait._src.base.errors import PlaitError, ShapeError
from plait._src.engine.ir.traversal import components, is_cycle
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.describing import blame, origin, unpaired_frames
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.node import Node, is_delay, sources, step_order
from plait._src.model.graph.operation import Operand, UnpairedFrames, source_of
from plait._src.model.graph.promotion import is_discrete, is_real
from plait._src.model.graph.variable import Variable

_SPARE_ROUNDS = 16
"""A fact needs a round for each delay that it crosses. Shapes that still change after these never settle."""


def infer_graph(roots: Iterable[Variable], until: Iterable[Variable] = ()) -> None:
    """Bring everything above `roots` up to date, short of the variables `until`, which already are."""
    current = set(until)

    def stale_sources(variable: Variable) -> Sequence[Variable]:
        return () if variable in current else sources(variable)

    for members in components(roots, stale_sources):
        if is_cycle(members, stale_sources):
            _infer_cycle(step_order(members))
        elif members[0] not in current:
            _refresh(members[0], None)


def infer_node(node: Node) -> None:
    """For a new node, whose operands are up to date."""
    _apply_rules(node, any(x._shape_is_guess for x in node.inputs), any(x._axes_are_guess for x in node.inputs))


def _refresh(variable: Variable, guessing: tuple[bool, bool] | None) -> None:
    if (meaning := variable._alias) is not None:
        variable._shape, variable._dtype, variable._axes = meaning._shape, meaning._dtype, meaning._axes
        variable._is_sparse, variable._needs_gradient = meaning._is_sparse, meaning._needs_gradient
        variable._dialect = meaning._dialect
        variable._shape_is_guess, variable._axes_are_guess = guessing or (
            meaning._shape_is_guess,
            meaning._axes_are_guess,
        )
    elif variable._node is not None:
        _apply_rules(variable._node, *guessing) if guessing else infer_node(variable._node)


def _apply_rules(node: Node, shapes_are_guesses: bool, axes_are_guesses: bool) -> None:
    operation, inputs = node.operation, node.inputs
    dialect = max([x._dialect for x in inputs], default=node.dialect)
    for output in node.outputs:
        output._dialect = dialect
    if (declared := operation.declared_outputs(node, shapes_are_guesses or axes_are_guesses)) is not None:
        for output, model in zip(node.outputs, declared, strict=True):
            output._shape, output._dtype, output._axes = model._shape, model._dtype, model._axes
            output._needs_gradient, output._name = model.needs_gradient, model.name or node.name
            output._shape_is_guess = shapes_are_guesses or model._shape is None
            output._axes_are_guess = axes_are_guesses or model._axes is None
        return
    try:
        dtypes = operation.dtypes(*inputs)
        shapes, axes = _shapes(node, shapes_are_guesses), _axes(node, axes_are_guesses)
        if not shapes_are_guesses and not node.is_cntk:
            operation.refuse_mistakes(*inputs)
    except PlaitError as error:
        blame(node, error)
        raise
    is_sparse, needs_gradient = operation.is_sparse(*inputs), operation.needs_gradient(*inputs)
    for output, shape, dtype in zip(node.outputs, shapes, dtypes, strict=True):
        output._shape, output._dtype, output._axes = shape, dtype, axes
        output._is_sparse, output._needs_gradient = is_sparse, needs_gradient and not is_discrete(output)
        output._shape_is_guess, output._axes_are_guess = (
            shapes_are_guesses or shape is None,
            axes_are_guesses or axes is None,
        )


def _shapes(node: Node, are_guesses: bool) -> Sequence[Dims | None]:
    if None not in (known := [x._shape for x in node.inputs]):
        try:
            return node.operation.shapes(*[Operand(x, not are_guesses) for x in node.inputs])
        except PlaitError:
            if not are_guesses:
                raise
    return [node.operation.guess_shape(*known)] * len(node.outputs)


def _axes(node: Node, are_guesses: bool) -> Axes | None:
    try:
        axes = node.operation.dynamic_axes(*node.inputs)
    except PlaitError as error:
        if are_guesses:
            return None
        if isinstance(error, UnpairedFrames):
            raise unpaired_frames(node) from None
        raise
    return axes if axes or None not in [x._axes for x in node.inputs] else None


def _infer_cycle(members: list[Variable]) -> None:
    inside = set(members)
    outside = [x for member in members for x in sources(member) if x not in inside]
    delays = list(filter(is_delay, members))
    rounds = len(delays) + _SPARE_ROUNDS
    _guess_cycle(members, outside, rounds)
    unknown_shapes = any(x._shape_is_guess for x in outside) or any(member._shape is None for member in members)
    unknown_axes = any(x._axes_are_guess for x in outside) or not any(x._axes for x in (*members, *outside))
    if not unknown_axes:
        # A clash leaves the axes after it unknown. It must speak first, or the delay would miss a sequence.
        for member in members:
            if member._axes is None and len({x._axes for x in sources(member) if x.has_sequence_axis()}) > 1:
                _refresh(member, (True, False))
    if _iterate(members, (unknown_shapes, unknown_axes), rounds) or unknown_shapes:
        return
    _guess_cycle(members, outside, 1)  # Start again, to show the first change and not a late one.
    before = [x.shape for x in delays]
    _iterate(members, (True, True), 1)
    changes = [(x, old) for x, old in zip(delays, before, strict=True) if x.shape != old]
    raise ShapeError(
        "the state of this recurrence changes its shape from step to step",
        at=next(x._node.location for x in delays or members if x._node),
        notes=[f"it goes from {old} to {x.shape}, {origin(sources(x)[0])}" for x, old in changes[:1]],
        hint="A step must return a state of the shape that it was given.",
    )


def _guess_cycle(members: list[Variable], outside: list[Variable], rounds: int) -> None:
    """Spread what the values from outside imply, then assume the rest."""
    declared_axes = max((member._axes or () for member in members), key=len)
    for member in members:
        member._shape = member._axes = member._dtype = None
        member._dialect = Dialect.UNSTATED
    _iterate(members, (True, True), rounds)
    for member in members:
        if member._shape is None and member._alias is None and member._node is not None:
            member._shape = member._node.operation.seed_shape(*(x._shape for x in member._node.inputs))
        # A generator has no sequence among its inputs: only its placeholder says which axis it runs along.
        if len(member._axes or ()) < len(declared_axes):
            member._axes = declared_axes
    _iterate(members, (True, True), rounds)
    # Integers have spread by now to every state that holds them, so what is left is real, as a counter is.
    reals = sorted(filter(is_real, outside), key=lambda x: source_of(x).is_constant)
    untyped = [member for member in members if member._dtype is None]
    if reals and untyped:
        for member in untyped:
            member._dtype = reals[0]._dtype
        _iterate(members, (True, True), rounds)


def _iterate(members: list[Variable], guessing: tuple[bool, bool], rounds: int) -> bool:
    """Apply the rules until nothing changes, and say whether that happened. What is known is never forgotten."""
    for _ in range(rounds):
        before = list(map(_facts, members))
        for member, (shape, axes, dtype, *_) in zip(members, before, strict=True):
            _refresh(member, guessing)
            member._shape = shape if member._shape is None else member._shape
            member._axes = axes if member._axes is None else member._axes
            member._dtype = dtype if member._dtype is None else member._dtype
        if before == list(map(_facts, members)):
            return True
    return False


def _facts(x: Variable) -> tuple[Any, ...]:
    # NumPy reads None as float64, even in a comparison.
    return x._shape, x._axes, x._dtype, x._dtype is None, x._needs_gradient, x._dialect
