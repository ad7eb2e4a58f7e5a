"""What the project's log says of every image at one moment. The page draws nothing else as done."""

from typing import Literal

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.project.labels import DROPPED, UNREADABLE
from ssl_toolbox.project.project import Project

Label = list[int] | Literal["drop"] | None
"""Class numbers, of which there is one unless the data is multi-label."""

OF_COPIES = ("duplicates", "leaks")  # in which an answered image may still await a decision
ASKING = ("suspects", "disputed", "next")  # answers elsewhere are for easy images, and would say "stop" too soon


class Standing:
    """An image's id is its row in the collection, so validation and test images have one too.

    Attributes:
        version: the length of the log.
        codes: for each image a position in `sets`, or one of the negative codes of `Labels`.
        unsaved, is_due: mark the answers that the saved round lacks, and tell whether it lacks anything.
        revisions: the latest entry about each picture. A tab that saw another is out of date.
        skipped: the queues in which an image is set aside.
        changed: for each image that the model asked about, oldest first, whether its label or prediction fell.
        estimates: the accuracy that the page showed, after so many of those.
    """

    def __init__(self, project: Project) -> None:
        log, self._copies_of = project.log, project.inventory.copies_of
        self.labels, self.version = (labels := project.labels()), len(log.entries)
        self._log, self._collection = log, project.collection
        self._classes, held = log.classes, project.inventory.held_out
        position = {text: code for code, text in enumerate(labels.texts)}
        held_codes = [
            position.setdefault(text, len(position)) if (text := labels.held_out.get(row)) else DROPPED for row in held
        ]
        self.codes = np.array([*labels.codes.tolist(), *held_codes]) if held else labels.codes.copy()
        self.codes[list(project.collection.unreadable)] = UNREADABLE
        self.sets = [sorted(labels.numbers[name] for name in labels.split(text)) for text in position]
        self.answered = np.concatenate([labels.confirmed, np.array([row in labels.answered for row in held], bool)])
        self.is_training = np.arange(len(self.codes)) < len(labels.codes)
        self.unsaved, self.is_due = project.unsaved(labels)

        latest = {
            answer["key"]: number
            for number, entry in enumerate(log.entries)
            for answer in log.entries[entry.get("undo", number)].get("answers", ())
        }
        self.revisions = np.zeros(len(self.codes), int)
        for key, number in latest.items():
            for row in self._copies_of.get(key, {}).values():
                self.revisions[row] = number
        self.skipped: dict[int, set[str]] = {}
        self.changed: dict[int, bool] = {}
        self.estimates: dict[int, float] = {}
        for _, entry in log.standing():
            self._follow(entry, project)
        for row in [row for row, own in self.skipped.items() if self.answered[row] and own.isdisjoint(OF_COPIES)]:
            del self.skipped[row]  # an identical file has been answered

    def label(self, image: int) -> Label:
        code = self.codes[image]
        return self.sets[code] if code >= 0 else None if code == NO_LABEL else "drop"

    def before_drop(self, image: int) -> Label:
        """The label that a dropped image had."""
        answer = self._log.label_of(self._collection.files[image].key)
        text = self._collection.records[image].label
        return self.today(list(answer)) if answer is not None else self.numbers_in(text) if text else None

    def numbers_in(self, text: str) -> list[int]:
        """Today's classes for a label or a vote in the user's files."""
        return sorted({self.labels.numbers[self.labels.label_map[name]] for name in self.labels.split(text)})

    def today(self, label: Label) -> Label:
        """A label of an earlier time, whose classes may since have been merged."""
        return sorted(set(map(self._classes.surviving, label))) if isinstance(label, list) else label

    def skipped_in(self, queue: str) -> np.ndarray:
        marks = np.zeros(len(self.codes), bool)
        marks[[row for row, queues in self.skipped.items() if queue in queues]] = True
        return marks

    def rows_of(self, about: list[dict]) -> dict[int, dict]:
        """The parts of an entry whose pictures are among the images."""
        rows = ((self._copies_of.get(each["key"], {}).get(each["copy"]), each) for each in about)
        return {row: each for row, each in rows if row is not None and self.codes[row] != UNREADABLE}

    def _follow(self, entry: dict, project: Project) -> None:
        answers = self.rows_of(entry.get("answers", []))
        if "estimate" in entry:
            self.estimates[len(self.changed)] = entry["estimate"]
        for row in [*answers, *self.rows_of(entry.get("unskipped", []))]:
            self.skipped.pop(row, None)
        for row, shown in self.rows_of(entry.get("shown", [])).items():
            if row not in answers:
                self.skipped.setdefault(row, set()).add(entry["queue"])
            is_asked = entry["queue"] in ASKING and self.is_training[row]
            if row in answers and answers[row]["label"] is None:
                self.changed.pop(row, None)
            elif is_asked and (row in answers or project.inventory.given[row] is None):  # a skip rejects a prediction
                given = None if project.collection.records[row].votes else project.inventory.given[row]
                expected = shown["suggested"] if given is None else given
                self.changed[row] = row not in answers or self.today(answers[row]["label"]) != self.today(expected)
