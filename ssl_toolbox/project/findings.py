"""What `fit` found out, as the review files and the report need it. Accuracies are in percent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ssl_toolbox.core.errors import counted
from ssl_toolbox.evaluation.scorecard import Comparison, Scorecard
from ssl_toolbox.probe.estimate import Coverage, Estimate, Interval
from ssl_toolbox.probe.operating_point import OperatingPoint


def errors_in_words(expected: float | None) -> str:
    """Of the wrong labels that remain among those that are not flagged."""
    if expected is None:
        return "Many labels could not be checked, so any number of errors may remain."
    if expected < 0.5:
        return "Fewer than one error is expected among the unflagged labels."
    return f"About {counted(round(expected), 'error')} may remain among the unflagged labels."


class LabelIssue(NamedTuple):
    """`score` runs from 0 to 1, and is higher the likelier the given label is wrong."""

    path: str
    given_label: str
    suggested_label: str
    score: float


KINDS = {
    "wrong_label": ("suspect label", "suspect labels"),
    "leak": ("leak", "leaks"),
    "duplicate": ("near-duplicate", "near-duplicates"),
    "outlier": ("outlier", "outliers"),
    "blank": ("blank image", "blank images"),
    "dark": ("dark image", "dark images"),
    "blurred": ("blurred image", "blurred images"),
    "odd_size": ("oddly sized image", "oddly sized images"),
    "unreadable": ("unreadable file", "unreadable files"),
}


class Issue(NamedTuple):
    """A row of issues.csv. `issue` is one of `KINDS`, and `other_path` the counterpart of a leak or a duplicate."""

    path: str
    split: str
    issue: str
    score: float
    other_path: str = ""


@dataclass(frozen=True)
class Audit:
    """The `issues` of every split, the suspect `held_out` labels, sentences on `shortcuts`, and the splits' `sizes`."""

    issues: list[Issue] = field(default_factory=list)
    held_out: list[LabelIssue] = field(default_factory=list)
    shortcuts: list[str] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)

    def of_kind(self, kind: str) -> list[Issue]:
        return [each for each in self.issues if each.issue == kind]

    def in_words(self) -> str:
        return ", ".join(counted(count, *words) for kind, words in KINDS.items() if (count := len(self.of_kind(kind))))


class Prediction(NamedTuple):
    """`label` is empty for an image unlike any class."""

    path: str
    label: str
    confidence: float
    unknown_score: float


class AnnotatorRow(NamedTuple):
    """`accuracy` is against the likely truth. A mistake is a true class, the class voted instead, and how often."""

    name: str
    votes: int
    accuracy: Interval
    mistakes: list[tuple[str, str, int]]


class OpenVote(NamedTuple):
    """An image whose votes leave its class in doubt."""

    path: str
    suggested_label: str
    confidence: float
    votes: str


class Round(NamedTuple):
    """An earlier fit in the same folder.

    Attributes:
        accuracy: what it estimated then.
        lead: how many points of balanced accuracy today's model is ahead of it, on today's labels. With a test
            set, it is the gain in the `comparison` on that.
    """

    number: int
    labels: int
    accuracy: float | None
    lead: Interval | None
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Tuning:
    """How a fine-tuned model compares with the frozen one.

    Attributes:
        held_out: the validation labels; 0 if there were too few labels to spare any.
        accuracy: on those, allowing for wrong labels.
        gain: in points, on those and their given labels. Without any, it is only bounded by the `disagreement`.
        kept: whether it is the saved model. If it lost, the frozen one is.
        disagreement: the percentage of new images that the two answer differently, where there is no validation.
        last_round: the gain of the round before, by the answers for a random few of its disagreements.
    """

    held_out: int
    accuracy: Interval | None
    gain: Interval
    kept: bool
    disagreement: Interval | None = None
    last_round: Interval | None = None

    def in_words(self) -> str:
        gain = "{:+.1f} points ({:+.1f} to {:+.1f})".format
        said = []
        if self.held_out:
            said += [f"The tuned model gains {gain(*self.gain)} on {counted(self.held_out, 'validation label')}."]
        elif self.disagreement and self.disagreement.high < 100:
            said += [
                f"The tuned and the frozen model disagree on {self.disagreement.value:.1f}% of new images, so the "
                f"estimate is the frozen one's, give or take {self.gain.high:.1f} points. Label the first images "
                "that are asked for, and the next round says which is better."
            ]
        elif self.kept:
            said += ["There are too few images to compare the tuned model with the frozen one, which may be better."]
        elif not self.last_round or self.last_round.high >= 0:
            said += ["On new images, the tuned backbone departs from the frozen model too often to be the better."]
        if self.last_round:
            said += [f"By your answers, the last round's tuned model gained {gain(*self.last_round)}."]
        return " ".join([*said, f"The {'tuned' if self.kept else 'frozen'} model is saved."])


