"""MixMatch."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, Positive, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.mixing import MixUp, sharpen, squared_error
from ssl_toolbox.models.heads.basic import NormSoftmax
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step


def soft_supervised_loss(
    trainer: Trainer, output: Output, batch: Batch, targets: Tensor, step: Step, keep: Tensor | None = None
) -> Tensor:
    """`supervised_loss` against soft targets. Reweighting, terms and samplers still see the batch's own labels."""
    scores = replace(trainer.score(output, replace(batch, labels=targets), keep), batch=batch)
    return trainer.add_terms(trainer.reduce(scores, step), scores, step)


def check_takes_soft_targets(trainer: Trainer, model: Network) -> None:
    """Refuses the parts that need one class for each image."""
    problem = f"{type(trainer).__name__} mixes the labels of two images"
    if getattr(trainer.criterion, "ignore_index", -1) >= 0:
        raise ConfigError(f"{problem}, so it cannot ignore a class. Remove this key.", "loss_x.ignore_index")
    if trainer.perturb is not None and any(isinstance(part, NormSoftmax) for part in model.modules()):
        raise ConfigError(
            f"{problem}, so it cannot perturb under this head. Remove this key, or use Linear.", "perturb"
        )


@TRAINERS.register_module()
class MixMatch(Trainer):
    """MixUp of labelled and pseudo-labelled images, with sharpened targets (Berthelot et al., 2019, arXiv 1905.02249).

    Args:
        T: the temperature that sharpens the mean pseudo-label of two weak views.
        alpha: the mixing share is drawn from Beta(alpha, alpha).
        lambda_u: the weight of the unlabelled loss, which is a mean over classes too and so is small.
        ramp: the share of the run over which that weight rises from 0.
    """

    needs = Needs(unlabeled_views=(0, 0))

    def __init__(
        self,
        T: Positive = 0.5,
        alpha: Positive = 0.75,
        lambda_u: NonNegative = 75.0,
        ramp: Probability = 0.4,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.T, self.alpha, self.lambda_u, self.ramp = T, alpha, lambda_u, ramp

    def setup(self, model: Network, run: RunInfo) -> None:
        check_takes_soft_targets(self, model)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        with torch.no_grad():
            first, second = (output.logits.softmax(1) for output in model.joint(data_u.views))
        pseudo_labels, count = sharpen((first + second) / 2, self.T), len(data_x)
        step.observe(data_u, pseudo_labels.argmax(1))
        targets = torch.cat([F.one_hot(data_x.labels, pseudo_labels.shape[1]), pseudo_labels, pseudo_labels])
        mix = MixUp.draw(len(targets), self.alpha, step.generator)
        blends, targets = mix.before([data_x.views[0], *data_u.views]), mix(targets)
        labeled, *unlabeled = mix.after(model.joint(blends, data_x.labels), blends, data_x.labels)
        loss_x = soft_supervised_loss(self, labeled, replace(data_x, views=blends[:1]), targets[:count], step)
        loss_u = squared_error(torch.cat([output.logits for output in unlabeled]), targets[count:]).mean()
        return {"loss": loss_x + self.lambda_u * step.ramp(self.ramp) * loss_u, "loss_x": loss_x, "loss_u": loss_u}
