"""ReMixMatch."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, Positive, PositiveInt, Probability
from ssl_toolbox.core.inputs import Inputs, is_continuous
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.mixing import MixUp, sharpen
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.mixmatch import check_takes_soft_targets, soft_supervised_loss
from ssl_toolbox.trainers.parts.alignment import AverageAlignment
from ssl_toolbox.trainers.parts.batch_statistics import frozen_statistics
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step


@TRAINERS.register_module()
class ReMixMatch(Trainer):
    """MixMatch of strong views, towards one aligned pseudo-label (Berthelot et al., 2020, arXiv 1911.09785).

    The weak view's prediction is aligned to the class shares of the labels, and sharpened. As in USB, the labelled view
    is weak and the strong pipeline is the data's; the paper learns its augmentation, and applies it to both.

    Args:
        T, alpha: as in `MixMatch`.
        strong_views: how many each unlabelled sample gets. The paper has 8.
        lambda_u: the weight of the cross-entropy on the blended unlabelled views.
        lambda_strong: that on the first strong view, unblended.
        lambda_rotation: that of telling by which right angle this view was turned. Only square images have this loss.
        ramp: the share of the run over which the first two weights rise from 0.
        momentum: of the running mean prediction. By default 0.999, or less in a run of under 20,000 steps.
    """

    def __init__(
        self,
        T: Positive = 0.5,
        alpha: Positive = 0.75,
        strong_views: PositiveInt = 2,
        lambda_u: NonNegative = 1.5,
        lambda_strong: NonNegative = 0.5,
        lambda_rotation: NonNegative = 0.5,
        ramp: Probability = 1 / 64,
        momentum: BelowOne | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.T, self.alpha, self.ramp, self.align = T, alpha, ramp, AverageAlignment(momentum, "labels")
        self.lambda_u, self.lambda_strong, self.lambda_rotation = lambda_u, lambda_strong, lambda_rotation
        self.needs = Needs(unlabeled_views=(0, *[1] * strong_views))

    def setup(self, model: Network, run: RunInfo) -> None:
        check_takes_soft_targets(self, model)
        self.rotation_head = nn.Linear(run.feature_dim, 4).requires_grad_(self.lambda_rotation > 0)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        weak, *strong = data_u.views
        with torch.no_grad(), frozen_statistics(model):
            pseudo_labels = sharpen(self.align(model(weak).logits.softmax(1), None, step), self.T)
        step.observe(data_u, pseudo_labels.argmax(1))
        count, views = len(data_x), [data_x.views[0], *strong, weak]
        targets = torch.cat([F.one_hot(data_x.labels, pseudo_labels.shape[1]), *[pseudo_labels] * len(data_u.views)])
        mix = MixUp.draw(len(targets), self.alpha, step.generator)
        blends, targets = mix.before(views), mix(targets)
        *outputs, unblended = model.joint([*blends, strong[0]], data_x.labels)
        labeled, *unlabeled = mix.after(outputs, views, data_x.labels)

        loss_x = soft_supervised_loss(self, labeled, replace(data_x, views=blends[:1]), targets[:count], step)
        loss_u = F.cross_entropy(torch.cat([output.logits for output in unlabeled]), targets[count:])
        loss_strong = F.cross_entropy(unblended.logits, pseudo_labels)
        loss = loss_x + step.ramp(self.ramp) * (self.lambda_u * loss_u + self.lambda_strong * loss_strong)
        if self.lambda_rotation and _is_square(weak):
            step.log("loss_rotation", rotation := self.rotation_loss(strong[0], model, step))
            loss = loss + self.lambda_rotation * rotation
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "loss_strong": loss_strong}

    def rotation_loss(self, images: Tensor, model: Network, step: Step) -> Tensor:
        turns = torch.randint(4, (len(images),), generator=step.generator, device=images.device)
        every_turn = torch.stack([images.rot90(n, (2, 3)) for n in range(4)])
        with frozen_statistics(model):  # no turned image is ever classified
            features = model(every_turn[turns, torch.arange(len(images), device=images.device)]).features
        with full_precision(features):
            return F.cross_entropy(self.rotation_head(features), turns)


def _is_square(view: Inputs) -> bool:
    return is_continuous(view) and view.ndim == 4 and view.shape[2] == view.shape[3]
