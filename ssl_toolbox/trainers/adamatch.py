"""AdaMatch."""

from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Batch, Output
from ssl_toolbox.core.config.bounds import BelowOne, Probability
from ssl_toolbox.core.errors import ConfigError
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.alignment import AverageAlignment
from ssl_toolbox.trainers.parts.contract import Step


@TRAINERS.register_module()
class AdaMatch(WeakToStrong):
    """FixMatch with a threshold relative to the labelled batch's confidence (Berthelot et al., 2022, arXiv 2106.04732).

    Pseudo-labels are first aligned to the running mean of the labelled predictions. As in USB, the paper's ramp, its
    strong labelled view and its blend of two passes' logits are left out.

    Args:
        threshold: the share of the labelled batch's mean confidence that a pseudo-label needs.
        momentum: of the running means. By default 0.999, or less in a run of under 20,000 steps.
    """

    def __init__(self, threshold: Probability = 0.95, momentum: BelowOne | None = None, **common: Any) -> None:
        super().__init__(**common)
        if self.skip_rejected:
            raise ConfigError(
                "AdaMatch needs the labelled pass before it can reject. Remove this key.", "skip_rejected"
            )
        self.threshold, self.align = threshold, AverageAlignment(momentum, "labeled")

    def pseudo_label(
        self, weak: Output, labeled_logits: Tensor | None, data_u: Batch, step: Step
    ) -> tuple[Tensor, Tensor]:
        assert labeled_logits is not None
        probabilities = self.align(self.weak_probabilities(self.guided(weak, data_u, step), step), labeled_logits, step)
        threshold = self.threshold * step.gather(labeled_logits.softmax(1).amax(1)).mean()
        mask = (probabilities.amax(1) >= threshold).float()
        step.log("threshold", threshold)
        step.observe(data_u, probabilities.argmax(1), mask)
        return probabilities, mask
