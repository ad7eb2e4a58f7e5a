"""Criteria: `criterion(logits, targets)` gives one loss per sample, and the trainer reduces them.

Logits are (batch, classes), or (batch, classes, points...), where a sample's loss is the mean over its points.
Targets are class numbers, or probabilities in the shape of the logits.
"""

import logging
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ssl_toolbox.core.config.bounds import NonNegative, Probability
from ssl_toolbox.core.registry import LOSSES

logger = logging.getLogger(__name__)


class Criterion(nn.Module):
    multi_label = False
    """Whether its targets are multi-hot rows instead."""
    all_logits = True
    """False if it is a function of the given class's probability alone, the same for every class."""

    def mass(self, targets: Tensor) -> Tensor:
        """How much each sample counts in the denominator of a mean."""
        return torch.ones(len(targets), device=targets.device)

    def take_class_sizes(self, sizes: Tensor) -> None:
        """Is told, before training, how many labelled samples each class has."""


@LOSSES.register_module("cross_entropy")
class CrossEntropy(Criterion):
    """Cross-entropy with hard or soft targets, class weights, and label smoothing (Szegedy et al., 2016).

    Args:
        reduction: trainers average, whatever torch's three values say. "batch_sum" makes `loss_x` a sum.
    """

    weight: Tensor | None

    def __init__(
        self,
        label_smoothing: Probability = 0.0,
        weight: list[NonNegative] | Tensor | None = None,
        ignore_index: int = -100,
        reduction: Literal["mean", "sum", "none", "batch_sum"] = "mean",
        num_classes: int | None = None,
    ) -> None:
        super().__init__()
        if reduction == "sum":
            logger.warning("cross_entropy: reduction='sum' has no effect, since the trainer averages the losses.")
        self.label_smoothing, self.ignore_index, self.reduction = label_smoothing, ignore_index, reduction
        self.register_buffer("weight", class_weights(weight, num_classes), persistent=False)
        self.all_logits = bool(label_smoothing) or weight is not None or ignore_index >= 0

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = F.cross_entropy(
            logits,
            targets,
            self.weight,
            ignore_index=self.ignore_index,
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        return _mean_over_points(losses)

    def mass(self, targets: Tensor) -> Tensor:
        if self.reduction == "batch_sum":
            return super().mass(targets) / len(targets)
        if targets.is_floating_point():
            return super().mass(targets)
        counted = targets != self.ignore_index
        return _mean_over_points(counted.float() if self.weight is None else self.weight[targets * counted] * counted)


@LOSSES.register_module("logit_adjusted")
class LogitAdjusted(CrossEntropy):
    """Cross-entropy on logits + τ·ln(class sizes), for long tails (Menon et al., 2021, arXiv 2007.07314).

    The sizes then explain the imbalance, so the model's own logits, and any pseudo-labels from them, come out balanced.
    """

    offsets: Tensor

    def __init__(self, tau: NonNegative = 1.0, label_smoothing: Probability = 0.0) -> None:
        super().__init__(label_smoothing)
        self.tau, self.all_logits = tau, True

    def take_class_sizes(self, sizes: Tensor) -> None:
        self.register_buffer("offsets", self.tau * sizes.clamp(min=1).log(), persistent=False)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return super().forward((logits.movedim(1, -1) + self.offsets).movedim(-1, 1), targets)


class _TargetLoss(Criterion):
    """A function of the target class's probability. A soft target gives its expectation over the classes."""

    all_logits = False

    def of_classes(self, log_p: Tensor) -> Tensor:
        """The loss if each class were the target. Classes are the last dimension."""
        raise NotImplementedError

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = self.of_classes(logits.log_softmax(1).movedim(1, -1))
        if targets.is_floating_point():
            return _mean_over_points((losses * targets.movedim(1, -1)).sum(-1))
        return _mean_over_points(losses.gather(-1, targets[..., None]).squeeze(-1))


@LOSSES.register_module("focal")
class Focal(_TargetLoss):
    """−α·(1 − p)^γ·ln p, which discounts easy samples (Lin et al., 2017, arXiv 1708.02002).

    Args:
        alpha: a factor for each class. Unlike cross-entropy's `weight`, the mean is not divided by it.
        detach_factor: treat (1 − p)^γ as a constant, as FFB6D does. The paper differentiates it.
    """

    alpha: Tensor | None

    def __init__(
        self,
        gamma: NonNegative = 2.0,
        alpha: list[NonNegative] | None = None,
        detach_factor: bool = False,
        num_classes: int | None = None,
    ) -> None:
        super().__init__()
        self.gamma, self.detach_factor, self.all_logits = gamma, detach_factor, alpha is not None
        self.register_buffer("alpha", class_weights(alpha, num_classes), persistent=False)

    def of_classes(self, log_p: Tensor) -> Tensor:
        factor = (-log_p.expm1()).clamp(min=1e-12) ** self.gamma  # for γ < 1 the slope at p = 1 is infinite
        losses = -log_p * (factor.detach() if self.detach_factor else factor)
        return losses if self.alpha is None else losses * self.alpha


@LOSSES.register_module("gce")
class GeneralizedCrossEntropy(_TargetLoss):
    """(1 − p^q)/q, which is bounded and so resists wrong labels (Zhang & Sabuncu, 2018, arXiv 1805.07836).

    It nears cross-entropy as q nears 0, and is half the absolute error at q = 1.
    """

    def __init__(self, q: Annotated[float, Field(gt=0, le=1)] = 0.7) -> None:
        super().__init__()
        self.q = q

    def of_classes(self, log_p: Tensor) -> Tensor:
        return -(self.q * log_p).expm1() / self.q


@LOSSES.register_module("sce")
class SymmetricCrossEntropy(_TargetLoss):
    """α·cross-entropy + β·its reverse, which resists wrong labels (Wang et al., 2019, arXiv 1908.06112).

    Args:
        log_zero: what stands for ln 0 in the reverse term, which makes that term −`log_zero`·(1 − p).
    """

    def __init__(
        self,
        alpha: NonNegative = 0.1,
        beta: NonNegative = 1.0,
        log_zero: Annotated[float, Field(lt=0, allow_inf_nan=False)] = -4.0,
    ) -> None:
        super().__init__()
        if not alpha and not beta:
            raise ValueError("alpha and beta are both 0, so nothing would be learnt. Raise either.")
        self.alpha, self.beta, self.log_zero = alpha, beta, log_zero

    def of_classes(self, log_p: Tensor) -> Tensor:
        return -self.alpha * log_p + self.beta * self.log_zero * log_p.expm1()


def class_weights(values: list[float] | Tensor | None, num_classes: int | None) -> Tensor | None:
    if values is not None and num_classes not in (None, len(values)):
        raise ValueError(f"there are {len(values)} class weights for {num_classes} classes. Give one for each.")
    return None if values is None else torch.as_tensor(values, dtype=torch.float32)


def _mean_over_points(values: Tensor) -> Tensor:
    return values.flatten(1).mean(1) if values.ndim > 1 else values
