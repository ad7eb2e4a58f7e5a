"""A model of label noise, fitted by EM (Dawid and Skene, 1979) to a classifier's cross-validated scores."""

from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.probe.ridge import Shortlist
from ssl_toolbox.probe.votes import Votes

_ROUNDS, _SETTLED = 40, 2e-4
_PRESUMED_RIGHT = 20.0  # imagined right labels, so that a handful of labels cannot prove much noise
_PRESUMED_EVEN = 20.0  # imagined labels in each cell of the transition matrix
_PRESUMED_TYPICAL = 4.0  # imagined votes of an annotator on each class, as the others give them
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
    Each annotator has a matrix of their own, which stays near the common one until they have shown otherwise.
    """

    def __init__(
        self, cv_scores: Shortlist, votes: Votes, weights: Tensor, num_classes: int, matrix_of: Tensor
    ) -> None:
        """`matrix_of` is `Votes.matrix_numbers` for all the votes, of which these may be a sample."""
        self._scale, self._matrix_of = cv_scores.scores.amax(1).mean().clamp_min(1e-3), matrix_of
        self.sharpness, self.offsets = torch.full((num_classes,), 3.0), torch.zeros(num_classes)
        self.transitions = self._uniform(0.1).repeat(int(matrix_of.max()) + 1, 1, 1)
        self._fit(self._columns(cv_scores), votes, weights)

    def chances(self, classes: Tensor, votes: Votes) -> Tensor:
        """The probability of each sample's votes, were each of a shortlist's classes the true one, up to a factor."""
        return self._log_chances(self._cells(classes.T, votes), votes.independence()).softmax(0).T

    def posterior(self, cv_scores: Shortlist, votes: Votes) -> Tensor:
        """The probability that each listed class is the true one."""
        samples = self._columns(cv_scores)
        log_chances = self._log_chances(self._cells(samples.classes, votes), votes.independence())
        return (self._logits(samples)[:-1] + log_chances).softmax(0).T

    def _fit(self, samples: _Columns, votes: Votes, weights: Tensor) -> None:
        rate, least = 0.0, _least_sharpness(samples, len(self.offsets))
        # Start from labels that are all right, or features that tell nothing would be read as labels that are wrong.
        given = torch.zeros(samples.classes.shape).index_copy_(0, torch.tensor([0]), weights[None])
        for _ in range(4):
            self._calibrate(samples, self._logits(samples), given, least)
        cells, independence, cast = self._cells(samples.classes, votes), votes.independence(), votes.cast.T[:, None]
        for _ in range(_ROUNDS):
            logits = self._logits(samples)
            posterior = (logits[:-1] + self._log_chances(cells, independence)).softmax(0) * weights
            counts = cells.flatten().bincount((posterior * cast).flatten(), self.transitions.numel())
            before, rate = rate, self._set_transitions(counts.view_as(self.transitions).float())
            self._calibrate(samples, logits, posterior, least)
            if abs(rate - before) < _SETTLED:
                break

    def _set_transitions(self, counts: Tensor) -> float:
        """From each annotator's expected counts of true against voted classes. Returns the overall error rate."""
        joint, count = counts.sum(0), len(self.offsets)
        rate = float((joint.sum() - joint.trace() + 0.1) / (joint.sum() + _PRESUMED_RIGHT))
        # Each class's errors are shrunk towards the overall rate, spread evenly.
        common = _rows_normalized(joint + _PRESUMED_EVEN * count * self._uniform(rate))
        self.transitions[0] = common
        if len(own := counts[1:]):
            # An annotator's care shows over all classes, long before their particular mistakes do.
            errors = own.sum((1, 2)) - own.diagonal(dim1=1, dim2=2).sum(1)
            expected = own.sum(2) @ (1 - common.diagonal())
            care = ((errors + 2) / (expected + 2))[:, None, None]
            typical = _rows_normalized(common * care.lerp(torch.ones(()), torch.eye(count)))
            self.transitions[1:] = _rows_normalized(own + _PRESUMED_TYPICAL * typical)
        return rate

    def _cells(self, classes: Tensor, votes: Votes) -> Tensor:
        """Positions in `transitions`, by vote, listed class and sample."""
        count = len(self.offsets)
        matrices, voted = self._matrix_of[votes.voters].T[:, None], votes.classes.clamp_min(0).T[:, None]
        return (matrices * count + classes) * count + voted

    def _log_chances(self, cells: Tensor, independence: Tensor) -> Tensor:
        return (self.transitions.log().take(cells) * independence.T[:, None]).sum(0)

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

    def _columns(self, cv_scores: Shortlist) -> _Columns:
        scores = cv_scores.scores.T / self._scale
        return _Columns(cv_scores.classes.T.contiguous(), scores.contiguous(), cv_scores.predictions)

    def _logits(self, samples: _Columns) -> Tensor:
        unlisted = torch.tensor(1 - len(samples.classes) / len(self.offsets)).log() + self.offsets.logsumexp(0)
        offsets = torch.cat([self.offsets.take(samples.classes), unlisted.expand(1, len(samples.winners))])
        return offsets.addcmul_(self.sharpness[samples.winners], samples.scores)

    def _uniform(self, rate: float) -> Tensor:
        count = len(self.offsets)
        return torch.full((count, count), rate / (count - 1)).fill_diagonal_(1 - rate)


def _rows_normalized(matrices: Tensor) -> Tensor:
    return matrices / matrices.sum(-1, keepdim=True)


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
