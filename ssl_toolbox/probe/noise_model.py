"""A model of the true classes and of label noise, fitted by EM to a classifier's cross-validated scores."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.probe.ridge import Shortlist, usual_sharpness
from ssl_toolbox.probe.votes import Crowd, Votes, rows_normalized

_ROUNDS, _SETTLED = 40, 2e-4
# Imagined labels, so that a few real ones prove neither much noise nor none.
_PRESUMED_WRONG, _PRESUMED_LABELS = 2.0, 20.0
_STIFFNESS, _PRECISION = 3.0, 8.0  # with which the log sharpness, and the offsets, are held to their usual values
_OVERLAPPING, _SUREST = 2.5, 8.0


class NoiseModel:
    """P(true class | features) is softmax(sharpness × score + offset + log share).

    P(apparent class | true class) is `transitions`. A lone label is the apparent class. Annotators' votes are noisy
    reports of it, so however many agree, they cannot rule out a mistake that they all share.

    Args:
        sure: marks the samples whose label is taken to be right. They have no votes.
        reviewed: how many of those a person has confirmed or corrected.

    Attributes:
        shares: of the true classes among these samples.
        chances: of each sample's label or votes, were each listed class the true one.
        probabilities: that each listed class is the true one.
    """

    def __init__(
        self, cv_scores: Shortlist, votes: Votes, sure: Tensor, weights: Tensor, num_classes: int, reviewed: int = 0
    ) -> None:
        self.sharpness, self.offsets = usual_sharpness(num_classes), torch.zeros(num_classes)
        self.shares = self._shares(cv_scores.labels, weights)
        # A wrong label is presumed to name each class as often as labels do, and so seldom a rare one.
        self._mistakes = rows_normalized(self.shares.repeat(num_classes, 1).fill_diagonal_(0))
        self.transitions = self._presumed(_PRESUMED_WRONG / _PRESUMED_LABELS)
        self._crowd = crowd = Crowd(votes, cv_scores, self.transitions) if votes.is_crowd else None
        classes, scores = cv_scores.classes.T, cv_scores.scores.T  # a column for each sample is several times faster
        # It needs only a sample of the labels, but each annotator shows in few of them.
        first, *others = torch.arange(len(sure)).split(max(2000, 30 * num_classes) * (10 if crowd else 1))
        reviews = reviewed / len(sure) * float(weights[first].sum())
        self._fit(classes[:, first], scores[:, first], votes.at(first), sure[first], weights[first], reviews)
        parts = (self._joint(classes[:, part], votes.at(part), sure[part])[1].sum(1) for part in (first, *others))
        self.chances = torch.cat(list(parts), 1).T
        # So many labels cannot prove the classifier surer than the rule of succession allows.
        seen = self._logits(classes, scores)[:-1].T.softmax(1) + 1 / (float(weights.sum()) + 2) / num_classes
        self.probabilities = ((seen * self.chances).log() / (crowd.temperature if crowd else 1)).softmax(1)

    def _fit(self, classes: Tensor, scores: Tensor, votes: Votes, sure: Tensor, weights: Tensor, most: float) -> None:
        """A review has mended at `most` so many errors."""
        count, rate, least = len(self.offsets), 0.0, _least_sharpness(scores)
        found = _share_that_a_review_finds(scores, sure, count)
        for _ in range(_ROUNDS):
            logits, (apparent, joint) = self._logits(classes, scores), self._joint(classes, votes, sure)
            joint = joint * logits[:-1, None].softmax(0).clamp_min(1e-20)
            joint *= weights / joint.sum((0, 1))
            cells = classes[:, None] * (count + 1) + apparent
            counts = cells.flatten().bincount(joint.flatten(), count * (count + 1)).view(count, -1)[:, :-1].float()
            before, total = (rate, self.sharpness), float(counts.sum())
            # Errors that a review has mended still tell how careless the labelling was.
            mended = min(most, total * found * rate / (1 - found * rate))
            rate = (total - float(counts.trace()) + mended + _PRESUMED_WRONG) / (total + mended + _PRESUMED_LABELS)
            self.transitions = rows_normalized(counts + _PRESUMED_LABELS * count * self._presumed(rate))
            if self._crowd:
                self._crowd.learn(classes, joint.sum(0), votes)
            self._calibrate(classes, scores, logits.softmax(0), joint.sum(1))
            self.sharpness = max(self.sharpness, least)
            if abs(rate - before[0]) < _SETTLED and abs(self.sharpness / before[1] - 1) < 10 * _SETTLED:
                break

    def _joint(self, classes: Tensor, votes: Votes, sure: Tensor) -> tuple[Tensor, Tensor]:
        """The classes that each sample may appear as; and the likelihood by true class, apparent class and sample."""
        count = len(self.offsets)
        if self._crowd:
            apparent, likelihoods = classes, self._crowd.likelihoods(classes, votes)
        else:  # a sample without a vote takes a last column, in which all classes are alike
            apparent = torch.full((1, len(sure)), count).index_copy_(1, votes.samples, votes.classes[None])
            likelihoods = torch.ones(())
        joint = F.pad(self.transitions, (0, 1), value=1).take(classes[:, None] * (count + 1) + apparent) * likelihoods
        joint[1:] *= ~sure
        return apparent, joint

    def _calibrate(self, classes: Tensor, scores: Tensor, predicted: Tensor, truth: Tensor) -> None:
        """A Newton step for the log sharpness, and one for the offsets."""
        count, expected = len(self.offsets), predicted * truth.sum(0)
        deviations = self.sharpness * (scores - (predicted * scores).sum(0))
        slope = (truth * deviations[:-1]).sum() - _STIFFNESS * math.log(self.sharpness / usual_sharpness(count))
        self.sharpness *= float((slope / ((expected * deviations.square()).sum() + _STIFFNESS)).clamp(-0.5, 0.5).exp())

        unlisted = expected[-1].sum() * (self.offsets + self.shares.log()).softmax(0)
        slopes, curvatures = (
            classes.flatten().bincount(mass.flatten(), count).float()
            for mass in (truth - expected[:-1], (expected * (1 - predicted))[:-1])
        )
        steps = (slopes - unlisted - _PRECISION * self.offsets) / (2 * curvatures + unlisted + _PRECISION)
        self.offsets, self.shares = self.offsets + steps.clamp(-1, 1), self._shares(classes, truth)

    def _presumed(self, rate: float) -> Tensor:
        return (rate * self._mistakes).fill_diagonal_(1 - rate)

    def _shares(self, classes: Tensor, mass: Tensor) -> Tensor:
        return rows_normalized(classes.flatten().bincount(mass.flatten(), len(self.offsets)).float() + 0.5)

    def _logits(self, classes: Tensor, scores: Tensor) -> Tensor:
        return Shortlist(classes.T, scores.T).logits(self.sharpness, self.offsets + self.shares.log()).T


def _share_that_a_review_finds(scores: Tensor, sure: Tensor, num_classes: int) -> float:
    """Of wrong labels, those that would look worse than any label that is left."""
    gaps = scores.amax(0) - scores
    worse = (gaps > gaps[0].where(~sure, 0).max()).float().mean(1)
    return float(worse[:-1].sum() + worse[-1] * (num_classes + 1 - len(scores))) / (num_classes - 1)


def _least_sharpness(scores: Tensor) -> float:
    """Where classes lie far apart, doubtful features explain a wrong label as well as noise does. With hardly a sample
    near a border, it is noise: the typical sample is an anchor (Liu and Tao, 2016).

    It earns log-odds by the squared ratio of mean to deviation among the leads. One bell curve, cut in two, gives 1.75.
    """
    leads = -scores[:-1].topk(2, dim=0).values.diff(dim=0)[0]
    usual = float(leads.mean()) + 1e-3
    ratio = len(leads) / float((leads / usual - 1).square().sum() + 1)
    return min(max(ratio - _OVERLAPPING, 0), _SUREST) / usual
