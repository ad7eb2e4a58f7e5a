"""The page's actions, as entries of the project's log. Several tabs can act, and each can undo its own."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError, UserError
from ssl_toolbox.data.images.identity import is_unchanged
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.rows import label_key, split_labels
from ssl_toolbox.project.classes import checked_name, find
from ssl_toolbox.project.labels import DROPPED, UNREADABLE
from ssl_toolbox.project.project import Project
from ssl_toolbox.review.stopping_rule import StoppingRule

VIA = "review page"


class Answer(BaseModel):
    """`label` is a class, "drop", or None to take the answer back. `revision` and `proposal` are what the tab saw."""

    id: int = Field(ge=0)
    revision: int
    label: str | None
    proposal: str | None = None


class Batch(BaseModel):
    """One action, which one undo reverses. `asked`: the model chose these images, to learn from."""

    tab: str
    answers: list[Answer] = []
    skip: list[int] = []
    asked: bool = False


class Step(NamedTuple):
    """What a tab can undo. One from before the server started has no tab, and skipping alone has no `entry`."""

    tab: str | None
    entry: int | None
    skipped: list[int]


class Answering:
    """An image's id is its row in the project.

    Attributes:
        revisions: the number of the log's latest entry about each image. A tab that saw another is out of date.
    """

    def __init__(self, project: Project) -> None:
        self.project, self.log, self.stopping_rule = project, project.log, StoppingRule()
        self.revisions, self.skipped = np.zeros(project.collection.count, int), np.zeros(project.collection.count, bool)
        self._undo_history = [Step(None, number, []) for number, entry in self.log.standing() if "tab" in entry]
        self._seen, self.labels = 0, project.labels()
        self.catch_up()

    def catch_up(self) -> None:
        """Follows the log, to which files add too."""
        if self._seen == len(self.log.entries):
            return
        for number in range(self._seen, len(self.log.entries)):
            self.revisions[self._images_of(self.log.entries[number].get("undo", number))] = number
        self._seen, self.labels = len(self.log.entries), self.project.labels()

    def label_of(self, image: int) -> str | None:
        code = self.labels.codes[image]
        return self.labels.texts[code] if code >= 0 else None if code == NO_LABEL else DROP

    def answer(self, batch: Batch) -> list[int]:
        """Returns the images that were left alone, as another tab had changed them, or their files have changed."""
        for image in (*(answer.id for answer in batch.answers), *batch.skip):
            self.require(image)
        given, conflicts, evidence = dict[int, list[int] | str | None](), list[int](), dict[int, bool]()
        for answer in batch.answers:
            label, now = None if answer.label is None else self._meant_by(answer.label), self.label_of(answer.id)
            text = self.labels.text_of(label) if isinstance(label, list) else label
            if answer.revision == self.revisions[answer.id] and is_unchanged(self.project.collection.files[answer.id]):
                given[answer.id] = label
                if batch.asked and text and (expected := now or answer.proposal):
                    evidence[answer.id] = text != expected
            elif not self.labels.confirmed[answer.id] or now != text:
                conflicts.append(answer.id)
        skipped = [image for image in batch.skip if not self.skipped[image]]
        if given:
            self.log.append(VIA, (self.project.inventory.answer(*each) for each in given.items()), tab=batch.tab or "?")
        if given or skipped:
            self._undo_history.append(Step(batch.tab, len(self.log.entries) - 1 if given else None, skipped))
        self.skipped[list(given)], self.skipped[skipped] = False, True
        self.stopping_rule.forget(image for image, label in given.items() if label is None)
        for each in evidence.items():
            self.stopping_rule.note_answer(*each)
        return conflicts

    def create_class(self, name: str) -> str:
        """Returns the name as it is kept."""
        self.log.declare(VIA, [name := self._free(name)])
        return self.log.classes.names[self._number_of(name)]

    def rename_class(self, tab: str, old: str, new: str) -> str:
        new = self._free(new, renaming=(number := self._number_of(old)))
        unused = find(new, {name: each for name, each in self.labels.numbers.items() if each != number})
        self._change_classes(tab, names=[(number, new)], merged=[] if unused is None else [(unused, number)])
        return new

    def merge_classes(self, tab: str, old: str, into: str) -> str:
        if (one := self._number_of(old)) == (other := self._number_of(into)):
            raise DataError("a class cannot be merged with itself. Choose another.")
        both = [
            self.labels.texts.index(name) for name in self.labels.names if self.labels.numbers[name] in (one, other)
        ]
        if np.isin(self.labels.codes, [*both, DROPPED, UNREADABLE]).all():
            raise DataError("that would put every image in one class, and a model takes two.")
        self._change_classes(tab, merged=[(one, other)])
        return self.labels.name_of[other]

    def last_step(self, tab: str) -> Step | None:
        return next((step for step in reversed(self._undo_history) if step.tab in (tab, None)), None)

    def undo(self, tab: str) -> tuple[list[int], list[int]]:
        """Reverses that tab's last step. Returns its images, and those of them that keep a later answer."""
        if (step := self.last_step(tab)) is None:
            raise UserError("there is nothing to undo.")
        images, later = list[int](), list[int]()
        if step.entry is not None:
            images, files = self._images_of(step.entry), self.project.collection.files
            later = [each for each in images if any(n > step.entry for _, n in self.log.history[files[each].key])]
            self.log.undo(VIA, step.entry)
        self._undo_history.remove(step)
        self.skipped[step.skipped] = False
        self.stopping_rule.forget(set(images) - set(later))
        return [*images, *step.skipped], later

    def require(self, image: int) -> None:
        if not 0 <= image < len(self.skipped) or self.labels.codes[image] == UNREADABLE:
            raise DataError(f"this run has no image number {image}. Reload the page.")

    def _images_of(self, entry: int) -> list[int]:
        rows = (
            self.project.inventory.row_of(each["key"], each["copy"])
            for each in self.log.entries[entry].get("answers", ())
        )
        return [row for row in rows if row is not None]

    def _change_classes(self, tab: str, **fields: list) -> None:
        self.log.append(VIA, tab=tab or "?", **fields)
        self._undo_history.append(Step(tab, len(self.log.entries) - 1, []))

    def _meant_by(self, text: str) -> list[int] | str:
        if label_key(text) != DROP:
            return sorted(map(self._number_of, self.labels.split(text)))
        if DROP in map(label_key, self.labels.names):
            raise DataError(f"'{DROP}' may mean your class of that name or to drop the image. Rename the class.")
        return DROP

    def _number_of(self, name: str) -> int:
        if (number := find(name, self.log.classes.spellings())) is None:
            raise DataError(f"there is no class '{name}'. Create it first.")
        return number

    def _free(self, name: str, renaming: int | None = None) -> str:
        name = checked_name(name)
        if self.labels.multi_label and split_labels(name) != [name]:
            raise DataError(f"'{name}' stands for a set of labels. Name a single one.")
        for each in self.labels.names:
            if label_key(each) == label_key(name) and self.labels.numbers[each] != renaming:
                raise DataError(f"there is a class '{each}' already. Choose another name, or merge them.")
        if find(name, self.log.classes.spellings()) not in (None, renaming):
            self.revisions -= 1  # a tab that is behind would mean the other class by it
        return name
