"""IOMatch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, NonNegativeInt, PositiveInt, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.alignment import WindowAlignment
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step

_WIDTH = 128


@TRAINERS.register_module()
class IOMatch(WeakToStrong):
    """FixMatch that learns the unlabelled images of unknown classes as one more (Li et al., 2023, arXiv 2308.13168).

    A two-way head for each class k gives the probability o_k that an image belongs to it. With the pseudo-label q, the
    open target is q_k·o_k for class k, and the rest for "unknown". A further head learns that target from the strong
    view. The classifier, which alone is saved for prediction, learns only from pseudo-labels that are confident and not
    unknown.

    Args:
        threshold: the confidence that a pseudo-label needs.
        open_threshold: the same for an open target.
        lambda_binary, lambda_open: the weights of the two further heads' losses.
        da_len: turns distribution alignment on, over so many batches.
        warmup_steps: the open head waits for so long: by default 1,024 steps, or a quarter of a shorter run.
    """

    needs = Needs(labeled_views=(0, 0), unlabeled_views=2)
    learns_from_rejected = True

    def __init__(
        self,
        threshold: Probability = 0.95,
        open_threshold: Probability = 0.5,
        lambda_binary: NonNegative = 1.0,
        lambda_open: NonNegative = 1.0,
        da_len: PositiveInt | None = None,
        warmup_steps: NonNegativeInt | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if self.pseudo_with_ema:
            raise ConfigError("IOMatch's further heads have no EMA. Remove ema.pseudo_with_ema.")
        self.threshold, self.open_threshold = threshold, open_threshold
        self.lambda_binary, self.lambda_open, self.warmup_steps = lambda_binary, lambda_open, warmup_steps
        self.align = WindowAlignment(da_len) if da_len else None

    def setup(self, model: Network, run: RunInfo) -> None:
        self.warmup = min(1024, run.total_steps // 4) if self.warmup_steps is None else self.warmup_steps
        width = run.feature_dim
        self.project = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _WIDTH))
        self.binary_heads = nn.Linear(_WIDTH, 2 * run.num_classes, bias=False)
        self.open_head = nn.Linear(_WIDTH, run.num_classes + 1)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        both_views = data_x.views_as_rows()
        labeled, weak, strong = self.forward_views(both_views, data_u, model, step)
        loss_x = self.supervised_loss(labeled, both_views, step)
        with full_precision(labeled.features):
            loss_binary = one_versus_all(self.binary_log_probabilities(labeled), both_views.labels)
            belongs = self.binary_log_probabilities(weak)[:, 1].detach().exp()
            open_logits = self.open_head(self.project(strong.features))

        pseudo_label = self.weak_probabilities(self.guided(weak, data_u, step), step)
        pseudo_label = pseudo_label if self.align is None else self.align(pseudo_label, step)
        unknown = (pseudo_label * (1 - belongs)).sum(1)
        open_target = torch.cat([pseudo_label * belongs, unknown[:, None]], 1)
        open_mask = (open_target.amax(1) >= self.open_threshold) * float(step.index >= self.warmup)
        mask = ((pseudo_label.amax(1) >= self.threshold) & (unknown < 0.5)).float()
        step.observe(data_u, pseudo_label.argmax(1), mask)
        step.log("unknown_share", (unknown >= 0.5).float().mean())

        loss_u = (self.consistency(strong, pseudo_label) * mask).mean()
        loss_open = (F.cross_entropy(open_logits, open_target, reduction="none") * open_mask).mean()
        unlabeled = self.lambda_u * loss_u + self.lambda_open * loss_open
        loss = loss_x + self.lambda_binary * loss_binary + self.unlabeled_share(step.progress) * unlabeled
        figures = {"loss_x": loss_x, "loss_u": loss_u, "loss_binary": loss_binary, "loss_open": loss_open}
        return {"loss": loss, **figures, "mask_prob": mask.mean()}

    def binary_log_probabilities(self, output: Output) -> Tensor:
        """By sample, by "another" and "this" class, and by class."""
        return self.binary_heads(self.project(output.features)).unflatten(1, (2, -1)).log_softmax(1)


def one_versus_all(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """An image's own head should claim it, and the keenest of the others should not (Saito and Saenko, 2021)."""
    rejects, claims = (-log_probabilities).unbind(1)
    own = labels[:, None]
    return (claims.gather(1, own)[:, 0] + rejects.scatter(1, own, 0).amax(1)).mean()
