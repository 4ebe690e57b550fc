"""The loop over epochs."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from plait._src.base.errors import DataError, NumericError
from plait._src.base.files import reading
from plait._src.cntk.brainscript.network import Network
from plait._src.cntk.brainscript.readers import DataReader
from plait._src.cntk.brainscript.running.figures import Figure, Pace, listed
from plait._src.cntk.brainscript.running.log import log
from plait._src.cntk.brainscript.running.measuring import Measurement
from plait._src.cntk.brainscript.running.nodes import in_file_name
from plait._src.cntk.brainscript.sgd.adjusting import Progress, Verdict, adjust_rate, judge
from plait._src.cntk.brainscript.sgd.checkpoints import RunFiles, read_state
from plait._src.cntk.brainscript.sgd.parallel import Parallelism
from plait._src.cntk.brainscript.sgd.precomputing import precompute
from plait._src.cntk.brainscript.sgd.reporting import Reporter
from plait._src.cntk.brainscript.sgd.resuming import Start, missing_state
from plait._src.cntk.brainscript.sgd.saved_models import Saved
from plait._src.cntk.brainscript.sgd.searching import search_rate, search_size
from plait._src.cntk.brainscript.sgd.settings import EpochSettings, Settings
from plait._src.cntk.brainscript.sgd.stepping import Stepper
from plait._src.engine.runtime.world import world
from plait._src.model.graph.variable import Variable
from plait._src.training.learner import well_formed


class Training:
    """`criteria` are the loss and then the evaluation nodes. Unless it `needs_state`, a `.ckp` may be missing."""

    def __init__(
        self,
        network: Network,
        criteria: Sequence[Variable],
        reader: DataReader,
        validation_reader: DataReader | None,
        settings: Settings,
        parallelism: Parallelism | None,
        files: RunFiles,
        needs_state: bool,
    ) -> None:
        self._network, self._loss, self._settings, self._files = network, criteria[0], settings, files
        self._reader, self._validation_reader = reader, validation_reader
        self._stepper = Stepper(network, criteria, reader, settings, parallelism)
        self._validation = Measurement(network, criteria, settings.block, Pace(0, 0))
        self._reporter = Reporter(settings, is_main=world().rank == 0)
        self._progress, self._needs_state = Progress(), needs_state

    def run(self, start: Start) -> None:
        with closing(self._reporter):
            self._reporter.start(self._network, self._loss)
            self._begin(start)
            while not start.is_finished and self._progress.epoch < self._settings.epochs:
                if not self._epoch():
                    self._save(self._settings.epochs)
                    log("Finished training and saved final model")
                    break

    def _begin(self, start: Start) -> None:
        settings, files, saved = self._settings, self._files, start.saved
        epoch = settings.epochs if start.is_finished else start.epoch
        has_statistics = bool(self._network.pending_statistics)
        # The first files mark those of an earlier run as stale, so they do not wait for the pass over the data.
        if saved is None and (settings.epochs or not has_statistics):
            self._write(0)
            world().on_main("removing old checkpoints", partial(files.remove_checkpoints, keep=[0]))
        if has_statistics:
            samples = 0 if settings.precomputes_on_all_data else settings.epoch_size
            precompute(self._network, self._reader, settings.minibatch_sizes[0], samples)
        if saved:
            self._restore_state(saved, start.epoch)
        # A kill may have left the files under hidden names, and with another maxEpochs they have another name.
        if has_statistics or (saved and not (saved.is_in_place and saved.path == files.model(epoch))):
            self._save(epoch)
        if epoch < settings.epochs:
            world().on_main("removing old checkpoints", files.remove_final_checkpoint)

    def _restore_state(self, saved: Saved, epoch: int) -> None:
        if saved.checkpoint is None:
            if epoch and self._needs_state:
                raise missing_state(saved.path)
            self._progress = Progress(epoch)
            self._stepper.start_afresh(epoch)
            return
        with well_formed(repr(f"{saved.path}.ckp")):
            progress, state = read_state(saved)
            self._progress = replace(progress, epoch=epoch)
            self._stepper.enter(max(epoch - 1, 0))
            with reading(f"{saved.path}.ckp", "resume from"):
                self._stepper.restore(state)

    def _epoch(self) -> bool:
        """Returns False if training is to end early."""
        progress, settings = self._progress, self._settings
        self._stepper.enter(progress.epoch)
        now = self._plan()
        if self._is_too_small(now.rate) and not self._awaits_larger_rate(now):
            problem = (
                f"Learn Rate Per Sample for Epoch[{progress.epoch + 1}] = {now.rate:.8g} is less than "
                f"minLearningRatePerSample {settings.smallest_rate:.8g}."
            )
            if not progress.epoch:
                raise settings.block.error(
                    f"nothing would be trained. {problem}", hint="Raise the rate, or set minLearningRatePerSample = 0."
                )
            log(f"{problem} Training complete.")
            return False
        self._reporter.start_epoch(progress.epoch, now, self._reader.nominal_size(now.minibatch_size))
        started = time.perf_counter()
        figures = self._stepper.train(now, plot=self._reporter.minibatch_plotter(progress.samples))
        if not figures[0].count:
            raise DataError(f"epoch {progress.epoch + 1} had no sample for the criterion {figures[0].name!r}")
        progress.epoch += 1
        progress.samples += figures[0].count
        progress.rate, progress.minibatch_size = now.rate, now.minibatch_size
        self._reporter.trained(progress, figures, time.perf_counter() - started)
        validated = self._validate()
        if validated and settings.adjust.follows_validation and not math.isnan(figures[0].mean):
            figures = validated
        watched = figures[1] if settings.adjust.follows_evaluation and len(figures) > 1 else figures[0]
        return self._conclude(math.nan if math.isnan(figures[0].mean) else watched.mean)

    def _is_too_small(self, rate: float) -> bool:
        return rate < self._settings.smallest_rate or (not rate and self._settings.adjust.is_after_epoch)

    def _awaits_larger_rate(self, now: EpochSettings) -> bool:
        """Whether the list of rates is still to rise, as in a warm-up from 0."""
        settings, progress = self._settings, self._progress
        later, nominal = range(progress.epoch + 1, settings.listed_rates), self._reader.nominal_size(now.minibatch_size)
        return not progress.has_rolled_back and any(not self._is_too_small(settings.rate(n, nominal)) for n in later)

    def _plan(self) -> EpochSettings:
        """The next epoch's settings: as listed, as adjusted, or as found by trials."""
        progress, settings, adjust = self._progress, self._settings, self._settings.adjust
        epoch, size = progress.epoch, settings.minibatch_sizes[progress.epoch]
        nominal = self._reader.nominal_size(size)
        now = EpochSettings(0, settings.momentum(epoch, nominal), size)
        samples, is_past_list = settings.trial_samples(epoch), epoch >= settings.listed_rates
        if is_past_list and adjust.searches_rate:
            share = samples / settings.epoch_size if settings.epoch_size else None
            rate = search_rate(
                lambda rate: self._try(replace(now, rate=rate), samples),
                adjust,
                progress,
                size,
                share,
                settings.smallest_rate,
            )
            progress.search_factor = rate / (progress.rate or rate)
            progress.searched_rates = [*progress.searched_rates, rate][-adjust.remembered_rates :]
        elif (is_past_list or progress.has_rolled_back) and adjust.is_after_epoch and progress.rate is not None:
            rate = progress.rate
        else:
            rate = settings.rate(epoch, nominal)
        now = replace(now, rate=rate)
        if adjust.searches_size and epoch >= len(settings.minibatch_sizes.values) and rate >= settings.smallest_rate:
            change = progress.search_factor * self._listed_rate_change(epoch, nominal)
            size = search_size(
                lambda size: self._try(replace(now, minibatch_size=int(size)), samples), adjust, progress, size, change
            )
        return replace(now, minibatch_size=size)

    def _listed_rate_change(self, epoch: int, nominal: int) -> float:
        settings = self._settings
        first = settings.listed_rates and settings.rate(0, self._reader.nominal_size(settings.minibatch_sizes[0]))
        return settings.rate(epoch, nominal) / first if first else 1

    def _try(self, now: EpochSettings, samples: int) -> float:
        with self._stepper.undone():
            figures = self._stepper.train(now, samples)
        log(
            f" Finished Mini-Epoch[{self._progress.epoch + 1}]: {listed(figures)}; "
            f"learningRatePerSample = {now.rate:.8g}; minibatchSize = {now.minibatch_size}"
        )
        return math.inf if math.isnan(figures[0].mean) else figures[0].mean

    def _validate(self) -> list[Figure]:
        if self._validation_reader is None:
            return []
        progress, settings = self._progress, self._settings
        size = self._reader.nominal_size(settings.minibatch_sizes[progress.epoch - 1])
        figures = self._validation.run(self._validation_reader, size, 0)
        self._reporter.validated(progress.epoch, figures)
        for figure in figures if settings.saves_best_models else ():
            if figure.mean < progress.best_validation.get(figure.name, math.inf):
                progress.best_validation[figure.name] = figure.mean
                path = f"{self._files.model(settings.epochs)}_{in_file_name(figure.name)}"
                world().on_main("saving the best model", partial(self._network.save, path))
        return figures

    def _conclude(self, criterion: float) -> bool:
        """Adjust the rate, and keep or take back the epoch."""
        progress, adjust = self._progress, self._settings.adjust
        adjusts = adjust.is_after_epoch and progress.epoch > self._settings.listed_rates
        progress.recent_criteria.append(criterion)
        verdict = None
        if progress.epoch % adjust.interval == 0 or math.isnan(criterion):
            mean = sum(progress.recent_criteria) / len(progress.recent_criteria)
            verdict = judge(adjust, progress.criterion, mean) if adjusts else None
            progress.criterion, progress.recent_criteria = mean, []
        if verdict and verdict.rolls_back:
            return self._roll_back(verdict)
        if math.isnan(criterion):
            raise NumericError(
                f"The training criterion is not a number (NAN), in epoch {progress.epoch}.",
                notes=[f"the last model that was saved is {self._files.model(progress.epoch - 1)!r}"],
                hint="Lower the learning rate, or set clippingThresholdPerSample.",
            )
        if verdict and not adjust_rate(adjust, verdict, progress):
            return False
        self._save(progress.epoch)
        return True

    def _roll_back(self, verdict: Verdict) -> bool:
        failed, files, adjust = self._progress, self._files, self._settings.adjust
        epoch = (failed.epoch - 1) // adjust.interval * adjust.interval
        log(f"Loading (rolling back to) previous model with best training-criterion value: {files.model(epoch)}.")
        saved = world().on_main("looking for the checkpoint", partial(Saved.at, files.model(epoch), epoch))
        self._network.restore(saved.model)
        self._restore_state(saved, epoch)
        world().on_main("removing worse models", partial(files.remove_epochs, range(epoch + 1, failed.epoch)))
        # The rate goes on from the failed attempt's. The saved one may be an earlier entry of the list.
        progress = self._progress
        progress.rate, progress.is_reducing, progress.has_rolled_back = failed.rate, failed.is_reducing, True
        progress.best_validation = failed.best_validation
        if not adjust_rate(adjust, verdict, progress):
            return False
        log(f"SGD: revoke back to and update checkpoint file for epoch {epoch}")
        self._write(epoch)
        return True

    def _save(self, epoch: int) -> None:
        """Save as that epoch's files, and drop the states that are no longer needed."""
        settings, files = self._settings, self._files
        log(f"SGD: Saving checkpoint model '{files.model(epoch)}'")
        self._write(epoch)
        if not settings.keeps_checkpoints:
            keep, finished = [epoch], self._progress.epoch
            # Even after the last epoch, since a run with a higher maxEpochs may go on, and then back.
            if settings.adjust.rolls_back and finished == epoch:
                keep.append(finished - finished % settings.adjust.interval)
            world().on_main("removing old checkpoints", partial(files.remove_checkpoints, keep=keep))

    def _write(self, epoch: int) -> None:
        state = self._stepper.state()
        world().on_main("saving the model", partial(self._files.save, self._network, self._progress, state, epoch))
