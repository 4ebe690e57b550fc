"""Looking into a model: its schedule, its values, its first NaN, and where its time goes."""

from plait import cntk_py as _switches
from plait.debugging import debug, profiler
from plait.debugging._dumps import dump_function, dump_signature
from plait.debugging._profile import Profile, ProfileRow
from plait.debugging.debug import (
    debug_model,
    save_as_legacy_model,
    set_checked_mode,
    set_computation_network_trace_level,
    set_node_timing,
)
from plait.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler
from plait.graph.explaining import explain
from plait.runtime.watching import set_nan_check

__all__ = [
    "Profile",
    "ProfileRow",
    "debug",
    "debug_model",
    "disable_profiler",
    "dump_function",
    "dump_signature",
    "enable_profiler",
    "explain",
    "force_deterministic",
    "profiler",
    "save_as_legacy_model",
    "set_checked_mode",
    "set_computation_network_trace_level",
    "set_nan_check",
    "set_node_timing",
    "start_profiler",
    "stop_profiler",
]


def force_deterministic(seed: int) -> None:
    """Fix the seed of everything random that was given none. Arithmetic always repeats exactly."""
    _switches.set_fixed_random_seed(seed)
