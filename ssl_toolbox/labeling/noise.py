"""A model of label noise, fitted by EM (Dawid and Skene, 1979) to a classifier's held-out scores."""

from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.labeling.ridge import Shortlist

_ROUNDS, _SETTLED = 40, 2e-4
_PRESUMED_RIGHT = 20.0  # imagined right labels, so that a handful of labels cannot prove much noise
_PRESUMED_EVEN = 20.0  # imagined labels in each cell of the transition matrix
_PRESUMED_ALIKE = 1.0  # the precision with which each class's sharpness is held to the common one
_OVERLAPPING = 2.5  # the squared ratio of mean to deviation among leads; one bell curve, cut in two, gives 1.75
_SUREST = 10.0  # the log-odds that a typical sample can earn by that ratio


class _Columns(NamedTuple):
    """A shortlist with a column per sample, which is several times faster with few classes."""

    classes: Tensor
    scores: Tensor
    winners: Tensor


class NoiseModel:
    """P(true class | features) is softmax(sharpness × score + offset); P(given | true class) is `transitions`.

    The sharpness goes by the class that scores highest, or the doubt between two look-alikes would pass for noise.
    """

    def __init__(self, held_out: Shortlist, weights: Tensor, num_classes: int) -> None:
        self._scale = held_out.scores.amax(1).mean().clamp_min(1e-3)
        self.sharpness, self.offsets = torch.full((num_classes,), 3.0), torch.zeros(num_classes)
        self.transitions = self._uniform(0.1)
        self._fit(self._columns(held_out), weights)

    def chances(self, classes: Tensor) -> Tensor:
        """The probability of the given label, were each of a shortlist's classes the true one."""
        return self.transitions[classes, classes[:, :1]]

    def posterior(self, held_out: Shortlist) -> Tensor:
        """The probability that each listed class is the true one."""
        return (self._logits(self._columns(held_out))[:-1] + self.chances(held_out.classes).T.log()).softmax(0).T

    def _fit(self, samples: _Columns, weights: Tensor) -> None:
        count, rate, least = len(self.offsets), 0.0, _least_sharpness(samples, len(self.offsets))
        # Start from labels that are all right, or features that tell nothing would be read as labels that are wrong.
        given = torch.zeros(samples.classes.shape).index_copy_(0, torch.tensor([0]), weights[None])
        for _ in range(4):
            self._calibrate(samples, self._logits(samples), given, least)
        pairs = samples.classes * count + samples.classes[:1]
        for _ in range(_ROUNDS):
            logits = self._logits(samples)
            posterior = (logits[:-1] + self.transitions.log().take(pairs)).softmax(0) * weights
            joint = pairs.flatten().bincount(posterior.flatten(), count**2).view(count, count).float()
            before, rate = rate, float((joint.sum() - joint.trace() + 0.1) / (joint.sum() + _PRESUMED_RIGHT))
            # Each class's errors are shrunk towards the overall rate, spread evenly.
            shrunk = joint + _PRESUMED_EVEN * count * self._uniform(rate)
            self.transitions = shrunk / shrunk.sum(1, keepdim=True)
            self._calibrate(samples, logits, posterior, least)
            if abs(rate - before) < _SETTLED:
                break

    def _calibrate(self, samples: _Columns, logits: Tensor, truth: Tensor, least_sharpness: Tensor) -> None:
        """A Newton step for the sharpness, and a scaling step that moves the offsets towards the class sizes."""
        count, predicted = len(self.offsets), logits.softmax(0)
        deviations = samples.scores - (predicted * samples.scores).sum(0)
        predicted *= truth.sum(0)
        slopes, curvatures = (
            samples.winners.bincount(terms.sum(0), count).float()
            for terms in (truth * deviations[:-1], predicted * deviations.square())
        )
        # Where each class would go alone, and then a compromise with where all would go together.
        own, trust = self.sharpness + slopes / (curvatures + 1e-6), curvatures / (curvatures + _PRESUMED_ALIKE)
        common = (own * trust).sum() / (trust.sum() + 1e-9)
        steps = common.lerp(own, trust) - self.sharpness
        self.sharpness = (self.sharpness + steps.clamp(-2, 2)).maximum(least_sharpness).clamp_max(40)

        sizes, expected = (
            samples.classes.flatten().bincount(mass.flatten(), count).float() for mass in (truth, predicted[:-1])
        )
        expected += predicted[-1].sum() * self.offsets.softmax(0)
        self.offsets += ((sizes + 1) / (expected + 1)).log()

    def _columns(self, held_out: Shortlist) -> _Columns:
        scores = held_out.scores.T / self._scale
        return _Columns(held_out.classes.T.contiguous(), scores.contiguous(), held_out.predictions)

    def _logits(self, samples: _Columns) -> Tensor:
        unlisted = torch.tensor(1 - len(samples.classes) / len(self.offsets)).log() + self.offsets.logsumexp(0)
        offsets = torch.cat([self.offsets.take(samples.classes), unlisted.expand(1, len(samples.winners))])
        return offsets.addcmul_(self.sharpness[samples.winners], samples.scores)

    def _uniform(self, rate: float) -> Tensor:
        count = len(self.offsets)
        return torch.full((count, count), rate / (count - 1)).fill_diagonal_(1 - rate)


def _least_sharpness(samples: _Columns, num_classes: int) -> Tensor:
    """Where classes lie far apart, "doubtful features" explain a wrong label as well as "noise" does, and EM may settle
    on either. With hardly a sample near a border, it is noise: the typical sample is an anchor (Liu and Tao, 2016).
    """
    best, winners = samples.scores[:-1].topk(2, dim=0).values, samples.winners
    leads, sizes = best[0] - best[1], winners.bincount(minlength=num_classes)
    usual = (winners.bincount(leads, num_classes) + 1e-3) / (sizes + 1e-3)
    deviations = (leads / usual[winners] - 1).square()
    variances = (winners.bincount(deviations, num_classes) + 10 * deviations.mean() + 1) / (sizes + 9)
    return ((1 / variances - _OVERLAPPING).clamp(0, _SUREST) / usual).float()
