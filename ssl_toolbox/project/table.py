"""The one table of a round, with a row for each image. Every other file of the round comes from it."""

import io
import json
from collections.abc import Iterator, Sequence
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
from ssl_toolbox.project.findings import LabelIssue
from ssl_toolbox.project.folder import TABLE
from ssl_toolbox.project.inventory import Inventory
from ssl_toolbox.project.labels import DROPPED, UNREADABLE, Labels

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
        keys = [file.key for file in collection.files[: collection.count]]
        return cls._blank(inventory.paths, keys, inventory.copies, labels.codes, labels.confirmed, labels.texts, labels)

    @classmethod
    def of_held_out(cls, inventory: Inventory, labels: Labels, texts: list[str]) -> Self:
        """The same for the validation and test images. Its texts begin with `texts`."""
        given = {row: text for own in labels.evaluated.values() for row, text in own.items()} | labels.answered
        position = {text: code for code, text in enumerate(dict.fromkeys([*texts, *filter(None, given.values())]))}
        codes = np.array([position.get(given.get(row) or "", DROPPED) for row in inventory.held_out])
        keys, copies, paths = ([each[field] for each in inventory.held_out.values()] for field in range(3))
        answered = np.array([row in labels.answered for row in inventory.held_out])
        return cls._blank(paths, keys, copies, codes, answered, list(position), labels)

    @classmethod
    def _blank(
        cls,
        paths: Any,
        keys: Any,
        copies: Any,
        codes: np.ndarray,
        confirmed: np.ndarray,
        texts: list[str],
        labels: Labels,
    ) -> Self:
        count = len(keys)
        kinds: dict[str, Any] = {
            _LABELS: np.full(count, NO_LABEL),
            "confidence zero_shot_confidence unknown_scores wrong": np.zeros(count, np.float32),
            "scored validation flagged voted doubted": np.zeros(count, bool),
            _GROUPS: np.arange(count),
            "labels consensus": codes,
            "right": np.ones(count, np.float32),
            "copies": np.array(copies),
            "confirmed": confirmed,
        }
        columns = {name: values.copy() for names, values in kinds.items() for name in names.split()}
        return cls(paths, keys, list(texts), labels.numbers, **columns)

    @classmethod
    def read(cls, folder: Path, with_held_out: bool = False) -> Self | None:
        if not (folder / TABLE).exists():
            return None
        try:
            with np.load(folder / TABLE, allow_pickle=False) as file:
                columns = dict(file)
            training = columns.pop("training", None)
            table = cls(**json.loads(columns.pop("header").tobytes()), **columns)
            return table if with_held_out or training is None else table.at(np.arange(training))
        except (OSError, ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
            raise RunFolderError(
                f"cannot read {folder / TABLE}: {error}. Restore it, or delete it and run fit."
            ) from error

    def as_bytes(self, held_out: "Table | None" = None) -> bytes:
        whole = self.joined(held_out) if held_out else self
        header = json.dumps({each.name: getattr(whole, each.name) for each in fields(self)[:4]}).encode()
        np.savez(
            file := io.BytesIO(), header=np.frombuffer(header, np.uint8), training=len(self.keys), **whole._columns()
        )
        return file.getvalue()

    def at(self, rows: np.ndarray) -> Self:
        """The columns of groups keep their numbers."""
        paths, keys = ([each[row] for row in rows.tolist()] for each in (self.paths, self.keys))
        return replace(self, paths=paths, keys=keys, **{name: each[rows] for name, each in self._columns().items()})

    def joined(self, other: "Table") -> Self:
        """With the rows of a table whose texts begin with these, or with which these begin."""
        columns: dict[str, Any] = {
            name: np.concatenate(
                [own, getattr(other, name) + len(self.keys) if name in _GROUPS.split() else getattr(other, name)]
            )
            for name, own in self._columns().items()
        }
        texts = self.texts + other.texts[len(self.texts) :]
        return replace(self, paths=self.paths + other.paths, keys=self.keys + other.keys, texts=texts, **columns)

    def issues(self, paths: Sequence[str]) -> list[LabelIssue]:
        """The labels that look wrong, worst first."""
        flagged = np.flatnonzero(self.flagged)
        return [
            LabelIssue(paths[n], self.text(self.labels[n]), self.text(self.suggested[n]), float(self.wrong[n]))
            for n in flagged[np.argsort(-self.wrong[flagged], kind="stable")]
        ]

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
