"""ProMix."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_toolbox.core.batch import Batch, Output, masked_mean
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative, Positive, Probability
from ssl_toolbox.core.inputs import is_continuous
from ssl_toolbox.core.precision import full_precision
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.core.transfer import to_device
from ssl_toolbox.losses.mixing import MixUp, fmix_mask
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.contract import Needs, RunInfo, Step
from ssl_toolbox.trainers.parts.dividing import Dividing

_MOST_TRUSTED = 0.9  # of a batch, for relabelling


@TRAINERS.register_module()
class ProMix(Dividing):
    """Two networks each grow a trusted set, and learn it debiased and blended (Xiao et al., 2023, arXiv 2207.10276).

    A network trusts the labels with the smallest losses in each class, those that it predicts with confidence, and
    late in the run the classes on which both agree. The other samples reach its trunk only through an auxiliary head,
    until twice the ramp's end. FMix is for images; other inputs have MixUp alone.

    Args:
        rho: each class keeps this share of the mean class size, so a rare class is kept whole.
        threshold: the confidence that the second and third rules need.
        relabel_from: the share of the run that passes before the third.
        debias: losses see the logits + this × the log of the running mean prediction, and pseudo-labels see them − it.
        momentum: of that mean.
        alpha: MixUp's share is drawn from Beta(alpha, alpha).
        T: the temperature of the untrusted samples' targets.
        lambda_u: the weight that their loss reaches.
    """

    needs = Needs(labeled_views=2)
    ramp_epochs = 40
    small_loss: Tensor
    labels: Tensor
    priors: Tensor
    """By network, for the trusted samples and the others, and by class."""

    def __init__(
        self,
        rho: Probability = 0.5,
        threshold: Probability = 0.99,
        relabel_from: Probability = 350 / 600,
        debias: NonNegative = 0.8,
        momentum: BelowOne = 0.9999,
        alpha: Positive = 4.0,
        T: Positive = 0.5,
        lambda_u: NonNegative = 0.1,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.rho, self.threshold, self.relabel_from, self.debias = rho, threshold, relabel_from, debias
        self.momentum, self.alpha, self.T, self.lambda_u = momentum, alpha, T, lambda_u

    def setup(self, model: Network, run: RunInfo) -> None:
        super().setup(model, run)
        self.quota = math.ceil(self.rho * run.num_labeled / run.num_classes)
        self.auxiliary = nn.ModuleList(nn.Linear(run.feature_dim, run.num_classes) for _ in range(2))
        self.register_buffer("small_loss", torch.ones(run.num_labeled, 2, dtype=torch.bool))
        self.register_buffer("priors", torch.full((2, 2, run.num_classes), 1 / run.num_classes))
        self.register_buffer("labels", run.labels.clone(), persistent=False)

    def divide(self, losses: Tensor) -> None:
        for network, own in enumerate(losses.T):
            by_loss = own.argsort(stable=True)
            labels, by_class = self.labels[by_loss].sort(stable=True)
            place_in_class = torch.arange(len(labels), device=labels.device) - torch.searchsorted(labels, labels)
            self.small_loss[by_loss[by_class], network] = place_in_class < self.quota

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        if step.index < self.warmup_steps:
            return self.warm_up(data_x, model, step)
        outputs = self.forward_without_margin(model, data_x.views)
        weak = torch.stack([output.logits.detach()[: len(data_x)] for output in outputs])
        trusted, labels = self.select(weak, data_x, step)
        step.observe(data_x, labels[0], trusted[0], name="kept")
        batches = [replace(data_x, labels=own) for own in labels]
        loss = sum(self.loss_of(n, outputs[n], batches[n], trusted[n], step) for n in range(2))
        members = torch.stack([trusted, ~trusted], 1).float()
        sums = step.gather((members[..., None] * weak.softmax(2)[:, None]).sum(2)[None]).sum(0)
        means = sums / sums.sum(2, keepdim=True)  # NaN for an empty set, whose prior then stays
        self.priors.lerp_(means.where(means.isfinite(), self.priors), 1 - self.momentum)
        return {"loss": torch.as_tensor(loss), "keep_rate": trusted.float().mean()}

    def select(self, logits: Tensor, batch: Batch, step: Step) -> tuple[Tensor, Tensor]:
        """By network and sample: whether it is trusted, and under which label."""
        given, probabilities = batch.labels.expand(2, -1), logits.softmax(2)
        trusted = self.small_loss[batch.indices].T | (
            probabilities.gather(2, given[..., None])[..., 0] > self.threshold
        )
        if step.progress < self.relabel_from:
            return trusted, given
        confidence, predicted = probabilities.max(2)
        agreed = (predicted[0] == predicted[1]) & (confidence > self.threshold).all(0) & ~trusted
        place = (confidence * agreed).argsort(dim=1, descending=True, stable=True).argsort(1)
        added = agreed & (place < int(_MOST_TRUSTED * len(batch)) - trusted.sum(1, keepdim=True))
        debiased = logits - self.debias * self.priors[:, :1].log()
        return trusted | added, debiased.argmax(2).where(added, given)

    def loss_of(self, network: int, output: Output, batch: Batch, trusted: Tensor, step: Step) -> Tensor:
        """`output` has the rows of the weak view, and then those of the strong one."""
        count, progress = len(batch), step.index / (self.warmup_steps + self.ramp_steps)
        gamma, beta = min(1, progress), self.lambda_u * progress / 2 * (progress < 2)
        offsets, other_offsets = self.debias * self.priors[network].log()
        weak_features, strong_features = output.features.chunk(2)

        def auxiliary(features: Tensor, shift: Tensor, targets: Tensor, rows: Tensor) -> Tensor:
            with full_precision(features):
                logits = self.auxiliary[network](features) + shift
            return masked_mean(F.cross_entropy(logits, targets, reduction="none"), rows)

        def both_heads(features: Tensor, targets: Tensor) -> Tensor:
            losses = F.cross_entropy(output.network.answer(features).logits + offsets, targets, reduction="none")
            return masked_mean(losses, trusted) + auxiliary(features, offsets, targets, trusted)

        weak = output.network.answer(weak_features, batch.labels, {k: v[:count] for k, v in output.maps.items()})
        loss = self.supervised_loss(replace(weak, logits=weak.logits + offsets), batch, step, trusted)
        loss = loss + auxiliary(weak_features, offsets, batch.labels, trusted)
        views = [(strong_features, batch.labels), *self.blends(output, batch, trusted, step)]
        loss = loss + gamma * sum(both_heads(*view) for view in views)

        targets = ((output.logits.detach()[:count] - other_offsets) / self.T).softmax(1)
        on_weak, on_strong = (auxiliary(each, other_offsets, targets, ~trusted) for each in output.features.chunk(2))
        return loss + beta * (on_weak + gamma * on_strong)

    def blends(self, output: Output, batch: Batch, trusted: Tensor, step: Step) -> list[tuple[Tensor, Tensor]]:
        """The features and targets of MixUp and FMix, in which a trusted sample has a trusted partner."""
        mix, view = MixUp.draw(len(batch), self.alpha, step.generator), batch.views[0]
        shuffled = mix.partners[trusted[mix.partners].int().argsort(stable=True)]
        mix = replace(mix, partners=shuffled[trusted.int().argsort(stable=True).argsort()])
        targets = F.one_hot(batch.labels, self.priors.shape[2]).float()
        if not is_continuous(view):
            return [(mix(output.features[: len(batch)]), mix(targets))]
        inputs, blended_targets = [mix(view)], [mix(targets)]
        if view.ndim == 4:
            mask = fmix_mask(*view.shape[2:])
            inputs.append(view.lerp(view[mix.partners], to_device(torch.from_numpy(mask), view.device)))
            blended_targets.append(replace(mix, share=float(mask.mean()))(targets))
        return list(zip([each.features for each in output.network.joint(inputs)], blended_targets, strict=True))
