"""CoMatch, alone and with CCSSL's contrast."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, Positive, PositiveInt, Probability
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.contrastive import graph_contrast
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.ccssl import ClassAwareContrast, projections
from ssl_toolbox.trainers.parts.alignment import WindowAlignment
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step

logger = logging.getLogger(__name__)


@TRAINERS.register_module()
class CoMatch(Trainer):
    """Pseudo-labels and embeddings teach each other through a memory and a graph (Li et al., 2021, arXiv 2011.11183).

    Args:
        threshold: the confidence that a smoothed pseudo-label needs.
        T: the temperature of similarities between embeddings.
        alpha: a pseudo-label's own share; the rest comes from its neighbours in the memory.
        contrast_threshold: how far two pseudo-labels must agree to be joined in the graph.
        lambda_u, lambda_c: the weights of the unlabelled and the graph loss.
        queue_batch: how many batches the memory holds. It is used only after `queue_batch` + 1 steps, or
            `train.eval_step` if that is fewer.
        da_len: how many batches distribution alignment averages over.
        pseudo_with_ema: as in SemiCLS, it has no effect.
    """

    needs = Needs(unlabeled_views=3, projection=True)
    ignored_keys: tuple[str, ...] = ("pseudo_with_ema",)

    queue_feats: Tensor
    queue_probs: Tensor
    queue_ptr: Tensor

    def __init__(
        self,
        threshold: Probability = 0.95,
        T: Positive = 0.2,
        alpha: Probability = 0.9,
        contrast_threshold: Probability = 0.8,
        lambda_u: NonNegative = 1.0,
        lambda_c: NonNegative = 1.0,
        queue_batch: PositiveInt = 5,
        da_len: PositiveInt = 32,
        pseudo_with_ema: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.threshold, self.T, self.alpha, self.contrast_threshold = threshold, T, alpha, contrast_threshold
        self.lambda_u, self.lambda_c, self.queue_batch = lambda_u, lambda_c, queue_batch
        self.align = WindowAlignment(da_len)
        if pseudo_with_ema:
            logger.warning("As in SemiCLS, ema.pseudo_with_ema has no effect on %s.", type(self).__name__)
            self.needs = replace(self.needs, ema=True)  # or the run would refuse the key

    def setup(self, model: Network, run: RunInfo) -> None:
        rows = self.queue_batch * (run.batch_size + run.unlabeled_batch_size)
        self.register_buffer("queue_feats", torch.zeros(rows, run.projection_dim or 0))
        self.register_buffer("queue_probs", torch.zeros(rows, run.num_classes))
        self.register_buffer("queue_ptr", torch.tensor(0))
        # SemiCLS waits for the memory to fill, but never beyond its first "epoch".
        self.smooth_from = min(self.queue_batch + 1, run.eval_step)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        labeled, weak, *strong = model.joint([data_x.views[0], *data_u.views], data_x.labels)
        probabilities = self.smoothed_probabilities(labeled, weak, data_x.labels, step)
        confidence, pseudo_label = probabilities.max(1)
        mask = (confidence >= self.threshold).float()
        step.observe(data_u, pseudo_label, mask)
        loss_x = self.supervised_loss(labeled, data_x, step)
        loss_u = (F.cross_entropy(strong[0].logits, probabilities, reduction="none") * mask).mean()
        contrast, logged = self.contrastive_losses(strong, probabilities)
        loss = loss_x + self.lambda_u * loss_u + contrast
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, **logged, "mask_prob": mask.mean()}

    def contrastive_losses(self, strong: Sequence[Output], probabilities: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Their weighted sum, and each by name."""
        first, second = projections(*strong)
        loss_c = graph_contrast(first, second, probabilities, self.T, self.contrast_threshold).mean()
        return self.lambda_c * loss_c, {"loss_c": loss_c}

    @torch.no_grad()
    def smoothed_probabilities(self, labeled: Output, weak: Output, labels: Tensor, step: Step) -> Tensor:
        """Aligns the predictions and blends them with their neighbours'. The memory takes them as aligned."""
        embeddings = projections(weak, labeled)
        probabilities = aligned = self.align(weak.logits.softmax(1), step)
        if step.index >= self.smooth_from:
            with full_precision(aligned):
                neighbours = (embeddings[0] @ self.queue_feats.T / self.T).softmax(1) @ self.queue_probs
            probabilities = self.alpha * aligned + (1 - self.alpha) * neighbours
        self.remember(torch.cat(embeddings), torch.cat([aligned, F.one_hot(labels, aligned.shape[1])]), step)
        return probabilities

    def remember(self, embeddings: Tensor, probabilities: Tensor, step: Step) -> None:
        embeddings, probabilities, size = step.gather(embeddings), step.gather(probabilities), len(self.queue_feats)
        rows = (self.queue_ptr + torch.arange(len(embeddings), device=embeddings.device)) % size
        self.queue_feats[rows], self.queue_probs[rows] = embeddings.nan_to_num(), probabilities.nan_to_num()
        self.queue_ptr.add_(len(rows)).remainder_(size)


@TRAINERS.register_module()
class CoMatchCCSSL(CoMatch):
    """CoMatch with a class-aware contrast on its smoothed pseudo-labels (Yang et al., 2022, arXiv 2203.02261).

    Args:
        lambda_supcon: the weight of that contrast. Its other keys are those of `FixMatchCCSSL`.
    """

    ignored_keys = (*CoMatch.ignored_keys, "contrast_with_threshold")

    def __init__(
        self,
        temperature: Positive = 0.07,
        lambda_supcon: NonNegative = 1.0,
        contrast_with_softlabel: bool = False,
        contrast_with_thresh: Probability | None = None,
        contrast_left_out: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.lambda_supcon = lambda_supcon
        self.contrast = ClassAwareContrast(
            temperature, contrast_with_softlabel, contrast_with_thresh, contrast_left_out
        )

    def contrastive_losses(self, strong: Sequence[Output], probabilities: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        graph, logged = super().contrastive_losses(strong, probabilities)
        contrast = self.contrast(strong, *probabilities.max(1))
        return graph + self.lambda_supcon * contrast, logged | {"Lcontrast": contrast}
