"""Deep mutual learning."""

from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import NonNegative, Positive
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.divergence import softened_kl
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.contract import Step
from ssl_toolbox.trainers.parts.peers import TwoNetworks


@TRAINERS.register_module()
class MutualLearning(TwoNetworks):
    """Two networks each learn from the labels and from the other's predictions (Zhang et al., 2018).

    Args:
        T: the temperature of both softmaxes in T²·KL(peer ‖ own).
        mutual_weight: the weight of that term.
    """

    def __init__(self, T: Positive = 1.0, mutual_weight: NonNegative = 1.0, **common: Any) -> None:
        super().__init__(**common)
        self.T, self.mutual_weight = T, mutual_weight

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        first, second = self.forward_both(model, data_x)
        kl1 = softened_kl(first.logits, second.logits, self.T).mean()
        kl2 = softened_kl(second.logits, first.logits, self.T).mean()
        loss1 = self.supervised_loss(first, data_x, step) + self.mutual_weight * kl1
        loss2 = self.supervised_loss(second, data_x, step) + self.mutual_weight * kl2
        return {"loss": loss1 + loss2, "loss1": loss1, "loss2": loss2, "kl1": kl1, "kl2": kl2}
