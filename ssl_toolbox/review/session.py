"""A review of one folder. Requests change the labels under a lock, and one background thread refits and saves."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np
from PIL.Image import Image

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.distributed import launcher
from ssl_toolbox.core.errors import ToolboxError, UserError, on_one_line
from ssl_toolbox.data.images.identity import is_unchanged
from ssl_toolbox.deploy.heat_maps import heat_map
from ssl_toolbox.engine.hardware.kernels import configured_kernels
from ssl_toolbox.project import folder
from ssl_toolbox.project.frozen import bare_predictor, frozen_recipe
from ssl_toolbox.project.labels import DROPPED
from ssl_toolbox.project.project import Project
from ssl_toolbox.project.solving import Result
from ssl_toolbox.review.answering import Answering, Batch
from ssl_toolbox.review.likeness import Likeness
from ssl_toolbox.review.pages import Json, Pages
from ssl_toolbox.review.predictions import Audited, Predictions
from ssl_toolbox.review.queues import Queues, View
from ssl_toolbox.review.search import Search
from ssl_toolbox.review.standing import Standing
from ssl_toolbox.review.summary import summary_of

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
        # Images that have been dropped since the last round stay in its feature index, which is slow to compute.
        self._rows = np.flatnonzero((labels.codes >= NO_LABEL) | (saved.scored if saved else False))
        result = project.tuned(project.solve(labels, self._rows))
        self.likeness = Likeness(result, project.out / folder.CACHE / "map.npz")
        self._search = Search(project.collection.paths)
        self._audited = Audited.of(result)
        self._show(result, self._answering.standing)
        self._changes = self._fitted = self._saves = self._saves_asked = self._stamp = 0
        self._refit_seconds, self._heat_lock = 0.0, threading.Lock()
        self._saving = self._closed = False
        self._problems: dict[str, str] = {}
        self._worker = threading.Thread(target=self._work, name="review", daemon=True)
        self._worker.start()

    def state(self, tab: str = "", images: Sequence[int] = ()) -> Json:
        """With the status of these images. Of two replies, the one with the higher `stamp` is the newer."""
        with self._lock:
            for image in images:
                self._answering.require(image)
            self._stamp += 1
            return summary_of(self._pages.queues) | {
                "stamp": self._stamp,
                "statuses": list(map(self._pages.status, images)),
                "run": str(self.project.out),
                "learning": self._fitted < self._changes,
                "refits": self._fitted,
                "saving": self._saving,
                "saves": self._saves,
                "finetunes": bool(self.project.settings.finetune),
                "undo": self._answering.last_action(tab),
                "problems": dict(self._problems),
            }

    def page(self, view: View) -> Json:
        """`waiting` says to ask again: only the refit or the layout under way can fill this page."""
        if view.queue == "lasso" and "waiting" in (pending := self._layout()):
            return pending
        with self._lock:
            self._answering.require(view.number if view.queue == "similar" else 0)
            chosen_by_model = view.queue in ("suspects", "next", "unknown")
            if chosen_by_model and self._refit_seconds < _BRIEF_REFIT and not self._saving:
                self._lock.wait_for(lambda: self._fitted == self._changes, 2 * _BRIEF_REFIT)
            page, behind = self._pages.page(view), self._fitted < self._changes
            is_stale = not (page["groups"] and self.predictions.has_model) or view.queue == "unknown"
            return page | {"waiting": chosen_by_model and behind and is_stale and not self._saving}

    def map(self) -> Json:
        if pending := self._layout():
            return pending
        with self._lock:
            pages = self._pages
        return pages.map(cast(np.ndarray, self.likeness.places))

    def details(self, image: int) -> Json:
        with self._lock:
            self._answering.require(image)
            return self._pages.details(image)

    def path_of(self, image: int) -> str | None:
        """None if another picture lies there now, which must not be shown for this one."""
        files = self.project.collection.files
        return files[image].path if 0 <= image < len(files) and is_unchanged(files[image]) else None

    def heat_map(self, image: Image) -> Image:
        """By the latest refit."""
        with self._heat_lock:  # it hooks into the backbone, which a save uses too
            result = self.predictions.result
            if self._saving or not result.solution:
                raise UserError("a heat map needs a model that is not being saved.")
            model = self.project.config["model"] | {"backbone": result.collection.model["backbone"]}
            recipe = frozen_recipe(self.project.config | {"model": model}, result, self.project.out)
            return heat_map(bare_predictor(recipe, result), image)

    def answer(self, batch: Batch) -> dict[int, str]:
        """Returns the reason for each image that was left alone."""
        with self.changing() as answering:
            return answering.answer(batch, (estimate := self.predictions.estimate) and estimate.value)

    def undo(self, tab: str, number: int | None) -> Json:
        """Returns the images of that action and, if they were single ones on a grid, that grid as it was."""
        with self._lock:
            with self.changing() as answering:
                entry, refused = answering.undo(tab, number)
            queue, offers = entry.get("queue"), answering.offers_beside(entry)
            images = list(answering.standing.rows_of([*entry.get("shown", ()), *entry.get("unskipped", ())]))
            is_grid = "shown" in entry and queue not in self._pages.queues.copies
            page = self._pages.page_as_it_was(entry["queue"], offers) if is_grid else None
            return {"images": images, "refused": refused, "view": entry.get("view"), "page": page}

    @contextmanager
    def changing(self) -> Iterator[Answering]:
        with self._lock:
            if not self._saving:  # or the files may be on the move
                self._take_typed()
            try:
                yield self._answering
            finally:
                self._follow_log()

    def save(self) -> None:
        """Starts a round of `fit`, on the answers so far. Later ones go on into the log, and wait for another call."""
        with self._lock:
            self._saving, self._saves_asked = True, self._saves_asked + 1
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

    def _layout(self) -> Json:
        self.likeness.lay_out()
        if self.likeness.problem:
            raise UserError(f"the map could not be laid out: {self.likeness.problem}")
        return {"groups": [], "waiting": True} if self.likeness.places is None else {}

    def _follow_log(self, afresh: bool = False) -> None:
        has_grown = self._answering.standing.version < len(self.project.log.entries)
        if has_grown or afresh:
            self._answering.standing, self._changes = Standing(self.project), self._changes + has_grown
            self._draw()
            self._lock.notify_all()

    def _draw(self) -> None:
        self._pages = Pages(Queues(self._answering.standing, self.predictions, self.likeness, self._search))

    def _take_typed(self) -> None:
        """What was typed into a file came before the next action. A mistake in it must not stop the review."""
        self._problems.pop("files", None)
        try:
            self.project.answer_files.take_typed()
        except ToolboxError as error:
            self._problems["files"] = str(error)
        self._follow_log()

    def _show(self, result: Result, standing: Standing) -> None:
        saved = self.project.saved_table(result.labels) if result.frozen is not result.solution else None
        predictions = Predictions(result, standing, self._audited, saved.to_settle() if saved else ())
        with self._lock:
            self.predictions = predictions
            self._draw()

    def _work(self) -> None:
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._closed or self._saving or self._fitted < self._changes)
                if self._closed and not self._saving:
                    return
                job, changes, asked = "save" if self._saving else "refit", self._changes, self._saves_asked
            problem = self._attempt(job)
            with self._lock:
                self._problems.pop(job, None)
                self._problems |= {job: problem} if problem else {}
                if job == "save":
                    self._saving = asked < self._saves_asked and self._answering.standing.is_due
                    self._saves += problem is None and not self._saving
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
        started, standing = time.monotonic(), self._answering.standing
        self._rows = np.union1d(self._rows, np.flatnonzero(standing.labels.codes >= NO_LABEL))  # a drop may be undone
        self._show(self.project.tuned(self.project.solve(standing.labels, self._rows)), standing)
        self._refit_seconds = time.monotonic() - started

    def _save(self) -> None:
        project, checked = self.project, None
        with self._heat_lock:
            pass  # a heat map that is under way has ended, and no other starts
        while True:  # a test image counts again once its copy is dropped, and answers go on meanwhile
            with self._lock:
                project.answer_files.take_typed()
                self._follow_log(afresh=True)
                standing = self._answering.standing
            if checked == (dropped := np.flatnonzero(standing.labels.codes == DROPPED).tolist()):
                break
            with launcher.acting_alone():
                project.collection.find_leaks(checked := dropped)
        with launcher.acting_alone():
            project.save(result := project.solve(standing.labels))
            self._rows, result = result.rows, project.tuned(result)
            self._audited = Audited.of(result)
        self._show(result, standing)
        with self._lock:
            self._take_typed()
            self._follow_log(afresh=True)
