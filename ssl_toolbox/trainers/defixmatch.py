"""DeFixMatch."""

from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.criteria import CrossEntropy
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.contract import Needs, Step
from ssl_toolbox.trainers.parts.thresholds import FixedThreshold


@TRAINERS.register_module()
class DeFixMatch(WeakToStrong):
    """FixMatch less its own loss on the labelled samples, which makes it unbiased (Schmutz et al., 2023).

    The two losses cancel in expectation if labels are missing at random (arXiv 2203.07512). The supervised loss is
    the mean over a weak and a strong view. What is subtracted uses the model's own pseudo-labels, so the two no
    longer cancel exactly under a teacher, the EMA or a debiaser.

    Args:
        threshold: the confidence that a pseudo-label needs.
        lambda_u: the weight of that difference. Above 0.5 it outweighs the supervised loss on the strong view, and
            the total has no lower bound.
    """

    needs = Needs(labeled_views=2, unlabeled_views=2)

    def __init__(self, threshold: Probability = 0.95, lambda_u: NonNegative = 0.5, **common: Any) -> None:
        super().__init__(lambda_u=lambda_u, **common)
        self.threshold, self.policy = threshold, FixedThreshold(threshold)
        if not isinstance(self.criterion, CrossEntropy | type(self.criterion_u)):
            raise ConfigError("would not outweigh the subtracted loss. Give loss_u the same criterion.", "loss_x")

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        return super().compute_loss(data_x.views_as_rows(), data_u, model, step)

    def unlabeled_objective(self, loss_u: Tensor, strong: Output, weights: Tensor, step: Step) -> Tensor:
        assert step.scores is not None
        labeled = step.scores.output
        weak_logits, strong_logits = labeled.network.answer(labeled.features).logits.chunk(2)  # without a margin
        confidence, pseudo_label = weak_logits.detach().softmax(1).max(1)
        bias = (self.criterion_u(strong_logits, pseudo_label) * (confidence >= self.threshold)).mean()
        step.log("loss_bias", bias.detach())
        return self.lambda_u * (loss_u - bias)
