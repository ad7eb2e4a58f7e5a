"""DebiasPL."""

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Debiaser
from ssl_toolbox.trainers.parts.alignment import RunningAverages
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


@TERMS.register_module()
class DebiasPL(RunningAverages, Debiaser):
    """Counters the model's taste for some classes, which it measures itself (Wang et al., 2022, arXiv 2201.01490).

    With p the running mean prediction on weak views, pseudo-labels come from the logits − τ·ln p, and the loss on
    strong views sees the logits + τ·ln p.

    Args:
        momentum: of that mean. By default 0.999, or less in a run of under 20,000 steps.
    """

    name = "debiaspl"
    mean: Tensor

    def __init__(self, tau: NonNegative = 0.4, momentum: BelowOne | None = None) -> None:
        super().__init__(momentum)
        self.tau = tau

    def setup(self, model: Network, run: RunInfo) -> None:
        self.register_buffer("mean", torch.full((run.num_classes,), 1 / run.num_classes))

    def weak_logits(self, logits: Tensor, data_u: Batch, step: Step) -> Tensor:
        self.follow(self.mean, step.gather(logits).softmax(1).mean(0), step)
        return logits - self.offsets()

    def strong_logits(self, logits: Tensor) -> Tensor:
        return logits + self.offsets()

    def offsets(self) -> Tensor:
        return self.tau * self.mean.clamp(min=1e-12).log()
