"""A review of one folder. Requests change the labels under a lock, and one background thread refits and saves."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import RunFolderError, ToolboxError, UserError, on_one_line
from ssl_toolbox.project import folder
from ssl_toolbox.project.advice import Adviser
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.rounds import Fitter
from ssl_toolbox.review.desk import Batch, Desk, Outcome
from ssl_toolbox.review.ledger import Ledger
from ssl_toolbox.review.outlook import Labelling, Outlook
from ssl_toolbox.review.payoff import Payoff
from ssl_toolbox.review.queues import Json, Queues, View

logger = logging.getLogger(__name__)

_USE_THE_TABLES = f"Fill in {folder.ISSUES} and {folder.TO_LABEL}, and pass them to `fit --corrections`."
_BRIEF_REFIT = 0.6  # seconds. A page waits for a refit that takes no longer, and for the one before it.


class Saving(UserError):
    """The answers are being archived, so a change has to wait."""


@contextmanager
def open_session(out: Path) -> Iterator["Session"]:
    """Holds the folder, so that no `fit` or other review writes into it meanwhile."""
    if not out.is_dir():
        raise RunFolderError(f"there is no folder {out}. Give the one that `ssl-toolbox fit` wrote.")
    with folder.held(out):
        session = Session(out, _reviewable(Plan.read(out), out))
        try:
            yield session
        finally:
            session.close()


class Session:
    """Any thread may call it. A method that changes something returns once that is on disk."""

    def __init__(self, out: Path, plan: Plan) -> None:
        self.out, self._fitter = out, _KeepingFitter(out, plan)
        files = folder.correction_files(folder.filled_in(out), out, plan.section)
        self._adviser = self._fitter.adviser([file for file in files if Path(file) != (out / folder.ANSWERS).resolve()])
        self.pixel_range = self._adviser.found.data.preprocessing.get("pixel_range")
        self._payoff, self._lock = Payoff(), threading.Condition()
        self._desk = Desk(Ledger(out, plan, self._adviser.found), self._payoff)
        self._show(Outlook(self._adviser, Labelling.of(self._ledger)))
        self._changes = self._fitted = self._saves = 0
        self._saved_plan, self._refit_seconds = plan, 0.0
        self._saving = self._closed = False
        self._problems: dict[str, str] = {}
        self._worker = threading.Thread(target=self._work, name="review", daemon=True)
        self._worker.start()

    def state(self, tab: str = "") -> Json:
        with self._lock:
            ledger, outlook, counts = self._ledger, self.outlook, self._queues.counts()
            sizes = np.bincount(ledger.labels[ledger.labels >= 0], minlength=len(ledger.classes)).tolist()
            return {
                "run": str(self.out),
                "classes": [{"name": name, "count": size} for name, size in zip(ledger.classes, sizes, strict=True)],
                "counts": counts | {"labelled": sum(sizes), "images": int((ledger.labels >= NO_LABEL).sum())},
                "multiLabel": ledger.multi_label,
                "hasModel": outlook.has_model,
                "estimate": outlook.estimate and outlook.estimate._asdict(),
                "trend": self._payoff.trend(),
                "verdict": self._payoff.verdict(outlook.has_model, counts["suspects"], counts["next"])._asdict(),
                "notices": outlook.notices,
                "learning": self._fitted < self._changes,
                "saving": self._saving,
                "saves": self._saves,
                "unsaved": bool(counts["answers"]) or ledger.plan != self._saved_plan,
                "finetunes": bool(ledger.plan.finetune),
                "canUndo": self._desk.can_undo(tab),
                "problems": dict(self._problems),
            }

    def page(self, view: View) -> Json:
        """`waiting` says to ask again: only the refit under way can fill this page."""
        with self._lock:
            chosen_by_model = view.queue in ("suspects", "next", "unknown")
            if chosen_by_model and self._refit_seconds < _BRIEF_REFIT and not self._saving:
                self._lock.wait_for(lambda: self._fitted == self._changes, 2 * _BRIEF_REFIT)
            page, behind = self._queues.page(view), self._fitted < self._changes
            return page | {"waiting": chosen_by_model and behind and not (page["groups"] and self.outlook.has_model)}

    def details(self, image: int) -> Json:
        with self._lock:
            self._desk.require(image)
            return self._queues.details(image)

    def path_of(self, image: int) -> str | None:
        paths = self._ledger.paths
        return paths[image] if 0 <= image < len(paths) else None

    def answer(self, batch: Batch) -> Json:
        with self._changing():
            outcome = self._desk.take(batch)
            return {"tiles": [self._queues.status(image) for image in outcome.images], "conflicts": outcome.conflicts}

    def undo(self, tab: str) -> Json:
        with self._changing():
            outcome: Outcome = self._desk.undo(tab)
            return {"tiles": [self._queues.tile(image) for image in outcome.images], "conflicts": outcome.conflicts}

    def unskip(self) -> None:
        with self._changing():
            self._ledger.skipped[:] = False

    def create_class(self, name: str) -> str:
        """Returns the name as it is kept."""
        with self._changing():
            self._ledger.create_class(name)
            return self._ledger.answer_for(name)

    def rename_class(self, tab: str, old: str, new: str, merge: bool = False) -> str:
        with self._changing():
            self._desk.rename(tab, old, new, merge)
            return self._ledger.answer_for(new)

    def save(self) -> None:
        """Starts a round of `fit`. Changes are refused until it ends, as it archives the file that they go to."""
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
    def _ledger(self) -> Ledger:
        return self._desk.ledger

    @property
    def _queues(self) -> Queues:
        return Queues(self._ledger, self.outlook)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            if self._saving:
                raise Saving("the model is being saved. Try again when that is done.")
            yield
            self._changes += 1
            self._lock.notify_all()

    def _show(self, outlook: Outlook) -> None:
        self.outlook = outlook
        if outlook.estimate:
            self._payoff.note_estimate(outlook.estimate.value)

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
        with self._lock:
            asked, started = Labelling.of(self._ledger), time.monotonic()
        outlook = Outlook(self._adviser, asked)
        with self._lock:
            self._show(outlook)
            self._refit_seconds = time.monotonic() - started

    def _save(self) -> None:
        self._fitter.plan = self._ledger.plan
        self._fitter.run_round(folder.filled_in(self.out))
        adviser = self._fitter.latest
        ledger = Ledger(self.out, self._fitter.plan, adviser.found, self._ledger)
        outlook = Outlook(adviser, Labelling.of(ledger))
        with self._lock:
            self._adviser, self._desk, self._saved_plan = adviser, Desk(ledger, self._payoff), ledger.plan
            self._show(outlook)


class _KeepingFitter(Fitter):
    """Keeps what a round read, so that the page goes on from the very data that was saved."""

    def adviser(self, answers: Sequence[str], finetune: int | str = 0) -> Adviser:
        self.latest = super().adviser(answers, finetune)
        return self.latest


def _reviewable(plan: Plan, out: Path) -> Plan:
    if plan.section.get("type") == "Features":
        raise UserError(f"{out} was fitted to feature vectors, so there are no images to show. {_USE_THE_TABLES}")
    if "custom_imports" in plan.overrides:
        raise UserError(f"{out} was fitted with custom_imports, and review runs no code from a folder. Use fit.")
    return plan
