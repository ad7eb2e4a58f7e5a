"""Each image's label at one moment: that of its folder or list, unless the answer log has another."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import DataError, suggest
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.data.tables.rows import join_labels, names_in, split_labels
from ssl_toolbox.project.answer_log import AnswerLog
from ssl_toolbox.project.classes import find
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.inventory import Inventory

DROPPED, UNREADABLE = -2, -3


class Labels:
    """Later answers leave it as it is.

    Attributes:
        names: the classes in use, sorted, as the model has them.
        texts: those, and for multi-label data the sets of them that images have, as joined names.
        codes: for each training image a position in `texts`, or `NO_LABEL`, `DROPPED` or `UNREADABLE`.
        confirmed: marks the images that have an answer.
        numbers, name_of: the log's number for each of today's names, and today's name for every number.
        label_map, former_names: the class that each name in the user's files stands for, and each name of the past.
        aside: the last path and the answer of each picture that is not among the images.
        evaluated: for "val" and "test", the text of each row that is scored.
        held_out: the text of each readable row of those sets, scored or not; or None if it is dropped.
        answered, changed: those of them that have an answer, and those whose answer changes the score.
        unused: the `names` that no image, vote or folder has.
    """

    def __init__(self, collection: Collection, inventory: Inventory, log: AnswerLog) -> None:
        classes, self.multi_label = log.classes, collection.multi_label
        self.name_of = {number: classes.name_of(number) for number in classes.names}
        self.label_map = {text: self.name_of[number] for text, number in classes.of_source.items()}
        self.former_names = {old: self.name_of[n] for old, n in classes.spellings().items() if old != self.name_of[n]}
        position: dict[str, int] = {}
        given = [position.setdefault(self.text_of(label), len(position)) for label in inventory.given_labels]
        codes, self.confirmed = np.array([*given, NO_LABEL])[inventory.given_codes], np.zeros(collection.count, bool)
        self.aside: list[tuple[str, str]] = []
        self.answered: dict[int, str | None] = {}
        for row, about in inventory.held_out.items():
            if log.is_dropped(about.key, about.copy):
                self.answered[row] = None
            elif (label := log.label_of(about.key)) is not None:
                self.answered[row] = self.text_of(label)
        for key, history in log.history.items():
            text = None if (label := log.label_of(key)) is None else self.text_of(label)
            for row in inventory.rows_of.get(key, ()):
                if log.is_dropped(key, inventory.copies[row]):
                    codes[row], self.confirmed[row] = DROPPED, True
                elif text is not None:
                    codes[row], self.confirmed[row] = position.setdefault(text, len(position)), True
            if history and key not in inventory.copies_of:
                self.aside.append((inventory.last_path(history[-1][0]), text or DROP))
        codes[[row for row in collection.unreadable if row < collection.count]] = UNREADABLE

        used = list(itertools.compress(position, np.bincount(codes[codes >= 0]).tolist()))
        named = {self.label_map[name] for name in collection.empty_classes}
        voted = votes.classes.numpy()[codes[votes.samples.numpy()] >= 0] if (votes := collection.votes) else []
        named |= {self.label_map[collection.source_labels[each]] for each in np.unique(voted)}
        self.evaluated, self.changed = dict[str, dict[int, str]](), list[int]()
        self.held_out: dict[int, str | None] = {}
        for name in collection.evaluated:
            given_texts = self._of_split(collection, log, name)
            self.held_out |= {row: self.answered.get(row, text) for row, text in given_texts.items()}
            scored = [row for row in given_texts if row not in collection.leaks]
            self.changed += (row for row in scored if self.held_out[row] != given_texts[row])
            if own := {row: now for row in scored if (now := self.held_out[row])}:
                self.evaluated[name] = own
        named.update(*map(self.split, {*used, *(text for own in self.evaluated.values() for text in own.values())}))
        self.unused = {self.name_of[number] for number in classes.declared} - named
        self.names = sorted(named | self.unused)
        self.numbers = classes.current()
        self.texts = list(dict.fromkeys([*self.names, *used]))
        self.codes = self.recoded(codes, list(position), self.texts)

    def split(self, text: str) -> list[str]:
        return split_labels(text) if self.multi_label else [text]

    def text_at(self, row: int) -> str | None:
        return self.texts[self.codes[row]] if self.codes[row] >= 0 else None

    def text_of(self, label: Sequence[int]) -> str:
        return join_labels(self.name_of[number] for number in label) if self.multi_label else self.name_of[label[0]]

    def renamed(self, text: str, numbers: dict[str, int]) -> str:
        """Today's text for one from the time when the names had these numbers."""
        return self.text_of([numbers[name] for name in self.split(text)])

    def targets(self, codes: np.ndarray, texts: Sequence[str] = ()) -> Tensor:
        """Class numbers, or multi-hot rows, as a classifier takes them."""
        known = torch.from_numpy(codes).clamp_min(NO_LABEL)
        if not self.multi_label:
            return known
        rows = [[int(name in own) for name in self.names] for own in map(split_labels, texts or self.texts)]
        return torch.tensor([*rows, [NO_LABEL] * len(self.names)], dtype=torch.long)[known]

    def targets_of(self, texts: Sequence[str]) -> Tensor:
        wanted = list(dict.fromkeys([*self.names, *texts]))
        return self.targets(self.recoded(np.arange(len(texts)), texts, wanted), wanted)

    def codes_of(self, targets: Tensor, texts: list[str]) -> np.ndarray:
        """Undoes `targets`. `texts` gains the sets that it lacks."""
        if not self.multi_label:
            return targets.numpy()
        sets, codes = targets.unique(dim=0, return_inverse=True)
        found = [join_labels(itertools.compress(self.names, row)) for row in sets.tolist()]
        texts[:] = dict.fromkeys([*texts, *found])
        return self.recoded(codes.numpy(), found, texts)

    def class_counts(self) -> list[int]:
        targets = self.targets(self.codes[self.codes >= 0])
        return (targets.sum(0) if self.multi_label else targets.bincount(minlength=len(self.names))).tolist()

    @staticmethod
    def recoded(codes: np.ndarray, texts: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
        """Positions in `texts` as positions in `wanted`. The negative codes pick themselves from the end."""
        position = {text: number for number, text in enumerate(wanted)}
        return np.array([*(position.get(text, NO_LABEL) for text in texts), UNREADABLE, DROPPED, NO_LABEL])[codes]

    def _of_split(self, collection: Collection, log: AnswerLog, split: str) -> dict[int, str]:
        """The text for each of its rows. It names its classes as the training files do, or else as the answers do."""
        origin, rows = collection.evaluated[split]
        records = {row: collection.records[row] for row in rows if row not in collection.unreadable}
        known, numbers = log.classes.spellings() | log.classes.of_source, dict[str, int]()
        for name in names_in(records.values(), self.multi_label):
            if (number := find(name, known)) is None:
                raise DataError(f"{origin}: '{name}' is not a training class. {suggest(name, log.classes.current())}")
            numbers[name], self.label_map[name] = number, self.name_of[number]
        texts = {text: self.renamed(text, numbers) for text in {each.label or "" for each in records.values()}}
        return {row: texts[record.label or ""] for row, record in records.items()}
