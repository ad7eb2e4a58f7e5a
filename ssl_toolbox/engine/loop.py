"""The training loop."""

import logging
import math
import signal
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from ssl_toolbox.core.checkpoint import BEST, LATEST
from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.distributed import collectives
from ssl_toolbox.core.errors import ConfigError, Interrupted
from ssl_toolbox.engine.checkpointing.record import Record
from ssl_toolbox.engine.checkpointing.run_folder import RunFolder
from ssl_toolbox.engine.checkpointing.snapshot import take_snapshot
from ssl_toolbox.engine.evaluation import TWO_SETS
from ssl_toolbox.engine.learner import Learner
from ssl_toolbox.engine.logging.journal import Journal, format_figures
from ssl_toolbox.engine.logging.logger_group import LoggerGroup
from ssl_toolbox.engine.logging.monitor import diverged
from ssl_toolbox.engine.stopping import EarlyStopping, StopRequest
from ssl_toolbox.models.stored import choose_network

logger = logging.getLogger(__name__)


OnEvaluation = Callable[[int, dict[str, float]], Any]
"""Is given the step and its figures, and returns whether to stop."""


class Loop:
    """Updates until `train.total_steps`, and in between logs, evaluates and saves.

    Attributes:
        stopped_by: what has ended the run before its last step, if anything has.
    """

    def __init__(
        self,
        learner: Learner,
        folder: RunFolder,
        record: Record,
        logger_group: LoggerGroup | None = None,
        on_evaluation: OnEvaluation | None = None,
    ) -> None:
        self.learner, self.folder, self.record, self.on_evaluation = learner, folder, record, on_evaluation
        self.experiment, self.settings = learner.experiment, learner.experiment.settings
        self.evaluation, self.total = self.experiment.evaluation, self.settings.train.total_steps
        self._direction, self._early_stopping = 1 if self.evaluation.higher_is_better else -1, self._read_patience()
        for key, asked in {
            "evaluation.at_start": self.settings.evaluation.at_start,
            "on_evaluation": on_evaluation,
        }.items():
            if asked and not self.evaluation.splits:
                raise ConfigError("there is no validation or test data. Add some, or remove this.", key)
        self.stopped_by = self._lack_of_progress()
        self._logger_group = logger_group or LoggerGroup()
        self._first_step, self._seconds_before = learner.step, record.seconds

    def run(self) -> None:
        learner, epoch, ckpt = self.learner, self.settings.train.eval_interval, self.settings.ckpt
        self.journal = Journal(self._logger_group, self.settings.log, learner.step, self.total)
        self._started = self._last_saved = time.monotonic()
        with StopRequest() as request, closing(self.experiment), closing(self.journal):
            if learner.step == self.total:  # a finished checkpoint, perhaps in a new folder
                if self.record.best is None and self.evaluation.splits:
                    self._evaluate()
                self._save(LATEST)
            if self.settings.evaluation.at_start and learner.step == 0 and not self.record.history:
                self._evaluate()
                if self.stopped_by:
                    self._save(LATEST)
            while learner.step < self.total and not self.stopped_by:
                learner.update()
                self.journal.bar.update()

                unsaved_for = time.monotonic() - self._last_saved
                stop_signal, overdue = collectives.largest([request.signal_number, unsaved_for > 60 * ckpt.minutes])
                finished = learner.step == self.total
                evaluation_due = finished or learner.step % epoch == 0
                save_due = finished or stop_signal or overdue or learner.step % (epoch * ckpt.interval) == 0

                if evaluation_due or save_due or learner.step % self.settings.log.interval == 0:
                    self._log()
                # While the loss is not finite, the last checkpoint may be the last good one.
                if learner.monitor.loss_is_finite or finished:
                    if evaluation_due and self.evaluation.splits:
                        self._evaluate()
                    if save_due or self.stopped_by:
                        self._save(LATEST)
                if stop_signal and not (finished or self.stopped_by):
                    raise self._interruption(stop_signal)

    def _log(self) -> None:
        step, elapsed = self.learner.step, time.monotonic() - self._started
        self.record.seconds = self._seconds_before + elapsed
        summary = self.learner.monitor.summarize(step)
        self.record.add_loss(step, summary.means["loss"])
        figures = summary.means | self.experiment.streams["labeled"].sampler.metrics()
        figures["lr"] = float(self.learner.optimizer.param_groups[0]["lr"])
        eta = elapsed / (step - self._first_step) * (self.total - step)
        self.journal.training(step, figures, summary.histograms, eta)

    def _evaluate(self) -> None:
        """On validation data if there is any, so that the test set is looked at once, at the end."""
        step, split = self.learner.step, self.evaluation.splits[0]
        figures = self._figures(split, averaged=True)
        if self.settings.evaluation.eval_both and self.learner.average:
            figures |= {f"raw_{name}": value for name, value in self._figures(split, averaged=False).items()}
        if broken := [name for name, value in figures.items() if not math.isfinite(value)]:
            raise diverged(f"the {split} '{broken[0]}' is NaN or infinite", step)
        self.journal.scalars(split, step, figures)

        record, main = self.record, self.evaluation.main_metric
        record.history.append({"step": step, "seconds": round(record.seconds, 2), **figures})
        if record.best is None or self._direction * figures[main] >= self._direction * record.best[main]:
            record.best = record.history[-1]
            self._save(BEST)
        recent = {f"best {main}": record.best[main], "mean of last 20": recent_mean(record, main)}
        scores = f"{format_figures(figures)}  ({format_figures(recent)}){self.evaluation.caveat(split)}"
        logger.info("step %d  %s: %s", step, split, scores)
        ask = self.on_evaluation
        asks_to_stop = ask and collectives.on_first_rank(lambda: bool(ask(step, dict(figures))))
        if asks_to_stop and step < self.total and len(self.evaluation.splits) < 2:
            self._save(LATEST)
            raise ConfigError(f"asked to stop at step {step}, which is saved. Stopping {TWO_SETS}", "on_evaluation")
        self.stopped_by = "on_evaluation" if asks_to_stop and step < self.total else self._lack_of_progress()

    def _read_patience(self) -> EarlyStopping | None:
        if (section := self.settings.train.early_stopping) is None:
            return None
        if len(self.evaluation.splits) < 2:
            raise ConfigError(TWO_SETS, "train.early_stopping")
        return read_section(EarlyStopping, section, "train.early_stopping")

    def _lack_of_progress(self) -> str | None:
        """It goes by the history, so a run that is resumed stops where it would have."""
        if self._early_stopping is None or self.learner.step == self.total:
            return None
        scores = [self._direction * entry[self.evaluation.main_metric] for entry in self.record.history]
        return "early_stopping" if self._early_stopping.is_due(scores) else None

    def _figures(self, split: str, averaged: bool) -> dict[str, float]:
        network = choose_network(self.learner.networks(averaged), self.experiment.reported)
        shown = averaged and self.journal.logger_group.exists
        plots_into = partial(self.journal.plots, split, self.learner.step) if shown else None
        return self.evaluation.evaluate(network, split, plots_into)

    def _save(self, name: str) -> None:
        state = self.experiment.networks.state_dict()
        own = [key for key, values in state.items() if values.is_floating_point() and values.isnan().any()]
        if broken := max(collectives.gather_objects(own)):
            raise diverged(f"'{broken[0]}' holds NaN", self.learner.step)
        content = take_snapshot(self.learner, self.record)
        save: Any = self.folder.save_best if name == BEST else self.folder.save_latest
        collectives.on_first_rank(lambda: save(content))
        if name == LATEST:
            self._last_saved = time.monotonic()

    def _interruption(self, number: int) -> Interrupted:
        saved = "and saved" if self.learner.monitor.loss_is_finite else "without saving, as the loss is not finite"
        return Interrupted(
            f"stopped by {signal.Signals(number).name} at step {self.learner.step} {saved}. "
            f"Continue with the same command and --resume --out {self.folder.path}",
            number,
        )


def recent_mean(record: Record, metric: str) -> float:
    trained = [entry for entry in record.history[-20:] if entry["step"]]
    return statistics.fmean(entry[metric] for entry in trained or record.history)
