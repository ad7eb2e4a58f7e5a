"""The term that keeps learnt margins from shrinking."""

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.models.heads.adaptive import LearnedMargin
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


@TERMS.register_module("margin_reward")
class MarginReward(Term):
    """Rewards wide margins in `LearnedMargin` heads, which ask for it themselves (AdaptiveFace, Liu et al. 2019)."""

    name = "margin"

    def setup(self, model: Network, run: RunInfo) -> None:
        self._heads = [name for name, part in model.named_modules() if isinstance(part, LearnedMargin)]
        if not self._heads:
            raise ConfigError("margin_reward needs learnt margins. Set model.head to 'LearnedMargin'.", "terms")

    def forward(self, scores: Scores, step: Step) -> Tensor:
        heads = [scores.output.network.get_submodule(name) for name in self._heads]
        step.logged.setdefault("mean_margin", heads[0].margins.detach().mean())
        return -torch.stack([head.margin_weight * head.margins.mean() for head in heads]).sum()
