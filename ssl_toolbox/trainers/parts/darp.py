"""The distribution aligning refinery of pseudo-labels (DARP)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import BelowOne, Positive, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.data.splits import class_sizes
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Debiaser
from ssl_toolbox.trainers.parts.contract import RunInfo, Step
from ssl_toolbox.trainers.parts.memories import summed_by_sample, write_finite

_NEWTON_STEPS = 8
_EPSILON = 1e-6


@TERMS.register_module()
class DARP(Debiaser):
    """Moves the pool's pseudo-labels as little as gives each class its share (Kim et al., 2020, arXiv 2007.08844).

    It minimises Σ KL(refined ‖ predicted) / entropy(predicted) over each sample's latest prediction, so confident ones
    move least. The solution is predicted · exp(−multiplier · entropy), normalised, with a multiplier for each class.
    Between solutions the multipliers refine new predictions, where the authors' code looks up the old ones.

    Args:
        shares: of the classes in the unlabelled pool, in any unit; by default those of the labels.
        alpha: first, each class keeps only its likeliest samples, this many times as many as its share.
        start: the share of the run that passes before pseudo-labels are refined.
        interval: steps between solutions.
        iterations: of the solver, which alternates between the rows' sums and the classes'.
    """

    name = "darp"
    predictions: Tensor
    target: Tensor
    solution: Tensor
    """For each class: the least probability that it keeps, the factor on those, and its multiplier."""

    def __init__(
        self,
        shares: list[Positive] | None = None,
        alpha: Positive = 2.0,
        start: BelowOne = 0.4,
        interval: PositiveInt = 10,
        iterations: PositiveInt = 10,
    ) -> None:
        super().__init__()
        self.shares, self.alpha, self.start, self.interval, self.iterations = shares, alpha, start, interval, iterations

    def setup(self, model: Network, run: RunInfo) -> None:
        sizes = torch.tensor(self.shares or class_sizes(run.labels, run.num_classes).clamp(min=1).tolist()).float()
        if len(sizes) != run.num_classes:
            raise ConfigError(f"DARP has {len(sizes)} shares for {run.num_classes} classes. Give one each.", "terms")
        self.register_buffer("target", sizes / sizes.sum(), persistent=False)
        self.register_buffer("predictions", torch.zeros(run.num_unlabeled, run.num_classes))  # zero until seen
        self.register_buffer("solution", torch.tensor([[0.0], [1.0], [0.0]]).repeat(1, run.num_classes))

    def weak_logits(self, logits: Tensor, data_u: Batch, step: Step) -> Tensor:
        probabilities, indices = logits.softmax(1), step.gather(data_u.indices)
        write_finite(self.predictions, indices, F.normalize(summed_by_sample(indices, step.gather(probabilities)), p=1))
        if step.progress < self.start:
            return logits
        if step.index % self.interval == 0:
            solution = self.solve()
            self.solution.copy_(solution.where(solution.isfinite().all(), self.solution))
        floors, factors, multipliers = self.solution
        log_p, entropy = _pruned(probabilities, floors, factors)
        return log_p - multipliers * entropy

    def solve(self) -> Tensor:
        is_seen = self.predictions.any(1, keepdim=True)
        sizes = self.target * is_seen.sum()
        ranked = self.predictions.sort(0, descending=True).values
        last = (self.alpha * sizes + 1e-3).long().clamp(1, len(ranked))[None] - 1
        floors = ranked.gather(0, last)[0] * (1 - _EPSILON)  # so that rounding cannot lose the last one kept
        factors = (sizes + _EPSILON) / (ranked.cumsum(0).gather(0, last)[0] + _EPSILON)
        log_p, entropy = _pruned(self.predictions, floors, factors)
        multipliers = torch.ones_like(sizes)
        for _ in range(self.iterations):
            rows = log_p - (log_p - multipliers * entropy).logsumexp(1, keepdim=True) + is_seen.log()
            for _ in range(_NEWTON_STEPS):  # on the log of a class's size, which is convex, so they converge
                refined = rows - multipliers * entropy
                excess = refined.logsumexp(0) - sizes.log()
                multipliers = multipliers + excess / (refined.softmax(0) * entropy).sum(0)
        return torch.stack([floors, factors, multipliers])


def _pruned(probabilities: Tensor, floors: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probabilities without the small entries, and each row's entropy."""
    kept = F.normalize(probabilities * (probabilities >= floors) * factors + _EPSILON, p=1)
    return kept.log(), -(kept * (kept + _EPSILON).log()).sum(1, keepdim=True)
