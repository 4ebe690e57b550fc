"""`Evaluator`: a metric's average over minibatches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from plait._src.base.errors import entry_point
from plait._src.engine.runtime.devices import DeviceDescriptor, running_on
from plait._src.engine.runtime.executable import Executable
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.engine.runtime.workers import Workers
from plait._src.engine.runtime.world import world
from plait._src.model.graph.evaluation import arguments_of
from plait._src.model.graph.feeding import Feeder
from plait._src.model.graph.function import Feed, Function
from plait._src.model.graph.lowering import InputForm
from plait._src.model.graph.variable import Variable
from plait._src.training.evaluation.criteria import as_criterion, counted_variable, total_of
from plait._src.training.parallel.pooling import PoolingLowering, meet_at_the_end, needs_pooling
from plait._src.training.progress.writer import ProgressWriter, as_writers, average

_MEETING = "test_minibatch"


class _TestStep:
    def __init__(self, metric: Variable, forms: Mapping[Variable, InputForm], pool: Workers | None) -> None:
        lowering = PoolingLowering([metric], forms, False, pool, _MEETING)
        self.samples = lowering[counted_variable(metric)].space.rows
        total = lowering.own_part(metric, total_of(lowering, metric), self.samples)
        self.run = Executable(lowering.build.finish([total], lowering.updates))
        self.arrays = lowering.arrays[len(forms) :]


class Evaluator:
    """Measures a metric on minibatches, with dropout off. It needs no trainer.

    Args:
        eval_function: The metric, applied to its inputs. It has one output.
        progress_writers: What to report to, such as a `logging.ProgressPrinter`, or a list of them.

    Example:
        >>> scores, labels = P.input_variable(2), P.input_variable(2)
        >>> evaluator = P.eval.Evaluator(P.classification_error(scores, labels))
        >>> evaluator.test_minibatch({scores: [[9, 1], [7, 3]], labels: [[1, 0], [0, 1]]})
        0.5
    """

    @entry_point
    def __init__(
        self,
        eval_function: Function | Variable,
        progress_writers: ProgressWriter | Iterable[ProgressWriter] | None = None,
    ) -> None:
        self._function, self._writers = as_criterion(eval_function, "metric"), as_writers(progress_writers)
        self._needs_pooling = needs_pooling(self._function.outputs)
        self._accept(())

    def _accept(self, others: Sequence[Variable]) -> None:
        """Let minibatches also hold data for these inputs."""
        self._feeder = Feeder(arguments_of(self._function.outputs), others)
        self._steps: ProgramCache[_TestStep] = ProgramCache()

    @property
    def evaluation_function(self) -> Function:
        """The metric."""
        return self._function

    @entry_point
    def test_minibatch(
        self, arguments: Feed, device: DeviceDescriptor | None = None, distributed: bool = False
    ) -> float:
        """The metric's average over the samples of one minibatch. It is 0 for `{}`.

        Args:
            arguments: A batch for each input, in a dict by variable or by name, or a reader's minibatch.
            device: Where to compute. None is the default device.
            distributed: If true, every worker calls this with its share, which may be `{}`, and gets the average over
                all.

        Example:
            >>> x = P.sequence.input_variable(1)
            >>> P.eval.Evaluator(P.abs(x)).test_minibatch({x: [[[1], [-1], [1]], [[5]]]})  # Over 4 frames
            2.0
        """
        with running_on(device):
            return average(*self._measure(arguments, distributed))

    def _measure(self, arguments: Any, distributed: bool = False) -> tuple[float, int]:
        """The metric's sum, and the number of samples."""
        has_data = not isinstance(arguments, dict) or bool(arguments)
        pool = world() if distributed and self._needs_pooling and world().size > 1 else None
        total, samples = self._run(arguments, pool) if has_data else (0.0, 0)
        if distributed:
            totals, counts, have_data = meet_at_the_end(world(), _MEETING, total if samples else 0, samples, has_data).T
            total, samples, has_data = float(totals.sum()), int(counts.sum()), bool(have_data.any())
        if has_data:
            for writer in self._writers:
                writer._count_test(samples, total)
        return total, samples

    def _run(self, arguments: Any, pool: Workers | None) -> tuple[float, int]:
        inputs, situation = self._feeder.feed(arguments)
        step = self._steps.get(
            (id(situation.forms), pool), lambda: _TestStep(self._function.output, self._feeder.forms(situation), pool)
        )
        results, geometry = step.run(inputs + step.arrays, situation.geometry)
        return results[0].item(), geometry.size(step.samples)

    def summarize_test_progress(self) -> None:
        """Have the progress writers summarize the minibatches since the last summary."""
        for writer in self._writers:
            writer._summarize_test()

    def print_node_timing(self) -> None:
        """Print nothing: operations are fused, so there are no timings for single nodes."""
