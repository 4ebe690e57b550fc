"""What scripts and libraries call in CNTK's native module, where no public function does the same."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from plait._src.base.errors import ArgumentError, entry_point
from plait._src.model.graph.function import Function
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.upward import late
from plait._src.training.custom_learners import graph_learner
from plait._src.training.learner import Learner


@entry_point
def universal_learner(parameters: Iterable[Parameter], gradients: Iterable[Constant], update: Function) -> Learner:
    """Like `universal`, for an `update` that is built already. In it, `gradients` stand for the summed gradients."""
    listed, stand_ins = list(parameters), list(gradients)
    if len(listed) != len(stand_ins):
        raise ArgumentError(f"there are {len(listed)} parameters, but {len(stand_ins)} gradients")
    for parameter, stand_in in zip(listed, stand_ins, strict=True):
        if not isinstance(stand_in, Constant) or stand_in.shape != parameter.shape:
            raise ArgumentError(f"the gradient of {parameter!r} must be a constant of its shape, not {stand_in!r}")
    if not isinstance(update, Function):
        raise ArgumentError(f"the update must be a graph of assignments, not {update!r}")

    def on_gradients(_: Sequence[Parameter], given: Sequence[Constant]) -> Function:
        return update.clone("share", dict(zip(stand_ins, given, strict=True)))

    return graph_learner(on_gradients, listed, is_plain=False)


def constant_initializer(value: float = 0.0) -> float:
    """An `init` that fills a parameter with one number."""
    return float(value)


@entry_point
def set_max_num_cputhreads(count: int) -> None:
    """Limit the threads of what is compiled from now on, as PLAIT_THREADS does. 0 means one for each processor."""
    if count < 0:
        raise ArgumentError(f"the number of threads cannot be {count}")
    processors = late("engine.backends.processors").usable_processors()
    os.environ["PLAIT_THREADS"] = str(min(count or processors, processors))


def get_max_num_cputhreads() -> int:
    """The number of threads that compiled programs may use."""
    count: int = late("engine.backends.cpu.threads").thread_count()
    return count


def tuning_hint(*settings: object) -> None:
    """Do nothing. In CNTK this tunes or traces the engine, and changes no result."""


def enable_node_timing() -> None:
    """The same as `debugging.set_node_timing(True)`."""
    late("model.debugging.debug").set_node_timing(True)
