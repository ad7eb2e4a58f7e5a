"""Selecting the samples with the smallest losses, which are the likeliest to have the right label."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Part
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


def smallest(losses: Tensor, candidates: Tensor, keep_rate: Tensor | float, round_down: bool = False) -> Tensor:
    """A mask of the `keep_rate` share of candidates with the smallest losses: at least one, halves rounded to even."""
    share = candidates.sum() * keep_rate
    count = ((share + 1e-3).floor() if round_down else share.round()).clamp(min=1)  # a whole share may fall just short
    order = losses.detach().nan_to_num().masked_fill(~candidates, torch.inf).argsort(stable=True)
    return (order.argsort() < count) & candidates


class KeepRate(Part):
    """The share of a batch to trust: 1 at first, as networks learn the easy patterns before they memorise noise.

    Over `ramp_steps` it falls to 1 − noise rate. "plateau" stays there (Han et al., 2018); "growing" goes on to
    1 − 2 × noise rate at the last step (Yu et al., 2019).
    """

    def __init__(
        self, noise_rate: float | Literal["auto"], schedule: Literal["plateau", "growing"], ramp_steps: int | None
    ) -> None:
        super().__init__()
        self.growing, self.ramp_steps = schedule == "growing", ramp_steps or 0
        self.estimator = NoiseRateEstimator() if noise_rate == "auto" else None
        self.noise_rate = 0.0 if noise_rate == "auto" else noise_rate
        if self.growing and self.noise_rate >= 0.5:
            raise ConfigError("the 'growing' schedule would keep nothing at 0.5 or more. Use 'plateau'.", "noise_rate")

    def setup(self, model: Network, run: RunInfo) -> None:
        self.ramp_steps = self.ramp_steps or run.early_steps(epochs=1 if self.growing else 10)

    def available(self, batch: Batch, step: Step) -> Tensor:
        """The samples that may be learnt from: all but those that the estimator holds out."""
        if self.estimator is None:
            return torch.ones_like(batch.labels, dtype=torch.bool)
        return ~self.estimator.holds_out(batch, step)

    def forward(self, outputs: Sequence[Output], batch: Batch, step: Step) -> Tensor | float:
        noise_rate: Tensor | float = self.noise_rate
        if self.estimator is not None:
            estimate = self.estimator(outputs, batch, step)
            step.log("noise_rate", estimate)
            noise_rate = estimate.clamp(max=0.45 if self.growing else 0.9)
        beyond_ramp = max(0, step.index - self.ramp_steps) / max(1, step.total - self.ramp_steps)
        keep_rate = 1 - noise_rate * (min(1, step.index / self.ramp_steps) + self.growing * beyond_ramp)
        step.log("keep_rate", keep_rate)
        return keep_rate


class NoiseRateEstimator(Part):
    """The share of confident predictions that contradict their label, on samples that are held out of training.

    On training samples the estimate would sink to zero as the networks memorise the wrong labels. So a fifth of
    the samples, at most 2,000, sit out the first half of the run; then the estimate is fixed and they join in.
    As in confident learning (Northcutt et al., 2021), a prediction is confident if it reaches the mean probability
    that its class gets among the samples labelled with that class.
    """

    slots: Tensor
    labels: Tensor
    latest: Tensor

    def setup(self, model: Network, run: RunInfo) -> None:
        validation = torch.randperm(run.num_labeled)[: max(1, min(2000, run.num_labeled // 5))]
        self.num_classes, self.last_step = run.num_classes, run.total_steps // 2
        if len(validation) < 10 * run.num_classes:
            raise ConfigError(
                f"'auto' has only {len(validation)} samples to judge {run.num_classes} classes by, so it would count "
                "the networks' own mistakes as noise and drop good labels. Give a number, even a rough one.",
                "noise_rate",
            )
        # Slot 0 takes the samples that are not held out, and is wiped after each write.
        slots = torch.zeros(run.num_labeled, dtype=torch.long)
        slots[validation] = torch.arange(1, len(validation) + 1)
        self.register_buffer("slots", slots)
        self.register_buffer("labels", F.pad(run.labels[validation], (1, 0)))
        self.register_buffer("latest", torch.zeros(len(validation) + 1, 3))

    def holds_out(self, batch: Batch, step: Step) -> Tensor:
        return (self.slots[batch.indices] > 0) & (step.index <= self.last_step)

    @torch.no_grad()
    def forward(self, outputs: Sequence[Output], batch: Batch, step: Step) -> Tensor:
        if step.index <= self.last_step:
            # Without the margin, which counts against the given label.
            each = [output.network.answer(output.features).logits.softmax(1) for output in outputs]
            probabilities = torch.stack(each).mean(0).nan_to_num()
            confidence, prediction = probabilities.max(1)
            rows = torch.stack(
                [confidence, prediction.float(), probabilities.gather(1, batch.labels[:, None])[:, 0]], 1
            )
            self.latest[self.slots[step.gather(batch.indices)]] = step.gather(rows)
            self.latest[0] = 0
        confidence, prediction, own = self.latest.T
        seen, prediction = confidence > 0, prediction.long()
        total, count = own.new_zeros(2, self.num_classes).index_add_(1, self.labels, torch.stack([own, seen]))[
            :, prediction
        ]
        # One more sample at the overall mean gives a threshold to classes with few held-out samples, or none.
        confident = seen & (confidence * (count + 1) >= total + own.sum() / seen.sum().clamp(min=1))
        return (confident & (prediction != self.labels)).sum() / confident.sum().clamp(min=1)
