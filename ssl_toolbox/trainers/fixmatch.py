"""FixMatch, and the objective that its family shares."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL, Batch, Output
from ssl_toolbox.core.config.bounds import NonNegative, Positive, Probability, Spec
from ssl_toolbox.core.config.settings import read_section
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.parts.alignment import AlignmentSettings, WindowAlignment
from ssl_toolbox.trainers.parts.contract import Needs, Step
from ssl_toolbox.trainers.parts.thresholds import FixedThreshold, Policy, WeakPredictions, confident_labels
from ssl_toolbox.trainers.parts.view_passes import ViewPasses
from ssl_toolbox.trainers.parts.warm_start import WarmStart, WarmStartSettings


class WeakToStrong(ViewPasses):
    """A pseudo-label on a weak view is the target for a strong view, as far as `policy` lets it count.

    With q the class probabilities of a weak view, and the mean taken over all unlabelled samples, rejected or not:

        loss = loss_x + lambda_u · mean(mask(q) · H(target(q), p(strong view)))

    A subclass sets `policy`, whose mask may be soft, and may override `targets` and `unlabeled_objective`.

    Args:
        lambda_u: the weight of the unlabelled loss.
        loss_u: the criterion on strong views.
        warm_start: `dict(teacher=PATH, cache=None, until=0.1, keep=0.4)` takes the pseudo-labels from a teacher for
            that share of the run, and then lets its share of the logits fade to `keep`.
        separate_weak_pass, pseudo_with_ema, skip_rejected, curriculum: see `ViewPasses`.
    """

    policy: Policy
    takes_debiasers = True

    def __init__(
        self,
        lambda_u: NonNegative = 1.0,
        loss_u: Spec = "cross_entropy",
        warm_start: dict[str, Any] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.lambda_u = lambda_u
        self.criterion_u = self.build_criterion(loss_u, "loss_u")
        self.warm_start = WarmStart(read_section(WarmStartSettings, warm_start, "warm_start")) if warm_start else None
        self.configured_parts["warm_start"] = self.warm_start

    def compute_loss(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> dict[str, Tensor]:
        labeled, strong, probabilities, mask = self.run_passes(data_x, data_u, model, step, self.pseudo_label)
        loss_x = self.supervised_loss(labeled, data_x, step)
        target = self.targets(probabilities)
        loss_u = (self.consistency(strong, target) * mask).sum() / len(data_u)
        weighted_u = self.unlabeled_objective(loss_u, strong, mask, step)
        loss = loss_x + self.unlabeled_share(step.progress) * weighted_u
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "mask_prob": mask.sum() / len(data_u)}

    def pseudo_label(
        self, weak: Output, labeled_logits: Tensor | None, data_u: Batch, step: Step
    ) -> tuple[Tensor, Tensor]:
        """The class probabilities of each unlabelled sample, and how much it counts, from 0 to 1."""
        probabilities = self.weak_probabilities(self.guided(weak, data_u, step), step)
        mask = self.policy(WeakPredictions(probabilities, data_u.indices, labeled_logits), step)
        step.observe(data_u, probabilities.argmax(1), mask)
        return probabilities, mask

    def guided(self, weak: Output, data_u: Batch, step: Step) -> Output:
        """The weak view's output as the warm start and the debiasers leave it."""
        for debiaser in self.debiasers:
            debiaser.was_asked = True
            if debiaser.replaces_logits:
                weak = replace(weak, logits=debiaser.weak_logits(weak.logits.detach(), data_u, step))
        weak = weak if self.warm_start is None else self.warm_start(weak, data_u, step)
        for debiaser in (each for each in self.debiasers if not each.replaces_logits):
            weak = replace(weak, logits=debiaser.weak_logits(weak.logits.detach(), data_u, step))
        return weak

    def consistency(self, strong: Output, targets: Tensor) -> Tensor:
        """The loss of each strong view."""
        logits = strong.logits
        for debiaser in self.debiasers:
            logits = debiaser.strong_logits(logits)
        return self.criterion_u(logits, targets)

    def weak_probabilities(self, weak: Output, step: Step) -> Tensor:
        return weak.logits.detach().softmax(1)

    def targets(self, probabilities: Tensor) -> Tensor:
        return probabilities.argmax(1)

    def unlabeled_objective(self, loss_u: Tensor, strong: Output, weights: Tensor, step: Step) -> Tensor:
        """All that is added to the supervised loss."""
        return self.lambda_u * loss_u


@TRAINERS.register_module()
class FixMatch(WeakToStrong):
    """A confident pseudo-label on a weak view is the target for a strong view (Sohn et al., 2020, arXiv 2001.07685).

    In `WeakToStrong`'s loss, the mask is [max q ≥ threshold] and the target is argmax q. With several labels an
    image, each label is such a choice between present and absent, and H sums over those that pass.

    Args:
        threshold: the confidence that a pseudo-label needs.
        T: the temperature of the weak view's softmax. As in SemiCLS, it plays no part under `DA`.
        DA: `dict(use=True, da_len=32)` turns distribution alignment on.
    """

    needs = Needs(unlabeled_views=2, multi_label=True)

    def __init__(
        self, threshold: Probability = 0.95, T: Positive = 1.0, DA: dict[str, Any] | None = None, **common: Any
    ) -> None:
        super().__init__(**common)
        self.threshold, self.T, self.policy = threshold, T, FixedThreshold(threshold)
        alignment = read_section(AlignmentSettings, DA or {"use": False}, "DA")
        self.align = WindowAlignment(alignment.da_len) if alignment.use else None
        if alignment.use and self.multi_label:
            raise ConfigError("needs one label an image, but this data has several. Remove this key.", "DA")

    def pseudo_label(
        self, weak: Output, labeled_logits: Tensor | None, data_u: Batch, step: Step
    ) -> tuple[Tensor, Tensor]:
        if not self.multi_label:
            return super().pseudo_label(weak, labeled_logits, data_u, step)
        probabilities = (self.guided(weak, data_u, step).logits.detach() / self.T).sigmoid()
        pseudo_labels = self.targets(probabilities)
        passes = pseudo_labels != NO_LABEL
        step.observe(data_u, pseudo_labels)
        step.log("label_mask_prob", passes.float().mean())
        return probabilities, passes.any(1).float()

    def targets(self, probabilities: Tensor) -> Tensor:
        return confident_labels(probabilities, self.threshold) if self.multi_label else super().targets(probabilities)

    def weak_probabilities(self, weak: Output, step: Step) -> Tensor:
        logits = weak.logits.detach()
        return (logits / self.T).softmax(1) if self.align is None else self.align(logits.softmax(1), step)
