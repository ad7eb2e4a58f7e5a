"""The auxiliary balanced classifier (ABC)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Scores
from ssl_toolbox.core.config.bounds import NonNegative, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.data.splits import class_sizes
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Term
from ssl_toolbox.trainers.parts.contract import RunInfo, Step


@TERMS.register_module("ABC")
class BalancedHead(Term):
    """A second head that learns from balanced draws, and makes the predictions (Lee et al., 2021, arXiv 2110.10368).

    A labelled sample of a class with n labels enters its loss with the probability min(n) / n. It also learns from its
    own confident pseudo-labels, if the trainer has unlabelled views. For those, the probability falls from 1 to the
    same. `--pretrained` from such a run takes the first head, not this one.

    Args:
        threshold: the confidence that a pseudo-label needs.
    """

    name = "balanced"
    chances: Tensor

    def __init__(self, threshold: Probability = 0.95, weight: NonNegative = 1.0) -> None:
        super().__init__()
        self.threshold, self.weight = threshold, weight

    def setup(self, model: Network, run: RunInfo) -> None:
        sizes = class_sizes(run.labels, run.num_classes)
        rarest = sizes[sizes > 0].min()
        self.register_buffer("chances", rarest / sizes.clamp(min=rarest), persistent=False)
        self.network, self._model_id = model.with_new_head(), id(model)

    def reported_network(self) -> Network:
        return self.network

    def forward(self, scores: Scores, step: Step) -> Tensor:
        model, labels = scores.output.network, scores.batch.labels
        if id(model) != self._model_id:
            raise ConfigError(
                "ABC's head reads one network, and this trainer has two. Remove it.", "train.trainer.terms"
            )
        logits = self.network.answer(scores.output.features, labels).logits
        loss = _drawn_loss(logits, labels, scores.keep * self.chances[labels], step)
        if not step.data_u:
            return loss
        outputs = step.outputs_u or model.joint(step.data_u.views[:2])
        weak, strong = (self.network.answer(each.features).logits for each in (outputs[0], outputs[:2][-1]))
        confidence, pseudo_label = weak.detach().softmax(1).max(1)
        passes = confidence >= self.threshold
        step.observe(step.data_u, pseudo_label, passes, name=self.name)
        return loss + _drawn_loss(
            strong, pseudo_label, passes * (1 - step.progress * (1 - self.chances[pseudo_label])), step
        )


def _drawn_loss(logits: Tensor, labels: Tensor, chances: Tensor, step: Step) -> Tensor:
    """The cross-entropy of the rows that are drawn, averaged over all rows."""
    is_drawn = torch.rand(len(labels), generator=step.generator, device=labels.device) < chances
    return (F.cross_entropy(logits, labels, reduction="none") * is_drawn).mean()
