"""How often a model is right if it answers only when it is sure enough (selective classification; Chow, 1970)."""

from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.estimate import CVScorer, Interval

_BARS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_FEWEST_LABELS = 5


class Coverage(NamedTuple):
    """The percentage of samples with at least `min_confidence`, and the accuracy on those."""

    min_confidence: float
    answered: float
    accuracy: Interval


def coverage_of(scorer: CVScorer, predictions: Tensor, confidence: Tensor, unlabeled: Tensor) -> list[Coverage]:
    """For the arguments of `scorer.accuracies`. A bar that changes nothing, or leaves too few labels, is left out."""
    predictions, confidence = predictions[scorer.scored], confidence[scorer.scored]
    everyone, rows = torch.cat([confidence, unlabeled]), list[Coverage]()
    for bar in _BARS:
        answered, passes = 100 * float((everyone >= bar).double().mean()), confidence >= bar
        if passes.sum() >= _FEWEST_LABELS and not (rows and rows[-1].answered == answered):
            sure = CVScorer(scorer.posterior, scorer.cv_groups, passes)
            rows.append(
                Coverage(bar, answered, sure.accuracies(predictions, confidence, unlabeled[unlabeled >= bar])[0])
            )
    return rows
