"""`Trainer`: a model, its loss and its learners."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat, overload

from plait._src.base.errors import ArgumentError, GraphError, UnsupportedError, entry_point
from plait._src.base.files import FilePath
from plait._src.base.interrupts import holding_signals
from plait._src.base.memos import cached_property
from plait._src.engine.ir.geometry import BATCH_SIZE
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.devices import DeviceDescriptor, DeviceKind, current_device, running_on
from plait._src.engine.runtime.executable import Figure, on_host
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.engine.runtime.values import MinibatchData
from plait._src.engine.runtime.workers import Workers
from plait._src.model.graph.describing import origin
from plait._src.model.graph.evaluation import arguments_of, as_batch, leaves_of
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.feeding import Feeder, Situation
from plait._src.model.graph.function import Feed, Function, as_variables
from plait._src.model.graph.histories import Histories
from plait._src.model.graph.node import leaves_under
from plait._src.model.graph.results import as_requests, keyed_as_asked
from plait._src.model.graph.stored import Parameter
from plait._src.model.graph.variable import Variable
from plait._src.training.custom_learners import UserLearner
from plait._src.training.distributed import DistributedLearner, local_learner
from plait._src.training.evaluation.criteria import as_applied, as_criterion
from plait._src.training.evaluation.evaluator import Evaluator
from plait._src.training.learner import Learner
from plait._src.training.ledger import Ledger, Outcome
from plait._src.training.parallel.peers import peers_for
from plait._src.training.progress.writer import ProgressWriter, as_writers, average
from plait._src.training.step import Condition, TrainingStep

if TYPE_CHECKING:
    from plait._src.training.checkpoints import Checkpointer


class Trainer:
    """Trains a model. Each minibatch is one compiled program: forward, backward and the learners' updates.

    As a rule, a new learning rate, batch size or sequence length compiles nothing. With distributed learners, every
    worker makes the same calls, and the figures are those of all workers together. `fit` runs the loop in one call.

    Args:
        model: The network, applied to its inputs, which checkpoints keep with the criterion. It may be None.
        criterion: A loss, a pair of a loss and a metric (which may be None), or a function with those outputs. The
            loss is minimized, and the metric is only reported.
        parameter_learners: A learner, or several for different parameters. Those that none covers stay as they are.
        progress_writers: What to report to, such as a `logging.ProgressPrinter`, or a list of them.

    Example:
        >>> x, y = P.input_variable(1), P.input_variable(1)
        >>> model = P.layers.Dense(1)(x)
        >>> trainer = P.Trainer(model, P.squared_error(model, y), P.sgd(model.parameters, 0.25))
        >>> for _ in range(30):
        ...     _ = trainer.train_minibatch({x: [[-1], [1]], y: [[-1], [5]]})
        >>> round(model.W.value.item(), 3), round(model.b.value.item(), 3)
        (3.0, 2.0)
    """

    @entry_point
    def __init__(
        self,
        model: Function | Variable | None,
        criterion: Function | Variable | Sequence[Function | Variable | None],
        parameter_learners: Learner | DistributedLearner | Sequence[Learner | DistributedLearner],
        progress_writers: ProgressWriter | Iterable[ProgressWriter] | None = None,
    ) -> None:
        self._model = None if model is None else as_applied(model, "model")
        self._loss, self._metric = _loss_and_metric(criterion)
        self._criteria = [x.output for x in (self._loss, self._metric) if x is not None]
        self._criterion = criterion if isinstance(criterion, Function) else self._loss
        """The function whose arguments give the order of data in memory."""
        given = parameter_learners
        self._given_learners = tuple(given) if isinstance(given, Iterable) else (given,)
        self._learners = [local_learner(learner) for learner in self._given_learners]
        self._writers = as_writers(progress_writers)
        parts = [x for x in (self._loss, self._metric, self._model) if x is not None]
        leaves = dict.fromkeys(leaf for part in parts for leaf in leaves_under(node_of(part)))
        _check_learners(self._learners, self._loss.output, leaves)
        for learner in self._learners:
            learner._adapt_to(self._loss.output)
        self._arguments = [x for x in leaves if x.is_input]
        self._condition: Condition | None = None
        self._histories = Histories()
        self._feeders: dict[tuple[Variable, ...], Feeder] = {}
        self._steps: ProgramCache[TrainingStep] = ProgramCache()
        self._ledger = Ledger(self._learners, self._writers, self._histories)
        roots = [x for part in parts for x in part.outputs]
        self._peers = peers_for(self._given_learners, self._criteria, roots, self._writers)
        self._updates_in_python = bool(self._peers) or any(isinstance(x, UserLearner) for x in self._learners)
        self._workers = self._peers.workers if self._peers else Workers()
        self._reported: dict[tuple[Learner, str], float] = {}

    def __getstate__(self) -> dict[str, Any]:
        if self._peers:
            raise UnsupportedError("a distributed trainer cannot be copied", hint="Save a checkpoint instead.")
        return vars(self)

    @property
    def model(self) -> Function | None:
        """The model, if one was given."""
        return self._model

    @property
    def loss_function(self) -> Function:
        """The loss, which training minimizes."""
        return self._loss

    @property
    def evaluation_function(self) -> Function | None:
        """The metric, if there is one."""
        return self._metric

    @property
    def parameter_learners(self) -> tuple[Learner | DistributedLearner, ...]:
        """The learners, in the order given."""
        return self._given_learners

    # Training

    @overload
    def train_minibatch(
        self,
        arguments: Feed,
        outputs: None = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> bool: ...

    @overload
    def train_minibatch(
        self,
        arguments: Feed,
        outputs: Function | Variable | Iterable[Function | Variable],
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> tuple[bool, dict[Any, Any]]: ...

    @entry_point
    def train_minibatch(
        self,
        arguments: Feed,
        outputs: Function | Variable | Iterable[Function | Variable] | None = None,
        device: DeviceDescriptor | None = None,
        is_sweep_end: bool | None = None,
    ) -> bool | tuple[bool, dict[Any, Any]]:
        """Update the parameters from one minibatch, with dropout and batch normalisation in training mode.

        After Ctrl-C the minibatch has been either wholly applied and counted, or not at all.

        Args:
            arguments: A batch for each input, in a dict by variable or by name, or a reader's minibatch. A
                distributed worker without data passes `{}`, and gets False only if no worker has any.
            outputs: Functions or variables whose values, from before the update, are wanted too.
            device: Where to compute. None is the default device.
            is_sweep_end: Whether the minibatch ends a sweep over the data, at which a list of rates may advance. None
                leaves that to a reader's minibatch, and is False for other data.

        Returns:
            False if the minibatch is empty, or if every rate is 0 for good, and otherwise True. With `outputs`, a pair
            of that answer and a dict of their values.

        Example:
            >>> x, w = P.input_variable(1), P.parameter(1, init=0)
            >>> loss = P.squared_error(w, x)
            >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25))
            >>> goes_on, values = trainer.train_minibatch({x: [[1], [3]]}, outputs=[loss])
            >>> goes_on, values[loss].ravel().tolist(), trainer.previous_minibatch_loss_average
            (True, [1.0, 9.0], 5.0)
        """
        if device is not None:
            with running_on(device):
                return Trainer.train_minibatch(self, arguments, outputs, None, is_sweep_end)
        requests = () if outputs is None else as_requests(outputs)
        ends_sweep = _ends_sweep(arguments) if is_sweep_end is None else bool(is_sweep_end)
        if not self._updates_in_python:
            return self._train(arguments, requests, ends_sweep)
        # No receipt could tell how far such updates had come. Holding signals would slow the smallest steps by half.
        with holding_signals():
            return self._train(arguments, requests, ends_sweep)

    def _train(self, arguments: Any, requests: Sequence[Any], ends_sweep: bool) -> Any:
        wanted = as_variables(requests) if requests else ()
        mark = self._ledger.mark()
        try:
            is_empty = isinstance(arguments, dict) and not arguments and self._arguments
            fed = None if is_empty else self._feed(arguments, wanted)
            learners = [learner for learner in self._learners if learner._is_active]
            if self._peers is None:
                outcome, values = self._run(fed, wanted, learners, ends_sweep, {}, None)
            else:
                if fed and fed[1].geometry.symbols.get(BATCH_SIZE) == 0:
                    fed = None
                sent = self._peers.begin(learners)
                outcome, values = self._run(fed, wanted, learners, ends_sweep, sent, self._peers.pool)
                outcome = self._peers.finish(outcome, learners, self._condition)
            goes_on = outcome.has_updated or (outcome.has_data and self._has_waiting_learner())
            self._ledger.enter(outcome)
        except BaseException:
            try:
                self._ledger.mend(mark, ends_sweep, is_alone=self._peers is None)
            finally:  # Again, since two signals may have come at once.
                self._ledger.mend(mark, ends_sweep, is_alone=self._peers is None)
            raise
        return (goes_on, keyed_as_asked(values, requests)) if wanted else goes_on

    def _has_waiting_learner(self) -> bool:
        return any(not learner._is_active and not learner._has_stopped for learner in self._learners)

    def _feed(self, arguments: Any, wanted: tuple[Variable, ...]) -> tuple[list[Any], Situation]:
        if (feeder := self._feeders.get(wanted)) is None:
            feeder = self._feeders[wanted] = Feeder(
                arguments_of([*self._criteria, *wanted]), self._arguments, self._histories
            )
        return feeder.feed(arguments)

    def _run(
        self,
        fed: tuple[list[Any], Situation] | None,
        wanted: tuple[Variable, ...],
        learners: list[Learner],
        ends_sweep: bool,
        sent: Mapping[Parameter, Array],
        pool: Workers | None,
    ) -> tuple[Outcome, dict[Variable, Any]]:
        """This worker's part of a minibatch."""
        if fed is None:
            return Outcome(ends_sweep=ends_sweep), dict.fromkeys(wanted)
        inputs, situation = fed
        key = id(situation.forms), not sent, pool, current_device().type() is DeviceKind.CPU, *learners
        step = self._steps.get(key, self._compile, situation, wanted, learners, sent, pool)
        geometry = step.with_entry_counts(situation.geometry, inputs)
        if whole := step.crowded_tables(geometry):
            step = self._steps.get((*key, *whole), self._compile, situation, wanted, learners, sent, pool, whole)
        if self._writers:
            self._report_settings()
        try:
            results, geometry = step.run.start(inputs + step.arrays, geometry)
        except BaseException:
            step.announce_changes()
            raise
        loss: SupportsFloat
        metric: SupportsFloat
        if step.is_for_card:
            loss, metric, samples = Figure(results[-1], 0), Figure(results[-1], 1), geometry.size(step.samples)
        else:
            loss, metric, counted, _ = self._ledger.receipt.read()
            samples = int(counted)
        has_updated = step.finish(results[len(wanted) :], samples, ends_sweep)
        values = {}
        if wanted:
            for variable, type, rows in zip(wanted, step.output_types, results, strict=False):
                values[variable] = as_batch(on_host(rows), type, geometry).unpacked()
        return Outcome(loss, metric, samples, ends_sweep, True, has_updated), values

    def _compile(
        self,
        situation: Situation,
        wanted: tuple[Variable, ...],
        learners: list[Learner],
        sent: Mapping[Parameter, Array],
        pool: Workers | None,
        whole: Sequence[Parameter] = (),
    ) -> TrainingStep:
        forms = self._feeders[wanted].forms(situation)
        receipt, rank = self._ledger.receipt, self._workers.rank
        return TrainingStep(self._criteria, wanted, learners, forms, receipt, self._condition, sent, rank, pool, whole)

    def _report_settings(self) -> None:
        for learner in self._learners:
            for name, schedule in learner._reported_schedules().items():
                if self._reported.get((learner, name)) != (value := learner._now(schedule)):
                    self._reported[learner, name] = value
                    unit = f"{schedule.minibatch_size} samples" if schedule.minibatch_size else "minibatch"
                    for writer in self._writers:
                        writer.write(f"{name} per {unit}", value)

    @property
    def _sums(self) -> list[float]:
        """The last minibatch's sum of the loss and, if there is one, of the metric."""
        return [float(self._ledger.last.loss), float(self._ledger.last.metric)][: len(self._criteria)]

    @property
    def _partition(self) -> tuple[int, int]:
        """Into how many parts a reader must divide the next minibatch, and which is this worker's."""
        return (self._workers.size, self._workers.rank) if self._peers and self._peers.is_parallel else (1, 0)

    def _synchronize(self) -> None:
        """Give all workers the same model."""
        if self._peers:
            self._peers.synchronize("the merging of their models")

    @property
    def previous_minibatch_loss_average(self) -> float:
        """The last minibatch's loss for each sample, before its update. It is 0 if there was none, or an empty one."""
        last = self._ledger.last
        return float(last.loss) / (last.samples or 1)

    @property
    @entry_point
    def previous_minibatch_evaluation_average(self) -> float:
        """The last minibatch's metric for each of its samples or, for a metric from `cntk`, each of the loss's.

        It is from training, before the update. A trainer without a metric raises `GraphError`.
        """
        self._require_metric()
        return average(float(self._ledger.last.metric), self._ledger.last.samples)

    @property
    def previous_minibatch_sample_count(self) -> int:
        """The samples in the last minibatch: frames if the loss has a sequence axis, and otherwise sequences."""
        return self._ledger.last.samples

    @property
    def total_number_of_samples_seen(self) -> int:
        """The samples in all minibatches so far, including those before a checkpoint that was restored."""
        return self._leading_learner()._samples_seen

    def _leading_learner(self) -> Learner:
        """The one that has seen the most. They differ if some have also served another trainer."""
        return max(self._learners, key=lambda learner: learner._samples_seen)

    def summarize_training_progress(self) -> None:
        """Have the progress writers summarize the minibatches since the last summary, usually an epoch.

        Example:
            >>> x, w = P.input_variable(1), P.parameter(1, init=0)
            >>> trainer = P.Trainer(None, P.squared_error(w, x), P.sgd([w], 0.25), P.logging.ProgressPrinter())
            >>> _ = trainer.train_minibatch({x: [[1], [3]]})
            Learning rate per minibatch: 0.25
            >>> trainer.summarize_training_progress()
            Finished Epoch[1]: loss = 5.000000 * 2, ...
        """
        for writer in self._writers:
            writer._summarize_training()

    def print_node_timing(self) -> None:
        """Print nothing: operations are fused, so there are no timings for single nodes."""

    # Testing

    def _require_metric(self) -> Function:
        if self._metric is None:
            raise GraphError(
                "this trainer has no metric", hint="Give it the criterion (loss, metric), or (loss, loss)."
            )
        return self._metric

    @cached_property
    def _evaluator(self) -> Evaluator:
        evaluator = Evaluator(self._require_metric(), self._writers)
        evaluator._accept(self._arguments)
        return evaluator

    @entry_point
    def test_minibatch(self, arguments: Feed, device: DeviceDescriptor | None = None) -> float:
        """The metric's average over the samples of one minibatch, with dropout off. Nothing is updated.

        Args:
            arguments: A batch for each input, in a dict by variable or by name, or a reader's minibatch.
            device: Where to compute. None is the default device.

        Raises:
            GraphError: If the trainer has no metric. To measure the loss, give it the criterion `(loss, loss)`.

        Example:
            >>> x, w = P.input_variable(1), P.parameter(1, init=0)
            >>> loss = P.squared_error(w, x)
            >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25))
            >>> trainer.test_minibatch({x: [[1], [3]]}), w.value.tolist()
            (5.0, [0.0])
        """
        return self._evaluator.test_minibatch(arguments, device)

    def summarize_test_progress(self) -> None:
        """Have the progress writers summarize the test minibatches since the last summary."""
        for writer in self._writers:
            writer._summarize_test()

    # Checkpoints. The file formats are imported on first use, which keeps `import plait` quick.

    @cached_property
    def _checkpointer(self) -> Checkpointer:
        from plait._src.training.checkpoints import Checkpointer

        return Checkpointer(self._model, self._criteria, self._given_learners, self._histories, self._workers)

    def _prepare_checkpoint(self) -> None:
        if self._peers:
            self._peers.prepare_checkpoint()

    @entry_point
    def save_checkpoint(self, filename: FilePath, external_state: Mapping[str, Any] = {}) -> None:
        """Save all that is needed to resume bit for bit, with the same dropout masks and noise.

        If this fails or the process is killed, the previous checkpoint or the new one can still be restored.
        Of several workers all call this, each with its own `external_state`, and worker 0 writes the files.

        Args:
            filename: The file for the model, which `load_model` opens too. The learners' state and `external_state`
                go to this name with ".ckp" added.
            external_state: Whatever else you need, such as the epoch and a reader's `get_checkpoint_state()`, in
                numbers, strings, arrays, lists and dicts.

        Example:
            >>> x, w = P.input_variable(1), P.parameter(1, init=0)
            >>> loss = P.squared_error(w, x)
            >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25))
            >>> trainer.save_checkpoint("run.model", {"epoch": 3})
            >>> _ = trainer.train_minibatch({x: [[1], [3]]})
            >>> trainer.restore_from_checkpoint("run.model"), w.value.tolist()
            ({'epoch': 3}, [0.0])
        """
        self._prepare_checkpoint()
        self._checkpointer.save(filename, external_state)

    @entry_point
    def restore_from_checkpoint(self, filename: FilePath) -> dict[str, Any]:
        """Go back to the checkpoint `filename`, of the same network and learners, and return its `external_state`.

        That restores the parameters, the counts of samples, and each learner's averages and schedule of rates. The
        learners' other settings stay as constructed. If the number of workers has changed, all get the
        `external_state` that worker 0 saved. CNTK's checkpoints open too.

        Raises:
            DataError: If a file is missing or damaged, or does not fit the learners.

        Example:
            >>> x, w = P.input_variable(1), P.parameter(1, init=0)
            >>> loss = P.squared_error(w, x)
            >>> trainer = P.Trainer(None, (loss, loss), P.sgd([w], 0.25))
            >>> trainer.save_checkpoint("run.model")
            >>> _ = trainer.train_minibatch({x: [[1], [3]]})
            >>> trainer.restore_from_checkpoint("run.model"), trainer.total_number_of_samples_seen
            ({}, 0)
        """
        with holding_signals():
            external = self._checkpointer.restore(filename)
            if self._peers:
                self._peers.forget_progress()
        return external


