"""How good the model is, from cross-validated labels. Accuracies are in percent."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.intervals import mean_recall, paired_gain, wilson
from ssl_toolbox.probe.label_noise import LabelPosterior, beats_chance
from ssl_toolbox.probe.ood import Misfit

_BANDS, _BARS = (0.5, 0.7, 0.85, 0.95), (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_PRESUMED_CALIBRATED = 20  # imagined labels in each band of confidence
_MISJUDGED, _OVERLOOKED = 0.1, 0.5  # by these shares of themselves, the noise rate and the misfit may be off
_FEWEST_LABELS, _WEAK = 5, 0.4  # the latter is an error rate


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Effect:
    """What one ingredient did to cross-validated balanced accuracy, in points, against the same recipe without it.

    Attributes:
        verdict: "helped" and "hurt" mean that the interval excludes zero.
        used: whether the final model has it. It is dropped when it clearly hurt.
    """

    gain: Interval
    verdict: Literal["helped", "unclear", "hurt"]
    used: bool


@dataclass(frozen=True)
class Estimate:
    """Each label is scored by the model fitted without its group. With several a sample, all must be right.

    Attributes:
        folds: how many groups were scored.
        held_out: how many labels were scored. A class with a single image, or a single group, has none.
        accuracy: on samples like the whole collection. It allows for wrong labels, for labels that are harder than the
            rest, and for samples that fit no class.
        balanced_accuracy: the same as the mean recall of the classes. For multi-label data, it is over all samples.
        agreement: how often the cross-validated prediction equals the given label.
        baseline_accuracy, baseline_balanced_accuracy: the same for labelled-only training without cleaning.
        confusion: counts of given labels (rows) against cross-validated predictions (columns), if each sample has one.
        average_precisions: otherwise, for each label; None for one that no sample has, or that all have.
        unlabeled, cleaning: their effects; None where there was no unlabelled image or no flagged label.
    """

    folds: int
    held_out: int
    accuracy: Interval
    balanced_accuracy: Interval
    agreement: Interval
    baseline_accuracy: Interval
    baseline_balanced_accuracy: Interval
    unlabeled: Effect | None = None
    cleaning: Effect | None = None
    confusion: Tensor | None = None
    average_precisions: list[float | None] | None = None

    @property
    def mean_average_precision(self) -> float | None:
        known = [value for value in self.average_precisions or () if value is not None]
        return sum(known) / len(known) if known else None


class Coverage(NamedTuple):
    """The percentage of samples with at least `min_confidence`, and the accuracy on those (Chow, 1970)."""

    min_confidence: float
    answered: float
    accuracy: Interval


class Outcome(NamedTuple):
    """A model's `predictions` and their `chances`, by labelled sample and question; its confidence in the others."""

    predictions: Tensor
    chances: Tensor
    unlabeled: Tensor


