"""What DivideMix and ProMix share: a warm-up, and then a regular division of the labels by their losses."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL, Batch, Output
from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.core.inputs import Inputs, filled_labels, joined
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.mixmatch import check_takes_soft_targets
from ssl_toolbox.trainers.parts.contract import RunInfo, Step, Sweep
from ssl_toolbox.trainers.parts.peers import TwoNetworks


class Dividing(TwoNetworks):
    """Two networks that warm up on all labels, and then call `divide` at intervals.

    Defaults that count epochs are at most a quarter of the run, and stay as they were when it is extended.

    Args:
        warmup_steps: plain training comes first; by default 10 epochs.
        confidence_penalty: subtract the predictions' entropy during the warm-up, which asymmetric noise needs.
        interval: steps between divisions; by default an epoch.
        ramp_steps: how long the further losses' weight rises after the warm-up; by default the paper's epochs.
    """

    reported = "ensemble"
    ramp_epochs: int

    def __init__(
        self,
        warmup_steps: PositiveInt | None = None,
        confidence_penalty: bool = False,
        interval: PositiveInt | None = None,
        ramp_steps: PositiveInt | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.warmup_steps, self.interval, self.ramp_steps = warmup_steps or 0, interval or 0, ramp_steps or 0
        self._left_to_default = [key for key in ("warmup_steps", "interval", "ramp_steps") if not getattr(self, key)]
        self.confidence_penalty = confidence_penalty

    def setup(self, model: Network, run: RunInfo) -> None:
        check_takes_soft_targets(self, model)
        super().setup(model, run)
        self.warmup_steps = self.warmup_steps or run.early_steps(epochs=10)
        self.ramp_steps = self.ramp_steps or run.early_steps(self.ramp_epochs)
        self.interval = self.interval or run.early_steps(epochs=1)
        self.refresh_interval = math.gcd(self.warmup_steps, self.interval)  # so that one falls on the warm-up's end

    def get_extra_state(self) -> dict[str, int]:
        return {"warmup_steps": self.warmup_steps, "interval": self.interval, "ramp_steps": self.ramp_steps}

    def set_extra_state(self, state: dict[str, int]) -> None:
        """The defaults stay those of the run's first length, so that extending it does not send it back to warm up."""
        for key in self._left_to_default:
            setattr(self, key, state[key])
        self.refresh_interval = math.gcd(self.warmup_steps, self.interval)

    def refresh(self, model: Network, sweep: Sweep, step: Step) -> None:
        def losses(batch: Batch) -> Tensor:
            outputs = self.forward_without_margin(model, batch.views[:1])
            return torch.stack([F.cross_entropy(one.logits, batch.labels, reduction="none") for one in outputs], 1)

        if step.index >= self.warmup_steps and (step.index - self.warmup_steps) % self.interval == 0:
            self.divide(sweep(losses))

    def divide(self, losses: Tensor) -> None:
        """Is given the loss of each labelled sample under each network."""
        raise NotImplementedError

    def warm_up(self, batch: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        first, second = self.forward_both(model, batch)
        loss = loss_x = self.supervised_loss(first, batch, step) + self.supervised_loss(second, batch, step)
        if self.confidence_penalty:
            log_p = torch.stack([first.logits, second.logits]).log_softmax(2)
            loss = loss_x + (log_p.exp() * log_p).sum() / len(batch)
        return {"loss": loss, "loss_x": loss_x}

    def forward_without_margin(self, model: Network, views: Sequence[Inputs]) -> Sequence[Output]:
        """Each network's output for the rows of all views, without the margin, which counts against the given label."""
        passes = []
        for inputs in joined(views):
            missing = filled_labels(inputs, NO_LABEL)
            passes.append(self.forward_both(model, Batch([inputs], missing, missing)))
        if len(passes) == 1:
            return passes[0]
        return [own[0].network.answer(torch.cat([one.features for one in own])) for own in zip(*passes, strict=True)]
