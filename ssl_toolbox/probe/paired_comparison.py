"""A paired comparison of a solution and a challenger, on validation labels. Figures are in percent.

Those labels may be wrong. A model that judged them alone would excuse its own mistakes and count the other's, so the
noise model hears both, each as far as it explains the labels. The solution answers as it would without each label.
"""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from ssl_toolbox.probe.calibration import by_part, temperature_for
from ssl_toolbox.probe.cv_groups import cluster_weights
from ssl_toolbox.probe.estimate import Coverage, CVScorer, Estimate, Outcome
from ssl_toolbox.probe.label_noise import LabelPosterior
from ssl_toolbox.probe.learner import Learner
from ssl_toolbox.probe.solution import Solution

_FACTORS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5)  # on a model's logits
_NOISE_FACTORS = (0.1, 0.25, 0.5, 0.7, 0.85, 1.0, 1.2, 1.4, 2.0)  # on the solution's odds of a wrong label


class PairedComparison:
    """`logits` are the challenger's for the labelled samples `rows`. It helps rare classes as the solution does.

    Attributes:
        gain: the challenger's, paired, on the given labels.
        temperature: divides its logits, to calibrate them.
    """

    def __init__(self, solution: Solution, rows: Tensor, logits: Tensor) -> None:
        self._solution, self._logits, questions = solution, logits, by_part(logits, solution.multi_label)
        ranks = torch.zeros_like(solution.cv_groups).index_copy(0, solution.rows, torch.arange(len(solution.rows)))
        weights = cluster_weights(solution.feature_index.duplicate_of[rows])
        self._offsets = torch.stack([each.offsets for each in solution.answers])
        pairs = zip(solution.parts, questions.unbind(1), strict=True)
        truth = torch.stack([_truth(part, ranks[rows], theirs, weights) for part, theirs in pairs], 1)
        given = solution.labels[rows].view(len(rows), -1)
        given_first = (torch.arange(truth.shape[2]) != given[..., None]).int().argsort(stable=True)
        posteriors = list(map(LabelPosterior, given_first.unbind(1), truth.gather(2, given_first).unbind(1)))
        self._scorer = CVScorer(posteriors, solution.cv_groups[rows], torch.ones_like(rows).bool(), solution.misfit)
        self.gain = self._scorer.gain((questions.argmax(2) == given).all(1), solution.hits[rows])
        self.temperature = temperature_for(questions, truth, self._offsets)

    def estimate(self, unlabeled: Tensor) -> Estimate:
        """The challenger's, given its logits for the in-distribution samples. The baseline and the effects stay."""
        frozen, outcome = self._solution.estimate, self._outcome(unlabeled)
        kept = ("baseline_accuracy", "baseline_balanced_accuracy", "unlabeled", "cleaning")
        own = self._scorer.estimate(outcome, outcome, self._solution.num_classes)
        return replace(own, folds=1, **{name: getattr(frozen, name) for name in kept})

    def coverage(self, unlabeled: Tensor) -> list[Coverage]:
        return self._scorer.coverage(self._outcome(unlabeled))

    def _outcome(self, unlabeled: Tensor) -> Outcome:
        logits = by_part(torch.cat([self._logits, unlabeled]), self._solution.multi_label) / self.temperature
        predictions, count = logits.argmax(2), len(self._logits)
        chances = (logits + self._offsets).softmax(2).gather(2, predictions[..., None])[..., 0]
        return Outcome(predictions[:count], chances[:count], chances[count:].prod(1))


def _truth(part: Learner, positions: Tensor, theirs: Tensor, weights: Tensor) -> Tensor:
    """The probability of each class for some labelled samples, from both models' logits and from the labels.

    A few validation labels a class cannot fit a whole model of the noise, so only its rate is fitted anew.
    """
    ours, chances = part.evidence_on(positions)
    own = chances * (torch.arange(chances.shape[1]) == part.labels[positions, None])
    rate = float(part.posterior.wrong.mean())
    noisy = torch.stack([(own + factor * (chances - own)) / (1 + (factor - 1) * rate) for factor in _NOISE_FACTORS])

    def joint(factors: tuple[float, float]) -> Tensor:
        return (factors[0] * ours + factors[1] * theirs).softmax(1).clamp_min(1e-20) * noisy

    def likelihoods(factors: tuple[float, float]) -> Tensor:
        return joint(factors).sum(2).log() @ weights

    factors = max(filter(any, itertools.product(_FACTORS, _FACTORS)), key=lambda pair: float(likelihoods(pair).max()))
    best = joint(factors)[likelihoods(factors).argmax()]
    return best / best.sum(1, keepdim=True)
