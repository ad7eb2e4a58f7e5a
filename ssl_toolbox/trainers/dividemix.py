"""DivideMix."""

import math
import warnings
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output, masked_mean
from ssl_toolbox.core.config.bounds import NonNegative, Positive, PositiveInt, Probability
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.losses.mixing import MixUp, sharpen, squared_error
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.mixmatch import soft_supervised_loss
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step
from ssl_toolbox.trainers.parts.dividing import Dividing


@TRAINERS.register_module()
class DivideMix(Dividing):
    """Two networks tell each other which labels to drop, then run MixMatch (Li et al., 2020, arXiv 2002.07394).

    Args:
        threshold: a label is kept if its probability of being clean is above this.
        views: how many times each image is augmented. Without augmentation, 1 gives the same result in half the time.
        T, alpha, lambda_u: as in `MixMatch`. Under asymmetric noise the paper sets `lambda_u=0`.
        lambda_prior: the weight of KL(uniform ‖ the batch's mean prediction).
        use_unlabeled: images without a label, if there are any, join those whose label was dropped.
    """

    ramp_epochs = 16
    clean: Tensor
    """For each sample and network, the probability that its label is right, as the other network judges it."""

    def __init__(
        self,
        threshold: Probability = 0.5,
        views: PositiveInt = 2,
        T: Positive = 0.5,
        alpha: Positive = 4.0,
        lambda_u: NonNegative = 25.0,
        lambda_prior: NonNegative = 1.0,
        use_unlabeled: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.threshold, self.T, self.alpha = threshold, T, alpha
        self.lambda_u, self.lambda_prior, self.use_unlabeled = lambda_u, lambda_prior, use_unlabeled
        self.needs = Needs((0,) * views, (0,) * views if use_unlabeled else 0, unlabeled_optional=True)

    def setup(self, model: Network, run: RunInfo) -> None:
        super().setup(model, run)
        self.register_buffer("clean", torch.ones(run.num_labeled, 2))

    def divide(self, losses: Tensor) -> None:
        """The paper's co-divide: each network's losses say which labels the other one keeps."""
        by_model, by_peer = map(_clean_probabilities, losses.T)
        self.clean.copy_(torch.stack([by_peer, by_model], 1))

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        if step.index < self.warmup_steps:
            return self.warm_up(data_x, model, step)
        data_u = data_u if self.use_unlabeled else Batch.empty()
        # Every view is a row of its own, and the unlabelled rows come last.
        targets = self.targets(data_x, data_u, model, step)
        mix = MixUp.draw(len(targets), self.alpha, step.generator)
        blends, targets = mix.before([*data_x.views, *data_u.views]), mix(targets)
        labeled = replace(data_x, views=blends[: len(data_x.views)]).views_as_rows()
        trusted = self.clean[labeled.indices] > self.threshold
        first, second = (
            self.mixmatch_losses(mix.after([output], blends)[0], labeled, targets[:, n], trusted[:, n], step)
            for n, output in enumerate(self.forward_without_margin(model, blends))
        )
        loss_x, loss_u, prior = first + second
        weight = self.lambda_u * min(1, (step.index - self.warmup_steps) / self.ramp_steps)
        loss, keep_rate = loss_x + weight * loss_u + self.lambda_prior * prior, trusted.float().mean()
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "loss_prior": prior, "keep_rate": keep_rate}

    def mixmatch_losses(self, output: Output, labeled: Batch, targets: Tensor, trusted: Tensor, step: Step) -> Tensor:
        """One network's cross-entropy on the trusted rows, its squared error on all others, and its prior term."""
        count = len(labeled)
        maps = {name: values[:count] for name, values in output.maps.items()}
        with_margin = output.network.answer(output.features[:count], labeled.labels, maps)
        loss_x = soft_supervised_loss(self, with_margin, labeled, targets[:count], step, trusted)
        loss_u = masked_mean(squared_error(output.logits, targets), ~F.pad(trusted, (0, len(targets) - count)))
        return torch.stack([loss_x, loss_u, _divergence_from_uniform(output.logits)])

    @torch.no_grad()
    def targets(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> Tensor:
        """(rows, networks, classes): a kept label refined by the network's own prediction, or else a pseudo-label."""
        views = len(data_x.views)
        outputs = self.forward_without_margin(model, [*data_x.views, *data_u.views])
        of_x, of_u = torch.stack([one.logits for one in outputs], 1).softmax(2).tensor_split([views * len(data_x)])
        own = of_x.unflatten(0, (views, len(data_x))).mean(0)
        pseudo_labels_u = of_u.unflatten(0, (views, len(data_u))).mean((0, 2))[:, None].expand(-1, 2, -1)
        clean = self.clean[data_x.indices, :, None]
        refined = clean * F.one_hot(data_x.labels, own.shape[2])[:, None] + (1 - clean) * own
        targets_x = refined.where(clean > self.threshold, own.mean(1, keepdim=True))
        step.observe(data_x, data_x.labels, clean[:, 0, 0] > self.threshold, name="kept")
        step.observe(data_x, targets_x[:, 0].argmax(1), name="target")
        if data_u:
            step.observe(data_u, pseudo_labels_u[:, 0].argmax(1))
        return sharpen(torch.cat([targets_x] * views + [pseudo_labels_u] * views), self.T)


def _clean_probabilities(losses: Tensor) -> Tensor:
    """The posterior of the lower of two Gaussians that are fitted to the losses. Equal losses are all clean."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    losses = losses.cpu().double()
    finite, clean = losses.isfinite(), torch.zeros_like(losses)
    values = losses[finite, None]
    if len(values.unique()) < 2:
        return finite.double()
    scaled = ((values - values.min()) / (values.max() - values.min())).numpy()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the paper stops after ten rounds
        mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    return clean.masked_scatter(finite, torch.from_numpy(mixture.predict_proba(scaled)[:, mixture.means_.argmin()]))


def _divergence_from_uniform(logits: Tensor) -> Tensor:
    """KL(uniform ‖ the mean prediction)."""
    rows, classes = logits.shape
    return math.log(rows / classes) - logits.log_softmax(1).logsumexp(0).mean()
