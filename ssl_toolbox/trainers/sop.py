"""Sparse over-parameterisation (SOP)."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import NonNegative, Positive
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.divergence import softened_kl
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step
from ssl_toolbox.trainers.parts.memories import summed_by_sample, write_finite


@TRAINERS.register_module()
class SOP(Trainer):
    """Each sample learns a term that absorbs the noise in its label (Liu et al., 2022, arXiv 2202.14026).

    With U = u² on the given class and V = v² on the others, the prediction p becomes p + U − V. u and v start near
    zero and take plain gradient steps, under which only those of badly fitted samples grow.

    Args:
        lr_u, lr_v: their rates.
        init_std: their size at the start. From the paper's, a wrong label takes some twenty visits to be absorbed.
        lambda_consistency: SOP+ uses 0.9, for a KL to a second, strong labelled view.
        lambda_balance: SOP+ uses 0.1, for a cross-entropy that keeps the mean prediction uniform.
    """

    u: Tensor
    v: Tensor

    def __init__(
        self,
        lr_u: NonNegative = 10.0,
        lr_v: NonNegative = 10.0,
        init_std: Positive = 1e-8,
        lambda_consistency: NonNegative = 0.0,
        lambda_balance: NonNegative = 0.0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if self.perturb is not None:
            raise ConfigError("would score the prediction without SOP's correction. Remove this key.", "perturb")
        self.lr_u, self.lr_v, self.init_std = lr_u, lr_v, init_std
        self.lambda_consistency, self.lambda_balance = lambda_consistency, lambda_balance
        self.needs = Needs(labeled_views=2 if lambda_consistency else 1)

    def setup(self, model: Network, run: RunInfo) -> None:
        # Buffers: as parameters, every step would pass over all their rows, and follow the run's optimizer.
        self.register_buffer("u", self.init_std * torch.randn(run.num_labeled, 1))
        self.register_buffer("v", self.init_std * torch.randn(run.num_labeled, run.num_classes))

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        output, *strong = model.joint(data_x.views, data_x.labels)
        u, v = (table[data_x.indices].requires_grad_() for table in (self.u, self.v))
        given, predicted = (F.one_hot(each, v.shape[1]) for each in (data_x.labels, output.logits.argmax(1)))
        excess, deficit = u.square().clamp(max=1) * given, v.square().clamp(max=1) * (1 - given)
        corrected = F.normalize((output.logits.softmax(1) + excess - deficit.detach()).clamp(min=1e-4), p=1)

        scores = self.score(replace(output, logits=corrected.log()), data_x)
        loss_x, loss_noise = self.reduce(scores, step), (predicted + excess - deficit - given).square().sum(1).mean()
        loss = loss_x + loss_noise - self.lambda_balance * corrected.mean(0).log().mean()
        self.descend(loss, u, v, data_x.indices, step)
        step.observe(data_x, data_x.labels, excess.sum(1) < 0.5, name="kept")
        for view in strong:
            loss = loss + self.lambda_consistency * softened_kl(view.logits, output.logits).mean()
        loss = self.add_terms(loss, replace(scores, output=output), step)
        return {"loss": loss, "loss_x": loss_x, "loss_noise": loss_noise, "absorbed": excess.sum(1).mean()}

    def descend(self, loss: Tensor, u: Tensor, v: Tensor, indices: Tensor, step: Step) -> None:
        """A gradient step on the batch's rows, for the mean of all ranks' losses."""
        with full_precision(loss):
            gradients = torch.autograd.grad(loss, (u, v), retain_graph=True)
        everyone = step.gather(indices)
        for table, rate, gradient in zip((self.u, self.v), (self.lr_u, self.lr_v), gradients, strict=True):
            mean_gradient = summed_by_sample(everyone, step.gather(gradient)) * len(indices) / len(everyone)
            write_finite(table, everyone, table[everyone] - rate * mean_gradient)
