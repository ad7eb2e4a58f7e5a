"""The one table of a round, with a row for each training image. Every other file of the round comes from it."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.errors import RunFolderError
from ssl_toolbox.data.tables.corrections import DROP
from ssl_toolbox.probe.ood_detector import UNKNOWN
from ssl_toolbox.project.collection import Collection
from ssl_toolbox.project.folder import TABLE
from ssl_toolbox.project.inventory import Inventory
from ssl_toolbox.project.labels import UNREADABLE, Labels

_LABELS = "labels consensus predictions frozen_predictions runners_up zero_shot suggested"
_TO_SETTLE = 20
_GROUPS = "duplicate_of cv_groups ood_groups"


class LabelRow(NamedTuple):
    """A row of labels.csv. `confidence` is the probability that the label is right."""

    path: str
    label: str
    source: str
    confidence: float | None


@dataclass(frozen=True)
class Table:
    """A label is a position in `texts`, or one of the negative codes of `Labels`."""

    paths: list[str]  # as the round's files write them
    keys: list[str]
    texts: list[str]
    numbers: dict[str, int]  # the log's, for the names in `texts`
    copies: np.ndarray
    labels: np.ndarray
    confirmed: np.ndarray
    scored: np.ndarray  # the rows that the model has seen
    validation: np.ndarray  # those that were kept from its fine-tuning
    predictions: np.ndarray  # cross-validated where there is a label
    confidence: np.ndarray
    frozen_predictions: np.ndarray  # the same, unless the model is fine-tuned
    runners_up: np.ndarray
    zero_shot: np.ndarray  # another prediction, where the class names outweigh the model
    zero_shot_confidence: np.ndarray
    unknown_scores: np.ndarray
    wrong: np.ndarray  # the probability that the label is
    flagged: np.ndarray
    suggested: np.ndarray  # the likeliest class other than the label
    consensus: np.ndarray  # of annotators' votes; otherwise the label
    voted: np.ndarray
    right: np.ndarray  # the probability that the consensus is
    doubted: np.ndarray
    duplicate_of: np.ndarray
    cv_groups: np.ndarray
    ood_groups: np.ndarray  # the rows that must not make each other look in-distribution

    @classmethod
    def of(cls, collection: Collection, inventory: Inventory, labels: Labels) -> Self:
        """Before the model has said anything."""
        count = collection.count
        kinds: dict[str, Any] = {
            _LABELS: np.full(count, NO_LABEL),
            "confidence zero_shot_confidence unknown_scores wrong": np.zeros(count, np.float32),
            "scored validation flagged voted doubted": np.zeros(count, bool),
            _GROUPS: np.arange(count),
            "labels consensus": labels.codes,
            "right": np.ones(count, np.float32),
        }
        columns = {name: values.copy() for names, values in kinds.items() for name in names.split()}
        columns |= {"copies": np.array(inventory.copies), "confirmed": labels.confirmed.copy()}
        keys = [file.key for file in collection.files[:count]]
        return cls(inventory.paths, keys, list(labels.texts), labels.numbers, **columns)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / TABLE).exists():
            return None
        try:
            with np.load(folder / TABLE, allow_pickle=False) as file:
                columns = dict(file)
            return cls(**json.loads(columns.pop("header").tobytes()), **columns)
        except (OSError, ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
            raise RunFolderError(
                f"cannot read {folder / TABLE}: {error}. Restore it, or delete it and run fit."
            ) from error

    def as_bytes(self) -> bytes:
        header = {each.name: getattr(self, each.name) for each in fields(self)[:4]}
        np.savez(file := io.BytesIO(), header=np.frombuffer(json.dumps(header).encode(), np.uint8), **self._columns())
        return file.getvalue()

    def rows_for(self, keys: list[str], copies: list[int]) -> np.ndarray:
        """Its row for each of these files, or -1."""
        stored = {place: row for row, place in enumerate(zip(self.keys, self.copies.tolist(), strict=True))}
        return np.array([stored.get(place, -1) for place in zip(keys, copies, strict=False)])

    def aligned(self, blank: "Table", labels: Labels) -> "Table":
        """In the rows and names of `blank`, which is of today's `labels`. A row that it lacks stays blank."""
        rows = self.rows_for(blank.keys, blank.copies.tolist())
        texts = [labels.renamed(text, self.numbers) for text in self.texts]
        today, columns = list(dict.fromkeys([*blank.texts, *texts])), {}
        for name, values in self._columns().items():
            if name in _LABELS.split():
                values = Labels.recoded(values, texts, today)
            elif name in _GROUPS.split():
                values = values + len(rows)
            columns[name] = np.where(rows >= 0, values[rows], getattr(blank, name))
        columns["confirmed"] &= rows >= 0
        columns["scored"] &= rows >= 0
        return replace(blank, texts=today, **columns)

    def updated(self, labels: Labels) -> "Table":
        """An aligned table with today's labels. What it says of the other images stays."""
        changed = ((self.labels != labels.codes) | (self.confirmed != labels.confirmed)) & (self.labels != UNREADABLE)
        return replace(
            self,
            labels=np.where(changed, labels.codes, self.labels),
            confirmed=labels.confirmed,
            consensus=np.where(changed, labels.codes, self.consensus),
            doubted=self.doubted & ~changed,
        )

    @cached_property
    def unknown(self) -> np.ndarray:
        """Marks the unlabelled images that are out-of-distribution."""
        return (self.labels == NO_LABEL) & (self.unknown_scores > UNKNOWN)

    @cached_property
    def best(self) -> np.ndarray:
        """The label to take away, if there is one."""
        predicted = np.where(self.unknown, NO_LABEL, self.predictions)
        return np.where(self.labels == NO_LABEL, predicted, self.consensus)

    @cached_property
    def best_confidence(self) -> np.ndarray:
        return np.where(self.labels == NO_LABEL, self.confidence, self.right)

    @property
    def trusted(self) -> np.ndarray:
        """Marks the labels that people gave, and that nothing casts doubt on."""
        return (self.labels >= 0) & (self.confirmed | ~self.doubted)

    @cached_property
    def sources(self) -> np.ndarray:
        kinds = [self.labels < NO_LABEL, self.labels == NO_LABEL, self.confirmed, self.doubted, self.voted]
        return np.select(kinds, ["dropped", "predicted", "corrected", "suspect", "consensus"], "given")

    @property
    def disagreements(self) -> np.ndarray:
        """Marks the unlabelled images that the tuned model and the frozen one answer differently."""
        return (self.labels == NO_LABEL) & ~self.unknown & (self.predictions != self.frozen_predictions)

    def to_settle(self) -> list[int]:
        """A few of those, at random, as a key is a hash. Their labels show which model is better."""
        rows = np.flatnonzero(self.disagreements).tolist()
        return sorted(rows, key=self.keys.__getitem__)[:_TO_SETTLE]

    def text(self, code: int) -> str:
        return self.texts[code] if code >= 0 else ""

    def label_rows(self) -> Iterator[LabelRow]:
        columns = (self.paths, self.best.tolist(), self.sources.tolist(), self.best_confidence.tolist())
        for path, code, source, confidence in zip(*columns, strict=True):
            yield LabelRow(path, self.text(code), source, confidence if code >= 0 else None)

    def answers(self) -> list[tuple[int, str]]:
        """Each answered row, with its label or "drop"."""
        rows = np.flatnonzero(self.confirmed & (self.labels != UNREADABLE))
        return [(row, self.text(self.labels[row]) or DROP) for row in rows.tolist()]

    def _columns(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)[4:]}
