"""The switches that CNTK's scripts import from its native module.

`reset_random_seed` and its relatives control the seeds of everything random that is given none. Several of the others
do nothing, because Plait always does what they ask for.

`DeviceKind_CPU` and `DeviceKind_GPU` are the members of `DeviceKind`.
"""

from plait._src.base.trace_levels import get_trace_level, set_trace_level
from plait._src.cntk.switches import (
    DeviceKind_CPU,
    DeviceKind_GPU,
    allow_renaming_functions,
    always_allow_setting_default_device,
    force_deterministic_algorithms,
    generate_random_seed,
    get_random_seed,
    is_random_seed_fixed,
    reset_random_seed,
    set_fixed_random_seed,
    should_force_deterministic_algorithms,
    use_sparse_gradient_aggregation_in_data_parallel_sgd,
)
from plait._src.engine.runtime.values import Value
from plait._src.engine.runtime.views import NDArrayView
from plait._src.training.progress.writer import ProgressWriter

__all__ = [
    "DeviceKind_CPU",
    "DeviceKind_GPU",
    "NDArrayView",
    "ProgressWriter",
    "Value",
    "allow_renaming_functions",
    "always_allow_setting_default_device",
    "force_deterministic_algorithms",
    "generate_random_seed",
    "get_random_seed",
    "get_trace_level",
    "is_random_seed_fixed",
    "reset_random_seed",
    "set_fixed_random_seed",
    "set_trace_level",
    "should_force_deterministic_algorithms",
    "use_sparse_gradient_aggregation_in_data_parallel_sgd",
]
