"""Gradient harmonising."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from ssl_toolbox.core.batch import NO_LABEL, Scores
from ssl_toolbox.core.config.bounds import BelowOne, Positive, PositiveInt
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import REWEIGHTERS, TRAINERS
from ssl_toolbox.trainers.base import Reweighter
from ssl_toolbox.trainers.classifier import Classifier
from ssl_toolbox.trainers.parts.contract import Needs, Step

Ratio = Annotated[float, Field(ge=1)]

ADAPTIVE_MAX_RATIO = 10.0
SPAN_MOMENTUM = 0.9


@REWEIGHTERS.register_module("GHM")
class GradientHarmonizer(Reweighter):
    """Weighs a sample by how rare its feature gradient's norm is (Li et al., 2019, arXiv 1811.05181).

    A sample that the trainer dropped, or whose norm is not finite, weighs 0. With multi-label data it is the paper's
    GHM-C: each label of each sample is weighed by itself, and its norm is |σ(logit) − target|, which spans 0 to 1.

    Args:
        bins: how many equal bins the norms fall into. The last one has no upper end.
        bin_width: fixes the bins; 30 suits ArcFace with `s=64` on faces. By default they span the typical largest
            norm of recent batches.
        momentum: of each bin's running count, which moves only in the batches that have a sample in it.
        max_ratio: no sample weighs more than this many times another. Once nearly all norms are in the first bin,
            a lone outlier would otherwise outweigh the rest of the batch. By default 10, or no limit with `bin_width`.
            The paper has none.
    """

    all_logits = False
    multi_label = weighs_labels = True
    counts: Tensor
    span: Tensor

    def __init__(
        self,
        bins: PositiveInt = 12,
        bin_width: Positive | None = None,
        momentum: BelowOne = 0.75,
        max_ratio: Ratio | None = None,
    ) -> None:
        super().__init__()
        self.bins, self.bin_width, self.momentum = bins, bin_width, momentum
        self.max_ratio = max_ratio or (math.inf if bin_width else ADAPTIVE_MAX_RATIO)
        self.register_buffer("counts", torch.zeros(bins))
        self.register_buffer("span", torch.tensor(bins * (bin_width or 0.0)))

    def forward(self, scores: Scores, step: Step) -> Tensor:
        if scores.label_losses is not None:
            norms = (scores.output.logits.detach().sigmoid() - scores.batch.labels).abs()
            shares = scores.keep[:, None].float() * (scores.batch.labels != NO_LABEL)
        else:
            norms, shares = scores.gradient_norms, scores.keep.float()
        shares = shares * norms.isfinite()
        norms = norms.where(shares > 0, 0)
        width = self.bin_width or (1 if norms.ndim == 2 else self._follow_span(norms, step)) / self.bins
        bin_of = (norms / width).nan_to_num(0).clamp(max=self.bins - 1).long()

        # Ranks exchange counts rather than norms, so their batches may differ in size.
        counts = step.gather(shares.new_zeros(1, self.bins).index_add_(1, bin_of.flatten(), shares.reshape(1, -1))).sum(
            0
        )
        occupied = counts > 0
        self.counts.copy_(self.counts.lerp(counts, 1 - self.momentum).where(occupied, self.counts))
        density = self.counts.clamp(min=(self.counts * occupied).max() / self.max_ratio)
        return density[bin_of].reciprocal().where(shares > 0, 0)

    def _follow_span(self, norms: Tensor, step: Step) -> Tensor:
        """A running geometric mean of each batch's largest norm: one wild batch barely moves it."""
        largest = step.gather(torch.cat([norms, norms.new_zeros(1)]).max()).max()
        moved = self.span * (largest / self.span) ** (1 - SPAN_MOMENTUM)
        usable = (moved > 0) & moved.isfinite()
        return self.span.copy_(torch.where(self.span > 0, moved.where(usable, self.span), largest))


@TRAINERS.register_module()
class GHM(Classifier):
    """Supervised training that weighs samples by the rarity of their gradient norm (Li et al., 2019).

    It is `Classifier` with `reweight=dict(type="GHM", ...)`, and takes that reweighter's keys.
    """

    needs = Needs(multi_label=True, all_logits=False)

    def __init__(
        self,
        bins: PositiveInt = 12,
        bin_width: Positive | None = None,
        momentum: BelowOne = 0.75,
        max_ratio: Ratio | None = None,
        **common: Any,
    ) -> None:
        if common.pop("reweight", None) is not None:
            raise ConfigError(
                "GHM is a reweighting itself. Remove this key, or use the Classifier trainer.", "reweight"
            )
        super().__init__(reweight=GradientHarmonizer(bins, bin_width, momentum, max_ratio), **common)
