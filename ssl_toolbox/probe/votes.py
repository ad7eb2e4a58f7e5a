"""Labels from several annotators."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.intervals import wilson
from ssl_toolbox.probe.ridge import Shortlist

_MOST_CELLS = 20_000_000  # of all annotators' confusion matrices together
_PRESUMED_TYPICAL, _PRESUMED_CAREFUL = 4.0, 20.0  # imagined votes on each class: of one annotator, and of them all
_USUAL_AMBIGUITY, _PRESUMED_SAMPLES = 0.15, 100
_CORRELATION, _TEMPERING = 1.5, 6.0  # for each unit of ambiguity


@dataclass(frozen=True)
class Votes:
    """Each tensor has an entry for each vote on `count` samples.

    Attributes:
        voters: who gave it, counting from 0; negative if that is not known.
    """

    count: int
    samples: Tensor
    classes: Tensor
    voters: Tensor

    @classmethod
    def single(cls, labels: Tensor) -> Self:
        samples = (labels != NO_LABEL).nonzero()[:, 0]
        return cls(len(labels), samples, labels[samples], torch.full_like(samples, -1))

    def at(self, positions: Tensor) -> "Votes":
        """Those on some of the samples, which are numbered anew."""
        places = torch.full((self.count,), -1).index_copy_(0, positions, torch.arange(len(positions)))[self.samples]
        return Votes(len(positions), *(each[places >= 0] for each in (places, self.classes, self.voters)))

    def without(self, marked: Tensor) -> "Votes":
        return Votes(self.count, *(each[~marked[self.samples]] for each in (self.samples, self.classes, self.voters)))

    def or_else(self, labels: Tensor) -> "Votes":
        """With its label as the one vote of each sample that has no other."""
        more = Votes.single(labels.index_fill(0, self.samples, NO_LABEL))
        pairs = (self.samples, more.samples), (self.classes, more.classes), (self.voters, more.voters)
        return Votes(self.count, *map(torch.cat, pairs))

    @property
    def is_crowd(self) -> bool:
        return bool((self.voters >= 0).any()) or len(self.samples.unique()) < len(self.samples)

    def majority(self) -> Tensor:
        """The commonest class of each sample, and the earlier in a tie."""
        _, cells, sizes = (self.classes * self.count + self.samples).unique(return_inverse=True, return_counts=True)
        order = sizes[cells].argsort(descending=True, stable=True)
        best = torch.full((self.count,), len(order)).scatter_reduce_(0, self.samples, order.argsort(), "amin")
        return torch.cat([self.classes[order], torch.tensor([NO_LABEL])])[best]


class Crowd:
    """A confusion matrix for each annotator (Dawid and Skene, 1979), from the class that a sample appears to be.

    Each stays near the common one, which also serves unknown annotators, until their votes have shown otherwise.

    Where votes disagree on the samples that the classifier finds hard, the same samples mislead everyone. The more so,
    the less a further vote counts, and the higher is the `temperature` of the consensus.
    """

    def __init__(self, votes: Votes, cv_scores: Shortlist, start: Tensor) -> None:
        sizes = votes.samples.bincount(minlength=votes.count)
        dissent = votes.samples.bincount(1.0 * (votes.classes != cv_scores.labels[votes.samples]), votes.count) / sizes
        doubt, seen = cv_scores.scores[:, :-1].topk(2).values.diff()[:, 0].argsort().argsort(), int((sizes > 1).sum())
        found = torch.stack([dissent, doubt])[:, sizes > 1].corrcoef()[0, 1].nan_to_num() if seen > 1 else 0
        ambiguity = max(0.0, float(seen * found + _PRESUMED_SAMPLES * _USUAL_AMBIGUITY) / (seen + _PRESUMED_SAMPLES))
        self._correlation, self.temperature = _CORRELATION * ambiguity, 1 + _TEMPERING * ambiguity * (seen > 0)
        ranks = votes.voters[votes.voters >= 0].bincount().argsort(descending=True, stable=True).argsort() + 1
        self._matrix_of = torch.cat([ranks.where(ranks * start.numel() <= _MOST_CELLS, 0), ranks.new_zeros(1)])
        self._start, self._matrices = start, start.repeat(int(self._matrix_of.max()) + 1, 1, 1)

    def likelihoods(self, classes: Tensor, votes: Votes) -> Tensor:
        """Of each sample's votes, up to a factor, were it to appear as each of `classes`. Samples are columns."""
        logs = self._matrices.take(self._cells(classes, votes)).log()
        logs /= 1 + self._correlation * (votes.samples.bincount()[votes.samples] - 1)
        return torch.zeros(classes.shape).index_add_(1, votes.samples, logs).softmax(0)

    def learn(self, classes: Tensor, chances: Tensor, votes: Votes) -> None:
        """From the probability that each sample appears as each of `classes`."""
        cells, size = self._cells(classes, votes).flatten(), self._matrices.numel()
        counts = cells.bincount(chances[:, votes.samples].flatten(), size).view_as(self._matrices).float()
        common = rows_normalized(counts.sum(0) + _PRESUMED_CAREFUL * self._start)
        self._matrices = rows_normalized(counts + _PRESUMED_TYPICAL * common)

    def _cells(self, classes: Tensor, votes: Votes) -> Tensor:
        count = self._matrices.shape[1]
        return (self._matrix_of[votes.voters] * count + classes[:, votes.samples]) * count + votes.classes


def rows_normalized(matrices: Tensor) -> Tensor:
    return matrices / matrices.sum(-1, keepdim=True)


class Annotator(NamedTuple):
    """How one annotator's votes compare with the likely truth. The accuracy and its 95% interval are in percent.

    Attributes:
        mistakes: the commonest, as the true class, the class voted instead, and how often.
    """

    number: int
    votes: int
    accuracy: float
    low: float
    high: float
    mistakes: list[tuple[int, int, int]]


def rank_annotators(votes: Votes, classes: Tensor, probabilities: Tensor, num_classes: int) -> list[Annotator]:
    """The most surely good first, given a shortlist of `classes` for each sample and their `probabilities`."""
    samples, voted = votes.samples, votes.classes
    right = (probabilities[samples] * (classes[samples] == voted[:, None])).sum(1)
    truth = classes.gather(1, probabilities.argmax(1, keepdim=True))[samples, 0]
    ranked = []
    for number in votes.voters[votes.voters >= 0].unique().tolist():
        own = votes.voters == number
        count, accuracy = own.sum(), right[own].mean()
        pairs, times = (truth * num_classes + voted)[own & (truth != voted)].unique(return_counts=True)
        commonest = [n for n in times.argsort(descending=True, stable=True)[:2] if times[n] > 1]
        mistakes = [(*divmod(int(pairs[n]), num_classes), int(times[n])) for n in commonest]
        value, low, high = (100 * float(share) for share in (accuracy, *wilson(accuracy, count)))
        ranked.append(Annotator(number, int(count), value, low, high, mistakes))
    return sorted(ranked, key=lambda annotator: -annotator.low)
