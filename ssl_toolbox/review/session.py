"""A review of one folder. Requests change the labels under a lock, and one background thread refits and saves."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ToolboxError, UserError, on_one_line
from ssl_toolbox.data.images.identity import is_unchanged
from ssl_toolbox.engine.hardware.kernels import configured_kernels
from ssl_toolbox.project import folder
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.solving import Result
from ssl_toolbox.review.answering import Answering, Batch
from ssl_toolbox.review.predictions import Predictions
from ssl_toolbox.review.queues import Json, Queues, View

logger = logging.getLogger(__name__)

_BRIEF_REFIT = 0.6  # seconds. A page waits for a refit that takes no longer, and for the one before it.


@contextmanager
def open_session(out: Path) -> Iterator["Session"]:
    """Holds the folder, so that no `fit` or other review writes into it meanwhile."""
    folder.require_project(out)
    with launcher.acting_alone(), Project.open(out) as project, configured_kernels(project.config["train"]):
        if not project.collection.has_images:
            remedy = f"Fill in {folder.ISSUES} and {folder.TO_LABEL}, and run fit again."
            raise UserError(f"{out} was fitted to feature vectors, so there are no images to show. {remedy}")
        session = Session(project)
        try:
            yield session
        finally:
            session.close()


class Session:
    """Any thread may call it. A method that changes something returns once that is on disk."""

    def __init__(self, project: Project) -> None:
        self.project, labels, self._lock = project, project.prepare(), threading.Condition()
        self._answering, saved = Answering(project), project.saved_table(labels)
        self._note_unsaved()
        # Images that have been dropped since the last round stay in its feature index, which is slow to compute.
        self._rows = np.flatnonzero((labels.codes >= NO_LABEL) | (saved.scored if saved else False))
        self._show(project.solve(labels, self._rows))
        self._changes = self._fitted = self._saves = 0
        self._refit_seconds = 0.0
        self._saving = self._closed = False
        self._problems: dict[str, str] = {}
        self._worker = threading.Thread(target=self._work, name="review", daemon=True)
        self._worker.start()

    def state(self, tab: str = "") -> Json:
        with self._lock:
            labels, model, counts = self._answering.labels, self.predictions, self._queues.counts()
            sizes = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.texts)).tolist()
            rule, errors = self._answering.stopping_rule, self._queues.errors_left()
            # Their order gives the page its number keys, so a new class goes last.
            classes = sorted(
                zip(labels.texts, sizes, strict=True), key=lambda each: labels.numbers.get(each[0], math.inf)
            )
            return {
                "run": str(self.project.out),
                "classes": [{"name": name, "count": size} for name, size in classes],
                "counts": counts | {"labelled": sum(sizes), "images": int((labels.codes >= NO_LABEL).sum())},
                "multiLabel": labels.multi_label,
                "hasModel": model.has_model,
                "estimate": model.estimate and model.estimate._asdict(),
                "trend": rule.trend(),
                "verdict": rule.verdict(model.has_model, counts["suspects"], counts["next"], errors)._asdict(),
                "errorsLeft": errors,
                "notices": model.notices,
                "learning": self._fitted < self._changes,
                "saving": self._saving,
                "saves": self._saves,
                "unsaved": self._is_due,
                "finetunes": bool(self.project.settings.finetune),
                "canUndo": self._answering.last_step(tab) is not None,
                "problems": dict(self._problems),
            }

    def page(self, view: View) -> Json:
        """`waiting` says to ask again: only the refit under way can fill this page."""
        with self._lock:
            chosen_by_model = view.queue in ("suspects", "next", "unknown")
            if chosen_by_model and self._refit_seconds < _BRIEF_REFIT and not self._saving:
                self._lock.wait_for(lambda: self._fitted == self._changes, 2 * _BRIEF_REFIT)
            page, behind = self._queues.page(view), self._fitted < self._changes
            return page | {
                "waiting": chosen_by_model and behind and not (page["groups"] and self.predictions.has_model)
            }

    def details(self, image: int) -> Json:
        with self._lock:
            self._answering.require(image)
            return self._queues.details(image)

    def path_of(self, image: int) -> str | None:
        """None if another picture lies there now, which must not be shown for this one."""
        files = self.project.collection.files
        return files[image].path if 0 <= image < self.project.collection.count and is_unchanged(files[image]) else None

    def answer(self, batch: Batch) -> Json:
        with self._changing() as answering:
            conflicts = answering.answer(batch)
        with self._lock:
            return {"tiles": [self._queues.status(each.id) for each in batch.answers], "conflicts": conflicts}

    def undo(self, tab: str) -> Json:
        with self._changing() as answering:
            images, conflicts = answering.undo(tab)
        with self._lock:
            return {"tiles": [self._queues.tile(image) for image in images], "conflicts": conflicts}

    def unskip(self) -> None:
        with self._changing() as answering:
            answering.skipped[:] = False

    def create_class(self, name: str) -> str:
        with self._changing() as answering:
            return answering.create_class(name)

    def rename_class(self, tab: str, old: str, new: str, merge: bool = False) -> str:
        with self._changing() as answering:
            return (answering.merge_classes if merge else answering.rename_class)(tab, old, new)

    def save(self) -> None:
        """Starts a round of `fit`, on the answers so far. Later ones go on into the log."""
        with self._lock:
            self._saving = True
            self._problems.pop("save", None)
            self._lock.notify_all()

    def settle(self) -> None:
        """Waits until the background thread has nothing to do."""
        with self._lock:
            self._lock.wait_for(lambda: self._fitted == self._changes and not self._saving)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._lock.notify_all()
            if self._saving:
                logger.info("Finishing the save. Ctrl-C stops it, and keeps your answers and the earlier results.")
        self._worker.join()

    @property
    def _queues(self) -> Queues:
        return Queues(self._answering, self.predictions, self._unsaved)

    @contextmanager
    def _changing(self) -> Iterator[Answering]:
        with self._lock:
            if not self._saving:  # or the files may be on the move
                self._take_typed()
            yield self._answering
            self._answering.catch_up()
            self._note_unsaved()
            self._changes += 1
            self._lock.notify_all()

    def _take_typed(self) -> None:
        """What was typed into a file came before the next action. A mistake in it must not stop the review."""
        self._problems.pop("files", None)
        try:
            self.project.answer_files.take_typed()
        except ToolboxError as error:
            self._problems["files"] = str(error)
        self._answering.catch_up()

    def _note_unsaved(self) -> None:
        self._unsaved, self._is_due = self.project.unsaved(self._answering.labels)

    def _show(self, result: Result) -> None:
        tuned, passed_over = self.project.tuned(result), self._answering.skipped | (result.labels.codes < NO_LABEL)
        saved = None if tuned is result else self.project.saved_table(result.labels)
        predictions = Predictions(tuned, passed_over, saved.to_settle() if saved else ())
        with self._lock:
            self.predictions = predictions
            if predictions.estimate:
                self._answering.stopping_rule.note_estimate(predictions.estimate.value)

    def _work(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._closed or self._saving or self._fitted < self._changes)
                if self._closed and not self._saving:
                    return
                job, changes = "save" if self._saving else "refit", self._changes
            problem = self._attempt(job)
            with self._lock:
                self._problems.pop(job, None)
                self._problems |= {job: problem} if problem else {}
                if job == "save":
                    self._saving, self._saves = False, self._saves + (problem is None)
                if job == "refit" or problem is None:
                    self._fitted = changes
                self._lock.notify_all()

    def _attempt(self, job: str) -> str | None:
        """What went wrong. The answers are safe whatever it was, so the review goes on."""
        try:
            self._save() if job == "save" else self._refit()
        except Exception as error:
            problem = str(error) if isinstance(error, ToolboxError) else on_one_line(error)
            logger.warning("The %s failed: %s", job, problem, exc_info=not isinstance(error, ToolboxError))
            return problem
        return None

    def _refit(self) -> None:
        started = time.monotonic()
        self._show(self.project.solve(self._answering.labels, self._rows))
        self._refit_seconds = time.monotonic() - started

    def _save(self) -> None:
        with self._lock:
            self.project.answer_files.take_typed()
            self._answering.catch_up()
        with launcher.acting_alone():
            self.project.save(result := self.project.solve(self._answering.labels))
        self._rows = result.rows
        self._show(result)
        with self._lock:
            self._take_typed()
            self._note_unsaved()
            self._changes += self._answering.labels is not result.labels
