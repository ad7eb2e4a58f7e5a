"""The criteria for multi-label data, where each logit is the log-odds of one label."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL
from ssl_toolbox.core.config.bounds import NonNegative, Probability
from ssl_toolbox.core.registry import LOSSES
from ssl_toolbox.losses.criteria import Criterion, class_weights


@LOSSES.register_module("binary_cross_entropy")
class BinaryCrossEntropy(Criterion):
    """For multi-label data: the sum over the labels of −y·ln σ(z) − (1 − y)·ln(1 − σ(z)).

    Targets have the shape of the logits and lie from 0 to 1. An entry that is `NO_LABEL` adds nothing.

    Args:
        label_smoothing: moves each target this share of the way to 0.5.
        pos_weight: a factor on the first term: one for all labels, or one for each.
    """

    multi_label = True
    pos_weight: Tensor | None

    def __init__(
        self,
        label_smoothing: Probability = 0.0,
        pos_weight: NonNegative | list[NonNegative] | None = None,
        num_classes: int | None = None,
    ) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        weights = torch.tensor(float(pos_weight)) if isinstance(pos_weight, int | float) else pos_weight
        weights = weights if isinstance(weights, Tensor) else class_weights(weights, num_classes)
        self.register_buffer("pos_weight", weights, persistent=False)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.of_labels(logits, targets).sum(1)

    def of_labels(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The terms of that sum, for a reweighting to weigh."""
        smoothed = targets.to(logits.dtype).clamp(min=0) * (1 - self.label_smoothing) + self.label_smoothing / 2
        losses = F.binary_cross_entropy_with_logits(logits, smoothed, pos_weight=self.pos_weight, reduction="none")
        return losses * (targets != NO_LABEL)


@LOSSES.register_module("binary_focal")
class BinaryFocal(BinaryCrossEntropy):
    """The focal loss as its paper uses it, on a sigmoid for each label (Lin et al., 2017, arXiv 1708.02002).

    Each term of the binary cross-entropy is scaled by |σ(z) − y|^γ, and by α if the label is present, or else 1 − α.
    """

    def __init__(self, gamma: NonNegative = 2.0, alpha: Probability = 0.25) -> None:
        super().__init__()
        self.gamma, self.alpha = gamma, alpha

    def of_labels(self, logits: Tensor, targets: Tensor) -> Tensor:
        error = (logits.sigmoid() - targets).abs().clamp(min=1e-12)  # for γ < 1 the slope at 0 is infinite
        balance = self.alpha * targets + (1 - self.alpha) * (1 - targets)
        return balance * error**self.gamma * super().of_labels(logits, targets)
