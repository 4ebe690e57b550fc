"""Stepping through a model, and switches for looking into one.

`debug_model` stops at a prompt for each value and gradient. The switches are there for CNTK's scripts, and change no
result. All these names are in `plait.debugging` too.
"""

from plait._src.model.debugging.debug import (
    debug_model,
    save_as_legacy_model,
    set_checked_mode,
    set_computation_network_trace_level,
    set_node_timing,
)

__all__ = [
    "debug_model",
    "save_as_legacy_model",
    "set_checked_mode",
    "set_computation_network_trace_level",
    "set_node_timing",
]
