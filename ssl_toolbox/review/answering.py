"""The page's actions. Each is one entry of the project's log, or is refused with the reason."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.data.images.identity import is_unchanged
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.rows import label_key, split_labels
from ssl_toolbox.project.answer_log import Entry
from ssl_toolbox.project.classes import checked_name, find
from ssl_toolbox.project.labels import DROPPED, UNREADABLE
from ssl_toolbox.project.project import Project
from ssl_toolbox.review.queues import Queue
from ssl_toolbox.review.standing import OF_COPIES, Label, Standing

VIA = "review page"


class Answer(BaseModel):
    """A `label` of None takes a skip back, or else the latest answer. The other fields are what the tab showed.

    Attributes:
        keeps: the near-duplicate that is to stay, when this one is dropped.
    """

    id: int = Field(ge=0)
    revision: int
    label: Label | Literal["skip"]
    suggested: Label = None
    confidence: float | None = Field(None, ge=0, le=1)
    keeps: int | None = Field(None, ge=0)


class Batch(BaseModel):
    """One action. A `new_class` is created, and joins the label of each answer.

    Attributes:
        view, page: the grid's address, and a mark that is equal for the actions on that one grid.
    """

    tab: str = Field(min_length=1)
    queue: Queue = "search"
    view: str = ""
    page: str = ""
    answers: list[Answer] = []
    new_class: str | None = None


class Answering:
    """Several tabs can act. Each can undo its own actions, and those from before the server started."""

    def __init__(self, project: Project) -> None:
        self.project, self.log, self.standing = project, project.log, Standing(project)
        self._inherited = len(self.log.entries)

    def answer(self, batch: Batch, estimate: float | None) -> dict[int, str]:
        """Returns the reason for each image that was left alone."""
        is_new = batch.new_class is not None
        name = self._free(batch.new_class or "") if is_new else ""
        for answer in batch.answers:
            self._check(answer, is_new)
        refused = {answer.id: reason for answer in batch.answers if (reason := self._obstacle(answer, batch.queue))}
        answers, standing = [each for each in batch.answers if each.id not in refused], self.standing
        declared = [self._number_for(name)] if is_new and (answers or not refused) else []
        given, shown, unskipped = [], [], []
        for answer in answers:
            label = answer.label
            label = standing.today(label + declared) if isinstance(label, list) else label
            about = self.project.inventory.answer(answer.id, label)
            picture = {"key": about.key, "copy": about.copy}
            if label is None and answer.id in standing.skipped:
                unskipped.append(picture)
            elif answer.revision == standing.revisions[answer.id]:  # or another tab has said the same
                given += [about] * (label != "skip")
                shown.append(picture | {"suggested": answer.suggested, "confidence": answer.confidence})
        if shown or unskipped or declared:
            context = batch.model_dump(include={"tab", "queue", "view", "page"}) | {"estimate": estimate}
            self.log.append(VIA, given, shown=shown, unskipped=unskipped, declared=declared, **context)
        return refused

    def unskip(self, tab: str, queue: str) -> None:
        """Those that were skipped in that queue, or all if it is the view of the skipped images."""
        rows = [row for row, queues in self.standing.skipped.items() if queue in ("skipped", *queues)]
        if pictures := [{"key": each.key, "copy": each.copy} for each in map(self.project.inventory.answer, rows)]:
            self.log.append(VIA, tab=tab, unskipped=pictures)

    def rename(self, tab: str, number: int, name: str) -> None:
        name = self._free(name, renaming=(number := self._known(number)))
        self.log.append(VIA, tab=tab, names=[*self._giving_way([name]), (number, name)])

    def merge(self, tab: str, number: int, into: int) -> None:
        if (one := self._known(number)) == (other := self._known(into)):
            raise DataError("a class cannot be merged with itself. Choose another.")
        both = [code for code, own in enumerate(self.standing.sets) if own in ([one], [other])]
        if np.isin(self.standing.labels.codes, [*both, DROPPED, UNREADABLE]).all():
            raise DataError("that would put every image in one class, and a model takes two.")
        self.log.append(VIA, tab=tab, merged=[(one, other)])

    def delete(self, tab: str, number: int) -> None:
        labels, classes = self.standing.labels, self.log.classes
        if (name := labels.name_of[number := self._known(number)]) not in labels.unused:
            raise DataError(f"an image or a folder has the class '{name}'. Merge it into another instead.")
        self.log.append(VIA, tab=tab, undeclared=[n for n in classes.declared if classes.surviving(n) == number])

    def last_action(self, tab: str) -> int | None:
        """The entry that this tab would undo."""
        actions = ((number, entry["tab"]) for number, entry in reversed(self.log.standing()) if "tab" in entry)
        return next((number for number, own in actions if own == tab or number < self._inherited), None)

    def undo(self, tab: str, number: int | None) -> tuple[Entry, dict[int, str]]:
        """Returns that entry, and the reason for each of its images that keeps a later answer."""
        if number is None or number != self.last_action(tab):
            raise UserError("there is nothing to undo." if number is None else "that action was undone already.")
        entry, later = self.log.entries[number], [each for n, each in self.log.standing() if n > number]
        merged = {into for _, into in entry.get("merged", ())}
        if any(merged & _classes_in(each) for each in later):
            raise DataError(
                "another tab or a file has since used the merged class, so the merge stays. To split the class, "
                "create a new one and give it the images."
            )
        answered = {answer["key"] for each in later for answer in each.get("answers", ())}
        kept = self.standing.rows_of([each for each in entry.get("answers", ()) if each["key"] in answered])
        classes, changed = self.log.classes, dict([*entry.get("names", ()), *entry.get("merged", ())])
        returning = [
            name
            for name, own in [*classes.former_names.items(), *((name, n) for n, name in classes.names.items())]
            if own in changed
        ]
        self.log.append(VIA, names=self._giving_way(returning))
        self.log.undo(VIA, number)
        return entry, dict.fromkeys(kept, "Answered again since, and that answer stands")

    def offers_beside(self, entry: Entry) -> dict[int, dict[str, Any]]:
        """The first suggestion for each image of the grid on which an action was taken, and whether it was skipped."""
        offers: dict[int, dict[str, Any]] = {}
        for each in self.log.entries if "page" in entry else [entry]:
            if each.get("page") == entry.get("page"):
                answers = self.standing.rows_of(each.get("answers", []))
                for row, shown in self.standing.rows_of(each.get("shown", [])).items():
                    offers.setdefault(row, shown | {"skipped": row not in answers})
        return offers

    def require(self, image: int) -> None:
        if not 0 <= image < len(self.standing.codes):
            raise DataError(f"this run has no image number {image}. Reload the page.")

    def _check(self, answer: Answer, has_new_class: bool) -> None:
        labels = self.standing.labels
        for image in (answer.id, answer.keeps or 0):
            self.require(image)
        numbers = [number for label in (answer.label, answer.suggested) if isinstance(label, list) for number in label]
        if not set(numbers) <= labels.name_of.keys():
            raise DataError("there is no such class. Reload the page.")
        names = [labels.name_of[number] for number in answer.label] if isinstance(answer.label, list) else None
        if names is not None and not labels.multi_label and len(names) + has_new_class != 1:
            raise DataError("an image of this project has exactly one class.")
        if DROP in map(label_key, labels.names if answer.label == DROP else names or ()):
            raise DataError(f"in the round's files, '{DROP}' could mean your class or to drop the image. Rename it.")

    def _obstacle(self, answer: Answer, queue: Queue) -> str | None:
        standing, image = self.standing, answer.id
        if answer.revision != standing.revisions[image]:
            is_same = standing.answered[image] and answer.label == standing.label(image)
            return None if is_same else "Changed in another tab, and that was kept"
        files, kept = self.project.collection.files, answer.keeps
        if kept is not None and (standing.codes[kept] == DROPPED or not is_unchanged(files[kept])):
            return "Kept, as its copy was dropped or has gone"
        if answer.label == "skip" and standing.answered[image]:
            is_copy = queue in OF_COPIES and standing.codes[image] != DROPPED
            return None if is_copy else "Not skipped, as it has an answer"
        if answer.label not in (None, "skip") and not is_unchanged(files[image]):
            return "Its file has changed or gone"
        return None

    def _known(self, number: int) -> int:
        """Today's number of a class, which another tab may have merged."""
        labels = self.standing.labels
        if (name := labels.name_of.get(number)) not in labels.names:
            raise DataError("that class has been deleted.")
        return labels.numbers[name]

    def _number_for(self, name: str) -> int:
        """It gets an entry of its own, which no undo removes, so that a number never comes to mean another class."""
        if (number := find(name, self.log.classes.current())) is None:
            (number,) = self.log.classes.numbered([name]).values()
        self.log.append(VIA, names=[(number, name)])
        return number

    def _giving_way(self, names: Iterable[str]) -> list[tuple[int, str]]:
        """Other names for the classes that hold these but are no longer in use."""
        labels, wanted = self.standing.labels, set(map(label_key, names))
        unused = labels.numbers.keys() - set(labels.names)
        return [
            (n := labels.numbers[name], f"{name} (former class {n})") for name in unused if label_key(name) in wanted
        ]

    def _free(self, name: str, renaming: int | None = None) -> str:
        name, labels = checked_name(name), self.standing.labels
        if labels.multi_label and split_labels(name) != [name]:
            raise DataError(f"'{name}' stands for a set of labels. Name a single one.")
        for each in labels.names:
            if label_key(each) == label_key(name) and labels.numbers[each] != renaming:
                raise DataError(f"there is a class '{each}' already. Choose another name, or merge them.")
        return name


def _classes_in(entry: Entry) -> set[int]:
    labels = [each["label"] for each in entry.get("answers", ()) if isinstance(each["label"], list)]
    return {number for number, _ in entry.get("names", ())}.union(*labels, *entry.get("merged", ()))
