"""Class-aware contrastive semi-supervised learning (CCSSL)."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, Positive, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.contrastive import SoftSupConLoss
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.fixmatch import FixMatch
from ssl_toolbox.trainers.parts.contract import Needs, Step


def projections(*outputs: Output) -> list[Tensor]:
    """For a trainer whose `needs` guarantee the projection head."""
    return [cast(Tensor, output.projection) for output in outputs]


class ClassAwareContrast(nn.Module):
    """Draws together the strong views of one image, and those of images with the same pseudo-label."""

    def __init__(self, temperature: float, soft: bool, threshold: float | None, left_out: bool) -> None:
        super().__init__()
        if left_out and threshold is None:
            raise ConfigError("needs a confidence to leave out below. Set 'contrast_with_thresh'.", "contrast_left_out")
        self.loss, self.soft, self.threshold, self.left_out = SoftSupConLoss(temperature), soft, threshold, left_out

    def forward(self, strong: Sequence[Output], confidence: Tensor, pseudo_label: Tensor) -> Tensor:
        embeddings = torch.stack(projections(*strong), 1)
        weights = confidence if self.soft else torch.ones_like(confidence)
        sure = confidence >= (self.threshold or 0)
        if self.left_out:
            return self.loss(embeddings, weights, pseudo_label, select_matrix=sure[:, None] & sure)
        return (self.loss(embeddings, weights, pseudo_label, reduction="none") * sure).mean()


@TRAINERS.register_module()
class FixMatchCCSSL(FixMatch):
    """FixMatch with a class-aware contrast between two strong views (Yang et al., 2022, arXiv 2203.02261).

    Args:
        temperature: of the contrastive loss.
        lambda_contrast: its weight.
        contrast_with_softlabel: two images with the same pseudo-label weigh the product of their confidences, not 1.
        contrast_with_thresh: images below this confidence are no anchors.
        contrast_left_out: they stay anchors instead, but are paired only with their own other view.
    """

    needs = Needs(unlabeled_views=3, projection=True)
    learns_from_rejected = True
    ignored_keys = ("contrast_with_threshold",)

    def __init__(
        self,
        temperature: Positive = 0.07,
        lambda_contrast: NonNegative = 1.0,
        contrast_with_softlabel: bool = False,
        contrast_with_thresh: Probability | None = None,
        contrast_left_out: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.lambda_contrast = lambda_contrast
        self.contrast = ClassAwareContrast(
            temperature, contrast_with_softlabel, contrast_with_thresh, contrast_left_out
        )

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        labeled, weak, *strong = self.forward_views(data_x, data_u, model, step)
        confidence, pseudo_label = self.weak_probabilities(self.guided(weak, data_u, step), step).max(1)
        mask = (confidence >= self.threshold).float()
        step.observe(data_u, pseudo_label, mask)
        loss_x = self.supervised_loss(labeled, data_x, step)
        loss_u = (self.consistency(strong[0], pseudo_label) * mask).mean()
        contrast = self.contrast(strong, confidence, pseudo_label)
        loss = loss_x + self.unlabeled_share(step.progress) * (self.lambda_u * loss_u + self.lambda_contrast * contrast)
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "loss_contrast": contrast, "mask_prob": mask.mean()}
