"""Noticing a cell that was written for the other order of arguments.

PyTorch's cells take (x, state), and Plait's (state, x). Where both have one shape, a swap runs and computes something
else. Only the names give it away, and they prove nothing, so this warns.
"""

from __future__ import annotations

from collections.abc import Sequence

from plait._src.base.location import warn_at_user_line

_OF_INPUTS = frozenset({"x", "xt", "x_t", "input", "inputs", "frame"})
_OF_STATES = frozenset({"h", "hx", "h_prev", "prev_h", "hidden", "state", "states", "carry"})


def warn_if_swapped(caller: str, names: Sequence[str], *, state_is_first: bool) -> None:
    """`names` are those of the cell's arguments."""
    if len(names) < 2:
        return
    if state_is_first:
        order = "(state, x)"
        is_swapped = names[0] in _OF_INPUTS and not _OF_STATES.isdisjoint(names[1:])
    else:
        order = "(x, state)"
        is_swapped = names[0] in _OF_STATES and names[1] in _OF_INPUTS
    if is_swapped:
        warn_at_user_line(
            f"{caller} calls its cell with {order}, and this one takes ({', '.join(names)}). "
            "Swap its arguments or, if their order is right, rename them."
        )
