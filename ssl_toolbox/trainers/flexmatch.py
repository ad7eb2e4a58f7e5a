"""FlexMatch."""

from typing import Any

from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.trainers.fixmatch import FixMatch
from ssl_toolbox.trainers.parts.thresholds import CurriculumThreshold


@TRAINERS.register_module()
class FlexMatch(FixMatch):
    """FixMatch with a lower threshold for the classes that lag behind (Zhang et al., 2021, arXiv 2110.08263).

    Class c's is threshold · β / (2 − β). β is the number of samples whose last pseudo-label at the full threshold was
    c, over the largest such number. `CurriculumThreshold` computes it.

    Args:
        threshold_warmup: keep all thresholds low while most samples have never reached `threshold`.
    """

    def __init__(self, threshold_warmup: bool = True, **common: Any) -> None:
        super().__init__(**common)
        self.policy = CurriculumThreshold(self.threshold, threshold_warmup)
