"""How the FixMatch family's views go through the network: which share a pass, and which are left out."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import BelowOne
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.models.network import Network
from ssl_toolbox.trainers.base import Trainer
from ssl_toolbox.trainers.parts.contract import Needs, Step

BATCH_SIZES = 8  # kernels are chosen, and compiled, for each size of batch, so a batch takes only a few

PseudoLabeler = Callable[[Output, Tensor | None, Batch, Step], tuple[Tensor, Tensor]]
"""From the weak view's output and the labelled logits, if there are any yet, to class probabilities and a mask."""


class Passed(NamedTuple):
    """The last three have a row for each strong view that was run."""

    labeled: Output
    strong: Output
    probabilities: Tensor
    mask: Tensor


class ViewPasses(Trainer):
    """Runs a labelled, a weak and a strong view: in one joint pass, unless an option says otherwise.

    Args:
        separate_weak_pass: run the weak view in a gradient-free pass of its own. This is faster, and changes only
            which images share batch statistics.
        pseudo_with_ema: take the pseudo-labels from the EMA.
        skip_rejected: after such a pass, leave out the strong views whose weight is zero. This too changes only
            which images share batch statistics, and costs one host read a step.
        curriculum: grow the unlabelled batch over the run, and the weight of its loss with it (Chen et al., 2023,
            arXiv 2309.03469). 0 grows it linearly, and the paper's 0.7 keeps it small for longer.
    """

    needs = Needs(unlabeled_views=2)
    learns_from_rejected = False

    def __init__(
        self,
        separate_weak_pass: bool = False,
        pseudo_with_ema: bool = False,
        skip_rejected: bool = False,
        curriculum: BelowOne | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if skip_rejected and self.learns_from_rejected:
            raise ConfigError(f"{type(self).__name__} learns from every strong view. Remove this key.", "skip_rejected")
        self.separate_weak_pass, self.pseudo_with_ema = separate_weak_pass, pseudo_with_ema
        self.skip_rejected, self.curriculum = skip_rejected, curriculum
        self.needs = replace(self.needs, ema=pseudo_with_ema)

    def run_passes(
        self, data_x: Batch, data_u: Batch, model: Network, step: Step, pseudo_label: PseudoLabeler
    ) -> Passed:
        """All of a step's passes. It calls `pseudo_label` itself, as the mask may decide which strong views are run."""
        if not self.skip_rejected:
            labeled, weak, strong = self.forward_views(data_x, data_u, model, step)
            return Passed(labeled, strong, *pseudo_label(weak, labeled.logits.detach(), data_u, step))
        probabilities, mask = pseudo_label(self.weak_alone(data_u, model, step), None, data_u, step)
        rows = accepted_rows(mask)
        labeled, strong = model.joint([data_x.views[0], data_u[rows].views[-1]], data_x.labels)
        return Passed(labeled, strong, probabilities[rows], mask[rows])

    def forward_views(self, data_x: Batch, data_u: Batch, model: Network, step: Step) -> list[Output]:
        """Outputs for the labelled view, the weak view and each strong view."""
        labeled, (weak, *strong) = data_x.views[0], data_u.views
        if self.pseudo_with_ema:  # SemiCLS gives the labelled view a pass of its own here
            return [model(labeled, data_x.labels), self.weak_alone(data_u, model, step), *model.joint(strong)]
        if self.separate_weak_pass:
            weak_output = self.weak_alone(data_u, model, step)
            labeled_output, *strong_outputs = model.joint([labeled, *strong], data_x.labels)
        else:
            labeled_output, weak_output, *strong_outputs = model.joint([labeled, weak, *strong], data_x.labels)
        step.outputs_u = [weak_output, *strong_outputs]
        return [labeled_output, *step.outputs_u]

    @torch.no_grad()
    def weak_alone(self, data_u: Batch, model: Network, step: Step) -> Output:
        return (step.ema if self.pseudo_with_ema and step.ema is not None else model)(data_u.views[0])

    def unlabeled_share(self, progress: float) -> float:
        if self.curriculum is None:
            return 1.0
        share = 1 - (1 - progress) / (1 - self.curriculum * progress)
        return max(1, math.ceil(share * BATCH_SIZES)) / BATCH_SIZES


def accepted_rows(weights: Tensor) -> Tensor:
    """The rows that have a weight, and enough others to reach one of a few sizes.

    Never none, so that every rank runs the same passes.
    """
    unit = math.ceil(len(weights) / BATCH_SIZES)
    size = unit * max(1, math.ceil(int(weights.count_nonzero()) / unit))
    return weights.argsort(descending=True, stable=True)[:size]
