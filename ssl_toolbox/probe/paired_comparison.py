"""A paired comparison of a solution and a challenger, on validation labels. Figures are in percent.

Those labels may be wrong. A model that judged them alone would excuse its own mistakes and count the other's, so the
noise model hears both, each as far as it explains the labels. The solution answers as it would without each label.
"""

import itertools
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score
from torch import Tensor

from ssl_toolbox.probe.calibration import temperature_for, temperature_for_sets
from ssl_toolbox.probe.coverage import Coverage, coverage_of
from ssl_toolbox.probe.cv_groups import cluster_weights
from ssl_toolbox.probe.estimate import CVScorer, Estimate, Interval, posterior_of_sets
from ssl_toolbox.probe.label_noise import LabelPosterior, beats_chance
from ssl_toolbox.probe.multi_label import SetEstimate, SetSolution
from ssl_toolbox.probe.solution import Solution

_FACTORS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5)  # on a model's logits
_LEAST_NOISE, _MOST_NOISE = 0.005, 0.7
_RATE_FACTORS = (0.1, 0.25, 0.5, 0.7, 0.85, 1.0, 1.2, 1.4, 2.0)  # on the solution's noise rate


class PairedComparison:
    """Make one with `compare_paired`.

    Attributes:
        gain: the challenger's, paired, on the given labels.
        temperature: divides its logits, to calibrate them.
    """

    gain: Interval
    temperature: float
    _scorer: CVScorer

    def __init__(self, solution: Solution | SetSolution, rows: Tensor, logits: Tensor, confirmed: Tensor) -> None:
        self._logits, self._given, self._cv_groups = logits, solution.labels[rows], solution.cv_groups[rows]
        self._duplicate_weights, self._confirmed = (
            cluster_weights(solution.feature_index.duplicate_of[rows]),
            confirmed[rows],
        )
        self._all = torch.ones(len(rows), dtype=torch.bool)
        ranks = torch.zeros_like(solution.cv_groups).index_copy(0, solution.rows, torch.arange(len(solution.rows)))
        self._positions = ranks[rows]  # among the solution's labelled samples

    def estimate(self, unlabeled: Tensor) -> Estimate | SetEstimate:
        """The challenger's. `unlabeled` has its logits for the in-distribution samples that have no label."""
        raise NotImplementedError

    def coverage(self, unlabeled: Tensor) -> list[Coverage]:
        return coverage_of(self._scorer, *self._to_score(unlabeled))

    def _to_score(self, unlabeled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of `CVScorer.accuracies`."""
        raise NotImplementedError

    def _truth(self, one: Tensor, other: Tensor, given: Tensor, noise_rate: float, chances: Tensor) -> Tensor:
        """The probability of each class, from two models' logits and from the `given` labels.

        A few validation labels a class cannot fit a whole model of the noise, so only its rate is fitted anew.

        Args:
            chances: those of each sample's label or votes, were each class the true one, at `noise_rate`.
        """
        count, usual = one.shape[1], min(max(noise_rate, _LEAST_NOISE), _MOST_NOISE)
        rates = (usual * torch.tensor(_RATE_FACTORS)).clamp_max(_MOST_NOISE)[:, None]

        def likelihoods(factors: tuple[float, float]) -> Tensor:
            right = (factors[0] * one + factors[1] * other).softmax(1).gather(1, given[:, None])[:, 0]
            return (right * (1 - rates) + (1 - right) * rates / (count - 1)).log() @ self._duplicate_weights

        factors = max(filter(any, itertools.product(_FACTORS, _FACTORS)), key=lambda pair: likelihoods(pair).max())
        rate, is_given = rates[likelihoods(factors).argmax()], F.one_hot(given, count).bool()
        more_noise = (rate.logit() - torch.tensor(usual).logit()).exp() * ~self._confirmed[:, None]
        evidence = chances.clamp_min(1e-30).where(is_given, chances * more_noise)
        return (factors[0] * one + factors[1] * other + evidence.log()).softmax(1)


def compare_paired(
    solution: Solution | SetSolution, rows: Tensor, logits: Tensor, confirmed: Tensor
) -> PairedComparison:
    """`logits` are the challenger's for the labelled samples `rows`. `confirmed` has an entry for every sample."""
    kind: Any = _ClassComparison if isinstance(solution, Solution) else _SetComparison
    return kind(solution, rows, logits, confirmed)


class _ClassComparison(PairedComparison):
    def __init__(self, solution: Solution, rows: Tensor, logits: Tensor, confirmed: Tensor) -> None:
        super().__init__(solution, rows, logits, confirmed)
        self._solution, listed = solution, solution.ridge.cv_scores.at(self._positions)
        scores = listed.scores[:, -1:].repeat(1, solution.num_classes).scatter(1, listed.classes, listed.scores)
        classes, noise = torch.arange(solution.num_classes).expand_as(logits), solution.posterior.noise
        is_given = classes == self._given[:, None]
        chances = noise.chances(classes, solution.votes.at(self._positions)) if noise else is_given.float()
        truth = self._truth(solution.sharpness * scores, logits, self._given, float(solution.wrong.mean()), chances)
        given_first = (~is_given).int().argsort(stable=True)
        self._scorer = CVScorer(LabelPosterior(given_first, truth.gather(1, given_first)), self._cv_groups, self._all)
        self.gain = self._scorer.gain(logits.argmax(1), listed.predictions)
        self.temperature = temperature_for(logits, truth)

    def estimate(self, unlabeled: Tensor) -> Estimate:
        """The baseline and the effects stay the solution's."""
        assert self._solution.estimate is not None
        count, predictions = self._solution.num_classes, self._logits.argmax(1)
        plain, balanced = self._scorer.accuracies(*self._to_score(unlabeled))
        return replace(
            self._solution.estimate,
            folds=1,
            held_out=len(predictions),
            accuracy=plain,
            balanced_accuracy=balanced,
            agreement=self._scorer.agreement(predictions),
            confusion=(self._given * count + predictions).bincount(minlength=count**2).view(count, -1),
        )

    def _to_score(self, unlabeled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own, others = ((each / self.temperature).softmax(1).max(1) for each in (self._logits, unlabeled))
        trusted = beats_chance(self._given, own.indices == self._given)
        return own.indices, own.values, others.values if trusted else others.values[:0]


class _SetComparison(PairedComparison):
    def __init__(self, solution: SetSolution, rows: Tensor, logits: Tensor, confirmed: Tensor) -> None:
        super().__init__(solution, rows, logits, confirmed)
        ours, theirs = _as_two_classes(solution.log_odds[rows]), _as_two_classes(logits)
        present = torch.zeros_like(logits)
        for label, (given, rate) in enumerate(zip(self._given.T, solution.errors.mean(0).tolist(), strict=True)):
            chances = torch.full((len(given), 2), max(rate, _LEAST_NOISE)).scatter(1, given[:, None], 1 - rate)
            present[:, label] = self._truth(ours[:, label], theirs[:, label], given, rate, chances)[:, 1]
        self._errors, self._differs = (self._given - present).abs(), (logits > 0) != self._given
        self._scorer = CVScorer(posterior_of_sets(self._errors, self._differs), self._cv_groups, self._all)
        misses = (solution.predictions[rows] != self._given).any(1)
        self.gain = self._scorer.gain(self._differs.any(1).long(), misses.long())
        self.temperature = temperature_for_sets(logits, present)

    def estimate(self, unlabeled: Tensor) -> SetEstimate:
        accuracy = self._scorer.accuracies(*self._to_score(unlabeled))[0]
        precisions = [
            100 * float(average_precision_score(given, scores)) if 0 < given.sum() < len(given) else None
            for given, scores in zip(self._given.T, self._logits.T, strict=True)
        ]
        return SetEstimate(len(self._given), accuracy, precisions)

    def _to_score(self, unlabeled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own, others = ((each / self.temperature).abs().sigmoid().prod(1) for each in (self._logits, unlabeled))
        return self._differs.any(1).long(), own, others


def _as_two_classes(log_odds: Tensor) -> Tensor:
    return F.pad(log_odds[..., None], (1, 0))