@dataclass(frozen=True)
class Findings:
    """A path is an image file, or a row number if `fit` was given features.

    Attributes:
        origin: what the user called the data.
        recipe: the choices that `fit` made, as short phrases by name.
        class_counts: the labelled images of each class.
        estimate: None if there were too few labels to cross-validate.
        noise_rate: None if too many labels could not be checked.
        issues: worst first.
        predictions: for every unlabelled image.
        to_label: most useful first.
        duplicates: groups of near-identical training images, each with its given label or None. A group with two
            different labels is a conflict.
        leaks: validation and test images, each with a training image that it nearly duplicates. They are not scored.
        taken_out: the images that left training, as they or their groups are in the validation or test set.
        unreadable: the reason for each file that was skipped.
        training_curve: the step and the mean training loss at each log line.
        test: the evaluator's figures on the test set, if there was one.
        notices: sentences on whatever limits the figures, or needs a decision.
        unlike: the share of the images that is unlike every labelled one, if that is many.
        has_model: False until two classes have a label.
        suggested_by_names: the paths in `to_label` whose suggestion comes from the class names alone.
        val: the same as `test`, for a validation set.
        labeled_sets: how many images are labelled, if an image may have several labels. Each label is then a text that
            joins their names.
        annotators: the most surely good first.
        open_votes: the most doubtful first.
        rounds: the earlier ones, oldest first.
        coverage: the accuracy at each least confidence.
        tuning: None without fine-tuning.
        answers_aside: the path and the answer of each picture that is gone or was edited.
        scorecard: on the test set, or else on the validation set.
        unknown_groups: the unknown images that look alike, the largest group first.
    """

    origin: str
    recipe: dict[str, str]
    classes: list[str]
    class_counts: list[int]
    estimate: Estimate | None
    noise_rate: float | None
    issues: list[LabelIssue]
    predictions: list[Prediction]
    to_label: list[Prediction]
    duplicates: list[list[tuple[str, str | None]]] = field(default_factory=list)
    leaks: list[tuple[str, str]] = field(default_factory=list)
    taken_out: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    training_curve: list[tuple[int, float]] = field(default_factory=list)
    test: dict[str, Any] | None = None
    notices: list[str] = field(default_factory=list)
    unlike: float = 0.0
    has_model: bool = True
    suggested_by_names: set[str] = field(default_factory=set)
    val: dict[str, Any] | None = None
    labeled_sets: int | None = None
    annotators: list[AnnotatorRow] = field(default_factory=list)
    open_votes: list[OpenVote] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    tuning: Tuning | None = None
    answers_aside: list[tuple[str, str]] = field(default_factory=list)
    audit: Audit = field(default_factory=Audit)
    scorecard: Scorecard | None = None
    operating_point: OperatingPoint | None = None
    unknown_groups: list[list[str]] = field(default_factory=list)

    @property
    def test_disagrees(self) -> bool:
        """Whether the `scorecard`'s accuracy lies further from the estimate than both intervals allow."""
        if not (self.estimate and self.scorecard) or self.operating_point:
            return False
        lower, higher = sorted([self.estimate.accuracy, self.scorecard.accuracy])
        return higher.value - lower.value > math.hypot(lower.high - lower.value, higher.value - higher.low)

    def test_notices(self) -> Iterator[str]:
        """Where the `scorecard` contradicts the cross-validated figures."""
        card, point, contradictions = self.scorecard, self.operating_point, list[tuple[str, float, float]]()
        if card and self.estimate and self.test_disagrees:
            contradictions.append(("accuracy", card.accuracy.value, self.estimate.accuracy.value))
        if card and point and (recall := card.alarms["recall"]) and recall.high < point.promised:
            contradictions.append(("recall", recall.value, point.promised))
        if (
            card
            and point
            and point.false_alarms
            and (alarms := card.alarms["false_alarms"])
            and alarms.low > point.false_alarms.high
        ):
            contradictions.append(("false-alarm rate", alarms.value, point.false_alarms.value))
        for name, found, expected in contradictions:
            yield (
                f"The {'test' if self.test else 'validation'} set's {name} of {found:.1f}% disagrees with the "
                f"{expected:.1f}% that holds for images like the training ones. The sets differ in their pictures, "
                "class shares or labels, so trust the one that is most like real use."
            )

    @property
    def errors_left(self) -> float | None:
        """How many wrong labels to expect beside the `issues`."""
        flagged = sum(each.score for each in self.issues)
        return None if self.noise_rate is None else max(0.0, self.noise_rate * self.labeled - flagged)

    @property
    def labeled(self) -> int:
        """How many images have a label."""
        return sum(self.class_counts) if self.labeled_sets is None else self.labeled_sets
