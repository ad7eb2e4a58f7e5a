"""The policies that decide how much each pseudo-label counts. They are what sets the FixMatch family apart."""

from typing import NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Part
from ssl_toolbox.trainers.parts.alignment import AverageAlignment, RunningAverages
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


class WeakPredictions(NamedTuple):
    """What a policy judges: predictions for the unlabelled samples at `indices`. Nothing here has a gradient."""

    probabilities: Tensor
    indices: Tensor
    labeled_logits: Tensor | None  # None under `skip_rejected`, where the labelled pass comes later


class Policy(Part):
    def forward(self, predictions: WeakPredictions, step: Step) -> Tensor:
        """A weight from 0 to 1 for each pseudo-label."""
        raise NotImplementedError


class FixedThreshold(Policy):
    """FixMatch's: one threshold for all classes and all steps."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, predictions: WeakPredictions, step: Step) -> Tensor:
        return (predictions.probabilities.amax(1) >= self.threshold).float()


def confident_labels(probabilities: Tensor, threshold: float) -> Tensor:
    """For multi-label data: 1 or 0 where that side of a label reaches `threshold`, and else `NO_LABEL`."""
    confidence = torch.maximum(probabilities, 1 - probabilities)
    return (probabilities > 0.5).long().where(confidence >= threshold, NO_LABEL)


class CurriculumThreshold(Policy):
    """FlexMatch's: the fewer samples a class has won with full confidence, the lower its threshold."""

    memory: Tensor

    def __init__(self, threshold: float, warmup: bool) -> None:
        super().__init__()
        self.threshold, self.warmup = threshold, warmup

    def setup(self, model: Network, run: RunInfo) -> None:
        self.num_classes = run.num_classes
        self.register_buffer("memory", torch.full((run.num_unlabeled,), NO_LABEL))

    def forward(self, predictions: WeakPredictions, step: Step) -> Tensor:
        confidence, pseudo_label = predictions.probabilities.max(1)
        mask = confidence >= self.thresholds()[pseudo_label]
        confident = step.gather(pseudo_label.where(confidence >= self.threshold, NO_LABEL))
        # A sample can occur twice in a step. Unlike an assignment, a maximum settles that alike on every rank.
        latest = torch.full_like(self.memory, NO_LABEL).scatter_reduce(
            0, step.gather(predictions.indices), confident, "amax"
        )
        self.memory.copy_(latest.where(latest != NO_LABEL, self.memory))
        return mask.float()

    def thresholds(self) -> Tensor:
        counts = _histogram(self.memory - NO_LABEL, self.num_classes + 1)  # first, the samples never recorded
        effect = counts[1:] / (counts if self.warmup else counts[1:]).max().clamp(min=1)
        return self.threshold * effect / (2 - effect)


class AdaptiveThreshold(RunningAverages, Policy):
    """FreeMatch's: the running confidence, scaled for each class by its running probability."""

    level: Tensor
    class_means: Tensor
    class_shares: Tensor

    def __init__(self, momentum: float | None, use_quantile: bool, clip: bool) -> None:
        super().__init__(momentum)
        self.use_quantile, self.clip = use_quantile, clip

    def setup(self, model: Network, run: RunInfo) -> None:
        self.register_buffer("level", torch.tensor(1 / run.num_classes))
        self.register_buffer("class_means", self.level.repeat(run.num_classes))
        self.register_buffer("class_shares", self.level.repeat(run.num_classes))

    def forward(self, predictions: WeakPredictions, step: Step) -> Tensor:
        self.update(step.gather(predictions.probabilities), step)
        step.log("threshold", self.level.clone())
        confidence, pseudo_label = predictions.probabilities.max(1)
        return (confidence >= self.thresholds()[pseudo_label]).float()

    def update(self, probabilities: Tensor, step: Step) -> None:
        confidence, pseudo_label = probabilities.max(1)
        self.follow(self.level, confidence.quantile(0.8) if self.use_quantile else confidence.mean(), step)
        if self.clip:
            self.level.clamp_(max=0.95)
        self.follow(self.class_means, probabilities.mean(0), step)
        self.follow(self.class_shares, _histogram(pseudo_label, len(self.class_shares)) / len(pseudo_label), step)

    def thresholds(self) -> Tensor:
        return self.level * (self.class_means / self.class_means.max())


class GaussianWeights(RunningAverages, Policy):
    """SoftMatch's: full weight from the running mean confidence upwards, and a Gaussian's flank below it."""

    mean: Tensor
    variance: Tensor

    def __init__(self, momentum: float | None, n_sigma: float, align: AverageAlignment | None) -> None:
        super().__init__(momentum)
        self.n_sigma, self.align = n_sigma, align

    def setup(self, model: Network, run: RunInfo) -> None:
        self.register_buffer("mean", torch.tensor(1 / run.num_classes))
        self.register_buffer("variance", torch.ones(()))

    def forward(self, predictions: WeakPredictions, step: Step) -> Tensor:
        probabilities = predictions.probabilities
        if self.align is not None:
            probabilities = self.align(probabilities, predictions.labeled_logits, step)
        confidence = probabilities.amax(1)
        everyone = step.gather(confidence)
        self.follow(self.mean, everyone.mean(), step)
        self.follow(self.variance, everyone.var(), step)
        step.log("threshold", self.mean.clone())
        shortfall = (self.mean - confidence).clamp(min=0)
        return torch.exp(-((self.n_sigma * shortfall) ** 2) / (2 * self.variance).clamp(min=1e-12))


def _histogram(values: Tensor, bins: int) -> Tensor:
    """`bincount` would wait for the device to learn its output's length."""
    return values.new_zeros(bins).index_add_(0, values, torch.ones_like(values))
