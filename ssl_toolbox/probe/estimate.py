"""How good the model is, from cross-validated labels. Accuracies are in percent."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.intervals import mean_recall, paired_gain, wilson
from ssl_toolbox.probe.label_noise import LabelPosterior

_BANDS = (0.5, 0.7, 0.85, 0.95)
_PRESUMED_CALIBRATED = 20  # imagined labels in each band of confidence
_MISJUDGED = 0.1  # by this share of itself the noise rate may be off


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
    """Each label is scored by the model fitted without it, its near-duplicates and its group.

    Attributes:
        folds: how many such fits that stands for.
        held_out: how many labels were scored. A class with a single image, or a single group, has none.
        accuracy, balanced_accuracy: on samples like the whole collection, allowing for wrong labels and for labels
            that are harder than the rest.
        agreement: how often the cross-validated prediction equals the given label.
        baseline_accuracy, baseline_balanced_accuracy: the same for labelled-only training without cleaning.
        unlabeled, cleaning: their effects; None where there was no unlabelled image or no flagged label.
        confusion: counts of given labels (rows) against cross-validated predictions (columns).
    """

    folds: int
    held_out: int
    accuracy: Interval
    balanced_accuracy: Interval
    agreement: Interval
    baseline_accuracy: Interval
    baseline_balanced_accuracy: Interval
    unlabeled: Effect | None
    cleaning: Effect | None
    confusion: Tensor


class CVScorer:
    """Scores cross-validated predictions, one for each labelled sample, on the `scored` ones among them."""

    def __init__(self, posterior: LabelPosterior, cv_groups: Tensor, scored: Tensor) -> None:
        self.scored, self.cv_groups, self.given = scored, cv_groups[scored], posterior.classes[scored, 0]
        self.posterior = LabelPosterior(posterior.classes[scored], posterior.probabilities[scored])
        self.corrected = posterior.suggested.where(posterior.flagged, posterior.classes[:, 0])[scored]

    def agreement(self, predictions: Tensor) -> Interval:
        hits = predictions[self.scored] == self.given
        return _percent(*mean_recall(hits, _strata(self.given, balanced=False), self.cv_groups))

    def gain(self, predictions: Tensor, others: Tensor) -> Interval:
        """In balanced accuracy, on the given labels: corrected ones would favour the model that corrected them."""
        hits, other_hits = (each[self.scored] == self.given for each in (predictions, others))
        return _percent(*paired_gain(hits, other_hits, self.given, self.cv_groups))

    def accuracies(self, predictions: Tensor, confidence: Tensor, unlabeled: Tensor) -> tuple[Interval, Interval]:
        """Plain and balanced. `unlabeled` is the model's confidence in each sample that has no label."""
        predictions, confidence = predictions[self.scored], confidence[self.scored]
        hits = self.posterior.chance_of(predictions)
        shift, size = _towards_collection(hits, confidence, unlabeled)
        plain, balanced = (self._interval(predictions, hits, strata, shift, size) for strata in (False, True))
        return plain, balanced

    def _interval(self, predictions: Tensor, hits: Tensor, balanced: bool, shift: float, size: float) -> Interval:
        value, strata = self._expected_recall(predictions, balanced), _strata(self.corrected, balanced)
        corrected = mean_recall(predictions == self.corrected, strata, self.cv_groups)[0]
        # The noise model may be wrong either way, and most often finds too little.
        slack = _MISJUDGED * float(self.posterior.wrong.mean())
        readings = torch.tensor([value, value - slack, max(value + slack, corrected)], dtype=torch.float64) + shift
        size *= _size_behind(*mean_recall(hits, strata, self.cv_groups))
        halves = torch.tensor([0, -0.5, 0.5]) / size  # the continuity correction
        lows, highs = wilson((readings + halves).clamp(0, 1), torch.tensor(size))
        return _percent(*(round(float(bound.clamp(0, 1)), 6) for bound in (readings[0], lows[1], highs[2])))

    def _expected_recall(self, predictions: Tensor, balanced: bool) -> float:
        """Each sample counts towards each class by the probability that it belongs to it."""
        classes, mass = self.posterior.classes, self.posterior.probabilities
        strata, present = _strata(classes, balanced).flatten(), _strata(self.given, balanced).unique()
        right = strata.bincount((mass * (classes == predictions[:, None])).flatten())
        totals = strata.bincount(mass.flatten()).clamp_min(1e-6)
        return float((right[present] / totals[present]).mean())


def posterior_of_sets(errors: Tensor, differs: Tensor) -> LabelPosterior:
    """Sets of labels as three classes: the given set, the predicted one if that is another, and all the rest.

    Args:
        errors: for each sample and label, the probability that it is wrongly present or absent.
        differs: where the prediction departs from the given labels.
    """
    given_right = (1 - errors).prod(1)
    prediction_right = errors.where(differs, 1 - errors).prod(1) * differs.any(1)
    chances = torch.stack([given_right, prediction_right, (1 - given_right - prediction_right).clamp_min(0)], 1)
    return LabelPosterior(torch.arange(3).expand(len(errors), 3), chances)


def effect_of(gain: Interval, used: bool) -> Effect:
    if gain.low > 0:
        return Effect(gain, "helped", used)
    return Effect(gain, "hurt" if gain.high < 0 else "unclear", used)


def _strata(classes: Tensor, balanced: bool) -> Tensor:
    """Plain accuracy is the mean recall over a single stratum."""
    return classes if balanced else torch.zeros_like(classes)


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
