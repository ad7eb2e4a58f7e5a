"""FreeMatch."""

from typing import Any

from torch import Tensor

from ssl_toolbox.core.batch import Output
from ssl_toolbox.core.config.bounds import BelowOne, NonNegative
from ssl_toolbox.core.registry import TRAINERS
from ssl_toolbox.trainers.fixmatch import WeakToStrong
from ssl_toolbox.trainers.parts.contract import Step
from ssl_toolbox.trainers.parts.thresholds import AdaptiveThreshold


@TRAINERS.register_module()
class FreeMatch(WeakToStrong):
    """FixMatch with thresholds that follow the model's own confidence (Wang et al., 2023, arXiv 2205.07246).

    Class c's is τ · p̃(c) / max p̃, where τ is the running mean of max q and p̃ that of q. `AdaptiveThreshold` keeps
    them.

    Args:
        momentum: of the running statistics. By default 0.999, or less in a run of under 20,000 steps.
        fairness_weight: the weight of the paper's fairness term, which each process takes over its own batch.
        use_quantile: follow the 0.8 quantile of the confidence rather than its mean.
        clip_threshold: cap the threshold at 0.95.
    """

    policy: AdaptiveThreshold

    def __init__(
        self,
        momentum: BelowOne | None = None,
        fairness_weight: NonNegative = 0.001,
        use_quantile: bool = False,
        clip_threshold: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.policy, self.fairness_weight = AdaptiveThreshold(momentum, use_quantile, clip_threshold), fairness_weight

    def unlabeled_objective(self, loss_u: Tensor, strong: Output, weights: Tensor, step: Step) -> Tensor:
        probabilities = strong.logits.softmax(1)
        counts = weights.new_zeros(probabilities.shape[1]).index_add_(0, probabilities.argmax(1), weights)
        in_batch = _normalized_ratio((probabilities * weights[:, None]).sum(0), counts)
        running = _normalized_ratio(self.policy.class_means, self.policy.class_shares)
        # A cross-entropy with its sign reversed, as in the paper and its code.
        fairness = (running * (in_batch + 1e-12).log()).sum() * weights.any()
        step.log("loss_fairness", fairness.detach())
        return self.lambda_u * loss_u + self.fairness_weight * fairness


def _normalized_ratio(probabilities: Tensor, histogram: Tensor) -> Tensor:
    """Sums to 1, with 0 for the classes that the histogram lacks."""
    ratio = probabilities * histogram.reciprocal().nan_to_num(posinf=0)
    total = ratio.sum()
    return ratio / total.where(total > 0, 1)
