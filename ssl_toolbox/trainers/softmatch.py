"""SoftMatch."""

from typing import Any, Literal

from ssl_toolbox.core.config.bounds import BelowOne, Positive
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.alignment import AverageAlignment
from ssl_toolbox.trainers.parts.thresholds import GaussianWeights


@TRAINERS.register_module()
class SoftMatch(WeakToStrong):
    """FixMatch that weighs a doubtful pseudo-label down rather than drop it (Chen et al., 2023, arXiv 2301.10921).

    A pseudo-label weighs exp(−(n_sigma · max(0, μ − max q))² / 2σ²), where `GaussianWeights` keeps the running mean μ
    and variance σ² of max q. As in USB, all three are taken after alignment. The pseudo-labels themselves are not
    aligned.

    Args:
        momentum: of the running statistics. By default 0.999, or less in a run of under 20,000 steps.
        n_sigma: the Gaussian is this many times narrower than the spread of the confidence.
        alignment_target: align confidences to "uniform" classes, to the predictions on "labeled" samples, or not.
    """

    learns_from_rejected = True

    def __init__(
        self,
        momentum: BelowOne | None = None,
        n_sigma: Positive = 2.0,
        alignment_target: Literal["uniform", "labeled"] | None = "uniform",
        **common: Any,
    ) -> None:
        super().__init__(**common)
        align = None if alignment_target is None else AverageAlignment(momentum, alignment_target)
        self.policy = GaussianWeights(momentum, n_sigma, align)
