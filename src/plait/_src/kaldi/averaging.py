"""Scaling and adding whole networks: their parameters, and how much their statistics count for."""

from __future__ import annotations

import numpy as np

from plait._src.kaldi.components import BatchNorm, Component
from plait._src.kaldi.learned import store_of
from plait._src.kaldi.network import Network
from plait._src.kaldi.tokens import Array


def scale(network: Network, factor: float) -> None:
    for leaf in network._leaves() if factor != 1 else ():
        leaf.scale_statistics(factor)
        for parameter in leaf.parameters():
            store_of(parameter).write(parameter * factor if factor else 0)


def _form(component: Component) -> list[object]:
    """All that decides the shapes of its parameters and its statistics."""
    form: list[object] = [x.shape for x in component.parameters()]
    for leaf in component.leaves():
        divisions = [getattr(leaf, name, None) for name in ("block_dim", "num_heads", "cell_dim")]
        form += [leaf.type_name, leaf.input_dim, leaf.output_dim, len(leaf.taps), *divisions]
    return form


def mismatch(network: Network, other: Network) -> str:
    """Why the second cannot be added to the first, if it cannot. Components are paired by position."""
    ours, theirs = network._components, other._components
    if len(ours) != len(theirs):
        return f"it has {len(theirs)} components, and the first model has {len(ours)}"
    for (name, component), (other_name, counterpart) in zip(ours.items(), theirs.items(), strict=True):
        if _form(component) != _form(counterpart):
            return f"its component {other_name!r}, {counterpart}, does not fit the first model's {name!r}, {component}"
    return ""


def absorb(network: Network, other: Network, weight: float) -> None:
    """Add `weight` times a network that has no `mismatch`, and that is scaled in the process."""
    scale(other, weight)
    for leaf, counterpart in zip(network._leaves(), other._leaves(), strict=True):
        leaf.absorb_statistics(counterpart)
        for parameter, addend in zip(leaf.parameters(), counterpart.parameters(), strict=True):
            store_of(parameter).write(parameter + addend)
    # Only there are statistics compiled into programs.
    if any(isinstance(leaf, BatchNorm) and leaf.test_mode for leaf in network._leaves()):
        network._changed()


def parameters_by_component(network: Network) -> dict[str, Array]:
    """A vector for each component that is trained."""
    return {
        name: np.concatenate([x.ravel() for x in component.parameters()], dtype=np.float64)
        for name, component in network._components.items()
        if component.is_updatable
    }
