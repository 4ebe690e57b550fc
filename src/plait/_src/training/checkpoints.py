"""A trainer's checkpoint: a model file, and beside it a `.ckp` file with the learners' and the caller's state."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.files import FilePath, as_path, read_bytes, reading
from plait._src.base.outputs import current_versions, replacing_together
from plait._src.engine.ir.traversal import postorder
from plait._src.engine.runtime.workers import Workers
from plait._src.formats.dictionary import decode, encode, read_dictionary
from plait._src.formats.models import model_dictionary, restore_from_dictionary
from plait._src.model import ops
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.facts import node_of, operands_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.histories import Histories
from plait._src.model.graph.node import is_delay, sources
from plait._src.model.graph.variable import Variable
from plait._src.training.custom_learners import UserLearner
from plait._src.training.distributed import DistributedLearner, local_learner, local_state
from plait._src.training.evaluation.criteria import counted_variable
from plait._src.training.learner import Learner, well_formed

_DELAYS_KEY, _WORKERS_KEY = "plait_delays", "plait_other_workers"
_COUNTS_KEY = "plait_user_learners"
"""A user learner that saves a state of its own need not include its counts and its schedule."""
_PARAMETERS_KEY = "plait_parameters_checksum"
_COUNTS = "sample_count", "sweepCount", "minibatchCount"


def checkpoint_graph(model: Function | None, criteria: Sequence[Variable]) -> Function:
    """The graph that CNTK saves, and insists on when it restores: the model, and each criterion with its sum."""
    outputs: list[Any] = [] if model is None else list(model.outputs)
    for criterion, name in zip(criteria, ("aggregateLoss", "aggregateEvalMetric"), strict=False):
        has_samples = bool(criterion.dynamic_axes)
        outputs.append(criterion)
        if has_samples:
            outputs.append(ops.reduce_sum(criterion, Axis.all_axes(), name=name))
        elif (counted := _counted_in_file(criterion)) not in outputs:
            outputs.append(counted)
    return ops.combine(outputs)


def _counted_in_file(criterion: Variable) -> Variable:
    return counted_variable(criterion, operands_of)


class _Files:
    def __init__(self, path: FilePath) -> None:
        self.model = as_path(path)
        self.state = Path(f"{self.model}.ckp")

    def current(self) -> list[Path]:
        return current_versions([self.model, self.state])

    def read(self) -> list[bytes]:
        return [read_bytes(path) for path in self.current()]

    def write(self, model: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        with replacing_together() as files:
            for path, contents in (self.model, model), (self.state, state):
                with files.open(path) as file:
                    file.writelines(encode(contents))


class SavedState(NamedTuple):
    """Worker 0's external state, and the counts of the learner that has seen the most."""

    external: dict[str, Any]
    samples: int
    sweeps: int
    minibatches: int


def saved_state(path: FilePath) -> SavedState | None:
    """None unless both files exist."""
    files = _Files(path).current()
    if not all(file.is_file() for file in files):
        return None
    state = read_dictionary(files[1])
    with reading(files[1]), well_formed("it"):
        learners = [*map(local_state, state["Learners"]), *state.get(_COUNTS_KEY, ())]
        counts = [[int(learner.get(key, 0)) for key in _COUNTS] for learner in learners]
        return SavedState(dict(state["ExternalState"]), *max(counts))


def _checksum_of_parameters(model: Mapping[str, Any]) -> int:
    """It does not depend on their order or names, so the model may be saved again over the checkpoint's."""
    arrays = [leaf["value"] for leaf in model["inputs"] if leaf["needs_gradient"] and "value" in leaf]
    return sum(zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data) for array in arrays)


class Checkpointer:
    """Worker 0 alone touches the files, so the others need not see them.

    Each worker has its own part: the caller's state, and that of the sequences which its next minibatch continues.
    """

    def __init__(
        self,
        model: Function | None,
        criteria: Sequence[Variable],
        learners: Sequence[Learner | DistributedLearner],
        histories: Histories,
        workers: Workers,
    ) -> None:
        self._graph, self._learners = checkpoint_graph(model, criteria), learners
        self._delays = [node_of(x) for x in postorder(self._graph.outputs, sources) if is_delay(x)]
        self._histories, self._workers = histories, workers
        self._user_learners = [x for x in map(local_learner, learners) if isinstance(x, UserLearner)]

    def save(self, path: FilePath, external: Mapping[str, Any]) -> None:
        if not isinstance(external, Mapping):
            raise ArgumentError(f"external_state must be a dict, not {type(external).__name__}")
        files, own = _Files(path), dict[str, Any](ExternalState=external)
        if any(delays := self._histories.saved(self._delays)):
            own[_DELAYS_KEY] = delays
        others = self._workers.to_main(b"".join(encode(own)) if self._workers.rank else b"")[1:]

        def write() -> None:
            saved = [learner.create_checkpoint() for learner in self._learners]
            state = {"Version": 1, "DistributedState": {}, "Learners": saved, **own}
            if self._user_learners:
                state[_COUNTS_KEY] = list(map(Learner.create_checkpoint, self._user_learners))
            if others:
                state[_WORKERS_KEY] = list(map(decode, others))
            model = model_dictionary(self._graph)
            state[_PARAMETERS_KEY] = _checksum_of_parameters(model)
            files.write(model, state)

        self._workers.on_main("the writing of a checkpoint", write, is_brief=True)

    def restore(self, path: FilePath) -> dict[str, Any]:
        """Nothing changes unless both files fit."""
        files = _Files(path)
        contents = self._workers.on_main("restore_from_checkpoint", files.read, is_brief=True)
        with reading(files.model):
            model = decode(contents[0], keeps_version=True)
        with reading(files.state):
            state = decode(contents[1])
        with reading(files.state, "restore from"), well_formed("it"):
            if _PARAMETERS_KEY in state and state[_PARAMETERS_KEY] != _checksum_of_parameters(model):
                raise DataError(
                    f"it was saved with other parameters than those in {str(files.model)!r}",
                    hint="Copy both files of one checkpoint. To change the parameters, set them after restoring.",
                )
            parts = [state, *state.get(_WORKERS_KEY, ())]
            own = parts[self._workers.rank if len(parts) == self._workers.size else 0]
            external, delays = dict(own["ExternalState"]), list(map(_checked_frames, own.get(_DELAYS_KEY, ())))
            if len(saved := state["Learners"]) != len(self._learners):
                raise DataError(f"it holds {len(saved)} learners, and the trainer has {len(self._learners)}")
            pairs = [
                (learner, each if isinstance(learner, DistributedLearner) else local_state(each))
                for learner, each in zip(self._learners, saved, strict=True)
            ]
            for learner, checkpoint in pairs:
                learner._prepare_restore(checkpoint)
            counts = list(map(UserLearner._prepare_restore, self._user_learners, state.get(_COUNTS_KEY, ())))
        with reading(files.model, "restore from"):
            restore_from_dictionary(self._graph, model)
        for restore_counts in counts:
            restore_counts()
        for learner, checkpoint in pairs:
            learner.restore_from_checkpoint(checkpoint)
        self._histories.restore(self._delays, delays if len(delays) == len(self._delays) else ())
        return external


def _checked_frames(saved: Sequence[Any]) -> list[Any]:
    """A delay's last frames, and for each whether its sequence had begun."""
    if not saved:
        return []
    frames, present = (np.asarray(array, getattr(array, "dtype", float)) for array in saved)
    if present.ndim != 2 or frames.shape[:2] != present.shape:
        raise ValueError("a delay's frames do not match their flags")
    return [frames, present]
