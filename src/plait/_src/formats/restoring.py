"""Giving an existing graph the values of a stored one, which another run, or CNTK, may have built."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait._src.base.errors import PlaitError
from plait._src.formats.loading import build_graph, draws_of
from plait._src.formats.matching import Mismatch, paired_values
from plait._src.formats.records import FunctionRecord, Leaf, StoredModel, interpreting
from plait._src.formats.saving import Recorder
from plait._src.formats.stored_numbers import check_survives
from plait._src.formats.wiring import Wiring
from plait._src.model.graph.node import Node, draws_made
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Kind

_CURE = (
    "Restoring needs the network that was saved, which load_model gives. To start another network from its values, "
    "use save_weights and load_weights, or copy each parameter's value."
)


def restore(root: Node, stored: StoredModel) -> None:
    """Nothing is overwritten unless everything fits."""
    recorder = Recorder(root)
    ours = Wiring(recorder)
    with interpreting():
        theirs = Wiring(stored)
        try:
            pairs = _paired_values(ours, theirs)
        except Mismatch as difference:
            difference.hint = _CURE
            raise
        generators = [
            (node, int(call.attributes["rngSeed"]), draws_of(call))
            for own, call in _paired(_random(ours), _random(theirs))
            if isinstance(node := recorder.origins[own.uid], Node)
        ]
    for own, leaf in pairs:
        _check_survives(own, leaf)
    for own, leaf in pairs:
        # Setting a constant recompiles whatever it was folded into, so one that is right is left alone.
        is_right = own.kind is Kind.CONSTANT and np.all(np.asarray(own.value, own.dtype) == leaf.value)
        if isinstance(own.variable, Stored) and not is_right:
            own.variable.set_value(leaf.value)
    for node, seed, draws in generators:
        node.change_settings(**{node.operation.settable["rngSeed"]: seed})
        draws_made(node).write(draws)


def _paired_values(ours: Wiring, theirs: Wiring) -> list[tuple[Leaf, Leaf]]:
    wanted, found = (sum(x.kind is Kind.PARAMETER for x in side.leaves) for side in (ours, theirs))
    if wanted != found:
        raise Mismatch(f"it has {found} parameters, and this network has {wanted}")
    try:
        return paired_values(ours, theirs)
    except Mismatch as difference:
        # Another writer spells many settings in other ways. Loading the model and recording it gives it our spelling.
        try:
            respelled = Recorder(build_graph(theirs.model, ""))
        except PlaitError:
            raise difference from None
    return paired_values(ours, Wiring(respelled))


def _check_survives(own: Leaf, leaf: Leaf) -> None:
    try:
        check_survives(np.asarray(leaf.value), np.asarray(own.value).dtype)
    except PlaitError as error:
        error.message = f"its value for {own.name or own.uid!r} does not fit: {error.message}"
        raise


def _paired(
    ours: Sequence[FunctionRecord], theirs: Sequence[FunctionRecord]
) -> list[tuple[FunctionRecord, FunctionRecord]]:
    return list(zip(ours, theirs, strict=True)) if [x.op for x in ours] == [x.op for x in theirs] else []


def _random(wiring: Wiring) -> list[FunctionRecord]:
    return [x for x in wiring.calls if "rngSeed" in x.attributes]
