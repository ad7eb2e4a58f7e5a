"""The term that trains the branches of a deeply supervised model."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import NonNegative, NonNegativeInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.models.backbones.stages import Branches
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


@TERMS.register_module("deep_supervision")
class DeepSupervision(Term):
    """Sums the cross-entropies of the stages' embeddings, each under its own head (Lee et al. 2015).

    A model with `deep_supervision` asks for it, so a config names it only to change a key.

    Args:
        warmup_weight: replaces `weight` for the first `warmup_steps`.
    """

    name = "branches"

    def __init__(
        self, weight: NonNegative = 0.9, warmup_steps: NonNegativeInt = 0, warmup_weight: NonNegative = 0.1
    ) -> None:
        super().__init__()
        self.full_weight, self.warmup_steps, self.warmup_weight = weight, warmup_steps, warmup_weight

    def setup(self, model: Network, run: RunInfo) -> None:
        if not isinstance(getattr(model, "branches", None), Branches):
            raise ConfigError("deep_supervision needs branches. Set model.deep_supervision to 'pool'.", "terms")

    def forward(self, scores: Scores, step: Step) -> Tensor:
        self.weight = self.warmup_weight if step.index < self.warmup_steps else self.full_weight
        output, labels = scores.output, scores.batch.labels
        with full_precision(labels):
            branches = zip(output.network.branches.heads, output.maps["branches"].unbind(1), strict=True)
            losses = [F.cross_entropy(head(rows, labels), labels, reduction="none") for head, rows in branches]
        return scores.kept_mean(torch.stack(losses).sum(0))
