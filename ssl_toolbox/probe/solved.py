"""What is asked of a solution in the same way, whether samples have one label or several."""

from functools import cached_property

from torch import Tensor

from ssl_toolbox.probe.active_learning import choose_to_label
from ssl_toolbox.probe.cv_groups import groups_per_class
from ssl_toolbox.probe.feature_index import FeatureIndex, LayerWeights
from ssl_toolbox.probe.label_noise import worth_a_look
from ssl_toolbox.probe.model_selection import SMOOTH_PRIORS
from ssl_toolbox.probe.ood import UNKNOWN

_DOUBT_OF_UNKNOWN = 0.5


class Solved:
    """The base of `Solution` and `SetSolution`.

    Attributes:
        rows: the labelled samples.
        layer_weights: the layers in which samples are compared.
        mean_layer_weights: those of the model.
    """

    labels: Tensor
    layer_weights: LayerWeights
    mean_layer_weights: LayerWeights

    def __init__(self, feature_index: FeatureIndex, is_labeled: Tensor, cv_groups: Tensor) -> None:
        self.feature_index, self.is_labeled, self.cv_groups = feature_index, is_labeled, cv_groups
        self.rows = feature_index.order[is_labeled[feature_index.order]]

    @property
    def layers_used(self) -> int:
        return max(number for number, weight in enumerate(self.mean_layer_weights, 1) if weight)

    @property
    def wrong(self) -> Tensor:
        """For each of `rows`, the probability that it is labelled wrongly."""
        raise NotImplementedError

    @cached_property
    def unknown_scores(self) -> Tensor:
        raise NotImplementedError

    @property
    def flagged(self) -> Tensor:
        return worth_a_look(self.wrong)

    @cached_property
    def in_distribution(self) -> Tensor:
        """Marks the unlabelled samples that resemble a class."""
        return ~self.is_labeled if self.is_labeled.all() else ~self.is_labeled & (self.unknown_scores <= UNKNOWN)

    @property
    def ood_groups(self) -> Tensor:
        """Equal for the samples that must not make each other look in-distribution: as a rule, the `cv_groups`.

        Where most classes have but one group, leaving that out would make every sample out-of-distribution.
        """
        kinds, kind = self.labels[self.rows].unique(dim=0, return_inverse=True)
        several = groups_per_class(kind, self.cv_groups[self.rows], len(kinds))[kind] > 1
        return self.cv_groups if several.float().mean() > 0.5 else self.feature_index.duplicate_of

    def to_label(self, count: int, passed_over: Tensor | None = None) -> Tensor:
        doubt = self._doubt().clamp_min(1e-3).where(self.in_distribution, _DOUBT_OF_UNKNOWN)
        doubt[self.rows] = 0
        if passed_over is not None:
            doubt[passed_over] = 0
        scale = SMOOTH_PRIORS[0].variances(self.feature_index.graph_priors[self.layer_weights].smoothness).sqrt()
        return choose_to_label(
            self.feature_index, self.feature_index.all_points(self.layer_weights), scale, self.rows, doubt, count
        )

    def _doubt(self) -> Tensor:
        """For each sample, from 0 to 1."""
        raise NotImplementedError
