"""How many strangers a threshold lets in, judged from a few people who stand in for them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.stats import beta
from torch import Tensor


class FalseAccepts(NamedTuple):
    """The share of strangers' images to `expect` of such a bank, its 95% interval, and the `people` behind it."""

    expect: float
    low: float
    high: float
    people: int


@dataclass(frozen=True)
class StandIns:
    """Images of people who are not their nearest person in the bank, with their distances to that one.

    A look-alike is accepted in photo after photo, so a person is one trial, however many images they have.

    Attributes:
        are_enrolled: they are the bank's own people. Two of those resemble each other, so two make one trial.
    """

    distances: Tensor
    owners: Tensor
    are_enrolled: bool

    @property
    def people(self) -> int:
        return len(self.owners.unique())

    @property
    def _per_trial(self) -> int:
        return 2 if self.are_enrolled else 1

    @property
    def trials(self) -> float:
        return self.people / self._per_trial

    def people_needed(self, far: float) -> int:
        """For the strictest threshold to keep that rate."""
        return math.ceil(self._per_trial * (1 / far - 1) - 1e-9)

    def threshold_for(self, far: float) -> float:
        """The highest that expects at most `far`, or else the highest that accepts none of these images.

        It is conformal risk control (Angelopoulos et al., 2024, arXiv 2208.02814): one more trial is assumed to fail.
        """
        distances, order = self.distances.sort()
        allowed = far * (self.people + self._per_trial) - self._per_trial
        count = int((self._shares()[order].cumsum(0) <= allowed + 1e-9).sum())
        return distances[min(count, len(distances) - 1)].item()

    def accepted(self, threshold: float) -> float:
        """The share of a person's images, on average."""
        return self._shares()[self.distances < threshold].sum().item() / self.people

    def accepts(self, threshold: float) -> FalseAccepts:
        """The interval is Clopper and Pearson's."""
        failed, trials = self.accepted(threshold) * self.trials, self.trials
        low = beta.ppf(0.025, failed, trials - failed + 1) if failed else 0.0
        high = beta.ppf(0.975, failed + 1, trials - failed) if failed < trials - 1e-9 else 1.0
        return FalseAccepts((failed + 1) / (trials + 1), float(low), float(high), self.people)

    def _shares(self) -> Tensor:
        """Each image's, of its person."""
        return 1 / torch.bincount(self.owners)[self.owners].double()