@dataclass(frozen=True)
class CVScorer:
    """Scores cross-validated predictions on the `scored` samples. There is a posterior for each question."""

    posteriors: list[LabelPosterior]
    cv_groups: Tensor
    scored: Tensor
    misfit: Misfit = field(default_factory=Misfit)

    @cached_property
    def given(self) -> Tensor:
        return torch.stack([each.classes[:, 0] for each in self.posteriors], 1)

    def among(self, marked: Tensor) -> "CVScorer":
        return replace(self, scored=self.scored & marked)

    def gain(self, hits: Tensor, other_hits: Tensor) -> Interval:
        """In balanced accuracy, on the given labels: corrected ones would favour the model that corrected them."""
        columns = (hits, other_hits, self._strata(self.given, True), self.cv_groups)
        return _percent(*paired_gain(*(each[self.scored] for each in columns)))

    def estimate(self, own: Outcome, baseline: Outcome, num_classes: int) -> Estimate:
        given, predictions, groups = (each[self.scored] for each in (self.given, own.predictions, self.cv_groups))
        agreement = _percent(*mean_recall((predictions == given).all(1), 0 * groups, groups))
        ours, theirs = ((self._accuracy(each, False), self._accuracy(each, True)) for each in (own, baseline))
        found = Estimate(len(groups.unique()), len(given), *ours, agreement, *theirs)
        if len(self.posteriors) > 1:
            present = (1 - own.predictions - own.chances).abs()[self.scored]
            return replace(found, average_precisions=list(map(_average_precision, present.T, given.T)))
        cells = (given * num_classes + predictions)[:, 0]
        return replace(found, confusion=cells.bincount(minlength=num_classes**2).view(num_classes, -1))

    def coverage(self, outcome: Outcome) -> list[Coverage]:
        """A bar that changes nothing, or leaves too few labels, is left out."""
        confidence, unlabeled, rows = outcome.chances.prod(1), outcome.unlabeled, list[Coverage]()
        for bar in _BARS:
            answered = 100 * float((torch.cat([confidence[self.scored], unlabeled]) >= bar).double().mean())
            sure = outcome._replace(unlabeled=unlabeled[unlabeled >= bar])
            changes = not rows or rows[-1].answered != answered
            if changes and (self.scored & (confidence >= bar)).sum() >= _FEWEST_LABELS:
                rows.append(Coverage(bar, answered, self._accuracy(sure, False, confidence >= bar)))
        return rows

    def _accuracy(self, outcome: Outcome, balanced: bool, passes: Tensor | bool = True) -> Interval:
        kept, given, first = self.scored & passes, self.given, self.posteriors[0]
        predictions, groups = outcome.predictions, self.cv_groups[kept]
        hits = torch.stack(list(map(LabelPosterior.chance_of, self.posteriors, predictions.T))).prod(0)[kept]
        corrected = torch.stack([each.corrected for each in self.posteriors], 1)
        strata, value = self._strata(corrected, balanced)[kept], float(hits.mean())
        if balanced and len(self.posteriors) == 1:  # a sample counts towards each class by its probability
            totals = first.classes[kept].flatten().bincount(first.probabilities[kept].flatten()).clamp_min(1e-6)
            value = float((predictions[kept, 0].bincount(hits, len(totals)) / totals)[given[kept].unique()].mean())
        # Confidence starts from its usual level, which says nothing until the labels show that the features serve.
        agreed = (predictions == given).all(1)
        trusted = len(self.posteriors) > 1 or beats_chance(given[self.scored, 0], agreed[self.scored])
        unlabeled = outcome.unlabeled if trusted else outcome.unlabeled[:0]
        shift, size = _towards_collection(hits, outcome.chances.prod(1)[kept], unlabeled)
        size *= _size_behind(*mean_recall(hits, strata, groups))
        # The noise model may be wrong either way. From few errors it may take any of the model's errors for noise.
        wrong = float(sum(each.wrong[kept].mean() for each in self.posteriors))
        lowest = value - wrong * max(_MISJUDGED, (1 + wrong * len(groups.unique()) / 2) ** -0.5)
        as_corrected = mean_recall((predictions == corrected).all(1)[kept], strata, groups)[0]
        readings = torch.tensor([value, lowest, max(value + wrong * _MISJUDGED, as_corrected)]).double() + shift
        readings = (readings + torch.tensor([0, -0.5, 0.5]) / size).clamp(0, 1)  # the continuity correction
        lows, highs = wilson(readings, torch.tensor(size))
        # Each label helps to predict the others, which in a weak model doubles the variance (Bates et al., 2024).
        weakness = (1 - torch.stack([lows[0], lows[1], highs[2]])).div(_WEAK).clamp_max(1)
        lows, highs = wilson(readings, size / (1 + weakness * len(hits) / (len(hits) + len(unlabeled))))
        # Nothing is known of the samples that are unlike the labelled ones, or of a class that could not be scored.
        unknown, unlike = Misfit() if balanced else self.misfit
        scored = len(self.cv_groups[self.scored].unique()) / len(self.cv_groups.unique())
        low = lows[1] * (1 - unlike * (1 + _OVERLOOKED)) * scored
        bounds = readings[0] * (1 - (unknown + unlike) / 2), low, highs[2]
        return _percent(*(round(float(bound.clamp(0, 1)), 6) for bound in bounds))

    def _strata(self, classes: Tensor, balanced: bool) -> Tensor:
        """Plain accuracy is the mean recall over a single stratum."""
        return classes[:, 0] * (balanced and len(self.posteriors) == 1)


def share_of(hits: Tensor, groups: Tensor) -> Interval | None:
    """In percent; None of no samples."""
    return _percent(*mean_recall(hits, 0 * groups, groups)) if len(hits) else None


def effect_of(gain: Interval, used: bool) -> Effect:
    if gain.low > 0:
        return Effect(gain, "helped", used)
    return Effect(gain, "hurt" if gain.high < 0 else "unclear", used)


def _average_precision(scores: Tensor, present: Tensor) -> float | None:
    ranked = present[scores.argsort(descending=True, stable=True)]
    precisions = (ranked.cumsum(0) / torch.arange(1, len(ranked) + 1))[ranked == 1]
    return 100 * float(precisions.mean()) if 1 < len(precisions) < len(ranked) - 1 else None


def _towards_collection(hits: Tensor, confidence: Tensor, unlabeled: Tensor) -> tuple[float, float]:
    """How much higher the accuracy is on all samples than on the labelled ones, and what share of those then counts.

    Labels that were asked for because they are doubtful are harder than the rest. So the unlabelled samples count as
    often right as the model is confident, corrected by the labels of like confidence (post-stratification).
    """
    bands, other_bands = (torch.bucketize(each, torch.tensor(_BANDS)) for each in (confidence, unlabeled))
    labels, others = (each.bincount(minlength=len(_BANDS) + 1) for each in (bands, other_bands))
    pull = others / (labels + _PRESUMED_CALIBRATED)
    expected = unlabeled.sum() + (pull[bands] * (hits - confidence)).sum()
    accuracy = (hits.sum() + expected) / (len(hits) + len(unlabeled))
    weights = (1 + others / (labels + 2))[bands]
    return float(accuracy - hits.mean()), float(weights.mean() ** 2 / weights.square().mean())


def _size_behind(value: float, low: float, high: float) -> float:
    """The largest sample size whose Wilson interval around `value` reaches both bounds."""
    sizes = [1.96**2 * bound * (1 - bound) / (bound - value) ** 2 for bound in (low, high) if 1e-6 < bound < 1 - 1e-6]
    return min(sizes, default=1.0)


def _percent(*shares: float) -> Interval:
    return Interval(*(100 * share for share in shares))
