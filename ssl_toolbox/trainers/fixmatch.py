"""FixMatch, and the objective that its family shares."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.bounds import BelowOne, NonNegative, Positive, Probability, Spec
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import LOSSES, TRAINERS
from ssl_toolbox.core.settings import read_section
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.alignment import AlignmentSettings, WindowAlignment
from ssl_toolbox.trainers.parts.contract import Needs, Step
from ssl_toolbox.trainers.parts.thresholds import FixedThreshold, Guesses, Policy

BATCH_SIZES = 8  # kernels are chosen, and compiled, for each size of batch, so a batch takes only a few


class WeakToStrong(Trainer):
    """A guess on a weak view is the target for a strong view, with the weight that `policy` gives it.

    With q the class probabilities of a weak view, and the mean taken over all unlabelled samples, rejected or not:

        loss = loss_x + lambda_u · mean(weight(q) · H(target(q), p(strong view)))

    A subclass sets `policy`, and may override `targets` and `unlabeled_objective`.

    Args:
        lambda_u: the weight of the unlabelled loss.
        loss_u: the criterion on strong views.
        separate_weak_pass: run the weak view in a gradient-free pass of its own. This is faster, and changes only
            which images share batch statistics.
        pseudo_with_ema: take the guesses from the EMA.
        skip_rejected: after such a pass, leave out the strong views whose weight is zero. This too changes only
            which images share batch statistics, and costs one host read a step.
        curriculum: grow the unlabelled batch over the run, and the weight of its loss with it (Chen et al., 2023,
            arXiv 2309.03469). 0 grows it linearly, and the paper's 0.7 keeps it small for longer.
    """

    needs = Needs(unlabeled_views=2)
    policy: Policy
    learns_from_rejected = False

    def __init__(
        self,
        lambda_u: NonNegative = 1.0,
        loss_u: Spec = "cross_entropy",
        separate_weak_pass: bool = False,
        pseudo_with_ema: bool = False,
        skip_rejected: bool = False,
        curriculum: BelowOne | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if skip_rejected and self.learns_from_rejected:
            raise ConfigError(f"{type(self).__name__} learns from every strong view. Remove this key.", "skip_rejected")
        self.skip_rejected, self.curriculum = skip_rejected, curriculum
        self.lambda_u, self.separate_weak_pass, self.pseudo_with_ema = lambda_u, separate_weak_pass, pseudo_with_ema
        self.needs = replace(self.needs, ema=pseudo_with_ema)
        self.criterion_u = LOSSES.build(loss_u, "loss_u", num_classes=self.num_classes)

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        if self.skip_rejected:
            probabilities, weights = self.guess(self.weak_alone(data_u, model, step), None, data_u, step)
            rows = accepted_rows(weights)
            labeled, strong = model.joint([data_x.views[0], data_u.views[-1][rows]], data_x.labels)
            probabilities, weights = probabilities[rows], weights[rows]
        else:
            labeled, weak, strong = self.forward_views(data_x, data_u, model, step)
            probabilities, weights = self.guess(weak, labeled.logits.detach(), data_u, step)
        loss_x = self.supervised_loss(labeled, data_x, step)
        loss_u = (self.criterion_u(strong.logits, self.targets(probabilities)) * weights).sum() / len(data_u)
        loss = loss_x + self.unlabeled_share(step.progress) * self.unlabeled_objective(loss_u, strong, weights, step)
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "mask_prob": weights.sum() / len(data_u)}

    def guess(self, weak: Output, labeled_logits: Tensor | None, data_u: Batch, step: Step) -> tuple[Tensor, Tensor]:
        """The class probabilities of each unlabelled sample, and its weight."""
        probabilities = self.weak_probabilities(weak, step)
        weights = self.policy(Guesses(probabilities, data_u.indices, labeled_logits), step)
        step.observe(data_u, probabilities.argmax(1), weights)
        return probabilities, weights

    def forward_views(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> list[Output]:
        """Outputs for the labelled view, the weak view and each strong view."""
        labeled, (weak, *strong) = data_x.views[0], data_u.views
        if self.pseudo_with_ema:  # SemiCLS gives the labelled view a pass of its own here
            return [model(labeled, data_x.labels), self.weak_alone(data_u, model, step), *model.joint(strong)]
        if not self.separate_weak_pass:
            return model.joint([labeled, weak, *strong], data_x.labels)
        weak_output = self.weak_alone(data_u, model, step)
        labeled_output, *strong_outputs = model.joint([labeled, *strong], data_x.labels)
        return [labeled_output, weak_output, *strong_outputs]

    @torch.no_grad()
    def weak_alone(self, data_u: Batch, model: Network, step: Step) -> Output:
        return (step.ema if self.pseudo_with_ema and step.ema is not None else model)(data_u.views[0])

    def unlabeled_share(self, progress: float) -> float:
        if self.curriculum is None:
            return 1.0
        share = 1 - (1 - progress) / (1 - self.curriculum * progress)
        return max(1, math.ceil(share * BATCH_SIZES)) / BATCH_SIZES

    def weak_probabilities(self, weak: Output, step: Step) -> Tensor:
        return weak.logits.detach().softmax(1)

    def targets(self, probabilities: Tensor) -> Tensor:
        return probabilities.argmax(1)

    def unlabeled_objective(self, loss_u: Tensor, strong: Output, weights: Tensor, step: Step) -> Tensor:
        """All that is added to the supervised loss."""
        return self.lambda_u * loss_u


def accepted_rows(weights: Tensor) -> Tensor:
    """The rows that have a weight, and enough others to reach one of a few sizes.

    Never none, so that every rank runs the same passes.
    """
    unit = math.ceil(len(weights) / BATCH_SIZES)
    size = unit * max(1, math.ceil(int(weights.count_nonzero()) / unit))
    return weights.argsort(descending=True, stable=True)[:size]


@TRAINERS.register_module()
class FixMatch(WeakToStrong):
    """A confident guess on a weak view is the target for a strong view (Sohn et al., 2020, arXiv 2001.07685).

    In `WeakToStrong`'s loss, the weight is [max q ≥ threshold] and the target is argmax q.

    Args:
        threshold: the confidence that a guess needs.
        T: the temperature of the weak view's softmax. As in SemiCLS, it plays no part under `DA`.
        DA: `dict(use=True, da_len=32)` turns distribution alignment on.
    """

    def __init__(
        self, threshold: Probability = 0.95, T: Positive = 1.0, DA: dict[str, Any] | None = None, **common: Any
    ) -> None:
        super().__init__(**common)
        self.threshold, self.T, self.policy = threshold, T, FixedThreshold(threshold)
        alignment = read_section(AlignmentSettings, DA or {"use": False}, "DA")
        self.align = WindowAlignment(alignment.da_len) if alignment.use else None

    def weak_probabilities(self, weak: Output, step: Step) -> Tensor:
        logits = weak.logits.detach()
        return (logits / self.T).softmax(1) if self.align is None else self.align(logits.softmax(1), step)
