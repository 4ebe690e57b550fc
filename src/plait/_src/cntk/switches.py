"""The switches that CNTK's scripts import from its native module."""

from __future__ import annotations

from plait._src.engine.runtime.devices import DeviceKind as _DeviceKind
from plait._src.engine.runtime.world import world as _world
from plait._src.model.graph import defaults as _defaults
from plait._src.model.graph import initializers as _initializers

DeviceKind_CPU, DeviceKind_GPU = _DeviceKind.CPU, _DeviceKind.GPU


def reset_random_seed(value: int = 0) -> None:
    """Restart, from `value`, the seeds that initializers, dropout and random operations take when given none.

    Each takes the next number, so what is built after two such calls draws the same values.

    Example:
        >>> def weights():
        ...     P.cntk_py.reset_random_seed(7)
        ...     return P.layers.Dense(2)(P.input_variable(3)).W.value
        >>> np.array_equal(weights(), weights())
        True
    """
    _initializers.restart_seeds(value)


def set_fixed_random_seed(value: int) -> None:
    """Give the one seed `value` to everything random that is given none, until `reset_random_seed`.

    Layers of the same shape then start with the same weights. To repeat a run, `reset_random_seed` is enough.

    Example:
        >>> P.cntk_py.set_fixed_random_seed(7)
        >>> P.cntk_py.generate_random_seed(), P.cntk_py.generate_random_seed()
        (7, 7)
        >>> P.cntk_py.reset_random_seed()
    """
    _initializers.restart_seeds(value, fixed=True)


def force_deterministic(seed: int) -> None:
    """Give the one `seed` to everything random that is given none, as `cntk_py.set_fixed_random_seed` does.

    That lasts until `cntk_py.reset_random_seed`. Arithmetic always repeats exactly, and needs no switch.
    """
    set_fixed_random_seed(seed)


def is_random_seed_fixed() -> bool:
    """Whether `set_fixed_random_seed` is in force."""
    return _initializers.Seeds.are_fixed


def get_random_seed() -> int:
    """The seed that comes next, which this call does not use up."""
    return _initializers.Seeds.current


def generate_random_seed(per_worker_local_value: bool = False) -> int:
    """Take the next seed. With `per_worker_local_value`, no two workers get the same one."""
    seed = _initializers.next_seed()
    return seed * _world().size + _world().rank if per_worker_local_value else seed


def use_sparse_gradient_aggregation_in_data_parallel_sgd(enable: bool) -> None:
    """Ignore `enable`: workers send only the used rows of a table whenever that is cheaper."""


def force_deterministic_algorithms() -> None:
    """Ask for results that repeat exactly, which Plait's always do."""


def should_force_deterministic_algorithms() -> bool:
    """Always true, since Plait's results always repeat exactly."""
    return True


def always_allow_setting_default_device() -> None:
    """Allow the default device to change after its first use, which Plait always does."""


def allow_renaming_functions() -> None:
    """Allow assigning to the name of a function that has one already."""
    _defaults.set_global_option("allow_renaming_functions", True)
