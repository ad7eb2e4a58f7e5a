"""Distribution alignment, which keeps pseudo-labels from drifting towards a few classes."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ssl_toolbox.core.config.bounds import PositiveInt
from ssl_toolbox.data.splits import class_sizes
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Part
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


@dataclass
class AlignmentSettings:
    use: bool = True
    da_len: PositiveInt = 32


class WindowAlignment(Part):
    """Divides predictions by their mean over the last `length` batches (ReMixMatch, Berthelot et al., 2020)."""

    window: Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        self.length = length

    def setup(self, model: Network, run: RunInfo) -> None:
        self.register_buffer("window", torch.zeros(self.length, run.num_classes))

    def forward(self, probabilities: Tensor, step: Step) -> Tensor:
        latest = step.gather(probabilities).mean(0, keepdim=True)
        self.window.copy_(torch.cat([self.window[1:], latest]).where(latest.isfinite().all(), self.window))
        # Rows not filled yet are zero, and the missing division by their count cancels in the normalisation.
        aligned = probabilities / self.window.sum(0).clamp(min=1e-30)
        return aligned / aligned.sum(1, keepdim=True)


class RunningAverages(Part):
    """A part whose buffers are exponential moving averages.

    Args:
        momentum: by default 0.999, or less where the averages would span more than a twentieth of the run.
    """

    def __init__(self, momentum: float | None) -> None:
        super().__init__()
        self.momentum = momentum

    def rate(self, step: Step) -> float:
        return min(1, max(0.001, 20 / step.total)) if self.momentum is None else 1 - self.momentum

    def follow(self, average: Tensor, latest: Tensor, step: Step) -> None:
        """Moves `average` in place, unless the batch overflowed: a NaN would stay in it for good."""
        average.lerp_(latest.where(latest.isfinite(), average), self.rate(step))


class AverageAlignment(RunningAverages):
    """Scales predictions by a target over their moving average, which starts at the first batch's mean.

    The target is uniform, the class shares of the "labels", or the moving average of the "labeled" predictions.
    """

    mean: Tensor
    target: Tensor

    def __init__(self, momentum: float | None, target: Literal["uniform", "labels", "labeled"]) -> None:
        super().__init__(momentum)
        self.follows_labeled, self.counts_labels = target == "labeled", target == "labels"

    def setup(self, model: Network, run: RunInfo) -> None:
        self.register_buffer("mean", torch.zeros(run.num_classes))
        sizes = class_sizes(run.labels, run.num_classes) if self.counts_labels else torch.ones(run.num_classes)
        self.register_buffer("target", sizes / sizes.sum())

    def forward(self, probabilities: Tensor, labeled_logits: Tensor | None, step: Step) -> Tensor:
        latest = step.gather(probabilities).mean(0)
        self.mean.copy_(self.mean.where(self.mean.any(), latest.nan_to_num()))
        self.follow(self.mean, latest, step)
        if self.follows_labeled:
            assert labeled_logits is not None
            self.follow(self.target, step.gather(labeled_logits).softmax(1).mean(0), step)
        aligned = probabilities * (self.target + 1e-6) / (self.mean + 1e-6)
        return aligned / aligned.sum(1, keepdim=True)
