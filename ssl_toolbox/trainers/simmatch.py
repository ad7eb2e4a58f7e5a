"""SimMatch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, NonNegativeInt, Positive, PositiveInt, Probability
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.alignment import WindowAlignment
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step
from ssl_toolbox.trainers.parts.memories import summed_by_sample, write_finite


@TRAINERS.register_module()
class SimMatch(WeakToStrong):
    """Two views agree on the class, and on which labelled images they resemble (Zheng et al., 2022, arXiv 2203.06915).

    A bank holds an embedding of each labelled image. The pseudo-label sharpens the weak view's similarities to the
    bank, and those, summed by class, smooth the pseudo-label. With `ema.pseudo_with_ema`, the EMA's embeddings
    overwrite the bank.

    Args:
        threshold: the confidence that a smoothed pseudo-label needs.
        T: the temperature of the similarities.
        smoothing: the bank's share of a pseudo-label.
        lambda_instance: the weight of the loss on similarities.
        bank_momentum: how much of an embedding survives each visit.
        da_len: how many batches distribution alignment averages.
        warmup_steps: the bank is only filled for so long: by default 1,024 steps, or a quarter of a shorter run.
    """

    needs = Needs(unlabeled_views=2, projection=True)
    learns_from_rejected = True
    bank: Tensor
    bank_labels: Tensor

    def __init__(
        self,
        threshold: Probability = 0.95,
        T: Positive = 0.1,
        smoothing: Probability = 0.1,
        lambda_instance: NonNegative = 1.0,
        bank_momentum: BelowOne = 0.7,
        da_len: PositiveInt = 32,
        warmup_steps: NonNegativeInt | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.threshold, self.T, self.smoothing, self.lambda_instance = threshold, T, smoothing, lambda_instance
        self.bank_momentum = 0.0 if self.pseudo_with_ema else bank_momentum
        self.align, self.warmup_steps = WindowAlignment(da_len), warmup_steps

    def setup(self, model: Network, run: RunInfo) -> None:
        self.warmup = min(1024, run.total_steps // 4) if self.warmup_steps is None else self.warmup_steps
        self.register_buffer("bank", F.normalize(torch.randn(run.num_labeled, run.projection_dim or 0)))
        self.register_buffer("bank_labels", run.labels.clone(), persistent=False)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        labeled, weak, strong = self.forward_views(data_x, data_u, model, step)
        uses_bank = float(step.index >= self.warmup)
        pseudo_label = self.align(self.weak_probabilities(self.guided(weak, data_u, step), step), step)
        resembles = self.similarities(weak).detach().softmax(1)
        instance_target = F.normalize(resembles * pseudo_label[:, self.bank_labels], p=1, eps=1e-30)
        by_class = torch.zeros_like(pseudo_label).index_add_(1, self.bank_labels, resembles)
        target = pseudo_label.lerp(by_class, uses_bank * self.smoothing)
        mask = (target.amax(1) >= self.threshold).float()
        step.observe(data_u, target.argmax(1), mask)

        loss_x = self.supervised_loss(labeled, data_x, step)
        loss_u = (self.consistency(strong, target) * mask).mean()
        loss_instance = uses_bank * F.cross_entropy(self.similarities(strong), instance_target)
        self.remember(step.ema(data_x.views[0]) if self.pseudo_with_ema and step.ema else labeled, data_x, step)
        unlabeled = self.lambda_u * loss_u + self.lambda_instance * loss_instance
        loss = loss_x + self.unlabeled_share(step.progress) * unlabeled
        figures = {"loss_x": loss_x, "loss_u": loss_u, "loss_instance": loss_instance, "mask_prob": mask.mean()}
        return {"loss": loss, **figures}

    def similarities(self, output: Output) -> Tensor:
        assert output.projection is not None
        with full_precision(output.projection):
            return output.projection @ self.bank.T.clone() / self.T  # a copy, as the bank changes before backward

    def remember(self, output: Output, data_x: Batch, step: Step) -> None:
        assert output.projection is not None
        indices = step.gather(data_x.indices)
        latest = F.normalize(summed_by_sample(indices, step.gather(output.projection)))
        write_finite(self.bank, indices, F.normalize(latest.lerp(self.bank[indices], self.bank_momentum)))