def _ends_sweep(arguments: Any) -> bool:
    for data in arguments.values() if isinstance(arguments, dict) else (arguments,):
        if isinstance(data, MinibatchData) and data.end_of_sweep:
            return True
    return False


def _loss_and_metric(criterion: Any) -> tuple[Function, Function | None]:
    parts = criterion if isinstance(criterion, tuple | list) else as_applied(criterion, "criterion").outputs
    if len(parts) not in (1, 2):
        raise ArgumentError(f"a criterion is a loss, or a loss and a metric, and this one has {len(parts)} parts")
    has_metric = len(parts) == 2 and parts[1] is not None
    return as_criterion(parts[0], "loss"), as_criterion(parts[1], "metric") if has_metric else None


def _check_learners(learners: Sequence[Learner], loss: Variable, known: Container[Variable]) -> None:
    if not learners:
        raise ArgumentError("a trainer needs at least one learner", hint="Make one as in sgd(model.parameters, 0.1).")
    owners: dict[Variable, int] = {}
    for number, learner in enumerate(learners):
        for parameter in learner._parameters:
            notes = [f"it is {origin(parameter)}", f"the learner was made at {learner._made_at}"]
            if parameter not in known:
                raise GraphError(
                    f"a learner updates {parameter!r}, which is not part of the model or the criterion",
                    notes=notes,
                    hint="A loaded or cloned model has parameters of its own: find them in its `parameters`.",
                )
            if (owner := owners.setdefault(parameter, number)) != number:
                notes.append(f"the other was made at {learners[owner]._made_at}")
                raise GraphError(f"two learners update {parameter!r}", notes=notes)
    if owners.keys().isdisjoint(leaves_of([loss])):
        raise GraphError(
            "the loss depends on none of the learners' parameters, so training would change nothing",
            notes=[f"the loss is {origin(loss)}"],
            hint="Compute the loss from the model's output.",
        )
