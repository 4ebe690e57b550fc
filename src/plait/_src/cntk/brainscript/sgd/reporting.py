"""What training reports before it starts, and around each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.running.figures import Figure, listed
from plait._src.cntk.brainscript.running.formatting import column_major
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.sgd.adjusting import Progress
from plait._src.cntk.brainscript.sgd.settings import EpochSettings, Settings
from plait._src.cntk.brainscript.sgd.stepping import learned_parameters
from plait._src.model.graph.variable import Variable
from plait._src.training.progress.tensorboard import TensorBoardProgressWriter


def parameter_summary(network: Network, loss: Variable) -> str:
    learned, nodes = learned_parameters(network, loss), network.under([loss])
    return (
        f"Training {sum(math.prod(x.shape) for x in learned)} parameters in {len(learned)} out of "
        f"{len(learned)} parameter tensors and {sum(x.needs_gradient for x in nodes)} nodes with gradient"
    )


class Reporter:
    def __init__(self, settings: Settings, is_main: bool) -> None:
        block = settings.block
        self._epochs, self._is_verbose = settings.epochs, block.integer("traceLevel", 0) > 0
        self._traces_progress = block.flag("progressTracing", False) and is_main
        folder = block.find("tensorBoardLogDir")
        self._board_folder = folder.file_name() if folder and folder.text() and is_main else None
        self._board: TensorBoardProgressWriter | None = None

    def start(self, network: Network, loss: Variable) -> None:
        log(f"\n{parameter_summary(network, loss)}:\n")
        for x in learned_parameters(network, loss) if self._is_verbose else ():
            log(f"\tNode '{x.name}' (LearnableParameter operation) : [{' x '.join(map(str, column_major(x.shape)))}]")
        if self._board_folder:
            self._board = TensorBoardProgressWriter(log_dir=self._board_folder, model=network.function)

    def start_epoch(self, epoch: int, now: EpochSettings, nominal_size: int) -> None:
        time_constant = -1 / math.log(now.momentum) if 0 < now.momentum < 1 else 0
        log(
            f"\nStarting Epoch {epoch + 1}: learning rate per sample = {now.rate:f}  effective momentum = "
            f"{now.momentum**nominal_size:f}  momentum as time constant = {time_constant:.1f} samples"
        )

    def minibatch_plotter(self, samples: int) -> Callable[[Sequence[Figure]], None]:
        """For an epoch that starts after `samples`. Those are the curves' steps, as they survive resuming."""

        def plot(figures: Sequence[Figure]) -> None:
            nonlocal samples
            samples += figures[0].count
            self._plot("minibatch/", samples, figures)

        return plot

    def trained(self, progress: Progress, figures: Sequence[Figure], seconds: float) -> None:
        log(
            f"Finished Epoch[{progress.epoch:2d} of {self._epochs}]: [Training] {listed(figures)}; totalSamplesSeen = "
            f"{progress.samples}; learningRatePerSample = {progress.rate:.8g}; epochTime={seconds:.6g}s"
        )
        self._plot("summary/", progress.epoch, figures)
        if self._traces_progress:
            print(f"PROGRESS: {100 * progress.epoch / self._epochs:.2f}%\nEVALERR: {figures[0].mean:.7f}%", flush=True)

    def validated(self, epoch: int, figures: Sequence[Figure]) -> None:
        log(f"Finished Epoch[{epoch:2d} of {self._epochs}]: [Validate] {listed(figures)}")
        self._plot("summary/test_", epoch, figures)

    def _plot(self, prefix: str, step: int, figures: Sequence[Figure]) -> None:
        if self._board:
            for figure in figures:
                self._board.write_value(prefix + figure.name, figure.mean, step)
            self._board.flush()

    def close(self) -> None:
        if self._board:
            self._board.close()
