"""Every image's label: that of the last fit, with the answers since laid on top."""

import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.paths import identities
from ssl_toolbox.data.tables.rows import join_labels, label_key, split_labels
from ssl_toolbox.project.plan import Plan
from ssl_toolbox.project.survey import Survey
from ssl_toolbox.review.answers import AnswerFile

DROPPED, GONE = -2, -3
_LONGEST_NAME = 200


class Ledger:
    """An image's id is its position in `paths`. It keeps it when a save renumbers the survey's rows.

    With multi-label data, each of `classes` is a set of them, as text. A new set needs no creating.

    Args:
        found: the data without the page's answers, so that each can be taken back.
        earlier: the ledger from before a save.

    Attributes:
        ids: of the survey's rows.
        labels: a position in `classes`, or `NO_LABEL`, `DROPPED` or `GONE`.
        confirmed: marks the images that have an answer, of this round or an earlier one.
        revisions: how often each image's answer has changed. A tab that saw another number is out of date.
    """

    def __init__(self, out: Path, plan: Plan, found: Survey, earlier: "Ledger | None" = None) -> None:
        self._out, self.plan = out, plan
        self.id_of: dict[str, int] = dict(earlier.id_of) if earlier else {}
        self.ids, dropped = self._numbered(found.names), self._numbered(found.data.dropped)
        self.paths = list(self.id_of)
        count = len(self.paths)
        self._base, self._base_confirmed = np.full(count, GONE), np.zeros(count, bool)
        self._base[self.ids], self._base[dropped] = found.answers[0].numpy(), DROPPED
        self._base_confirmed[self.ids], self._base_confirmed[dropped] = found.confirmed.numpy(), True
        self._base_classes, self.multi_label = found.answers[1], found.data.multi_label
        self.revisions, self.skipped = np.zeros(count, int), np.zeros(count, bool)
        if earlier:
            self.revisions[: len(earlier.paths)], self.skipped[: len(earlier.paths)] = (
                earlier.revisions,
                earlier.skipped,
            )
        # The classes' order gives the page its number keys, so a new class goes last.
        named = set(map(self.current_name, plan.classes))
        self._first_classes = earlier.classes if earlier else [each for each in found.data.classes if each not in named]
        self.file = AnswerFile(out, self.paths)
        self._derive()

    def label_of(self, image: int) -> str | None:
        number = self.labels[image]
        return self.classes[number] if number >= 0 else None if number == NO_LABEL else DROP

    def answer_of(self, image: int) -> str | None:
        return self.file.labels.get(self.paths[image])

    def answered(self) -> list[int]:
        """The images that have an answer since the last fit, oldest first."""
        return [self.id_of[path] for path in self.file.labels if path in self.id_of]

    def current_name(self, name: str) -> str:
        renamed = self.plan.renamed
        if self.multi_label and name != DROP:
            return join_labels(renamed.get(each, each) for each in split_labels(name))
        return renamed.get(name, name)

    def number_of(self, name: str) -> int:
        """Of a class, by its present or a former name, in any spelling that `fit` would take for it."""
        if (number := self._find(name)) is None:
            raise DataError(f"there is no class '{name}'. Create it first.")
        return number

    def answer_for(self, name: str) -> str:
        """What to write for a class or for "drop"."""
        if label_key(name) != DROP and self.multi_label:
            return join_labels(self.classes[self.number_of(each)] for each in split_labels(name))
        if label_key(name) != DROP:
            return self.classes[self.number_of(name)]
        if any(label_key(each) == DROP for each in [*self._base_classes, *self.plan.renamed]):
            raise DataError(f"'{DROP}' may mean your class of that name or to drop the image. Rename it in your files.")
        return DROP

    def record(self, answers: Mapping[int, str | None]) -> None:
        """On disk first. None takes an answer back."""
        self.file.change({self.paths[image]: label for image, label in answers.items()})
        self.revisions[list(answers)] += 1
        if any(self._is_new_class(label) for label in answers.values() if label):
            self._derive()
        for image, label in answers.items():
            self._lay(image, label)

    def create_class(self, name: str) -> None:
        self._require_single(name)
        self.adopt(self.plan.with_class(self._unused(name)))

    def rename_class(self, old: str, new: str) -> None:
        self._require_single(old, new)
        number = self.number_of(old)
        # A class may take back a former name, or change its case.
        name = _checked(new) if self._find(new) == number else self._unused(new)
        self.adopt(self.plan.with_class_renamed(self.classes[number], name))

    def merge_classes(self, old: str, into: str) -> None:
        self._require_single(old, into)
        one, other = self.number_of(old), self.number_of(into)
        if one == other:
            raise DataError("a class cannot be merged with itself. Choose another.")
        if np.isin(self.labels, [one, other, DROPPED, GONE]).all():
            raise DataError("that would put every image in one class, and a model takes two.")
        self.adopt(self.plan.with_class_renamed(self.classes[one], self.classes[other]))

    def adopt(self, plan: Plan) -> None:
        plan.write(self._out, self._out)
        self.plan = plan
        self._derive()

    def _require_single(self, *names: str) -> None:
        if self.multi_label and (sets := [name for name in names if ";" in name or len(split_labels(name)) != 1]):
            raise DataError(f"'{sets[0]}' stands for a set of labels. Name a single one.")

    def _numbered(self, paths: Iterable[str]) -> np.ndarray:
        identity = identities()
        return np.array([self.id_of.setdefault(identity(path), len(self.id_of)) for path in paths], dtype=int)

    def _derive(self) -> None:
        self.classes: list[str] = []
        self._numbers: dict[str, int] = {}
        self._numbers_by_key: dict[str, int] = {}
        for name in (*self._first_classes, *self.plan.classes, *self._base_classes):
            if name in self._base_classes or self._find(name) is None:
                self._add(name)
        for name in dict.fromkeys(self.file.labels.values()):
            if self._is_new_class(name):
                self._add(name)
        # The three at the end are what the negative labels pick, as indices.
        table = np.array([*map(self.number_of, self._base_classes), GONE, DROPPED, NO_LABEL])
        self._before = table[self._base]
        self.labels, self.confirmed = self._before.copy(), self._base_confirmed.copy()
        for image in self.answered():
            self._lay(image, self.answer_of(image))

    def _add(self, name: str) -> None:
        if (current := self.current_name(name)) not in self._numbers:
            self._numbers[current] = len(self.classes)
            self.classes.append(current)
        for spelling in (current, *(former for former, now in self.plan.renamed.items() if now == current)):
            self._numbers_by_key.setdefault(label_key(spelling), self._numbers[current])

    def _find(self, name: str) -> int | None:
        exact = self._numbers.get(self.current_name(name))
        return self._numbers_by_key.get(label_key(name)) if exact is None else exact

    def _is_new_class(self, label: str) -> bool:
        return self._find(label) is None and label_key(label) != DROP

    def _lay(self, image: int, answer: str | None) -> None:
        if answer is None:
            self.labels[image], self.confirmed[image] = self._before[image], self._base_confirmed[image]
        else:
            number = self._find(answer)
            self.labels[image], self.confirmed[image] = DROPPED if number is None else number, True

    def _unused(self, name: str) -> str:
        if (number := self._find(_checked(name))) is None:
            return name
        if label_key(self.classes[number]) == label_key(name):
            raise DataError(f"there is a class '{self.classes[number]}' already. Choose another name, or merge them.")
        raise DataError(f"'{name}' is the former name of '{self.classes[number]}'. Choose another.")


def _checked(name: str) -> str:
    if len(name) > _LONGEST_NAME or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
        raise DataError(f"a class name has at most {_LONGEST_NAME} characters, and no control codes.")
    return name
