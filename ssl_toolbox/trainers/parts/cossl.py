"""CoSSL."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Scores, masked_mean
from ssl_toolbox.core.config.bounds import Probability
from ssl_toolbox.core.registry import TERMS
from ssl_toolbox.data.splits import class_sizes
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Debiaser
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step
from ssl_toolbox.trainers.parts.memories import summed_by_sample, write_finite


@TERMS.register_module()
class CoSSL(Debiaser):
    """A balanced head on the EMA's features gives the pseudo-labels, and predicts (Fan et al., 2022, arXiv 2112.04564).

    The head learns from class-balanced draws, and no gradient reaches the trunk. A draw from a class with n labels is
    blended with an unlabelled sample's features with the probability 1 − n / max(n), which varies the rare classes.
    The draws come from each labelled sample's latest features, where the paper loads and embeds a further batch.

    Args:
        start: the share of the run that passes before the head gives the pseudo-labels. It learns from the first step.
        least_share: in a blend, the labelled sample's share is uniform between this and 1.
    """

    name = "cossl"
    needs = Needs(unlabeled_views=1, ema=True)
    replaces_logits = True
    bank: Tensor
    labels: Tensor
    sizes: Tensor

    def __init__(self, start: Probability = 0.8, least_share: Probability = 0.6) -> None:
        super().__init__()
        self.start, self.least_share = start, least_share

    def setup(self, model: Network, run: RunInfo) -> None:
        self.network = model.with_new_head()
        self.register_buffer("bank", torch.zeros(run.num_labeled, run.feature_dim))  # zero until seen
        self.register_buffer("labels", run.labels.clone(), persistent=False)
        self.register_buffer("sizes", class_sizes(run.labels, run.num_classes)[run.labels].float(), persistent=False)

    def reported_network(self) -> Network:
        return self.network

    @torch.no_grad()
    def weak_logits(self, logits: Tensor, data_u: Batch, step: Step) -> Tensor:
        return logits if step.progress < self.start else self.network.answer(_averaged_features(data_u, step)).logits

    def forward(self, scores: Scores, step: Step) -> Tensor:
        indices, latest = step.gather(scores.batch.indices), step.gather(_averaged_features(scores.batch, step))
        repeats = summed_by_sample(indices, torch.ones_like(latest[:, :1]))
        write_finite(self.bank, indices, summed_by_sample(indices, latest) / repeats)
        rows, partners, shares = self.draw(len(scores.batch), len(step.data_u), step)
        features = _averaged_features(step.data_u[partners], step).lerp(self.bank[rows], shares[:, None])
        losses = F.cross_entropy(
            self.network.answer(features, self.labels[rows]).logits, self.labels[rows], reduction="none"
        )
        return masked_mean(losses, self.bank[rows].any(1))

    def draw(self, count: int, unlabeled: int, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        """Rows of the bank, rows of the unlabelled batch, and the share that the first have in their blends."""
        rows = torch.multinomial(1 / self.sizes, count, replacement=True, generator=step.generator)
        coins, shares = torch.rand(2, count, generator=step.generator, device=rows.device)
        is_blended = coins < 1 - self.sizes[rows] / self.sizes.max()
        partners = torch.arange(count, device=rows.device) % unlabeled
        return rows, partners, 1 - is_blended * shares * (1 - self.least_share)


@torch.no_grad()
def _averaged_features(batch: Batch, step: Step) -> Tensor:
    assert step.ema is not None
    return step.ema(batch.views[0]).features
