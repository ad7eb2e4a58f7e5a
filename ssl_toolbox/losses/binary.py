"""The criterion for multi-label data, where each logit is the log-odds of one label."""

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
        pos_weight: a factor on the first term, for each label.
    """

    multi_label = True
    pos_weight: Tensor | None

    def __init__(
        self,
        label_smoothing: Probability = 0.0,
        pos_weight: list[NonNegative] | None = None,
        num_classes: int | None = None,
    ) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing
        self.register_buffer("pos_weight", class_weights(pos_weight, num_classes), persistent=False)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        smoothed = targets.to(logits.dtype).clamp(min=0) * (1 - self.label_smoothing) + self.label_smoothing / 2
        losses = F.binary_cross_entropy_with_logits(logits, smoothed, pos_weight=self.pos_weight, reduction="none")
        return (losses * (targets != NO_LABEL)).sum(1)
