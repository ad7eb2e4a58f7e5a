"""Contrastive losses over unit-length embeddings, in which pseudo-labels say which images belong together."""

from typing import Literal

import torch
from torch import Tensor, nn

from ssl_toolbox.core.precision import full_precision


class SoftSupConLoss(nn.Module):
    """Supervised contrast (Khosla et al., 2020) with pairs weighted by confidence (Yang et al., 2022).

    Args:
        contrast_mode: "all" makes every view an anchor, and "one" only the first.
        base_temperature: the loss is scaled by `temperature` over this.
    """

    def __init__(
        self, temperature: float = 0.07, contrast_mode: Literal["all", "one"] = "all", base_temperature: float = 0.07
    ) -> None:
        super().__init__()
        if contrast_mode not in ("all", "one"):
            raise ValueError(f"contrast_mode is {contrast_mode!r}, but it should be 'all' or 'one'.")
        self.temperature, self.contrast_mode, self.base_temperature = temperature, contrast_mode, base_temperature

    def forward(
        self,
        features: Tensor,
        max_probs: Tensor,
        labels: Tensor | None = None,
        mask: Tensor | None = None,
        reduction: Literal["mean", "none"] | None = "mean",
        select_matrix: Tensor | None = None,
    ) -> Tensor:
        """The mean loss of the anchors, or without reduction each anchor's, as (views, images).

        Args:
            features: (images, views, dimensions).
            max_probs: the confidence in each label. Two images of one class weigh the product of theirs.
            labels: each image's class. With neither these nor `mask`, only views of one image are pairs (SimCLR).
            mask: the weight of each pair of images, instead of `labels`.
            select_matrix: a factor on each pair of different images.
        """
        if features.ndim < 3:
            raise ValueError(f"features have the shape {tuple(features.shape)}. Give (images, views, dimensions).")
        if reduction not in ("mean", "none", None):
            raise ValueError(f"reduction is {reduction!r}, but it should be 'mean' or 'none'.")
        images, views = features.shape[:2]
        anchor_views = views if self.contrast_mode == "all" else 1
        with full_precision(features):
            embeddings = features.float().flatten(2).transpose(0, 1).flatten(0, 1)
            logits = embeddings[: anchor_views * images] @ embeddings.T / self.temperature
        itself = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
        log_p = logits - logits.masked_fill(itself, -torch.inf).logsumexp(1, keepdim=True)
        weights = _pair_weights(itself[:images, :images], max_probs, labels, mask, select_matrix)
        weights = weights.repeat(anchor_views, views) * ~itself
        losses = -(weights * log_p).sum(1) / weights.sum(1).clamp(min=1e-12) * self.temperature / self.base_temperature
        return losses.mean() if reduction == "mean" else losses.view(anchor_views, images)


def _pair_weights(
    same_image: Tensor, confidence: Tensor, labels: Tensor | None, mask: Tensor | None, selected: Tensor | None
) -> Tensor:
    if labels is None:
        weights = same_image.float() if mask is None else mask.to(same_image.device, torch.float32)
    elif mask is not None:
        raise ValueError("labels and mask both say which images are pairs. Give one of them.")
    elif labels.numel() != len(same_image):
        raise ValueError(f"there are {labels.numel()} labels for {len(same_image)} images. Give one for each.")
    else:
        labels, confidence = labels.reshape(-1, 1), confidence.reshape(-1, 1).float()
        weights = ((labels == labels.T) * confidence * confidence.T).masked_fill(same_image, 1)
    return weights if selected is None else weights.where(same_image, weights * selected)


def graph_contrast(
    first: Tensor, second: Tensor, probabilities: Tensor, temperature: float, threshold: float
) -> Tensor:
    """Each image's cross-entropy between the graphs of pseudo-labels and of two views' embeddings (Li et al., 2021).

    Two images are joined if the dot product of their predicted distributions reaches `threshold`.
    """
    with full_precision(first):
        edges = (probabilities @ probabilities.T).fill_diagonal_(1)
        edges = edges * (edges >= threshold)
        similarities = (first @ second.T / temperature).softmax(1)
    return -(edges * (similarities + 1e-7).log()).sum(1) / edges.sum(1)
