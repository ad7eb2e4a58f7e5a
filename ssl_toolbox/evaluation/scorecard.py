"""A model's results on labelled images, class by class, and beside another model's. Shares are in percent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from ssl_toolbox.core.errors import counted
from ssl_toolbox.core.files import as_json
from ssl_toolbox.data.tables.rows import split_labels
from ssl_toolbox.probe.estimate import Interval, share_of
from ssl_toolbox.probe.intervals import paired_gain

_RECALLS = np.linspace(0, 1, 51)
_LISTED = 100


class Answer(NamedTuple):
    """`confidence` is the probability of the predicted label."""

    path: str
    given_label: str
    predicted_label: str
    confidence: float


class ClassResult(NamedTuple):
    """`curve` is the best precision at a recall of at least 0, 2, 4 and so on to 100%."""

    support: int
    precision: Interval | None
    recall: Interval | None
    f1: Interval | None
    average_precision: float | None
    curve: list[float]


class Comparison(NamedTuple):
    """With the `other` model on the same images. `fixed` holds its answers, and `broken` this model's."""

    other: str
    accuracy: Interval
    gain: Interval
    fixed: list[Answer]
    broken: list[Answer]

    def in_words(self) -> str:
        verdict = (
            "Better than" if self.gain.low > 0 else "Worse than" if self.gain.high < 0 else "No clear difference from"
        )
        counts = f"{counted(len(self.fixed), 'image')} fixed and {len(self.broken):,} broken"
        gain = "{:+.1f} points ({:+.1f} to {:+.1f})".format(*self.gain)
        return f"{verdict} {self.other}: {gain}, with {counts}."


