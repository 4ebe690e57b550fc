"""Giving an existing graph the values of a stored one, which another run, or CNTK, may have built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from plait._src.base.errors import DataError
from plait._src.formats.codes import Op
from plait._src.formats.loading import draws_of
from plait._src.formats.records import Call, Leaf, StoredModel, interpreting
from plait._src.formats.saving import Recorder
from plait._src.model.graph.facts import location_of
from plait._src.model.graph.node import Node, draws_made
from plait._src.model.graph.variable import Kind, Stored

_OVERWRITTEN = {Op.BatchNormalization: slice(3, None), Op.Assign: slice(1)}


def restore(root: Node, stored: StoredModel) -> None:
    """Nothing is overwritten unless everything fits."""
    recorder = Recorder(root)
    ours = recorder.model.walk()
    with interpreting():
        theirs = stored.walk()
        pairs = [*_parameter_pairs(ours, theirs), *_constant_pairs(ours, theirs)]
        generators = [
            (node, int(call.attributes["rngSeed"]), draws_of(call))
            for own, call in _paired(_random(ours), _random(theirs))
            if isinstance(node := recorder.origins[own.uid], Node)
        ]
    for own, leaf in pairs:
        # Setting a constant recompiles whatever it was folded into, so one that is right is left alone.
        is_right = own.kind is Kind.CONSTANT and np.all(np.asarray(own.value, own.dtype) == leaf.value)
        if isinstance(own.variable, Stored) and not is_right:
            own.variable.set_value(leaf.value)
    for node, seed, draws in generators:
        node.change_settings(**{node.operation.settable["rngSeed"]: seed})
        draws_made(node).write(draws)


def _paired(ours: Sequence[Call], theirs: Sequence[Call]) -> list[tuple[Call, Call]]:
    return list(zip(ours, theirs, strict=True)) if [x.op for x in ours] == [x.op for x in theirs] else []


def _random(items: Sequence[Call | Leaf]) -> list[Call]:
    return [x for x in items if isinstance(x, Call) and "rngSeed" in x.attributes]


def _leaves(items: Sequence[Call | Leaf], kind: Kind) -> list[Leaf]:
    return [x for x in items if isinstance(x, Leaf) and x.kind is kind]


def _by_name_and_shape(leaves: Sequence[Leaf]) -> dict[Hashable, Leaf]:
    """Leaves that agree in both are told apart by their order, and by how many there are."""
    totals, seen = Counter((x.name, x.shape) for x in leaves), Counter[Hashable]()
    keyed: dict[Hashable, Leaf] = {}
    for leaf in leaves:
        seen[key := (leaf.name, leaf.shape)] += 1
        keyed[key, seen[key], totals[key]] = leaf
    return keyed


def _parameter_pairs(ours: Sequence[Call | Leaf], theirs: Sequence[Call | Leaf]) -> list[tuple[Leaf, Leaf]]:
    wanted, found = _leaves(ours, Kind.PARAMETER), _leaves(theirs, Kind.PARAMETER)
    if (keys := _by_name_and_shape(wanted)).keys() == (keyed := _by_name_and_shape(found)).keys():
        return [(leaf, keyed[key]) for key, leaf in keys.items()]
    hint = "Restoring needs the network that was saved. To get that network, use load_model."
    if len(wanted) != len(found):
        raise DataError(f"it has {len(found)} parameters, and this network has {len(wanted)}", hint=hint)
    for own, leaf in zip(wanted, found, strict=True):
        if own.shape != leaf.shape:
            raise DataError(
                f"its parameter {leaf.name or leaf.uid!r} has shape {leaf.shape}, "
                f"where this network's {own.name or own.uid!r} has {own.shape}",
                at=location_of(own.variable) if own.variable else None,
                hint=hint,
            )
    return list(zip(wanted, found, strict=True))


def _constant_pairs(ours: Sequence[Call | Leaf], theirs: Sequence[Call | Leaf]) -> list[tuple[Leaf, Leaf]]:
    if _structure(ours) == _structure(theirs):
        return list(zip(_leaves(ours, Kind.CONSTANT), _leaves(theirs, Kind.CONSTANT), strict=True))
    # The two spell some operations differently, so the bare numbers within those cannot be paired, and need not be.
    wanted, found = (_by_name_and_shape(_significant_constants(items)) for items in (ours, theirs))
    overwritten = _overwritten(ours)
    for key, leaf in wanted.items():
        if leaf.uid in overwritten and key not in found:
            raise DataError(f"it has no value for this network's {leaf.name or leaf.uid!r}, of shape {leaf.shape}")
    return [(leaf, found[key]) for key, leaf in wanted.items() if key in found]


def _structure(items: Sequence[Call | Leaf]) -> list[Hashable]:
    return [x.op if isinstance(x, Call) else (x.kind, x.value is not None and x.shape) for x in items]


def _overwritten(items: Sequence[Call | Leaf]) -> set[str]:
    calls = [x for x in items if isinstance(x, Call)]
    return {uid for call in calls if call.op in _OVERWRITTEN for uid in call.inputs[_OVERWRITTEN[call.op]]}


def _significant_constants(items: Sequence[Call | Leaf]) -> list[Leaf]:
    overwritten = _overwritten(items)
    return [x for x in _leaves(items, Kind.CONSTANT) if x.name or x.shape not in ((), (1,)) or x.uid in overwritten]
