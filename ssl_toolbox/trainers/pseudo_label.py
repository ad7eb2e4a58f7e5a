"""Pseudo-labelling."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import Probability
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.fixmatch import FixMatch
from ssl_toolbox.trainers.parts.contract import Needs, Step


@TRAINERS.register_module()
class PseudoLabel(FixMatch):
    """A confident pseudo-label is the target for the very view it was made on (Lee, 2013).

    It is `FixMatch` without strong augmentation, and takes its keys.

    Args:
        ramp: the share of the run over which the unlabelled loss's weight rises linearly to `lambda_u`.
    """

    needs = Needs(unlabeled_views=1)

    def __init__(self, ramp: Probability = 0.0, **common: Any) -> None:
        super().__init__(**common)
        self.ramp = ramp

    def forward_views(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> list[Output]:
        view = data_u.views[0]
        if self.pseudo_with_ema or self.separate_weak_pass:
            return super().forward_views(data_x, replace(data_u, views=[view, view]), model, step)
        labeled, unlabeled = model.joint([data_x.views[0], view], data_x.labels)
        step.outputs_u = [unlabeled]
        return [labeled, unlabeled, unlabeled]

    def unlabeled_objective(self, loss_u: Tensor, strong: Output, weights: Tensor, step: Step) -> Tensor:
        return self.lambda_u * step.ramp(self.ramp) * loss_u