@dataclass(frozen=True)
class Scorecard:
    """An image of a class that the model lacks is a mistake.

    Attributes:
        classes: the model's, one for each column of `probabilities`.
        groups: equal for images that are not independent, such as one patient's.
        unknown: marks the images that the model finds unlike any class.
        negative: the class of the model's operating point.
        changed: how many of the set's labels were corrected or dropped.
        left_out: how many images are not scored, by the reason.
    """

    answers: list[Answer]
    classes: list[str]
    probabilities: Tensor
    groups: Tensor
    multi_label: bool = False
    unknown: Tensor | None = None
    negative: str | None = None
    changed: int = 0
    left_out: dict[str, int] = field(default_factory=dict)

    @cached_property
    def hits(self) -> Tensor:
        return torch.tensor([each.given_label == each.predicted_label for each in self.answers])

    @cached_property
    def accuracy(self) -> Interval:
        return cast(Interval, share_of(self.hits, self.groups))

    @cached_property
    def names(self) -> list[str]:
        """The model's classes, and then those that it lacks."""
        given = {name for each in self.answers for name in self._split(each.given_label)}
        return [*self.classes, *sorted(given - set(self.classes))]

    @cached_property
    def results(self) -> dict[str, ClassResult]:
        """For each class that was given or predicted."""
        found = {}
        for number in (self._marks.any(0).any(0)).nonzero()[:, 0].tolist():
            given, predicted = self._marks[:, :, number]
            precision, recall, overlap = (
                share_of((given & predicted)[among], self.groups[among])
                for among in (predicted, given, given | predicted)
            )
            f1 = overlap and Interval(*(200 * share / (100 + share) for share in overlap))
            is_ranked = number < len(self.classes) and given.any()
            curve = _precision_recall(given, self.probabilities[:, number]) if is_ranked else (None, [])
            found[self.names[number]] = ClassResult(int(given.sum()), precision, recall, f1, *curve)
        return found

    @cached_property
    def confusion(self) -> Tensor | None:
        """Counts of given labels (rows) against predicted ones, by `names`."""
        if self.multi_label:
            return None
        (given, predicted), count = self._marks.byte().argmax(2), len(self.names)
        return (given * count + predicted).bincount(minlength=count**2).view(count, count)

    @cached_property
    def mistakes(self) -> list[Answer]:
        """The most confident first."""
        return self._ranked(~self.hits)

    @cached_property
    def alarms(self) -> dict[str, Interval | None]:
        """At the operating point: the "recall" of all other classes together, and the "false_alarms"."""
        if self.negative is None:
            return {}
        given, passed = self._marks[:, :, self.names.index(self.negative)]
        shares = (share_of(~passed[among], self.groups[among]) for among in (~given, given))
        return dict(zip(("recall", "false_alarms"), shares, strict=True))

    def unknown_share(self, name: str) -> float | None:
        given = self._marks[0, :, self.names.index(name)]
        return None if self.unknown is None else 100 * float(self.unknown[given].float().mean())

    def against(self, other: "Scorecard", name: str) -> Comparison:
        """`other` has answers for the same images."""
        gain = Interval(*(100 * each for each in paired_gain(self.hits, other.hits, 0 * self.groups, self.groups)))
        return Comparison(
            name, other.accuracy, gain, other._ranked(self.hits & ~other.hits), self._ranked(other.hits & ~self.hits)
        )

    def headline(self) -> dict[str, float]:
        """Under the evaluators' names."""
        present = [each for each in self.results.values() if each.recall and each.f1]
        if not self.multi_label:
            recalls = (each.recall.value for each in present if each.recall)
            return {"top1": self.accuracy.value, "balanced_accuracy": fmean(recalls)}
        return {
            "mAP": fmean([each.average_precision or 0 for each in present] or [0]),
            "macro_f1": fmean([each.f1.value for each in present if each.f1] or [0]),
        }

    def figures(self, written: Callable[[str], str] = str) -> dict[str, Any]:
        """For metrics.json, with each path as it is `written`."""
        confusion: dict[str, dict[str, int]] = {}
        for given, predicted in [] if self.confusion is None else self.confusion.nonzero().tolist():
            assert self.confusion is not None
            confusion.setdefault(self.names[given], {})[self.names[predicted]] = int(self.confusion[given, predicted])
        mistakes = [each._replace(path=written(each.path)) for each in self.mistakes[:_LISTED]]
        counts = {"images": len(self.answers), "changed_labels": self.changed, "left_out": self.left_out}
        return as_json(
            counts
            | {"accuracy": self.accuracy, **self.alarms, "classes": self.results}
            | {"confusion": confusion, "mistakes": mistakes}
        )

    def remarks(self) -> Iterator[str]:
        """Sentences on what the accuracy does not show."""
        for name, words in {
            "recall": "that are not '{}' are caught",
            "false_alarms": "of '{}' are false alarms",
        }.items():
            if share := self.alarms.get(name):
                yield "{1:.1f}% ({2:.1f} to {3:.1f}) of the images {0}.".format(words.format(self.negative), *share)
        for name in self.names[len(self.classes) :][:5]:
            unknown = "" if (rate := self.unknown_share(name)) is None else f" It finds {rate:.0f}% of them unknown."
            wrong = counted(self.results[name].support, "image counts", "images count")
            yield f"The model lacks the class '{name}', whose {wrong} as wrong.{unknown}"
        if self.changed:
            yield f"Your answers have corrected or dropped {self.changed:,} of this set's labels."
        for reason, count in self.left_out.items():
            yield f"It is scored without {counted(count, 'image')} that {reason}."

    @cached_property
    def _marks(self) -> Tensor:
        """The given classes and the predicted ones, by image and name."""
        column = {name: number for number, name in enumerate(self.names)}
        marks = np.zeros((2, len(self.answers), len(column)), bool)
        for row, each in enumerate(self.answers):
            for side, text in enumerate((each.given_label, each.predicted_label)):
                marks[side, row, [column[name] for name in self._split(text)]] = True
        return torch.from_numpy(marks)

    def _split(self, text: str) -> list[str]:
        return split_labels(text) if self.multi_label else [text]

    def _ranked(self, marks: Tensor) -> list[Answer]:
        return sorted((self.answers[row] for row in marks.nonzero()[:, 0].tolist()), key=lambda each: -each.confidence)


class WeakSpots(NamedTuple):
    """Classes with their recall, and pairs with how often one is taken for the other, either way."""

    classes: list[tuple[str, float]]
    pairs: list[tuple[str, str, int]]


def weak_spots(confusion: Tensor, names: Sequence[str]) -> WeakSpots:
    """The few that hold more than their share of the mistakes. One mistake alone makes no weak spot."""
    sizes, errors = confusion.sum(1), confusion.clone().fill_diagonal_(0)
    rates = (errors.sum(1) / sizes.clamp_min(1)) * (errors.sum(1) > 1)
    weakest = [
        row
        for row in rates.argsort(descending=True, stable=True)[:3].tolist()
        if rates[row] > errors.sum() / sizes.sum()
    ]
    counts, cells = (errors + errors.T).triu().flatten().topk(min(2, errors.numel()))
    pairs = [(*divmod(cell, len(names)), count) for cell, count in zip(cells.tolist(), counts.tolist(), strict=True)]
    return WeakSpots(
        [(names[row], 100 - 100 * float(rates[row])) for row in weakest],
        [(names[one], names[other], int(count)) for one, other, count in pairs if count > 1 and len(names) > 2],
    )


def _precision_recall(given: Tensor, scores: Tensor) -> tuple[float, list[float]]:
    from sklearn.metrics import precision_recall_curve

    precisions, recalls, _ = precision_recall_curve(given, scores.double().nan_to_num())
    average = -float(np.diff(recalls) @ precisions[:-1])
    return 100 * average, [round(100 * float(precisions[:-1][recalls[:-1] >= each].max()), 1) for each in _RECALLS]
