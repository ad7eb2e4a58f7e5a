"""Labels from several annotators."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.probe.intervals import wilson

_MOST_CELLS = 20_000_000  # of all annotators' confusion matrices together
_SHARED_MISTAKES = 0.3  # the correlation that is presumed between two votes on one sample


@dataclass(frozen=True)
class Votes:
    """A row for each sample, padded with `NO_LABEL`.

    Attributes:
        classes: the class of each vote.
        voters: who gave it, counting from 0; negative if that is not known.
    """

    classes: Tensor
    voters: Tensor

    @classmethod
    def single(cls, labels: Tensor) -> Self:
        return cls(labels[:, None], torch.full_like(labels, -1)[:, None])

    def at(self, positions: Tensor) -> "Votes":
        return Votes(self.classes[positions], self.voters[positions])

    def without(self, marked: Tensor) -> "Votes":
        return Votes(*(each.masked_fill(marked[:, None], NO_LABEL) for each in (self.classes, self.voters)))

    def or_else(self, labels: Tensor) -> "Votes":
        """With its label as the one vote of each sample that has no other."""
        lacking, classes = ~self.cast.any(1), self.classes.clone()
        classes[lacking, 0] = labels[lacking]
        return Votes(classes, self.voters.masked_fill(lacking[:, None], -1))

    @property
    def cast(self) -> Tensor:
        return self.classes != NO_LABEL

    def majority(self) -> Tensor:
        """The commonest class of each sample, and the earlier in a tie."""
        support = ((self.classes[:, :, None] == self.classes[:, None]) & self.cast[:, None]).sum(2)
        return self.classes.gather(1, support.argmax(1, keepdim=True))[:, 0]

    def independence(self) -> Tensor:
        """What each vote counts for. People are misled by the same images, so three are worth less than thrice one."""
        return self.cast / (1 + _SHARED_MISTAKES * (self.cast.sum(1, keepdim=True) - 1).clamp_min(0))

    def matrix_numbers(self, num_classes: int) -> Tensor:
        """For each voter, the number of their confusion matrix; the last entry, 0, serves the unknown ones.

        If there is no room for all, the least active share that one.
        """
        activity = self.voters[self.voters >= 0].bincount()
        ranks = activity.argsort(descending=True, stable=True).argsort() + 1
        return torch.cat([ranks.where(ranks * num_classes**2 <= _MOST_CELLS, 0), ranks.new_zeros(1)])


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
    samples, columns = (votes.cast & (votes.voters >= 0)).nonzero(as_tuple=True)
    voters, voted = votes.voters[samples, columns], votes.classes[samples, columns]
    right = (probabilities[samples] * (classes[samples] == voted[:, None])).sum(1)
    truth = classes.gather(1, probabilities.argmax(1, keepdim=True))[samples, 0]
    ranked = []
    for number in voters.unique().tolist():
        own = voters == number
        count, accuracy = own.sum(), right[own].mean()
        pairs, times = (truth * num_classes + voted)[own & (truth != voted)].unique(return_counts=True)
        commonest = [n for n in times.argsort(descending=True, stable=True)[:2] if times[n] > 1]
        mistakes = [(*divmod(int(pairs[n]), num_classes), int(times[n])) for n in commonest]
        value, low, high = (100 * float(share) for share in (accuracy, *wilson(accuracy, count)))
        ranked.append(Annotator(number, int(count), value, low, high, mistakes))
    return sorted(ranked, key=lambda annotator: -annotator.low)
