"""Looking into a model: its schedule, its values, its first NaN, and where its time goes.

`dump_function` lists the operations, and `explain` what they compile to. `debug_model` stops at each value and
gradient, and `set_nan_check` names the line that first makes a NaN or an infinity. `Profile` times the kernels by
source line.
"""

from plait._src.cntk.switches import force_deterministic
from plait._src.engine.runtime.watching import set_nan_check
from plait._src.model.debugging.debug import (
    debug_model,
    save_as_legacy_model,
    set_checked_mode,
    set_computation_network_trace_level,
    set_node_timing,
)
from plait._src.model.debugging.dumps import dump_function, dump_signature
from plait._src.model.debugging.profile import Profile, ProfileRow
from plait._src.model.debugging.profiler import disable_profiler, enable_profiler, start_profiler, stop_profiler
from plait._src.model.graph.explaining import explain
from plait.debugging import debug, profiler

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
