"""Dash."""

from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import Positive, PositiveInt
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.mixing import sharpen
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


@TRAINERS.register_module()
class Dash(WeakToStrong):
    """Keeps the pseudo-labels whose loss is below a threshold that decays (Xu et al., 2021, arXiv 2109.00650).

    The threshold starts at `C` times the mean labelled loss of the warm-up, in which only a teacher's pseudo-labels
    count. Targets are sharpened predictions until it reaches `rho_min`, and hard from then on.

    Args:
        gamma: the threshold is divided by this at each decay.
        rho_min: its floor. A loss of 0.05 is a confidence of 0.95.
        T: the temperature of the soft targets.
        warmup_steps: by default 2,048, or a tenth of a shorter run.
        interval: steps between decays; by default a hundredth of the run.
    """

    rho: Tensor
    warmup_losses: Tensor

    def __init__(
        self,
        C: Positive = 1.0001,
        gamma: Annotated[float, Field(gt=1)] = 1.27,
        rho_min: Positive = 0.05,
        T: Positive = 0.5,
        warmup_steps: PositiveInt | None = None,
        interval: PositiveInt | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.C, self.gamma, self.rho_min, self.T = C, gamma, rho_min, T
        self.warmup_steps, self.interval = warmup_steps, interval
        self.register_buffer("rho", torch.zeros(()))
        self.register_buffer("warmup_losses", torch.zeros(2))  # their sum and their number

    def setup(self, model: Network, run: RunInfo) -> None:
        self.warmup = self.warmup_steps or max(1, min(2048, run.total_steps // 10))
        self.period = self.interval or max(1, run.total_steps // 100)

    def get_extra_state(self) -> tuple[int, int]:
        return self.warmup, self.period

    def set_extra_state(self, state: tuple[int, int]) -> None:
        """The defaults stay those of the run's first length, so that extending it does not send it back to warm up."""
        self.warmup, self.period = self.warmup_steps or state[0], self.interval or state[1]

    def supervised_loss(self, output: Output, batch: Batch, step: Step, keep: Tensor | None = None) -> Tensor:
        if step.index < self.warmup:  # the plain cross-entropy, as that is what the threshold is compared with
            logits = output.network.answer(output.features).logits
            losses = step.gather(F.cross_entropy(logits, batch.labels, reduction="none"))
            self.warmup_losses += torch.stack([losses.nan_to_num(0, posinf=0).sum(), losses.isfinite().sum()])
        return super().supervised_loss(output, batch, step, keep)

    def pseudo_label(
        self, weak: Output, labeled_logits: Tensor | None, data_u: Batch, step: Step
    ) -> tuple[Tensor, Tensor]:
        total, count = self.warmup_losses
        decay = self.gamma ** -(max(0, step.index - self.warmup) // self.period)
        self.rho.copy_((self.C * decay * total / count.clamp(min=1)).clamp(min=self.rho_min))
        probabilities = self.weak_probabilities(self.guided(weak, data_u, step), step)
        losses = -torch.xlogy(self.targets(probabilities), probabilities).sum(1)
        mask = (losses <= self.rho).float() * (step.index >= self.warmup or self.warm_start is not None)
        step.log("threshold", self.rho.clone())
        step.observe(data_u, probabilities.argmax(1), mask)
        return probabilities, mask

    def targets(self, probabilities: Tensor) -> Tensor:
        hard = F.one_hot(probabilities.argmax(1), probabilities.shape[1])
        return sharpen(probabilities, self.T).where(self.rho > self.rho_min, hard)
