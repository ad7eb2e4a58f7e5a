"""What is asked of a solution in the same way, whether samples have one label or several."""

from functools import cached_property

from torch import Tensor

from ssl_toolbox.probe.active_learning import choose_to_label
from ssl_toolbox.probe.feature_index import Geometry, Mix
from ssl_toolbox.probe.label_noise import worth_a_look
from ssl_toolbox.probe.model_selection import SMOOTH_PRIORS
from ssl_toolbox.probe.ood import UNKNOWN

_DOUBT_OF_UNKNOWN = 0.5


class Solved:
    """The base of `Solution` and `SetSolution`.

    Attributes:
        rows: the labelled samples.
        mix: the depths in which samples are compared.
        depth_weights: those of the model.
    """

    mix: Mix
    depth_weights: Mix

    def __init__(self, geometry: Geometry, is_labeled: Tensor, units: Tensor) -> None:
        self.geometry, self.is_labeled, self.units = geometry, is_labeled, units
        self.rows = geometry.order[is_labeled[geometry.order]]

    @property
    def depths_used(self) -> int:
        return max(number for number, weight in enumerate(self.depth_weights, 1) if weight)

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
    def familiar(self) -> Tensor:
        """Marks the unlabelled samples that resemble a class."""
        return ~self.is_labeled if self.is_labeled.all() else ~self.is_labeled & (self.unknown_scores <= UNKNOWN)

    def to_label(self, count: int, passed_over: Tensor | None = None) -> Tensor:
        doubt = self._doubt().clamp_min(1e-3).where(self.familiar, _DOUBT_OF_UNKNOWN)
        doubt[self.rows] = 0
        if passed_over is not None:
            doubt[passed_over] = 0
        scale = SMOOTH_PRIORS[0].variances(self.geometry.lenses[self.mix].smoothness).sqrt()
        return choose_to_label(self.geometry, self.geometry.all_points(self.mix), scale, self.rows, doubt, count)

    def _doubt(self) -> Tensor:
        """For each sample, from 0 to 1."""
        raise NotImplementedError
