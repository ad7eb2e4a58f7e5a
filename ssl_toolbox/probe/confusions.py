"""Pairs of classes whose labels the features cannot sort out."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.intervals import wilson
from ssl_toolbox.probe.ridge import Shortlist

_BLAMED_SHARE, _CONFUSED_SHARE = 0.08, 0.2
_MOST_PAIRS = 50
_TYPICAL_RANK, _DEVIATIONS = 0.3, 1.7
_HEAVY = 0.35
_GAP = 4.0  # one bell curve, cut in two, gives 2.7


class Confusion(NamedTuple):
    """`confused` of the `total` samples labelled `given` look like the class `other`.

    Attributes:
        cause: "alike" if the features do not part the two, and "noise" if they do but the labels are heavily mixed.
    """

    given: int
    other: int
    confused: int
    total: int
    cause: Literal["alike", "noise"]


def find_confusions(cv_scores: Shortlist, posterior: Tensor, weights: Tensor, num_classes: int) -> list[Confusion]:
    """The worst first. A pair that is merely the source of wrong labels, which cleaning deals with, is left out."""
    labels, predictions = cv_scores.labels, cv_scores.predictions
    totals = labels.bincount(minlength=num_classes)
    cells = (labels[:, None] * num_classes + cv_scores.classes).flatten()
    blamed = cells.bincount(posterior.flatten(), num_classes**2).view(num_classes, -1).fill_diagonal_(0)
    cells = labels * num_classes + predictions
    counts, weighed = (cells.bincount(each, num_classes**2).view(num_classes, -1) for each in (None, weights))
    evidence = weighed.sum(1, keepdim=True).clamp_min(1)
    confused = wilson(weighed / evidence, evidence)[0].fill_diagonal_(0)
    suspect = (confused > _CONFUSED_SHARE) | ((blamed > _BLAMED_SHARE * totals[:, None]) & (blamed > 2))
    pairs = sorted(suspect.nonzero().tolist(), key=lambda pair: -confused[pair[0], pair[1]])

    found = []
    for given, other in pairs[:_MOST_PAIRS]:
        leads = _score_of(cv_scores, other) - _score_of(cv_scores, given)
        inside = (predictions == other) & ((labels == given) | (labels == other))
        # Mistakes made at random would rank anywhere among the samples that look like the other class.
        ranks, strays = (leads[inside].argsort().argsort() + 0.5) / inside.sum(), labels[inside] == given
        blame = (posterior * (cv_scores.classes == other)).sum(1)[inside] * strays + 1e-9
        least = min(_TYPICAL_RANK, 0.5 - _DEVIATIONS * (12 * float(blame.sum())) ** -0.5)
        at_random = ranks @ blame / blame.sum() >= least
        heavy = strays[ranks > 0.5].sum() > _HEAVY * inside.sum() / 2 + 2
        unexplained = confused[given, other] > _CONFUSED_SHARE and blamed[given, other] < counts[given, other] / 2
        if at_random and not heavy and not unexplained:
            continue
        apart = _gap(leads[(predictions == given) | (predictions == other)]) > _GAP
        cause: Literal["alike", "noise"] = "noise" if at_random and apart else "alike"
        found.append(Confusion(given, other, int(counts[given, other]), int(totals[given]), cause))
    return found


def _score_of(cv_scores: Shortlist, number: int) -> Tensor:
    listed = cv_scores.classes == number
    return torch.where(listed.any(1), (cv_scores.scores[:, :-1] * listed).sum(1), cv_scores.scores[:, -1])


def _gap(leads: Tensor) -> float:
    """How many standard deviations lie between the positive leads and the others."""
    sides = [leads[leads > 0], leads[leads <= 0]]
    if min(map(len, sides)) < 2:
        return 0.0
    spread = torch.cat([side - side.mean() for side in sides]).std()
    return float((sides[0].mean() - sides[1].mean()) / spread)
