"""A trainer's checkpoint: a model file, and beside it a `.ckp` file with the learners' and the caller's state.

Two files cannot be replaced at once. Both are first written whole under pending names, and then renamed, the model
first. So if only the `.ckp` is still pending, it belongs to the model in place, and the older `.ckp` does not.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from plait import ops
from plait.eval.criteria import counted_variable
from plait.formats.dictionary import read_dictionary, write_dictionary
from plait.formats.files import FilePath, as_path, reading
from plait.formats.models import model_dictionary, restore_from_dictionary
from plait.graph.axis import Axis
from plait.graph.function import Function
from plait.graph.variable import Variable
from plait.ir.errors import ArgumentError, DataError
from plait.train.distributed import DistributedLearner, local_learner
from plait.train.learner import Learner, well_formed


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
    return counted_variable(criterion, lambda x: x._node.inputs if x._node else ())


class _Files:
    def __init__(self, path: FilePath) -> None:
        self.model = as_path(path)
        self.state = Path(f"{self.model}.ckp")
        self._targets = self.model.resolve(), self.state.resolve()
        self.pending_model, self.pending_state = (x.with_name(f".{x.name}.pending") for x in self._targets)

    @property
    def is_half_renamed(self) -> bool:
        return self.pending_state.exists() and not self.pending_model.exists()

    def rename(self) -> None:
        self.pending_model.replace(self._targets[0])
        self.pending_state.replace(self._targets[1])

    def settle(self) -> None:
        """Leave nothing pending: finish a save that has replaced the model, and undo any other."""
        if self.is_half_renamed:
            self.pending_state.replace(self._targets[1])
        self.pending_state.unlink(missing_ok=True)
        self.pending_model.unlink(missing_ok=True)


def has_checkpoint(path: FilePath) -> bool:
    files = _Files(path)
    return files.model.is_file() and (files.state.is_file() or files.is_half_renamed)


def save_checkpoint(
    path: FilePath, graph: Function, learners: Sequence[Learner | DistributedLearner], external: Mapping[str, Any]
) -> None:
    if not isinstance(external, Mapping):
        raise ArgumentError(f"external_state must be a dict, not {type(external).__name__}")
    files = _Files(path)
    for file in files.model, files.state:
        if file.exists() and not file.is_file():
            raise DataError(f"cannot save to {str(file)!r}, which is not an ordinary file")
    saved = [learner.create_checkpoint() for learner in learners]
    files.settle()
    try:
        write_dictionary(model_dictionary(graph), files.pending_model)
        state = {"Version": 1, "DistributedState": {}, "Learners": saved, "ExternalState": external}
        write_dictionary(state, files.pending_state)
        files.rename()
    finally:
        files.settle()


def restore_checkpoint(
    path: FilePath, graph: Function, learners: Sequence[Learner | DistributedLearner]
) -> dict[str, Any]:
    """Nothing changes unless both files fit."""
    files = _Files(path)
    model = read_dictionary(files.model)
    state = read_dictionary(files.pending_state if files.is_half_renamed else files.state)
    with reading(files.state, "restore from"), well_formed("it"):
        saved, external = [x.get("localLearners", x) for x in state["Learners"]], dict(state["ExternalState"])
        if len(saved) != len(learners):
            raise DataError(f"it holds {len(saved)} learners, and the trainer has {len(learners)}")
        pairs = list(zip(map(local_learner, learners), saved, strict=True))
        for learner, checkpoint in pairs:
            learner._prepare_restore(checkpoint)
    with reading(files.model, "restore from"):
        restore_from_dictionary(graph, model)
    for learner, checkpoint in pairs:
        learner.restore_from_checkpoint(checkpoint)
    return external
