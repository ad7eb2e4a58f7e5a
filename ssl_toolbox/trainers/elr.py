"""Early-learning regularisation (ELR)."""

from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import RunInfo, Step
from ssl_toolbox.trainers.parts.memories import summed_by_sample, write_finite


@TRAINERS.register_module()
class ELR(Trainer):
    """Holds each prediction to its own past, from before the noise was memorised (Liu et al., 2020, arXiv 2007.00151).

    Args:
        beta: how much of a sample's target survives each visit.
        lambda_elr: the weight of log(1 − target · prediction).
    """

    targets: Tensor

    def __init__(self, beta: BelowOne = 0.7, lambda_elr: NonNegative = 3.0, **common: Any) -> None:
        super().__init__(**common)
        self.beta, self.lambda_elr = beta, lambda_elr

    def setup(self, model: Network, run: RunInfo) -> None:
        self.register_buffer("targets", torch.zeros(run.num_labeled, run.num_classes))

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        output = model(data_x.views[0], data_x.labels)
        probabilities = output.logits.softmax(1).clamp(1e-4, 1 - 1e-4)
        self.update_targets(step.gather(data_x.indices), step.gather(probabilities))
        targets = self.targets[data_x.indices]
        step.observe(data_x, targets.argmax(1), name="target")
        loss_x = self.supervised_loss(output, data_x, step)
        loss_elr = (1 - (targets * probabilities).sum(1)).log().mean()
        return {"loss": loss_x + self.lambda_elr * loss_elr, "loss_x": loss_x, "loss_elr": loss_elr}

    def update_targets(self, indices: Tensor, probabilities: Tensor) -> None:
        pooled = summed_by_sample(indices, probabilities)
        latest = self.beta * self.targets[indices] + (1 - self.beta) * pooled / pooled.sum(1, keepdim=True)
        write_finite(self.targets, indices, latest)
