"""JoCoR."""

from dataclasses import replace
from typing import Any, Literal

from torch import Tensor

from ssl_toolbox.core.batch import Batch, masked_mean
from ssl_toolbox.core.config.bounds import BelowOne, PositiveInt
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.contract import Step
from ssl_toolbox.trainers.parts.peers import TwoNetworks
from ssl_toolbox.trainers.parts.small_loss import KeepRate, smallest


@TRAINERS.register_module()
class JoCoR(TwoNetworks):
    """Two networks learn from the samples that both find easy and agree on (Wei et al., 2020, arXiv 2003.02752).

    Args:
        noise_rate: the share of wrong labels; "auto" estimates it during the run.
        ramp_steps: see `KeepRate`.
        co_lambda: the share of the loss that is the networks' disagreement; the rest is supervised.
    """

    def __init__(
        self,
        noise_rate: BelowOne | Literal["auto"] = "auto",
        ramp_steps: PositiveInt | None = None,
        co_lambda: BelowOne = 0.1,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.keep_rate, self.co_lambda = KeepRate(noise_rate, "plateau", ramp_steps), co_lambda

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        outputs = self.forward_both(model, data_x)
        first, second = (self.score(output, data_x) for output in outputs)
        log_p1, log_p2 = (output.logits.log_softmax(1) for output in outputs)
        divergences = ((log_p1.exp() - log_p2.exp()) * (log_p1 - log_p2)).sum(1)  # KL both ways, neither detached
        joint = (1 - self.co_lambda) * (first.losses + second.losses) + self.co_lambda * divergences
        candidates = self.keep_rate.available(data_x, step)
        keep = smallest(joint, candidates, self.keep_rate(outputs, data_x, step), round_down=True)
        step.observe(data_x, data_x.labels, keep, name="kept")
        loss1, loss2 = (
            self.add_terms((1 - self.co_lambda) * self.reduce(scores, step), scores, step)
            for scores in (replace(first, keep=keep), replace(second, keep=keep))
        )
        kl = masked_mean(divergences, keep)
        return {"loss": loss1 + loss2 + self.co_lambda * kl, "loss1": loss1, "loss2": loss2, "kl": kl}
